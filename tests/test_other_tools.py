"""Opening, correcting and saving the labels of other tools, checked with other readers."""

import gzip
import json
import struct

import imageio.v3 as iio
import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nibabel.processing import conform
from PIL import Image
from scans import blocks, write_nifti
from shell import table

import napari_fcm as fcm

LABELS = np.array([0, 0, 17, 2035])[blocks() // 100]
AFFINE = nib.affines.from_matvec(np.array([[0, 0, -3], [1.2, 0, 0.1], [0, 1, 0]]), [5, 6, 7])
NAMES = {17: "Left Hippocampus", 2035: "Insula é"}
TABLES = {
    "seg.txt": '# ITK-SnAP\n  0 0 0 0 0 0 0 "Clear Label"\n'
    ' 17 220 216 20 1 1 1 "Left Hippocampus"\n2035 1 2 3 0.5 1 1 "Insula é"\n',
    "seg.ctab": "#No. Name R G B A\n\n17  Left Hippocampus  220 216 20  0\n2035 Insula é 1 2 3 0\n",
    "seg.tsv": "index\tname\tcolor\n17\tLeft Hippocampus\t#DCD814\n2035\tInsula é\tn/a\n",
    "dataset.json": json.dumps(
        {"labels": {"background": 0, "Left Hippocampus": 17, "Insula é": 2035, "both": [17, 2035]}}
    ),
}


@pytest.fixture
def image(tmp_path):
    return write_nifti(tmp_path / "t1.nii.gz", blocks(), AFFINE)


def corrected(path, image, folder, label=17):
    """Fix some voxels that have no label, and return the saved labels' file."""
    work = fcm.open_segmentation(path, image=image)
    where = np.zeros(work.labels.shape, bool)
    where.flat[np.flatnonzero(work.labels == 0)[:5]] = True
    work.fix(where, label)
    assert np.array_equal(work.fixes, label * where)
    again = fcm.open_segmentation(work.save(folder))
    assert np.array_equal(again.labels, work.labels) and np.array_equal(again.fixes, work.fixes)
    assert again.names == work.names and again.save(folder) == work.save(folder)
    (saved,) = folder.glob("*_labels.*")
    return saved


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32, np.float32, np.float64])
def test_a_nifti_in_another_voxel_order_changes_only_the_edited_voxels(tmp_path, image, dtype):
    theirs = nib.as_closest_canonical(nib.Nifti1Image(LABELS.astype(dtype), AFFINE))
    theirs.header.set_intent("label")
    theirs.header["descrip"] = b"Atropos"
    nib.save(theirs, path := tmp_path / "seg.nii.gz")
    assert np.array_equal(fcm.open_segmentation(path, image).labels, fcm.read(path).channels[0])
    saved = corrected(path, image, tmp_path / "out")
    assert saved.name == "seg_labels.nii.gz" and nib.load(saved).header == nib.load(path).header
    assert (nib.load(saved).get_fdata() != theirs.get_fdata()).sum() == 5
    assert [int(row["edited_voxels"]) for row in table(tmp_path / "out")] == [5, 0]


def test_a_label_too_high_for_the_files_type_widens_it(tmp_path, image):
    path = write_nifti(tmp_path / "seg.nii", (LABELS > 0).astype(np.uint8), AFFINE)
    assert (
        nib.load(corrected(path, image, tmp_path / "out", 70_000)).get_fdata() == 70_000
    ).sum() == 5


def test_freesurfers_labels_keep_their_grid_and_their_colour_table(tmp_path, image):
    theirs = conform(
        nib.Nifti1Image(LABELS.astype(np.int32), AFFINE), (48,) * 3, order=0, orientation="LIA"
    )
    entry = struct.pack(">ii", 17, 6) + b"Hippo\0" + struct.pack(">4i", 220, 216, 20, 0)
    tags = (
        struct.pack(">iq", 3, 4)
        + b"cmd\0"
        + struct.pack(">4i", 1, -2, 18, 1)
        + b"\0"
        + struct.pack(">i", 1)
        + entry
    )
    path = tmp_path / "aseg.mgz"
    path.write_bytes(gzip.compress(nib.MGHImage(theirs.dataobj, theirs.affine).to_bytes() + tags))
    work = fcm.open_segmentation(path, image=image)
    assert work.names[17] == "Hippo" and "resampled" in work.notes[0]
    assert [row.mean_intensity for row in work.volumes()] == pytest.approx([200, 300], rel=0.2)
    before, after = (
        gzip.decompress(each.read_bytes())
        for each in (path, corrected(path, image, tmp_path / "out"))
    )
    assert (
        len(before) == len(after) and sum(a != b for a, b in zip(before, after, strict=True)) == 5
    )


