"""Brains in the shell and the panel, and what is saved of them."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest
from heads import assert_agree, write_head
from shell import run, table
from window import wait_until

import napari_fcm as fcm
from napari_fcm.viewer.outputs import PREVIEW, STRUCTURES


def shown(path):
    return fcm.read(path).channels[0]


@pytest.fixture
def scan(tmp_path, head):
    return write_head(tmp_path / "scan.nii.gz", head)


def segment(scan, out, *options):
    return run("segment", scan, "--out", out, "--preset", "brain", *options)


def test_the_shell_writes_what_python_gives(scan, tmp_path):
    out, result = tmp_path / "out", fcm.segment(fcm.read(scan), preset="brain")
    assert segment(scan, out, "--corrected").code == 0
    for name in ("labels", "structures", "mask", "corrected"):
        path = out / f"scan_{name}.nii.gz"
        assert np.array_equal(shown(path), getattr(result, name))
        assert np.allclose(nib.load(path).affine, nib.load(scan).affine)
    assert [(row["name"], float(row["volume_ml"])) for row in table(out, "structures.csv")] == [
        (row.name, pytest.approx(row.volume_ml)) for row in result.structure_volumes()
    ]
    assert f"Atlas fit {result.atlas_fit:.2f}" in (out / "report.html").read_text("utf-8")
    assert segment(scan, out, "--atlas", "off").code == 0
    assert not list(out.glob("*_structures*")) and list(out.glob("*_corrected*"))
    assert table(out, "structures.csv") == []


def test_a_users_own_mask_and_edited_structures_are_never_replaced(scan, tmp_path, head):
    mask = write_head(tmp_path / "scan_mask.nii.gz", head, head.truth)
    before = mask.read_bytes()
    assert segment(scan, tmp_path, "--mask", "{folder}/{name}_mask.nii.gz").code == 0
    edited = write_head(tmp_path / "scan_structures.nii.gz", head, head.truth).read_bytes()
    done = segment(scan, tmp_path, "--m", 1.5)
    assert done.code == 0 and done.text.count("was not replaced") == 2
    assert run("segment", scan, "--out", tmp_path).code == 0
    assert mask.read_bytes() == before
    assert (tmp_path / "scan_structures.nii.gz").read_bytes() == edited


def test_the_saved_mask_can_be_given_back(scan, tmp_path):
    out = tmp_path / "out"
    segment(scan, out)
    labels = shown(out / "scan_labels.nii.gz")
    assert segment(scan, out, "--mask", out / "scan_mask.nii.gz").code == 0
    assert np.array_equal(shown(out / "scan_labels.nii.gz"), labels)
    assert np.array_equal(shown(out / "scan_mask.nii.gz"), labels > 0)
    assert "not replaced" not in segment(scan, out, "--m", 1.5).text


def test_slicer_gets_the_structures_names(tmp_path, head):
    header = {"space": "RAS", "space directions": np.diag(head.spacing[::-1])}
    nrrd.write(str(tmp_path / "a.nrrd"), head.image.T[::-1, ::-1, ::-1], header)
    segment(tmp_path / "a.nrrd", tmp_path)
    saved = nrrd.read_header(str(tmp_path / "a_structures.nrrd"))
    names = {
        saved[key.replace("Name", "LabelValue")]: saved[key] for key in saved if "_Name" in key
    }
    assert names["10"] == "Left thalamus" and "1" not in names


def test_the_shell_and_the_report_say_when_the_atlas_is_not_used(tmp_path, head):
    slab = write_head(tmp_path / "slab.nii", head, head.image[22:34])
    mask = write_head(tmp_path / "m.nii", head, head.truth[22:34])
    refused = segment(slab, tmp_path / "out")
    assert refused.code == 1 and "give a mask" in refused.text
    assert "atlas was not used" in segment(slab, tmp_path / "out", "--mask", mask).text
    assert "atlas was not used" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_structures_in_the_panel_follow_fixes_and_undo_and_are_saved(window, scan, tmp_path):
    expected = fcm.segment(fcm.read(scan), preset="brain")
    window.open(scan)
    labels = window.segment(preset="brain")
    layer, rows = window.document.outputs.get(STRUCTURES), window.panel.inspect.structures
    assert np.array_equal(labels.data, expected.labels) and "Atlas fit" in window.status
    assert np.array_equal(layer.data, expected.structures) and not layer.editable

    def counted(structures):
        found = {row["label"]: row["voxels"] for row in rows.records}
        return np.array_equal(layer.data, structures) and found.get(10) == (structures == 10).sum()

    thalamus = expected.structures == 10
    fixed = expected.fixed(3 * thalamus)
    labels.data_setitem(np.nonzero(thalamus), 3)
    wait_until(lambda: counted(fixed.structures))
    window.panel.saving.folder.value = tmp_path / "out"
    window.panel.saving.corrected.value = True
    window.click("Save")
    assert np.array_equal(shown(tmp_path / "out" / "scan_structures.nii.gz"), fixed.structures)
    assert np.array_equal(shown(tmp_path / "out" / "scan_corrected.nii.gz"), expected.corrected)
    window.undo()
    wait_until(lambda: counted(expected.structures))
    window.click("Swap with tissues")
    assert layer.visible and not labels.visible
    window.click("Swap with tissues")
    window.segment(atlas="off")
    assert window.document.outputs.get(STRUCTURES) is None


def test_a_preview_and_one_slice_use_the_volumes_registration(window, scan):
    expected = fcm.segment(fcm.read(scan), preset="brain")
    window.open(scan)
    window.viewer.dims.set_current_step(0, 30)
    window.set(preset="brain")
    window.panel.previewer.checkbox.value = True
    window.settle()
    assert np.array_equal(window.document.outputs.get(PREVIEW).data[30], expected.labels[30])
    window.panel.sources.scope.value = "This slice"
    labels = window.segment().data
    structures = window.document.outputs.get(STRUCTURES).data
    assert not labels[:30].any() and not labels[31:].any()
    assert (structures == expected.structures)[labels > 0].mean() > 0.94
    assert_agree(structures, labels)


@pytest.mark.parametrize("edits", [0, 3])
def test_a_brain_of_format_1_opens_whole_and_is_renewed(window, scan, tmp_path, head, edits):
    """That version took air and scalp for tissue, and its panel saved that mask."""
    out = tmp_path / "out"
    everything = write_head(tmp_path / "all.nii", head, np.ones_like(head.truth))
    segment(scan, out, "--mask", everything, "--atlas", "off", "--preset", "brain-t1")
    path = out / "scan_settings.json"
    record = json.loads(path.read_text()) | {"format_version": 1, "package_version": "0.1.0"}
    for name in ("companions", "atlas_fit", "structures"):
        del record[name]
    del record["settings"]["atlas"]
    path.write_text(json.dumps(record))
    stored = shown(out / "scan_labels.nii.gz")
    renewed = fcm.segment(fcm.read(scan), preset="brain").labels
    if edits:
        stored[30, 50, :edits] = renewed[30, 50, :edits] = 4
        fcm.write(out / "scan_labels.nii.gz", stored, fcm.read(scan))
    window.open(path)
    assert np.array_equal(window.labels.data, stored) and "Segment renews" in window.status
    assert np.count_nonzero(window.fixes) == edits
    assert window.document.outputs.get(STRUCTURES) is None
    assert np.array_equal(window.segment().data, renewed)


def test_format_1_opens_where_this_version_finds_no_head(window, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved" / "format-1", tmp_path / "old")
    record = json.loads((path := folder / "scan_settings.json").read_text()) | {"marks": None}
    record["settings"] |= {"preset": "brain-t1", "auto_mask": "brain"}
    path.write_text(json.dumps(record))
    window.open(path)
    assert np.array_equal(window.labels.data, shown(folder / "scan_labels.nii.gz"))
