"""Whole jobs in a real window: from a file to corrected, saved and reopened results."""

import os
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import nibabel as nib
import numpy as np
import pytest
import tifffile
from heads import write_head
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from scans import blocks, write_nifti
from scipy import ndimage
from shell import run, table
from window import click, wait_until

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.viewer.outputs import EXAMPLES, FIXES, MASK


def shown(path):
    return fcm.read(path).channels[0]


def close_layers(window):
    window.viewer.layers.clear()
    window.settle()


def test_a_scan_from_opening_to_a_corrected_table_by_mouse_and_keys(window, tmp_path):
    head = phantoms.head()
    image, lesion = head.image.copy(), np.s_[24:31, 81:93, 44:56]
    image[lesion] = np.random.default_rng(0).normal(830, 30, image[lesion].shape)
    path = write_head(tmp_path / "t1.nii.gz", head, image)
    window.open(path)
    labels = window.segment(preset="brain")
    automatic = labels.data.copy()

    window.key(Qt.Key.Key_Period)
    z, y, x = window.document.source.index_at(window.viewer.dims.point)
    assert 24 <= z < 31 and 81 <= y < 93 and 44 <= x < 56

    window.click("Add a hand-drawn class")
    window.click("Outline")
    window.drag((z, y, x))
    window.key(Qt.Key.Key_Return)
    assert (labels.data[lesion] == 4).mean() > 0.9 and (labels.data == 4).sum() < 1.1 * labels.data[
        lesion
    ].size

    window.click("Fix brush")
    window.key(Qt.Key.Key_3)
    assert (labels.selected_label, labels.mode) == (3, "paint")
    window.drag((z, 90, 20), (z, 90, 50))
    pinned = window.fixes == 3
    assert (
        pinned[z, 90, 21:49].all()
        and (automatic[pinned] == 3).any()
        and (automatic[pinned] != 3).any()
    )
    window.drag((z, 120, 40), (z, 120, 60))
    window.undo()
    assert np.array_equal(window.fixes == 3, pinned)

    sure = np.argwhere(
        ndimage.binary_erosion(automatic[z] == 3, iterations=4) & (window.fixes[z] == 0)
    )[-1]
    window.drag((z, *sure))
    assert window.fixes[z, *sure] == 3
    window.undo()
    assert window.fixes[z, *sure] == 0

    labels.mode = "erase"
    window.drag((z, 110, 70))
    corrected, fixes = labels.data.copy(), window.fixes.copy()
    assert fixes[z, 110, 70] == -1
    window.segment(method="flicm", max_iter=10)
    assert np.array_equal(labels.data[fixes != 0], corrected[fixes != 0]) and not np.array_equal(
        labels.data, corrected
    )
    window.undo()
    assert np.array_equal(labels.data, corrected)
    window.set(method="adaptive", max_iter=300)

    window.click("Examples")
    window.key(Qt.Key.Key_1)
    window.drag((z, 88, 64))
    window.click("Learn from this slice")
    examples = window.document.outputs.get(EXAMPLES).data.copy()
    assert np.array_equal(examples[z][corrected[z] == 2], corrected[z][corrected[z] == 2])
    window.panel.correct.show_fixes.value = True
    assert np.array_equal(window.document.outputs.get(FIXES).data, fixes)

    final, volumes = labels.data.copy(), window.panel.inspect.volumes
    counts = np.bincount(final.ravel())[1:].tolist()
    wait_until(lambda: [row["voxels"] for row in volumes.records] == counts)
    assert volumes.records[3]["edited_voxels"] == counts[3]
    window.click("Save")
    out = tmp_path / "segmentation"
    assert np.array_equal(shown(out / "t1_labels.nii.gz"), final)
    assert [int(row["voxels"]) for row in table(out)] == counts
    window.click("Copy methods text")
    assert "Bezdek 1981" in QApplication.clipboard().text()
    window.click("Copy Python")
    exec(QApplication.clipboard().text(), script := {})
    assert np.array_equal(script["result"].labels, final)

    close_layers(window)
    window.open(out / "t1_settings.json")
    assert np.array_equal(window.labels.data, final) and np.array_equal(window.fixes, fixes)
    assert np.array_equal(window.document.outputs.get(EXAMPLES).data, examples)
    window.undo()
    assert np.array_equal(window.fixes, fixes)
    assert np.array_equal(window.segment().data, final) and window.panel.offer.path is None
    assert "kept" in run("segment", path, "--out", out, "--classes", 2).text
    run("segment", path, "--out", tmp_path / "replay", "--settings", out / "t1_settings.json")
    assert np.array_equal(shown(tmp_path / "replay" / "t1_labels.nii.gz"), final)


