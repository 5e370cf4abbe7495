"""Correcting anyone's labels, the mask and large images, in a real window."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from heads import write_head
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from scans import blocks as block_values
from scans import write_nifti
from shell import run, table
from window import click, wait_until

import napari_fcm as fcm
from napari_fcm.core import tiling
from napari_fcm.io.saved import recovery
from napari_fcm.pipeline import blocks
from napari_fcm.viewer.outputs import MASK


def shown(path):
    return np.asarray(fcm.read(path).channels[0])


def save(window, folder):
    window.panel.saving.folder.value = folder
    window.click("Save")
    assert "Saved as" in window.status


def crash_and_restore(window, open_image):
    """The copy as a crash would leave it, in a viewer that knows nothing else."""
    recovery._writer.submit(int).result()
    path = window.document.recovery.path
    path.with_name(path.stem + "-crashed.npz").write_bytes(path.read_bytes())
    window.viewer.layers.clear()
    path.unlink()
    open_image()
    wait_until(lambda: window.panel.offer.path)
    window.click("Restore")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(tiling, "CHUNK", 16)
    monkeypatch.setattr(blocks, "LAZY_VOXELS", 1000)


def test_200_classes_are_found_by_name_painted_merged_and_saved(window, tmp_path):
    theirs = (1001 + np.arange(200)).repeat(90).reshape(20, 30, 30).astype(np.int16)
    (tmp_path / "parc.tsv").write_text(
        "index\tname\n" + "".join(f"{1001 + k}\tarea {k}x\n" for k in range(200))
    )
    path = write_nifti(tmp_path / "parc.nii.gz", theirs)
    window.open(write_nifti(tmp_path / "t1.nii", block_values((20, 30, 30))))
    window.panel.filing.open_segmentation(path)
    window.settle()
    classes = window.panel.correct.classes
    assert "200 classes" in window.status and classes.table.height() < 250
    QTest.keyClicks(classes.filter, "AREA 177x")
    QTest.mouseClick(
        classes.table.viewport(),
        Qt.MouseButton.LeftButton,
        pos=classes.table.visualItemRect(classes.table.item(0, 2)).center(),
    )
    window.click("Fix brush")
    window.drag((14, 10, 5), (14, 10, 15))
    assert set(window.fixes.flat) == {0, 1178} and window.fixes[14, 10, 5:16].all()
    painted = window.labels.data.copy()
    classes.filter.clear()
    window.click("Merge chosen class into")
    assert np.array_equal(window.labels.data, np.where(painted == 1178, 1001, painted))
    window.undo()
    save(window, tmp_path / "out")
    assert np.array_equal(shown(tmp_path / "out" / "parc_labels.nii.gz"), painted)
    assert table(tmp_path / "out")[177]["name"] == "area 177x"


def test_any_labels_layer_opens_and_can_be_cleaned_up(window, flat):
    window.viewer.add_image(flat.image)
    theirs = np.zeros(flat.image.shape, int)
    theirs[10:30, 10:30] = theirs[40, 40] = 700
    layer = window.viewer.add_labels(theirs.copy(), features={"index": [700], "name": ["Cell"]})
    window.panel.layers_menu.parent().aboutToShow.emit()
    window.panel.layers_menu.actions()[0].trigger()
    window.settle()
    window.panel.correct.shaping.all_classes.value = True
    window.click("Clean up")
    assert window.document.work.names == {700: "Cell"} and np.array_equal(layer.data, theirs)
    assert np.argwhere(window.labels.data != theirs).tolist() == [[40, 40]]


def test_painting_needs_no_run_and_each_image_has_its_own_class(window, tmp_path):
    window.open(write_nifti(tmp_path / "a.nii", block_values((5, 30, 30))))
    window.click("Add a hand-drawn class")
    window.click("Fix brush")
    window.drag((14, 10, 2), (14, 20, 2))
    painted = window.labels.data.copy()
    assert set(painted.flat) == {0, 4}
    save(window, tmp_path)
    assert np.array_equal(fcm.open_segmentation(tmp_path / "a_settings.json").fixes, painted)
    assert np.array_equal(window.segment().data == 4, painted == 4)
    window.open(write_nifti(tmp_path / "b.nii", block_values((5, 30, 30), seed=1)))
    assert window.segment().selected_label == 1


def test_the_mask_takes_the_same_tools_and_is_saved_and_recovered(window, flat, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, flat.image)
    window.open(path)
    window.segment()
    window.panel.correct.shaping.clean(None)
    window.settle()
    window.panel.correct.edit_mask.value = True
    mask = window.document.outputs.get(MASK)
    mask.paint_polygon([(0, 0), (0, 71), (50, 71), (50, 0)], 1)
    window.click("Fix brush")
    window.panel.correct.brushes.pick(0)
    window.drag((10, 10), (10, 30))
    window.drag((30, 10))
    window.undo()
    drawn = mask.data.copy()
    assert not drawn[10, 10:31].any() and drawn[30, 10] and not window.fixes.any()
    sources = window.panel.sources
    sources.unit.value, sources.size.value = "mm", "2 3"
    QTest.keyClick(sources.size.native, Qt.Key.Key_Return)
    crash_and_restore(window, lambda: window.open(path))
    assert (
        np.array_equal(window.document.outputs.get(MASK).data, drawn) and window.labels.data.all()
    )
    assert window.labels.scale.tolist() == [2, 3] and len(window.settings.cleanup) == 1
    assert np.array_equal(window.segment().data > 0, drawn)
    save(window, tmp_path / "out")
    assert np.array_equal(shown(tmp_path / "out" / "a_mask.tif"), drawn)
    assert sum(float(row["size"]) for row in table(tmp_path / "out")) == 6 * drawn.sum()


def test_strokes_on_a_users_own_mask_layer_are_recovered(window, flat):
    window.viewer.add_image(flat.image)
    window.panel.sources.mask.layer = mask = window.viewer.add_labels(
        np.ones(flat.image.shape, int)
    )
    window.segment()
    mask.paint((9, 9), 0)
    window.settle()
    crash_and_restore(window, lambda: window.viewer.add_image(flat.image))
    assert np.array_equal(window.document.outputs.get(MASK).data, mask.data)


def test_strokes_on_a_duplicate_are_saved_apart(window, tmp_path):
    from napari.layers._layer_actions import _duplicate_layer

    window.open(write_nifti(tmp_path / "a.nii", block_values()))
    window.viewer.layers.selection.active = window.segment()
    _duplicate_layer(window.viewer.layers)
    copy = window.viewer.layers["a labels copy"]
    copy.paint((4, 5, 6), 4)
    for _ in range(2):
        save(window, tmp_path / "out")
    (path,) = (tmp_path / "out").glob("*copy*")
    assert path.name in window.status and np.array_equal(shown(path), copy.data)


def test_the_fix_brush_then_next_result_leaves_napari_alive(window, tmp_path):
    paths = [
        write_nifti(tmp_path / f"s{seed}.nii", block_values((30, 30, 30), seed))
        for seed in range(3)
    ]
    run("segment", *paths, "--out", tmp_path / "out")
    panel = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Batch")[1]
    panel.out.value = tmp_path / "out"
    click(panel, "List results")
    wait_until(lambda: panel.results)
    panel.review(0)
    for _ in paths:
        window.settle()
        window.click("Fix brush")
        window.drag((14, 10, 10), (14, 10, 20))
        window.click("Next result")
    assert all(fcm.open_segmentation(each.path).fixes[14, 10, 15] == 1 for each in panel.results)


def test_replacing_painted_layers_leaves_napari_alive():
    script = """if True:
        import napari, numpy as np, window
        own = window.Window(viewer := napari.Viewer())
        for _ in range(4):
            viewer.add_image(np.random.default_rng(0).random((4, 30, 30)))
            window.pause(0.2)
            own.click("Fix brush")
            own.drag((1, 5, 5), (1, 9, 9))
            window.pause(0.2)
            viewer.layers.clear()
            window.pause(0.3)
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent).returncode == 0