def slicer_file(path, array, origin, *segments):
    header = {
        "space": "left-posterior-superior",
        "space origin": origin,
        "space directions": np.diag([-1.0, -1, 1]),
        "kinds": ["domain"] * 3,
    }
    if array.ndim == 4:
        header |= {
            "kinds": ["list", *header["kinds"]],
            "space directions": np.vstack([[np.nan] * 3, header["space directions"]]),
        }
    for number, (name, value, layer) in enumerate(segments):
        about = {
            "ID": f"id{number}",
            "Name": name,
            "LabelValue": value,
            "Layer": layer,
            "Color": "1 0.5 0",
            "Tags": "TerminologyEntry:x|",
        }
        header |= {f"Segment{number}_{key}": str(each) for key, each in about.items()}
    nrrd.write(str(path), array.astype(np.uint8), header)
    return path


def test_slicers_cropped_segments_land_in_place_and_keep_their_fields(tmp_path):
    image, whole = write_nifti(tmp_path / "t1.nii", blocks()), np.zeros(blocks().shape, int)
    whole[2:7, 3:9, 4:8] = blocks()[2:7, 3:9, 4:8] // 100 - 1
    path = slicer_file(
        tmp_path / "a.seg.nrrd", whole[2:7, 3:9, 4:8], [-2, -3, 4], ("Liver", 1, 0), ("Cyst", 2, 0)
    )
    saved = corrected(path, image, tmp_path / "out", 2)
    on_image = sitk.Resample(
        sitk.ReadImage(saved), sitk.ReadImage(image), sitk.Transform(), sitk.sitkNearestNeighbor
    )
    assert (
        saved.name == "a_labels.seg.nrrd"
        and (whole != sitk.GetArrayFromImage(on_image).T).sum() == 5
    )
    header = nrrd.read_header(str(saved))
    assert [header[f"Segment1_{key}"] for key in ("ID", "Name", "Tags")] == [
        "id1",
        "Cyst",
        "TerminologyEntry:x|",
    ]


def test_slicers_layers_open_unless_they_overlap(tmp_path):
    layers, segments = np.array([blocks() == 100, blocks() == 200]), (("A", 1, 0), ("B", 1, 1))
    work = fcm.open_segmentation(slicer_file(tmp_path / "a.seg.nrrd", layers, [0, 0, 0], *segments))
    assert [(row.name, row.voxels) for row in work.volumes()] == list(
        zip("AB", layers.sum(axis=(1, 2, 3)), strict=True)
    )
    with pytest.raises(fcm.InputError, match="segments overlap"):
        fcm.open_segmentation(
            slicer_file(tmp_path / "b.seg.nrrd", layers | layers[0], [0, 0, 0], *segments)
        )


@pytest.mark.parametrize("kind", ["grey", "deep", "palette", "tiff"])
def test_pictures_keep_their_values(tmp_path, kind):
    labels = np.array([0, 0, 3, 900 if kind in ("deep", "tiff") else 200])[blocks((12, 15)) // 100]
    labels = labels.astype(np.min_scalar_type(labels.max()))
    picture, path = Image.fromarray(labels), tmp_path / ("seg.tif" if kind == "tiff" else "seg.png")
    if kind == "palette":
        picture.putpalette(np.random.default_rng(0).bytes(768))
    picture.save(path)
    tifffile.imwrite(tmp_path / "a.tif", blocks((12, 15)))
    saved = Image.open(corrected(path, tmp_path / "a.tif", tmp_path / "out", 3))
    assert (np.array(saved) != labels).sum() == 5 and saved.mode == Image.open(path).mode
    assert kind != "palette" or saved.getpalette()[600:603] == picture.getpalette()[600:603]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TABLES)
def test_names_come_from_a_table_beside_the_labels(tmp_path, name, encoding):
    (tmp_path / name).write_text(TABLES[name], encoding, newline="\r\n")
    work = fcm.open_segmentation(write_nifti(tmp_path / "seg.nii", LABELS.astype(np.int16)))
    assert work.names == NAMES
    if name != "dataset.json":
        assert '17 220 216 20 1 1 1 "Left' in (
            work.save(tmp_path).parent / "seg_itksnap.txt"
        ).read_text("utf-8")


