"""Teaching and counting in the real window, and taking that to a batch."""

from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog
from shell import run, table
from test_learning import cells, strokes
from test_objects import discs, picture
from window import click, wait_until

import napari_fcm as fcm
from napari_fcm.editing import tools
from napari_fcm.viewer.outputs import EXAMPLES, LABELS, OBJECTS


def paint(window, examples):
    layer = window.document.layer_for(EXAMPLES)
    layer.visible = True
    for label in np.unique(examples)[1:]:
        layer.data_setitem(np.nonzero(examples == label), label)
    window.settle()


def test_two_strokes_give_a_live_result_with_the_brush_still_in_hand(window):
    window.viewer.add_image(image := picture(truth := discs()))
    window.click("Teach")
    window.drag((52, 5), (52, 90))
    assert "another class" in window.status
    window.key(Qt.Key.Key_2)
    window.drag((20, 12), (22, 36))
    examples, layers = window.document.outputs.get(EXAMPLES), window.viewer.layers
    expected = fcm.segment(image, examples=examples.data).labels
    assert (
        np.array_equal(window.labels.data, expected) and (expected == (truth > 0) + 1).mean() > 0.9
    )
    assert layers.selection.active is examples and examples.mode == "paint"
    assert examples.visible and layers.index(examples) > layers.index(window.labels)
    window.key(Qt.Key.Key_1)
    window.drag((5, 100), (15, 120))
    assert window.labels.data[10, 110] == examples.data[10, 110] == 1
    window.undo()  # One step takes back the stroke and its result.
    assert np.array_equal(window.labels.data, expected) and not examples.data[10, 110]
    window.panel.correct.teaching.doubt.value = True
    wait_until(lambda: window.document.outputs.get("uncertainty") is not None)


@pytest.mark.parametrize("options", [{}, {"teaching": "borders", "n_classes": 2}])
def test_batch_and_settings_apply_what_was_taught_to_every_input(window, tmp_path, options):
    (image, truth), (other, expected) = cells(0), cells(2, 0.1)
    for name, data in (("a.tif", image), ("b.tif", 1.5 * other)):
        tifffile.imwrite(tmp_path / name, data)
    window.open(tmp_path / "a.tif")
    window.set(**options)
    window.document.edit(LABELS, tools.with_class(window.document.segmentation, 1, "Nucleus"))
    paint(window, strokes(3 - truth))
    window.click("Segment")
    window.panel.saving.folder.value = tmp_path / "taught"
    window.click("Save")
    batch = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Batch")[1]
    batch.inputs.addItem(str(tmp_path / "b.tif"))
    batch.out.value = tmp_path / "batch"
    click(batch, "Run batch")
    wait_until(lambda: batch.results)
    saved = tmp_path / "taught" / "a_settings.json"
    run("segment", tmp_path / "b.tif", "--settings", saved, "--out", tmp_path / "shell")
    found = [tifffile.imread(tmp_path / each / "b_labels.tif") for each in ("batch", "shell")]
    assert np.array_equal(*found) and (found[0] == 3 - expected).mean() > 0.98
    for folder in ("batch", "shell"):
        row = table(tmp_path / folder)[0]
        assert row["name"] == "Nucleus" and float(row["share"]) == pytest.approx(0.1, abs=0.02)


def test_several_images_teach_one_model_that_is_saved_and_loaded(window, tmp_path):
    teaching, pairs = window.panel.correct.teaching, [cells(4), cells(5)]
    marks = [strokes(truth) * (truth == k) for k, (_, truth) in enumerate(pairs, 1)]
    teaching.pooled.value = True
    for (image, _), examples in zip(pairs, marks, strict=True):
        window.viewer.add_image(image)
        window.click("Teach")
        paint(window, examples)
    model = fcm.learn([image for image, _ in pairs], marks)
    expected = fcm.segment(pairs[1][0], model=model, examples=marks[1]).labels
    assert np.array_equal(window.labels.data, expected)
    window.document.edit(LABELS, tools.with_class(window.document.segmentation, 2, "Cell"))
    teaching.save(tmp_path / "a.fcm")
    window.viewer.add_image(third := cells(6)[0])
    teaching.load(tmp_path / "a.fcm")
    assert np.array_equal(window.segment().data, fcm.segment(third, model=model).labels)
    assert window.document.work.names == {1: "Class 1", 2: "Cell"}
    window.click("Drop model")
    assert window.segment(n_classes=3).data.max() == 3