def test_a_large_image_has_the_tools_and_tables_and_survives_saving_over_itself(
    window, large, solid, tmp_path
):
    zarr.create_array(path := tmp_path / "a.zarr", data=solid.image, chunks=(8, 8, 8))
    run("segment", path, "--out", tmp_path)
    window.open(tmp_path / "a_settings.json")
    automatic, inspect = np.asarray(window.labels.data), window.panel.inspect
    window.click("Add a hand-drawn class")
    window.click("Outline")
    window.drag((5, 15, 15))
    window.click("Accept")
    window.click("Fix brush")
    window.drag((5, 3, 3), (5, 3, 25))
    painted = np.asarray(window.labels.data)
    assert painted[5, 15, 15] == 4 and (painted[5, 3, 3:26] == 4).all()
    inspect.uncertainty.value = True
    for action in ("Measure", "Next doubt (.)", "Four views", "Four views"):
        window.click(action)
    assert sum(row["voxels"] for row in inspect.regions.records) == painted.size
    wait_until(lambda: "a uncertainty" in window.viewer.layers)
    crash_and_restore(window, lambda: window.open(path))
    save(window, tmp_path)
    assert np.array_equal(shown(tmp_path / "a_labels.ome.zarr"), painted)
    window.click("Clear fixes")
    assert np.array_equal(window.labels.data, automatic)
    window.undo()
    window.panel.sources.scope.value = "This slice"
    assert np.array_equal(np.asarray(window.segment(method="fcm").data) == 4, painted == 4)
    zarr.open(tmp_path / "a_labels.ome.zarr" / "scale0" / "image")[11, 29, :3] = 0
    assert (
        np.count_nonzero(fcm.open_segmentation(tmp_path / "a_settings.json").fixes)
        == 3 + (painted == 4).sum()
    )


