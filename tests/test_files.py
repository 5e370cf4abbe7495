"""Opening and saving, judged by independent readers."""

import gzip
import itertools
import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import ngff_zarr
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from PIL import Image
from scans import PATIENT, blocks, write_dicom, write_nifti
from scipy.spatial.transform import Rotation
from shell import run, table

import napari_fcm as fcm
from napari_fcm.io.saved.record import read_record

PLAIN = ("--method", "fcm")


def affine_of(matrix):
    return nib.affines.from_matvec(np.asarray(matrix) @ np.diag([1, 1.2, 3]), [5, -7, 11])


def assert_overlays(source, labels_path):
    """SimpleITK finds each label at the world position of the value that it stands for."""
    labels = sitk.ReadImage(str(labels_path))
    on_source = sitk.Resample(labels, source, sitk.Transform(), sitk.sitkNearestNeighbor)
    values = sitk.GetArrayFromImage(source)
    assert np.array_equal(
        sitk.GetArrayFromImage(on_source), np.unique(values, return_inverse=True)[1] + 1
    )
    assert np.array_equal(sitk.GetArrayFromImage(labels), sitk.GetArrayFromImage(on_source))


ORDERS = [
    np.eye(3)[:, order] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
TILTED = [
    Rotation.from_euler("xz", [angle, angle / 3], degrees=True).as_matrix() for angle in (15, 45)
]


@pytest.mark.parametrize("matrix", ORDERS + TILTED)
def test_labels_lie_on_the_source_in_every_axis_order(tmp_path, matrix):
    path = write_nifti(tmp_path / "scan.nii.gz", blocks(), affine_of(matrix))
    scan = fcm.read(path)
    labels = fcm.segment(scan.channels[0], method="fcm").labels
    for name in ("labels.nii.gz", "labels.nrrd"):
        fcm.write(tmp_path / name, labels, scan)
        assert_overlays(sitk.ReadImage(str(path)), tmp_path / name)
        assert np.array_equal(scan.aligned(fcm.read(tmp_path / name), "labels"), labels)
    canonical = nib.as_closest_canonical(nib.load(path))
    assert np.array_equal(scan.channels[0], np.asarray(canonical.dataobj).T[::-1, ::-1, ::-1])
    assert scan.grid.spacing == pytest.approx(canonical.header.get_zooms()[::-1], rel=1e-5)


def test_shear_slope_and_both_forms_survive(tmp_path):
    sheared = affine_of([[1, 0, 0], [0, 1, 0.05], [0, 0, 1]])
    image = nib.Nifti1Image(blocks(), None)
    image.set_qform(affine_of(np.eye(3)), "scanner")
    image.set_sform(sheared, "mni")
    image.header.set_slope_inter(0.5, -7)
    image.header["descrip"] = PATIENT
    nib.save(image, tmp_path / "scan.nii")
    assert run("segment", tmp_path / "scan.nii", "--out", tmp_path, *PLAIN).code == 0
    labels, memberships = (
        nib.load(tmp_path / f"scan_{kind}.nii") for kind in ("labels", "memberships")
    )
    for saved in (labels, memberships):
        assert np.array_equal(saved.get_sform(), image.get_sform())
        assert np.array_equal(saved.get_qform(), image.get_qform())
        assert (saved.header["qform_code"], saved.header["sform_code"], saved.dataobj.slope) == (
            1,
            4,
            1,
        )
    assert (labels.get_data_dtype(), memberships.get_data_dtype()) == (np.uint8, np.float32)
    assert np.array_equal(memberships.get_fdata().argmax(axis=-1) + 1, labels.get_fdata())
    assert PATIENT.encode() not in (tmp_path / "scan_labels.nii").read_bytes()
    for row in table(tmp_path):
        assert float(row["volume_ml"]) == pytest.approx(int(row["voxels"]) * 0.0036, rel=1e-6)
        assert float(row["mean_intensity"]) == 50 * int(row["label"]) - 7


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 1), (9, 11, 13, 1), (9, 11, 13, 2)])
def test_nifti_shapes_are_kept(tmp_path, shape):
    path = write_nifti(tmp_path / "scan.nii.gz", blocks(shape))
    assert run("segment", path, "--out", tmp_path, *PLAIN).code == 0
    assert np.array_equal(
        nib.load(tmp_path / "scan_labels.nii.gz").get_fdata(), blocks(shape) // 100
    )