def test_a_bids_table_is_inherited_and_a_given_one_wins(tmp_path):
    path = write_nifti(
        tmp_path / "sub-1" / "anat" / "sub-1_desc-x_dseg.nii", LABELS.astype(np.int16)
    )
    (tmp_path / "desc-x_dseg.tsv").write_text(TABLES["seg.tsv"], "utf-8")
    (tmp_path / "desc-y_dseg.tsv").write_text("index\tname\n17\tOther\n")
    assert fcm.open_segmentation(path).names == NAMES
    assert fcm.open_segmentation(path, table=tmp_path / "desc-y_dseg.tsv").names[17] == "Other"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b"17 Hippo 1 2 3 0\nnonsense\n", "line 2"),
        ("a.txt", b"17 A 1 2 3 0\n17 B 1 2 3 0\n", "given twice"),
        ("a.txt", b"17 Caf\xe9 1 2 3 0\n", "UTF-8"),
        ("a.tsv", b"id\tname\n", "columns index and name"),
        ("a.json", b"{}", "does not list labels"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    path = write_nifti(tmp_path / "seg.nii", LABELS.astype(np.int16))
    with pytest.raises(fcm.InputError, match=words):
        fcm.open_segmentation(path, table=tmp_path / name)


@pytest.mark.parametrize(
    ("array", "shift", "words"),
    [(LABELS[1:], 0, "has shape"), (LABELS, 4, "another grid"), (LABELS / 3000, 0, "fractions")],
)
def test_what_is_no_segmentation_of_the_image_is_refused(tmp_path, image, array, shift, words):
    affine = AFFINE + np.outer([shift, 0, 0, 0], [0, 0, 0, 1])
    with pytest.raises(fcm.InputError, match=words):
        fcm.open_segmentation(
            write_nifti(tmp_path / "seg.nii", array.astype(np.float32), affine), image
        )


def test_a_bad_fix_changes_nothing_and_no_file_is_replaced(tmp_path, image):
    path = write_nifti(tmp_path / "seg_labels.nii", LABELS.astype(np.int16), AFFINE)
    before, work = path.read_bytes(), fcm.open_segmentation(path, image)
    everywhere = work.labels >= 0
    for where, label in [
        (everywhere[1:], 1),
        (work.labels, 1),
        (everywhere, 1.5),
        (everywhere, -2),
        (everywhere, 2**40),
    ]:
        with pytest.raises(fcm.InputError):
            work.fix(where, label)
    with pytest.raises(ValueError, match="read-only"):
        work.labels[0] = 1
    work.fix(everywhere, 0)
    assert not work.labels.any() and work.save(tmp_path).name == "seg-2_settings.json"
    work.undo()
    assert path.read_bytes() == before and not work.fixes.any()
    assert iio.imread(tmp_path / "seg-2_overview.png").any()


def test_our_labels_saved_again_by_slicer_keep_its_crop_and_names(tmp_path):
    image, whole = write_nifti(tmp_path / "t1.nii", blocks()), np.zeros(blocks().shape, int)
    whole[2:7, 3:9, 4:8] = 1
    first = slicer_file(tmp_path / "a.seg.nrrd", whole, [0, 0, 0], ("Liver", 1, 0))
    saved = fcm.open_segmentation(first, image).save(tmp_path)
    whole[3, 4, 5] = 2
    path = slicer_file(
        tmp_path / "a_labels.seg.nrrd",
        whole[2:7, 3:9, 4:8],
        [-2, -3, 4],
        ("Spleen", 1, 0),
        ("Lasion", 2, 0),
    )
    path.write_bytes(path.read_bytes().replace(b"Lasion", "Läsion".encode()))
    work = fcm.open_segmentation(saved)
    assert work.names == {1: "Spleen", 2: "Läsion"} and np.count_nonzero(work.fixes) == 1
    work.save(tmp_path)
    assert "Läsion".encode() in path.read_bytes() and sitk.ReadImage(path).GetSize() == whole.shape


def test_work_saved_without_an_image_takes_one_later(tmp_path):
    image = write_nifti(tmp_path / "t1.nii", blocks())
    work = fcm.open_segmentation(
        slicer_file(
            tmp_path / "a.seg.nrrd", blocks()[2:7, 3:9, 4:8] == 200, [-2, -3, 4], ("A", 1, 0)
        )
    )
    work.fix(work.labels == 1, 2)
    again = fcm.open_segmentation(work.save(tmp_path), image)
    assert np.array_equal(again.fixes, work.fixes) and again.volumes()[0].mean_intensity == 200