def test_another_tools_large_labels_stay_lazy(large, tmp_path):
    theirs = block_values((20, 30, 40)).astype(np.uint16)
    zarr.create_array(tmp_path / "seg.zarr", data=theirs, chunks=(16, 16, 16))
    work = fcm.open_segmentation(tmp_path / "seg.zarr")
    work.fix(work.labels == 100, 1000)
    assert not isinstance(work.labels, np.ndarray)
    assert np.array_equal(
        fcm.open_segmentation(work.save(tmp_path)).labels, np.where(theirs == 100, 1000, theirs)
    )


def test_a_brain_in_blocks_has_its_structures(tmp_path, head, monkeypatch):
    scan, mask = (
        write_head(tmp_path / "a.nii", head),
        write_head(tmp_path / "m.nii", head, head.truth),
    )
    expected = fcm.segment(fcm.read(scan), mask=fcm.read(mask), preset="brain")
    monkeypatch.setattr(tiling, "CHUNK", 48)
    monkeypatch.setattr(blocks, "LAZY_VOXELS", 1000)
    monkeypatch.setattr("napari_fcm.io.formats.nifti.fits_in_memory", lambda n_bytes: False)
    done = run("segment", scan, "--mask", mask, "--preset", "brain", "--out", tmp_path)
    assert done.code == 0, done.text
    structures = fcm.read(scan).grid.show(shown(tmp_path / "a_structures.ome.zarr"))
    assert (structures == expected.structures).mean() > 0.995
    assert [int(row["voxels"]) for row in table(tmp_path, "structures.csv")][-1] == (
        structures > 0
    ).sum()


def test_closing_everything_keeps_the_examples_and_deleting_their_layer_drops_them(window, flat):
    window.viewer.add_image(flat.image)
    window.segment()
    window.click("Examples")
    window.drag((20, 20))
    count = len(window.document.state.example_marks)
    crash_and_restore(window, lambda: window.viewer.add_image(flat.image))
    assert len(window.document.state.example_marks) == count > 0
    window.document.outputs.remove("examples")
    window.segment()
    assert not window.document.segmentation.base.recipe.examples


def test_a_mask_that_is_switched_off_stays_off_and_is_kept(window, flat, tmp_path):
    window.viewer.add_image(flat.image, name="a")
    window.segment()
    correct, mask_box = window.panel.correct, window.panel.sources.mask
    save(window, tmp_path)
    for ticked in (True, False):
        correct.edit_mask.value = ticked
    assert not window.document.work.unsaved and mask_box.layer is None and window.labels.visible
    correct.edit_mask.value = True
    mask = mask_box.layer
    mask.paint_polygon([(0, 0), (0, 71), (50, 71), (50, 0)], 1)
    mask.undo()
    mask.redo()
    assert not window.segment().data.all()
    mask_box.layer = None
    assert window.segment().data.all() and mask_box.layer is None
    save(window, tmp_path)
    window.open(tmp_path / "a_settings.json")
    assert mask_box.layer is None and np.array_equal(window.document.mask_array, mask.data)


def test_strokes_before_a_run_keep_their_class_while_the_count_is_tried(window, solid):
    window.viewer.add_image(solid.image[:4], scale=(2, 1, 1), units="mm")
    window.panel.sources.time.native.setCurrentIndex(1)
    window.click("Add a hand-drawn class")
    window.click("Fix brush")
    window.labels.paint((1, 5, 5), 3)
    window.labels.paint((1, 20, 20), 4)
    for count in (2, 3, 4):
        window.set(n_classes=count)
    assert window.segment().data[1, [5, 20], [5, 20]].tolist() == [3, 5]


def test_review_saves_fixes_whose_layer_was_deleted_or_that_came_during_the_save(window, tmp_path):
    run("segment", write_nifti(tmp_path / "a.nii", block_values()), "--out", tmp_path)
    panel = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Batch")[1]
    panel.out.value = tmp_path
    click(panel, "List results")
    wait_until(lambda: panel.results)
    panel.review(0)
    window.settle()
    window.labels.paint((1, 2, 3), 4)
    window.viewer.layers.remove(window.labels)
    panel.review(1)
    window.labels.paint((8, 2, 3), 5)
    window.settle()
    assert set(fcm.open_segmentation(tmp_path / "a_settings.json").fixes.flat) == {0, 4, 5}
