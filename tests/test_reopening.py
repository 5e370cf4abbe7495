"""Saved work opens as it was stored, and stays the user's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from heads import write_head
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
    assert work.notes
    work.fix(work.labels == 1, 4)
    again = fcm.open_segmentation(work.save(tmp_path / "elsewhere"))
    assert np.array_equal(again.labels, work.labels) and again.notes == work.notes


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
        "clean-up": lambda: correct.shaping.clean(None),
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


@pytest.mark.parametrize("how", ["moved", "run again"])
def test_large_work_is_never_saved_from_a_store_that_is_gone(tmp_path, monkeypatch, how):
    monkeypatch.setattr("napari_fcm.pipeline.blocks.LAZY_VOXELS", 100)
    zarr.create_array(image := tmp_path / "a.zarr", data=blocks())
    run("segment", image, "--out", out := tmp_path / "out")
    work = fcm.open_segmentation(out / "a_settings.json")
    work.fix(blocks() == 100, 2)
    if how == "moved":
        out = out.rename(tmp_path / "moved")
    else:
        run("segment", image, "--out", out, "--classes", 2)
    with pytest.raises(fcm.InputError, match="moved or replaced"):
        work.save(out)
    assert np.asarray(shown(out / "a_labels.ome.zarr")).all()


def test_what_cannot_be_renewed_without_the_image_stays(tmp_path, head):
    scan = write_head(tmp_path / "a.nii", head)
    run("segment", scan, "--preset", "brain", "--out", tmp_path / "out")
    scan.unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    before = {path.name for path in moved.glob("a_*")}
    saved = fcm.open_segmentation(moved / "a_settings.json")
    saved.fix(saved.labels == 1, 2)
    assert "could not follow" in saved.save(moved).read_text() and "not found" in saved.notes[0]
    assert {path.name for path in moved.glob("a_*")} == before


def test_a_missing_further_channel_is_remembered_and_stops_a_replay(tmp_path):
    first, second = (write_nifti(tmp_path / f"t{seed}.nii", blocks(seed=seed)) for seed in (1, 2))
    run("segment", first, "--channel", second, "--out", tmp_path)
    hidden = second.rename(tmp_path / "hidden")
    path = fcm.open_segmentation(tmp_path / "t1_settings.json").save(tmp_path)
    assert (
        "t2.nii, is missing"
        in run("segment", first, "--settings", path, "--out", tmp_path / "b").text
    )
    hidden.rename(second)
    assert not fcm.open_segmentation(path).notes


def test_fixes_are_replayed_on_the_same_voxels_in_another_file_and_place(saved, tmp_path):
    work = fcm.open_segmentation(saved)
    work.fix(work.labels == 1, 4)
    work.save(saved.parent)
    other = write_nifti(tmp_path / "b.nii.gz", blocks(), np.eye(4) + np.eye(4, k=3) * 6)
    assert run("segment", other, "--settings", saved, "--out", tmp_path).code == 0
    assert np.array_equal(
        fcm.read(other).aligned(fcm.read(tmp_path / "b_labels.nii.gz"), "labels"), work.labels
    )


def test_a_settings_file_serves_on_its_own(saved, tmp_path):
    alone = shutil.copy(saved, tmp_path / "protocol.json")
    assert (
        run("segment", tmp_path / "a.nii", "--settings", alone, "--out", tmp_path / "b").code == 0
    )


def test_labels_put_back_from_a_backup_open_and_each_folder_keeps_one_copy(saved, tmp_path):
    labels, work = saved.with_name("a_labels.nii"), fcm.open_segmentation(saved)
    backup, before = labels.read_bytes(), work.labels
    work.fix(work.labels == 1, 4)
    assert [work.save(folder).name for folder in (saved.parent, tmp_path / "b", saved.parent)] == [
        saved.name
    ] * 3
    labels.write_bytes(backup)
    assert np.array_equal(fcm.open_segmentation(saved).labels, before)


def test_names_changed_in_the_itksnap_table_are_the_users(saved, tmp_path):
    names = saved.with_name("a_itksnap.txt")
    names.write_text(names.read_text().replace("Class 2", "Clay"))
    assert "kept" in run("segment", tmp_path / "a.nii", "--out", saved.parent, "--classes", 2).text
    assert fcm.open_segmentation(saved).names[2] == "Clay"