def test_mgz_gives_nifti(tmp_path):
    affine = affine_of(ORDERS[13])
    nib.save(nib.MGHImage(blocks(), affine), tmp_path / "brain.mgz")
    assert run("segment", tmp_path / "brain.mgz", "--out", tmp_path, *PLAIN).code == 0
    source = sitk.ReadImage(str(write_nifti(tmp_path / "same.nii", blocks(), affine)))
    assert_overlays(source, tmp_path / "brain_labels.nii.gz")


@pytest.mark.parametrize("shape", [(9, 11, 13), (11, 13)])
def test_nrrd_gives_a_slicer_segmentation(tmp_path, shape):
    source = sitk.GetImageFromArray(blocks(shape))
    source.SetSpacing((0.5, 0.7, 2)[: len(shape)])
    source.SetOrigin((3, -4, 5)[: len(shape)])
    if len(shape) == 3:
        source.SetDirection(TILTED[0].ravel())
    sitk.WriteImage(source, str(tmp_path / "scan.nrrd"))
    (tmp_path / "s.json").write_text(
        json.dumps({"method": "fcm", "class_names": ["Air", "Soft\ntissue"]})
    )
    assert (
        run(
            "segment", tmp_path / "scan.nrrd", "--out", tmp_path, "--settings", tmp_path / "s.json"
        ).code
        == 0
    )
    assert_overlays(source, tmp_path / "scan_labels.nrrd")
    header = nrrd.read_header(str(tmp_path / "scan_labels.nrrd"))
    assert (header["Segment1_Name"], header["Segment1_LabelValue"]) == ("Soft tissue", "2")
    assert header["Segment0_Color"] == "0 0.447059 0.698039"
    assert '2 230 159 0 1 1 1 "Soft tissue"' in (tmp_path / "scan_itksnap.txt").read_text()


IMAGEJ = {
    "imagej": True,
    "resolution": (4, 2),
    "metadata": {"axes": "TZCYX", "spacing": 1.5, "unit": "\\u00B5m"},
}
OME = {
    "ome": True,
    "metadata": {
        "axes": "TZCYX",
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 1500,
        "PhysicalSizeZUnit": "nm",
    },
}


