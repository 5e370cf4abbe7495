"""Scans on other grids, surfaces and figures, against SimpleITK and nibabel."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scans import write_nifti
from scipy import ndimage
from scipy.spatial.transform import Rotation
from shell import run, table

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.io.grid import Grid
from napari_fcm.viewer.reader import read_layers

FINE = nib.affines.from_matvec(np.diag([2.5, -2.02, 1.98]), [-80, 100, -60])


def moved(affine, degrees, shift):
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return nib.affines.from_matvec(turn, shift) @ affine


@pytest.fixture
def scans(tmp_path, head):
    """A head; and on a coarser grid with another contrast, the same head and its brain."""
    coarse = FINE @ np.diag([1, 1, 2, 1])
    other = np.where(head.image > 100, 1300 - head.image, head.image)
    arrays = {
        "t1": head.image,
        "t2": other[..., ::2],
        "mask": (head.truth[..., ::2] > 0).astype("u1"),
    }
    return {
        name: write_nifti(tmp_path / f"{name}.nii", array, FINE if name == "t1" else coarse)
        for name, array in arrays.items()
    }


@given(st.integers(0, 999))
def test_an_index_lies_where_the_header_says(seed):
    rng = np.random.default_rng(seed)
    affine = nib.affines.from_matvec(
        Rotation.random(rng=rng).as_matrix() * rng.choice([-2, 1, 3], 3), rng.normal(size=3)
    )
    grid = Grid.anatomical((4, 5, 6), affine, "mm")
    stored = grid.show(np.indices(grid.stored_shape))[:, 1, 2, 3]
    np.testing.assert_allclose(grid.to_scanner @ [1, 2, 3, 1], affine @ [*stored[::-1], 1])


def test_a_mask_and_a_contrast_on_another_grid_are_resampled_as_itk_does(scans, tmp_path):
    write_nifti(
        scans["t2"],
        nib.load(scans["t2"]).get_fdata(),
        moved(nib.load(scans["t2"]).affine, (0, 4, 0), (1, 2, 0)),
    )
    t1, t2 = (fcm.read(scans[name]) for name in ("t1", "t2"))
    ours = t1.grid.store(t1.with_channels([t2]).inputs().channels[1])
    images = (sitk.ReadImage(str(scans[name]), sitk.sitkFloat32) for name in ("t2", "t1"))
    theirs = sitk.Resample(*images, sitk.Transform(), sitk.sitkLinear, float("nan"))
    np.testing.assert_allclose(ours, sitk.GetArrayFromImage(theirs), atol=0.1)
    expected = fcm.segment(t1.with_channels([t2]), mask=fcm.read(scans["mask"]))
    assert sum("resampled" in each for each in expected.warnings) == 2
    done = run(
        "segment",
        scans["t1"],
        "--mask",
        scans["mask"],
        "--channel",
        scans["t2"],
        "--out",
        tmp_path / "out",
    )
    assert done.text.count("resampled") == 2
    assert [int(row["voxels"]) for row in table(tmp_path / "out")] == [
        row.voxels for row in expected.volumes()
    ]


def test_the_panel_overlays_resamples_and_aligns_as_python_does(window, scans, tmp_path):
    t1, true = fcm.read(scans["t1"]), fcm.read(scans["t2"])
    shifted = moved(nib.load(scans["t2"]).affine, (6, -6, 5), (6, -6, 5))
    path = write_nifti(tmp_path / "moved.nii", nib.load(scans["t2"]).get_fdata(), shifted)
    both = t1.with_channels([fcm.read(path)], align=True)
    found, expected = (each.inputs().channels[1] for each in (both, t1.with_channels([true])))
    finite = np.isfinite(found + expected)
    assert np.corrcoef(found[finite], expected[finite])[0, 1] > 0.995 and "aligned" in both.notes[0]
    for each in (scans["mask"], path, scans["t1"]):
        window.open(each)
    mask, second, first = window.viewer.layers
    corners = [
        layer.data_to_world(np.argwhere(data).mean(axis=0))
        for layer, data in (
            (mask, mask.data),
            (first, t1.placed(fcm.read(scans["mask"]), "mask")[0]),
        )
    ]
    np.testing.assert_allclose(*corners, atol=1.1)
    sources = window.panel.sources
    sources.extras.ticked, sources.extras.align.value, sources.mask.layer = [second], True, mask
    labels = fcm.segment(both, mask=fcm.read(scans["mask"])).labels
    assert np.array_equal(window.segment().data, labels)
    assert "aligned" in window.status and "mask was resampled" in window.status
    saved = window.document.work.save(tmp_path / "out")
    done = run("segment", scans["t1"], "--settings", saved, "--out", tmp_path / "again")
    assert done.code == 0, done.text
    assert np.array_equal(fcm.read(tmp_path / "again" / "t1_labels.nii").channels[0], labels)


def test_a_scan_of_another_place_is_refused(scans, tmp_path):
    far = write_nifti(
        tmp_path / "far.nii", np.ones((20, 20, 20)), moved(FINE, (0, 0, 0), (500, 0, 0))
    )
    with pytest.raises(fcm.InputError, match="hardly overlap"):
        fcm.segment(fcm.read(scans["t1"]), mask=fcm.read(far))


@pytest.mark.parametrize("flip", [1, -1])
def test_a_surface_is_closed_outward_and_in_the_scanners_space(tmp_path, flip):
    affine = moved(np.diag([flip, 1.0, 2, 1]), (10, 20, 0), (30, -40, 7))
    x, y, z = np.indices((40, 40, 24))
    labels = 5 * ((x - 18) ** 2 + (y - 22) ** 2 + (2 * z - 24) ** 2 < 14**2).astype("u1")
    paths = [write_nifti(tmp_path / name, labels, affine) for name in ("seg.nii", "image.nii")]
    fcm.open_segmentation(*paths).save_surface(tmp_path / "a.stl", 5)
    facets = np.frombuffer((tmp_path / "a.stl").read_bytes()[84:], "(3,)<f4, (3,3)<f4, <u2")
    corners = facets["f1"] - (affine @ [18, 22, 12, 1])[:3]
    assert np.linalg.det(corners).sum() / 6 == pytest.approx(2 * np.count_nonzero(labels), rel=0.04)
    np.testing.assert_allclose(np.linalg.norm(corners, axis=-1), 14, atol=1.01)  # half a slice
    assert ((facets["f0"] * corners[:, 0]).sum(axis=1) > 0).all()


@pytest.mark.parametrize("options", [{}, {"montage": 1, "outlines": True}])
def test_a_figure_is_a_page_wide_at_300_dpi_in_the_classes_colours(scans, tmp_path, options):
    run("segment", scans["t1"], "--out", tmp_path)
    work = fcm.open_segmentation(tmp_path / "t1_settings.json")
    work.save_figure(tmp_path / "a.png", classes=[1, 2], **options)
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.width == 2100 and picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)
        colours = {colour for _, colour in picture.getcolors(1 << 24)}
    assert {(0, 114, 178), (230, 159, 0)} <= colours and (0, 158, 115) not in colours


def test_label_files_are_told_by_their_content(tmp_path, head):
    kinds = {
        "ch2_brain_pveseg": (head.truth.astype("f4"), "labels"),
        "result": (head.truth, "labels"),
        "t1_roi": (head.image.astype("i2"), "image"),
        "t1_brain_pve_1": (ndimage.gaussian_filter(1.0 * (head.truth == 2), 1), "image"),
        "masked": ((head.image * (head.truth > 0)).astype("i2"), "image"),
    }
    for name, (array, kind) in kinds.items():
        assert read_layers(str(write_nifti(tmp_path / f"{name}.nii", array)))[0][2] == kind, name


def test_lesions_that_are_brighter_than_any_tissue_come_up_as_doubtful():
    head = phantoms.head((80, 100, 84), noise=0.02)
    deep = ndimage.distance_transform_edt(head.truth == 3) * (np.arange(80) < 30)[:, None, None]
    lesion = ndimage.binary_dilation(deep == deep.max(), np.ones((3, 3, 3)), 3)
    result = fcm.segment(head.image * (1 + 0.4 * lesion), preset="brain", spacing=head.spacing)
    assert lesion[fcm.doubtful_regions(result.memberships, head.spacing)[0].position]