def test_fixes_survive_a_crash(window, tmp_path):
    path = write_nifti(tmp_path / "a.nii", blocks((20, 30, 30)))
    crashing = (
        "import os, sys, time, pathlib, napari, window\n"
        "own = window.Window(napari.Viewer())\n"
        "own.open(pathlib.Path(sys.argv[1]))\n"
        "own.segment(method='fcm').paint((4, 5, 6), 4)\n"
        "state = pathlib.Path(os.environ['NAPARI_FCM_STATE'])\n"
        "window.wait_until(lambda: any(state.glob('*.npz')))\n"
        "os._exit(9)"
    )
    assert (
        subprocess.run([sys.executable, "-c", crashing, path], cwd=Path(__file__).parent).returncode
        == 9
    )
    for action in ("Restore", "Save"):
        if action == "Restore":
            window.open(path)
            wait_until(lambda: window.panel.offer.native.isVisible())
        window.click(action)
    assert window.labels.data[4, 5, 6] == 4 and window.settings.method == "fcm"
    wait_until(lambda: not any(Path(os.environ["NAPARI_FCM_STATE"]).glob("*.npz")))


def test_saving_never_replaces_other_corrections_and_keeps_drafts(window, tmp_path, head):
    path = write_nifti(tmp_path / "a.nii", head.image, np.diag([*head.spacing, 1]))
    for label in (4, 5):
        close_layers(window)
        window.open(path)
        window.segment(preset="brain-t1").paint((30, 50, 40), label)
        mask = window.document.outputs.get(MASK)
        mask.paint((0, 0, 0), 1)
        window.click("Save")
    out = tmp_path / "segmentation"
    assert [shown(out / f"{stem}_labels.nii")[30, 50, 40] for stem in ("a", "a-2")] == [4, 5]
    close_layers(window)
    window.open(out / "a_settings.json")
    assert (window.document.outputs.get(MASK).data[0, 0, 0], window.labels.data[0, 0, 0]) == (1, 0)


def test_edits_made_in_another_program_become_fixes(window, tmp_path):
    run("segment", write_nifti(tmp_path / "a.nii", blocks()), "--out", tmp_path)
    edited = (blocks() // 100).astype(np.uint8)
    edited[0], edited[1] = 0, 7
    write_nifti(tmp_path / "a_labels.nii", edited)
    window.open(tmp_path / "a_settings.json")
    assert np.array_equal(window.segment(method="fcm").data, shown(tmp_path / "a_labels.nii"))


def test_a_two_channel_stack_with_an_entered_voxel_size(window, tmp_path, solid):
    noise = np.random.default_rng(0).random(solid.image.shape, np.float32)
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.stack([noise, solid.image], axis=1),
        imagej=True,
        metadata={"axes": "ZCYX"},
    )
    window.open(tmp_path / "a.tif")
    sources = window.panel.sources
    assert len(sources.source.extras) == 1
    sources.image.layer = window.viewer.layers[1]
    sources.extras.ticked = ()
    window.segment()
    sources.unit.value, sources.size.value = "mm", "3 1.2 1"
    QTest.keyClick(sources.size.native, Qt.Key.Key_Return)
    window.click("Save")
    assert sum(
        float(row["volume_ml"]) for row in table(tmp_path / "segmentation")
    ) == pytest.approx(noise.size * 0.0036)
    saved = window.labels.data.copy()
    close_layers(window)
    window.open(tmp_path / "segmentation" / "a_settings.json")
    assert np.array_equal(window.labels.data, saved) and not window.fixes.any()
    assert window.labels.scale.tolist() == [3, 1.2, 1]