def test_objects_are_counted_split_joined_saved_and_exported(window, tmp_path, monkeypatch):
    tifffile.imwrite(path := tmp_path / "a.tif", picture(discs()))
    window.open(path)
    window.segment(preset="fluorescence")
    window.click("Count")
    fold = window.panel.inspect.objects

    def numbers():
        return window.document.outputs.get(OBJECTS).data

    assert len(fold.table.records) == numbers().max() == 6
    window.click("Join")
    window.drag((20, 15), (22, 34))
    assert len(fold.table.records) == 5 and numbers()[20, 15] == numbers()[22, 34]
    window.undo()
    assert len(fold.table.records) == 6
    window.click("Split")
    window.drag((40, 104), (40, 116))
    assert len(fold.table.records) == 7 and numbers()[40, 107] != numbers()[40, 113]
    fold.table.itemClicked.emit(fold.table.item(6, 0))
    assert numbers()[window.document.source.index_at(window.viewer.dims.point)] == 7

    window.labels.data_setitem(np.nonzero(discs() == 1), 1)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *ask: (str(tmp_path / ask[2]), ""))
    for parent, name in ((fold.native, "objects"), (window.panel.inspect.regions_fold, "regions")):
        click(SimpleNamespace(native=parent), "Export CSV")
        wait_until((tmp_path / f"{name}.csv").exists)
    assert {row["id"] for row in table(tmp_path, "objects.csv")} == set(
        map(str, np.unique(numbers())[1:])
    )
    assert table(tmp_path, "regions.csv")
    window.panel.saving.folder.value = tmp_path / "out"
    window.click("Save")
    again = fcm.open_segmentation(tmp_path / "out" / "a_settings.json").save(tmp_path / "again")
    assert np.array_equal(tifffile.imread(again.with_name("a_objects.tif")), numbers())


def test_a_class_that_is_added_while_several_images_teach_keeps_its_number_and_name(window):
    window.panel.correct.teaching.pooled.value = True
    for seed in (4, 5):
        window.viewer.add_image(cells(seed)[0])
        window.click("Teach")
        if seed == 4:
            window.document.edit(LABELS, tools.with_class(window.document.segmentation, 1, "Field"))
        paint(window, strokes(cells(seed)[1]))
    window.document.edit(LABELS, tools.with_class(window.document.segmentation, 4, "Dirt"))
    for row in (3, 5):
        paint(window, 4 * (np.arange(128) == row)[:, None] * np.ones(144, int))
        assert (window.labels.data[row] == 4).all()
    assert window.document.work.names == {1: "Field", 2: "Class 2", 3: "Class 3", 4: "Dirt"}


def test_the_counted_class_follows_a_new_numbering(window):
    window.viewer.add_image(picture(discs()))
    window.segment(n_classes=2)
    window.click("Count")
    window.segment(n_classes=3)
    assert window.document.state.counting.label == 3
    assert len(window.panel.inspect.objects.table.records) == 6


def test_another_slice_and_saved_drafts_are_taught_too(window, tmp_path):
    images, truths = map(np.array, zip(*(cells(seed) for seed in range(4)), strict=True))
    tifffile.imwrite(tmp_path / "a.tif", images, photometric="minisblack", metadata={"axes": "ZYX"})
    tifffile.imwrite(
        tmp_path / "b.tif", images[::-1], photometric="minisblack", metadata={"axes": "ZYX"}
    )
    window.open(tmp_path / "a.tif")
    window.panel.sources.scope.value = "This slice"
    window.segment()
    paint(window, strokes(3 - truths[0]) * (np.arange(4) == 0)[:, None, None])
    saved = window.document.work.save(tmp_path / "drafts")
    window.viewer.dims.set_current_step(0, 3)
    assert (window.segment().data[3] == 3 - truths[3]).mean() > 0.98
    done = run(
        "segment", tmp_path / "b.tif", "--settings", saved, "--classes", 2, "--out", tmp_path
    )
    assert done.code == 0, done.text
    assert (tifffile.imread(tmp_path / "b_labels.tif") == 3 - truths[::-1]).mean() > 0.98