@pytest.mark.parametrize(("name", "options"), [("a.tif", IMAGEJ), ("a.ome.tif", OME)])
def test_tiff_keeps_its_axes_and_voxel_size(tmp_path, name, options):
    values = blocks((2, 5, 11, 13)).astype(np.uint16)
    tifffile.imwrite(tmp_path / name, np.stack([values, 2 * values], axis=2), **options)
    assert run("segment", tmp_path / name, "--out", tmp_path / "out", *PLAIN).code == 0
    labels = tmp_path / "out" / name.replace("a", "a_labels", 1)
    assert np.array_equal(tifffile.imread(labels), values // 100)
    assert tifffile.imread(str(labels).replace("_labels", "_memberships")).shape == (
        2,
        5,
        3,
        11,
        13,
    )
    for grid in (fcm.read(tmp_path / name).grid, fcm.read(labels).grid):
        assert (grid.axes, grid.unit, grid.spacing) == (
            "TZYX",
            "µm",
            pytest.approx((1, 1.5, 0.5, 0.25)),
        )


@pytest.mark.parametrize("by_slice", [False, True])
def test_a_tiff_without_a_voxel_size_has_no_millilitres_until_one_is_entered(tmp_path, by_slice):
    for part in blocks((3, 11, 13)) if by_slice else [blocks((3, 11, 13))]:
        tifffile.imwrite(
            tmp_path / "a.tif", part, append=True, photometric="minisblack", resolution=(72, 72)
        )
    run("segment", tmp_path / "a.tif", "--out", tmp_path, *PLAIN)
    assert np.array_equal(tifffile.imread(tmp_path / "a_labels.tif"), blocks((3, 11, 13)) // 100)
    assert {row["volume_ml"] for row in table(tmp_path)} == {""}
    run(
        "segment",
        tmp_path / "a.tif",
        "--out",
        tmp_path,
        "--voxel-size",
        "3,1.2,1",
        "--unit",
        "mm",
        *PLAIN,
    )
    assert sum(float(row["volume_ml"]) for row in table(tmp_path)) == pytest.approx(
        3 * 11 * 13 * 0.0036
    )


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [(".png", 0), (".png", 2), (".png", 4), (".bmp", 3), (".JPG", 3), (".tif", 3)],
)
def test_pictures_give_tiff(tmp_path, suffix, channels):
    truth = np.kron(blocks((6, 6)) // 100, np.ones((8, 8), int))
    image = (truth * 60).astype(np.uint8)
    if channels:
        image = np.dstack(
            [image, 255 - image, image // 2, image * 0 + 255][
                4 - channels if channels == 2 else 0 :
            ][:channels]
        )
    if channels in (2, 4):
        image[0, :, -1] = truth[0] = 0
    iio.imwrite(tmp_path / f"a{suffix}", image, extension=suffix.lower())
    assert run("segment", tmp_path / f"a{suffix}", "--out", tmp_path, *PLAIN).code == 0
    assert (tifffile.imread(tmp_path / "a_labels.tif") == truth).mean() >= (
        0.95 if suffix == ".JPG" else 1
    )


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_keeps_its_scale_and_position(tmp_path, version):
    scale, shift = {"z": 2.0, "y": 0.5, "x": 0.25}, {"z": 1.0, "y": 2.0, "x": 3.0}
    image = ngff_zarr.to_ngff_image(
        blocks((12, 16, 20))[None],
        tuple("czyx"),
        scale,
        shift,
        axes_units=dict.fromkeys("zyx", "micrometer"),
    )
    levels = ngff_zarr.to_multiscales(image, [2], method=ngff_zarr.Methods.ITKWASM_BIN_SHRINK)
    ngff_zarr.to_ome_zarr(tmp_path / "a.ome.zarr", levels, version=version)
    assert len(fcm.read(tmp_path / "a.ome.zarr").coarser) == 1
    assert run("segment", tmp_path / "a.ome.zarr", "--out", tmp_path, *PLAIN).code == 0
    saved = ngff_zarr.from_ome_zarr(tmp_path / "a_labels.ome.zarr").images[0]
    assert (saved.scale, saved.translation, saved.axes_units["x"]) == (scale, shift, "micrometer")
    assert np.array_equal(
        zarr.open(tmp_path / "a_labels.ome.zarr")["scale0/image"], blocks((12, 16, 20)) // 100
    )


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_dicom_is_sorted_rescaled_and_stays_private(tmp_path, tilt, caplog):
    folder = write_dicom(tmp_path / "ct", blocks(), tilt=tilt)
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    source = reader.Execute()
    (folder / "notes.txt").write_text("stray")
    done = run("segment", folder, "--out", tmp_path / "out", "--dicom-seg", *PLAIN)
    assert done.code == 0
    assert_overlays(source, tmp_path / "out" / "ct_labels.nii.gz")
    assert [float(row["mean_intensity"]) for row in table(tmp_path / "out")] == [100, 200, 300]
    assert PATIENT not in done.text + caplog.text
    assert [
        path.name for path in (tmp_path / "out").iterdir() if PATIENT.encode() in path.read_bytes()
    ] == ["ct_seg.dcm"]

    segmentation = pydicom.dcmread(tmp_path / "out" / "ct_seg.dcm")
    for frame, about in zip(
        segmentation.pixel_array, segmentation.PerFrameFunctionalGroupsSequence, strict=True
    ):
        x, y, z = source.TransformPhysicalPointToIndex(
            [*map(float, about.PlanePositionSequence[0].ImagePositionPatient)]
        )
        number = about.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert (x, y) == (0, 0)
        assert np.array_equal(frame, blocks()[z] == 100 * number)


def test_a_multi_frame_dicom_file(tmp_path):
    from highdicom.legacy import LegacyConvertedEnhancedCTImage

    about = dict.fromkeys(
        (
            "PatientBirthDate",
            "PatientSex",
            "StudyID",
            "StudyDate",
            "StudyTime",
            "AccessionNumber",
            "ReferringPhysicianName",
        ),
        "",
    )
    folder = write_dicom(
        tmp_path / "ct", blocks(), ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], **about
    )
    slices = [pydicom.dcmread(path) for path in folder.iterdir()]
    uid = pydicom.uid.generate_uid
    LegacyConvertedEnhancedCTImage(slices, uid(), 1, uid(), 1).save_as(tmp_path / "ct.dcm")
    single, series = fcm.read(tmp_path / "ct.dcm"), fcm.read(folder)
    assert np.array_equal(series.aligned(single, "file"), series.channels[0])


def test_declared_padding_is_outside_the_mask(tmp_path):
    volume = blocks()
    volume[:, :2] = -2000
    run(
        "segment",
        write_dicom(tmp_path / "ct", volume, PixelPaddingValue=-2000),
        "--out",
        tmp_path,
        *PLAIN,
    )
    assert np.array_equal(
        nib.load(tmp_path / "ct_labels.nii.gz").get_fdata().T, np.maximum(volume // 100, 0)
    )


@pytest.mark.parametrize("fault", ["series", "echoes", "gap", "uneven"])
def test_irregular_dicom_points_to_dcm2niix(tmp_path, fault):
    positions = {"gap": [0, 1, 3, 4], "uneven": [0, 1, 2.4, 3]}.get(fault)
    write_dicom(tmp_path, blocks()[:4], positions=positions, SeriesInstanceUID="1.2.3", EchoTime=5)
    if fault == "series":
        write_dicom(tmp_path, blocks()[:4], prefix="b", EchoTime=5)
    elif fault == "echoes":
        write_dicom(tmp_path, blocks()[:4], prefix="b", SeriesInstanceUID="1.2.3", EchoTime=9)
    with pytest.raises(fcm.InputError, match="dcm2niix"):
        fcm.read(tmp_path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.tif", "a.png", "a.dcm"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    path, image = tmp_path / name, np.random.default_rng(0).integers(0, 255, (9, 40, 40), np.uint8)
    if name == "a.dcm":
        shutil.copy(write_dicom(tmp_path / "ct", image[:1].astype(int)) / "I0", path)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(image[0] if name == "a.png" else image), str(path))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(fcm.InputError, match=f"Cannot open .*{name}: it.*(truncated|no DICOM)"):
        fcm.read(path)


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    header["vox_offset"] = 352
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 30000\nencoding: raw\n\nab"
    )
    for name in ("a.nii.gz", "a.nrrd"):
        with pytest.raises(fcm.InputError, match="header claims"):
            fcm.read(tmp_path / name)


def test_a_mask_on_another_grid_is_refused_and_one_in_another_order_is_not(tmp_path):
    path = write_nifti(tmp_path / "scan.nii", blocks())
    scan, shifted = fcm.read(path), nib.affines.from_matvec(np.eye(3), [0, 2, 0])
    with pytest.raises(fcm.InputError, match="shifts it by up to 2 mm"):
        scan.aligned(fcm.read(write_nifti(tmp_path / "m.nii", blocks(), shifted)), "mask")
    with pytest.raises(fcm.InputError, match=r"\(9, 11, 12\).*\(9, 11, 13\)"):
        scan.aligned(fcm.read(write_nifti(tmp_path / "m.nii", blocks((9, 11, 12)))), "mask")
    nib.save(nib.load(path).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])), tmp_path / "m.nii")
    assert np.array_equal(scan.aligned(fcm.read(tmp_path / "m.nii"), "mask"), scan.channels[0])


