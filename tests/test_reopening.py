"""Saved work opens as it was stored, and stays the user's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scans import blocks, write_nifti
from shell import run, table
from window import wait_until

import napari_fcm as fcm
from napari_fcm.io.saved import recovery

FORMAT_1 = Path(__file__).parent / "saved" / "format-1-panel"


def shown(path):
    return fcm.read(path).channels[0]


def rewrite(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def old(tmp_path):
    """Saved by the panel of version 0.1.0, each with a balance and a clean-up but the fileless."""
    return shutil.copytree(FORMAT_1, tmp_path / "old")


@pytest.fixture
def saved(tmp_path):
    run("segment", write_nifti(tmp_path / "a.nii", blocks()), "--out", tmp_path / "out")
    return tmp_path / "out" / "a_settings.json"


def test_format_1_has_the_same_labels_and_fixes_and_keeps_them_through_a_run(window, old):
    stored, fixes = (
        shown(old / "corrected_labels.nii.gz"),
        np.load(old / "corrected_marks.npz")["fixes"],
    )
    window.open(old / "corrected_settings.json")
    assert np.array_equal(window.labels.data, stored) and np.array_equal(window.fixes, fixes)
    assert np.array_equal(window.segment().data, stored)
    assert window.settings.balance == (0, 0.3, 0) and len(window.settings.cleanup) == 1


@pytest.mark.parametrize("memberships", [True, False])
def test_edits_to_format_1_in_another_program_are_the_only_new_fixes(old, memberships):
    path, fixes = old / "corrected_labels.nii.gz", np.load(old / "corrected_marks.npz")["fixes"]
    edited = shown(path)
    edited[0, 0, :2], fixes[0, 0, :2] = (0, 9), (-1, 9)
    edited[3, 5, 5] = fixes[3, 5, 5] = 2
    fcm.write(path, edited, fcm.read(old / "corrected.nii.gz"))
    if not memberships:
        (old / "corrected_memberships.nii.gz").unlink()
    work = fcm.open_segmentation(old / "corrected_settings.json")
    assert np.array_equal(work.labels, edited) and np.array_equal(work.fixes, fixes)


def test_a_balance_of_format_1_is_the_users_and_mixed_versions_are_named(old):
    before = (old / "balanced_labels.nii.gz").read_bytes()
    done = run(
        "segment", old / "balanced.nii.gz", write_nifti(old / "new.nii", blocks()), "--out", old
    )
    assert (
        "balanced.nii.gz: kept" in done.text
        and (old / "balanced_labels.nii.gz").read_bytes() == before
    )
    assert "mix versions" in done.text and "mix versions" in (old / "report.html").read_text(
        "utf-8"
    )
    assert {row["version"] for row in table(old)} == {"0.1.0", fcm.__version__}


def test_fileless_work_of_format_1_knows_its_image(old):
    image, path = shown(old / "corrected.nii.gz"), old / "fileless_settings.json"
    assert np.array_equal(
        fcm.open_segmentation(path, image).labels, shown(old / "fileless_labels.tif")
    )
    with pytest.raises(fcm.InputError, match="another image"):
        fcm.open_segmentation(path, image[::-1])


def test_a_recovery_copy_of_format_1_is_restored(window, old):
    shutil.copy(next(old.glob("*-*.npz")), recovery.state_folder())
    window.open(old / "corrected.nii.gz")
    wait_until(lambda: window.panel.offer.path)
    window.click("Restore")
    assert np.array_equal(window.labels.data, shown(old / "corrected_labels.nii.gz"))


@pytest.mark.parametrize("change", ["version", "input", "no input", "refused"])
def test_stored_labels_are_the_truth(saved, tmp_path, change):
    if change == "input":
        write_nifti(tmp_path / "a.nii", blocks(seed=1))
    elif change == "no input":
        (tmp_path / "a.nii").unlink()
    else:
        settings = {"n_classes": 2} if change == "version" else {"preset": "brain", "atlas": "on"}
        rewrite(saved, package_version="0.0.1", settings=settings)
    work = fcm.open_segmentation(saved)
    assert (
        np.array_equal(work.labels, shown(saved.with_name("a_labels.nii"))) and not work.fixes.any()
    )
    assert bool(work.notes) == (change != "no input")
    work.fix(work.labels == 1, 4)
    again = fcm.open_segmentation(work.save(tmp_path / "elsewhere"))
    assert np.array_equal(again.labels, work.labels) and bool(again.notes) == bool(work.notes)


def test_edits_are_told_apart_without_memberships(tmp_path):
    run("segment", write_nifti(tmp_path / "a.nii", blocks()), "--out", tmp_path, "--no-memberships")
    rewrite(tmp_path / "a_settings.json", settings={"n_classes": 2})
    edited = blocks() // 100
    edited[0, 0, :3] = 300
    write_nifti(tmp_path / "a_labels.nii", edited)
    work = fcm.open_segmentation(tmp_path / "a_labels.nii")
    assert np.count_nonzero(work.fixes) == 3 == (work.labels == 300).sum()


def test_a_moved_folder_opens_over_its_open_image_and_no_other(window, saved, tmp_path):
    moved = shutil.move(saved.parent, tmp_path / "far" / "away") / saved.name
    window.open(write_nifti(tmp_path / "other" / "a.nii", blocks(seed=1)))
    window.open(moved)
    assert "was not found" in window.status and window.labels is None
    window.open(tmp_path / "a.nii")
    window.panel.sources.image.layer = window.viewer.layers[0]
    window.open(moved)
    assert window.document.source.layer is window.viewer.layers[1]
    assert np.array_equal(window.labels.data, shown(tmp_path / "a.nii") // 100)


def test_fileless_work_opens_only_over_its_image_and_never_over_other_work(window, flat, tmp_path):
    window.viewer.add_image(flat.image, name="a")
    first = window.segment()
    first.paint((5, 5), 4)
    window.panel.saving.folder.value = tmp_path
    window.click("Save")
    first.paint((20, 20), 5)
    window.open(tmp_path / "a_settings.json")
    assert (first.data.max(), window.labels.data.max()) == (5, 4)
    window.viewer.layers.clear()
    window.viewer.add_image(flat.image[::-1])
    window.open(tmp_path / "a_settings.json")
    assert "another image" in window.status and window.labels is None


@pytest.mark.parametrize("change", ["balance", "clean-up", "merge", "name", "method"])
def test_any_change_in_the_panel_is_kept_from_a_cohort_and_a_fresh_save(
    window, saved, tmp_path, change
):
    window.open(saved)
    correct = window.panel.correct
    {
        "balance": lambda: correct.classes.sliders[1].setValue(90),
        "clean-up": lambda: correct.clean(None),
        "merge": lambda: (correct.brushes.pick(3), correct.merge()),
        "name": lambda: correct.classes.table.item(0, 2).setText("Pore"),
        "method": lambda: window.segment(method="flicm"),
    }[change]()
    window.settle()
    window.click("Save")
    before = saved.read_bytes()
    assert "kept" in run("segment", tmp_path / "a.nii", "--out", saved.parent, "--classes", 2).text
    window.viewer.layers.clear()
    window.open(tmp_path / "a.nii")
    window.segment()
    window.panel.saving.folder.value = saved.parent
    window.click("Save")
    assert "Saved as a-2" in window.status and saved.read_bytes() == before