def test_a_users_own_labels_layer_saves_on_the_images_grid(window, tmp_path):
    affine = nib.affines.from_matvec(np.array([[0, 0, -3], [1.2, 0, 0.1], [0, 1, 0]]), [5, 6, 7])
    path = write_nifti(tmp_path / "a.nii.gz", blocks(), affine)
    (image,) = window.viewer.open(path, plugin="napari-fcm")
    own = window.viewer.add_labels(image.data // 100, scale=image.scale)
    own.save(str(tmp_path / "own.nii.gz"), plugin="napari-fcm")
    saved = nib.load(tmp_path / "own.nii.gz")
    assert np.array_equal(saved.get_fdata(), blocks() // 100) and np.allclose(saved.affine, affine)
    before = path.read_bytes()
    with pytest.raises(OSError, match="never replaced"):
        own.save(str(path), plugin="napari-fcm")
    assert path.read_bytes() == before


def test_comparing_methods_against_a_file_without_a_voxel_size(window, tmp_path):
    phantom = phantoms.patches((64, 72), 4, noise=0.2)
    calibration = {"resolution": (0.5, 0.5), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", phantom.image, imagej=True, **calibration)
    tifffile.imwrite(tmp_path / "a_truth.tif", phantom.truth * 50)
    window.open(tmp_path / "a_truth.tif")
    window.open(tmp_path / "a.tif")
    panel = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Compare")[1]
    panel.reference.layer = window.viewer.layers[0]
    click(panel, "Compare")
    wait_until(lambda: panel.results)
    header = panel.table.horizontalHeader()
    assert panel.table.horizontalHeaderItem(4).text() == "Time\n(s)"
    accuracy = QPoint(header.sectionViewportPosition(1) + 20, 10)
    QTest.mouseClick(header.viewport(), Qt.MouseButton.LeftButton, pos=accuracy)
    assert (panel.table.rowCount(), panel.table.item(0, 0).text()) == (4, "fcm")
    click(panel, "Add as layers")
    assert np.array_equal(
        window.viewer.layers[-1].data, fcm.segment(phantom.image, 4, method="flicm").labels
    )
    assert window.viewer.layers[0].scale.tolist() == [2, 2]
    panel.gallery.save(tmp_path / "figure.png")
    assert iio.imread(tmp_path / "figure.png").shape[:2] == (2 * (40 + 455), 3 * 512 + 16)
    panel.form.controls["max_iter"].value = 2
    click(panel, "Compare")
    wait_until(lambda: not all(each.converged for each in panel.results))
    assert "Not converged" in panel.status.text.text() and "flicm" in panel.status.text.text()


def test_a_batch_with_review_and_correction(window, tmp_path):
    paths = [write_nifti(tmp_path / f"s{seed}.nii", blocks(seed=seed)) for seed in range(3)]
    window.set(method="fcm")
    panel = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Batch")[1]
    panel.inputs.addItems([*map(str, paths), str(tmp_path / "missing.nii")])
    panel.out.value = tmp_path / "out"
    click(panel, "Run batch")
    wait_until(lambda: panel.results)
    assert "1 failed" in panel.status.text.text()
    first = panel.table.visualItemRect(panel.table.item(0, 0)).center()
    QTest.mouseClick(panel.table.viewport(), Qt.MouseButton.LeftButton, pos=first)
    window.settle()
    for expected in paths:
        assert (
            np.array_equal(window.labels.data, shown(expected) // 100)
            and len(window.viewer.layers) == 5
        )
        window.labels.paint((1, 2, 3), 4)
        window.click("Next result")
    assert window.panel.review_bar.text.text() == "s2 was saved. There is no further result."
    assert [row["Corrected"] for row in panel.table.records] == ["yes"] * 3
    assert shown(tmp_path / "out" / "s0_labels.nii")[1, 2, 3] == 4
    assert [row["label"] for row in table(tmp_path / "out")][:5] == ["1", "2", "3", "4", "1"]