def test_a_compressed_file_with_a_changed_voxel_is_refused(tmp_path):
    plain = write_nifti(tmp_path / "a.nii", blocks()).read_bytes()
    packed = bytearray(gzip.compress(plain, compresslevel=0))
    packed[-20] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(fcm.InputError, match="damaged"):
        fcm.read(tmp_path / "a.nii.gz")


def test_an_input_is_never_replaced(tmp_path):
    scan = fcm.read(path := write_nifti(tmp_path / "scan.nii", blocks()))
    before = path.read_bytes()
    with pytest.raises(fcm.InputError, match="never replaced"):
        fcm.write(tmp_path / "." / "scan.nii", scan.channels[0] // 100, scan)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_as_windows_editors_save_them(tmp_path, encoding):
    text = '{\r\n\t"preset": "ct",\r\n\t"m": "1.5", "class_names": ["Poré"]\r\n}\r\n\r\n'
    (tmp_path / "s.json").write_bytes(text.encode(encoding))
    assert read_record(tmp_path / "s.json").settings == fcm.Settings(
        preset="ct", m=1.5, class_names=["Poré"]
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"m": 1.5,\n}', "not valid JSON.*line"),
        (b'{"m": "1,5"}', "m is '1,5'"),
        (b'{"m": 2, "m": 3}', "m is given twice"),
        (b'{"classes": 3}', "no setting named classes"),
        (b'{"class_names": ["Por\xe9"]}', "UTF-8"),
        (b'{"format_version": 3, "settings": {}}', "format version 3"),
        (b"[]", "one object"),
    ],
)
def test_bad_settings_name_the_cause(tmp_path, content, words):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(fcm.InputError, match=words):
        read_record(tmp_path / "s.json")


def test_work_saved_in_format_1_replays_whole(tmp_path):
    saved = Path(__file__).parent / "saved" / "format-1"
    done = run(
        "segment",
        saved / "scan.nii.gz",
        "--settings",
        saved / "scan_settings.json",
        "--out",
        tmp_path,
    )
    assert done.code == 0
    replayed, stored = (
        nib.load(folder / "scan_labels.nii.gz").get_fdata() for folder in (tmp_path, saved)
    )
    assert np.array_equal(replayed, stored)
    assert [row["name"] for row in table(tmp_path)] == ["Dark", "Middle", "Bright", "Lesion"]


def test_a_compressed_tiff_and_a_reference_in_colour(tmp_path):
    truth = (blocks((12, 12)) // 100).astype(np.uint8)
    Image.fromarray(truth * 60).save(tmp_path / "a.tif", compression="tiff_lzw")
    painted = Image.fromarray(truth)
    painted.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
    painted.save(tmp_path / "truth.png")
    assert "Accuracy 1.0000" in run("score", tmp_path / "a.tif", tmp_path / "truth.png").text


def test_nrrd_in_micrometres_keeps_its_numbers(tmp_path):
    header = {"space": "LPS", "space directions": np.diag([0.5, 0.5, 2]), "space units": ["um"] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), blocks(), header)
    run("segment", tmp_path / "a.nrrd", "--out", tmp_path, *PLAIN)
    assert_overlays(sitk.ReadImage(str(tmp_path / "a.nrrd")), tmp_path / "a_labels.nrrd")
    assert fcm.read(tmp_path / "a_labels.nrrd").grid.unit == "µm"
