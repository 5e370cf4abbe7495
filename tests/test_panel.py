"""The Segment panel in a real window."""

import gc
import weakref

import dask.array as da
import numpy as np
import psutil
import pytest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QScrollArea
from window import LEFT, PLAIN, Window, click, wait_until

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.pipeline import blocks
from napari_fcm.viewer.outputs import EXAMPLES, PREVIEW
from napari_fcm.widgets.shared.source_form import EVERY_SLICE, THIS_SLICE


def assert_overlays(layer, image):
    assert layer.data.shape == image.data.shape[: image.ndim]
    for corner in (np.zeros(image.ndim), np.array(layer.data.shape) - 1.0):
        np.testing.assert_allclose(
            layer.data_to_world(corner), image.data_to_world(corner), atol=1e-9
        )
    assert (layer.units, layer.axis_labels) == (image.units, image.axis_labels)


def test_the_sample_takes_one_click_and_a_second_run_reuses_its_layers(window):
    truth, image = window.viewer.open_sample("napari-fcm", "head")
    labels = window.segment()
    assert (labels.data == truth.data)[truth.data > 1].mean() > 0.9
    layers = list(window.viewer.layers)
    assert [layer.name for layer in layers[2:]] == [
        "Head CSF", "Head Grey matter", "Head White matter", "Head structures", "Head mask",
        "Head labels",
    ]  # fmt: skip
    for label in (1, 2, 3):
        membership = window.document.outputs.membership(label)
        np.testing.assert_allclose(
            membership.colormap.map([1])[0], labels.get_color(label), atol=1e-3
        )
        assert_overlays(membership, image)
    assert window.panel.sources.mask.box.native.findText("Head labels") == -1
    before, labels.name = labels.data.copy(), "renamed"
    assert window.segment(method="fcm") is labels
    assert list(window.viewer.layers) == layers
    assert not np.array_equal(labels.data, before)
    window.segment(atlas="off")  # The atlas gives the centres, with no iteration to plot.
    assert len(window.panel.convergence.changes) > 2


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_the_panel_fits_a_laptop(window, solid, theme):
    window.viewer.theme = theme
    window.viewer.add_image(solid.image, name="a very long name " * 9)
    window.segment()
    for fold in window.panel.native.findChildren(type(window.panel.sources.fold)):
        fold.expand(animate=False)
    for tab in range(4):
        window.panel.tabs.setCurrentIndex(tab)
        QTest.qWait(20)
        area = window.panel.tabs.currentWidget()
        assert isinstance(area, QScrollArea)
        assert area.widget().width() <= area.viewport().width()
    assert window.panel.native.window().size().width() <= 1366
    assert window.panel.native.window().size().height() <= 768


def test_only_the_methods_own_parameters_show(window):
    controls = window.panel.form.controls
    for method, shown in {
        "adaptive": ["smoothing"],
        "fcm": [],
        "kfcm_s": ["alpha", "radius", "sigma"],
    }.items():
        window.set(method=method)
        assert [
            name
            for name in ("alpha", "radius", "sigma", "smoothing")
            if not controls[name].native.isHidden()
        ] == shown
    assert all(control.tooltip for control in controls.values())


@pytest.mark.parametrize(
    "options",
    [
        {"scale": (2, -1, 0.5), "translate": (3, 4, 5), "units": "um"},
        {
            "scale": (2, 1, 1),
            "rotate": 30,
            "shear": (0, 0, 0.2),
            "translate": (1, 2, 3),
            "affine": np.diag([1, 2, 3, 1]),
        },
    ],
)
def test_outputs_overlay_a_transformed_image(window, solid, options):
    image = window.viewer.add_image(solid.image, **options)
    window.segment()
    image.translate = (9, 8, 7)
    for layer in window.viewer.layers:
        assert_overlays(layer, image)


@pytest.mark.parametrize(
    "kind", ["rgb", "rgba", "three slices", "1x1", "time", "dask", "trailing 1"]
)
def test_every_kind_of_layer(window, flat, solid, kind):
    colour = np.dstack([flat.image, flat.image, 1 - flat.image, 1 + 0 * flat.image]).clip(0, 1)
    data, truth = {
        "rgb": (colour[..., :3], flat.truth),
        "rgba": (colour, flat.truth),
        "three slices": (np.stack([flat.image] * 3), np.stack([flat.truth] * 3)),
        "1x1": (flat.image[None, None], flat.truth[None, None]),
        "time": (
            np.stack([solid.image, solid.image[::-1]]),
            np.stack([solid.truth, solid.truth[::-1]]),
        ),
        "dask": (da.from_array(solid.image, 8), solid.truth),
        "trailing 1": (solid.image[..., None], solid.truth[..., None]),
    }[kind]
    image = window.viewer.add_image(data, rgb=kind.startswith("rgb"))
    labels = window.segment()
    assert_overlays(labels, image)
    assert (labels.data == truth).mean() > 0.999
    labels.paint((0,) * labels.ndim, 4)
    assert window.segment(method="fcm").data.flat[0] == 4


def test_the_user_says_which_axes_are_time_and_channel(window, flat):
    channels = np.stack([np.minimum(flat.image, 0.5), np.maximum(flat.image, 0.5)])
    window.viewer.add_image(np.stack([channels, channels[..., ::-1]], axis=2), rgb=False)
    window.panel.sources.channel.native.setCurrentIndex(1)
    window.panel.sources.time.native.setCurrentIndex(3)
    labels = window.segment()
    assert labels.data.shape == (1, 64, 2, 72)
    assert (labels.data[0, :, 1] == flat.truth[:, ::-1]).mean() > 0.999
    for channel in (0, 1):
        assert np.round(labels.world_to_data((channel, 9, 0, 9))).tolist() == [0, 9, 0, 9]


def test_a_multiscale_layer_at_a_chosen_level(window, flat):
    image = window.viewer.add_image(
        [np.kron(flat.image, np.ones((2, 2))), flat.image], scale=(3, 3)
    )
    window.panel.sources.level.native.setCurrentIndex(1)
    labels = window.segment()
    assert np.array_equal(labels.data, flat.truth)
    np.testing.assert_allclose(
        labels.data_to_world((-0.5, -0.5)), image.data_to_world((-0.5, -0.5))
    )
    np.testing.assert_allclose(labels.scale, (6, 6))


def test_a_ticked_layer_is_a_second_channel(window, flat):
    second = window.viewer.add_image(1000 * np.maximum(flat.image, 0.5))
    window.viewer.add_image(np.minimum(flat.image, 0.5))
    window.panel.sources.extras.ticked = (second,)
    assert (window.segment(method="fcm", scale_channels=True).data == flat.truth).mean() > 0.999


def test_scopes(window, solid):
    window.viewer.add_image(solid.image)
    window.panel.sources.scope.value = THIS_SLICE
    for index in (5, 7):
        window.viewer.dims.set_current_step(0, index)
        labels = window.segment()
    assert np.flatnonzero(labels.data.any(axis=(1, 2))).tolist() == [5, 7]
    assert np.array_equal(labels.data[7], fcm.segment(solid.image[7]).labels)
    window.panel.sources.scope.value = EVERY_SLICE
    assert np.array_equal(
        window.segment(method="flicm").data,
        fcm.segment(solid.image, method="flicm", frame_axes=0).labels,
    )


@pytest.mark.parametrize(
    ("mask", "options", "words"),
    [((12, 30, 33), {}, "has shape"), ((12, 30, 34), {"translate": (0, 1, 0)}, "shifts it")],
)
def test_a_mask_on_another_grid_changes_nothing(window, solid, mask, options, words):
    window.viewer.add_image(solid.image)
    window.panel.sources.mask.layer = window.viewer.add_labels(np.ones(mask, int), **options)
    window.click("Segment")
    assert words in window.status and len(window.viewer.layers) == 2


def test_errors_show_and_the_button_works_again(window, flat):
    window.click("Segment")
    assert "There is no image" in window.status
    image = window.viewer.add_image(np.ones((64, 72)))
    window.click("Segment")
    assert "constant" in window.status and len(window.viewer.layers) == 1
    image.data, window.panel.form.controls["m"].value = flat.image, "1"
    window.click("Segment")
    assert "greater than 1" in window.status
    assert np.array_equal(window.segment(m="1.5").data, flat.truth)


@pytest.mark.parametrize("interruption", ["cancel", "delete", "close"])
def test_a_run_can_be_interrupted(window, interruption):
    image = window.viewer.add_image(phantoms.patches((20, 80, 80), noise=0.4).image)
    listening = len(window.viewer.layers.events.inserted.callbacks)
    window.set(method="flicm", tol="0", max_iter=100 if interruption == "delete" else 100_000)
    click(window.panel, "Segment")
    wait_until(lambda: "iteration" in window.status or not window.panel.controller.busy)
    if interruption == "cancel":
        window.click("Cancel")
    elif interruption == "delete":
        window.viewer.layers.remove(image)
    else:
        window.viewer.window.remove_dock_widget(window.panel.native)
        assert len(window.viewer.layers.events.inserted.callbacks) < listening
    window.settle()
    QTest.qWait(100)
    assert len(window.viewer.layers) == (interruption != "delete")


def test_fixes_outlive_the_panel(window, flat):
    window.viewer.add_image(flat.image)
    labels = window.segment()
    window.viewer.window.remove_dock_widget(window.panel.native)
    labels.paint((5, 5), 4)
    assert Window(window.viewer).segment(method="fcm") is labels
    assert labels.data[5, 5] == 4


@pytest.mark.parametrize("method", ["adaptive", "flicm"])
def test_the_preview_follows_settings_and_scrolling(window, head, method):
    window.viewer.add_image(head.image, scale=head.spacing)
    window.panel.previewer.checkbox.value = True
    window.set(n_classes=5, preset="brain-t1", method=method)
    window.viewer.dims.set_current_step(0, 25)
    window.settle()
    preview = window.document.outputs.get(PREVIEW).data
    assert np.flatnonzero(preview.any(axis=(1, 2))).tolist() == [25]
    assert (preview[25] == window.segment().data[25]).mean() >= 0.99
    assert not window.document.outputs.get(PREVIEW).visible


def test_dragging_a_border_shows_at_once_and_is_one_undo(window):
    image = phantoms.patches((64, 72), noise=0.1).image
    window.viewer.add_image(image)
    before = window.segment(method="fcm").data.copy()
    plot, line = window.panel.correct.histogram.native, window.panel.correct.histogram.lines[0]
    box = plot.getViewBox()
    start, end = (
        plot.mapFromScene(box.mapViewToScene(type(line.pos())(x, 0.5)))
        for x in (line.value(), 0.45)
    )
    QTest.mouseMove(plot.viewport(), start)
    QTest.mousePress(plot.viewport(), LEFT, PLAIN, start)
    for point in ((start + end) / 2, end):
        QTest.qWait(30)
        QTest.mouseMove(plot.viewport(), point)
    window.settle()
    dragged = window.document.outputs.get(PREVIEW).data.copy()
    assert np.array_equal(dragged == 1, image < line.value()) and line.value() > 0.4
    QTest.mouseRelease(plot.viewport(), LEFT, PLAIN, end)
    window.settle()
    assert np.array_equal(window.labels.data, dragged) and window.labels.visible
    window.undo()
    assert np.array_equal(window.labels.data, before)
    window.panel.correct.classes.sliders[2].setValue(40)
    window.settle()
    assert (window.labels.data == 2).sum() > (before == 2).sum()


def test_classes_can_be_named_hidden_merged_and_cleaned(window):
    phantom = phantoms.patches((64, 72), noise=0.14)
    window.viewer.add_image(phantom.image)
    labels, correct = window.segment(method="fcm"), window.panel.correct
    noisy = labels.data.copy()
    correct.classes.table.item(0, 2).setText("Pore")
    correct.classes.table.item(1, 0).setCheckState(Qt.CheckState.Unchecked)
    assert labels.features["name"].tolist()[0] == "Pore" and labels.get_color(2)[3] == 0
    window.panel.correct.shaping.all_classes.value = True
    window.click("Clean up")
    assert (labels.data == phantom.truth).mean() > 0.98 > (noisy == phantom.truth).mean()
    correct.brushes.pick(3)
    window.click("Merge chosen class into")
    assert np.unique(labels.data).tolist() == window.document.segmentation.listed == [1, 2]
    window.undo()
    window.undo()
    assert (
        np.array_equal(labels.data, noisy)
        and window.document.segmentation.classes.name(1) == "Pore"
    )


def test_suggest_sets_the_class_count(window):
    window.viewer.add_image(phantoms.patches(n_classes=5, noise=0.04).image)
    window.click("Suggest")
    assert window.panel.form.settings.n_classes == 5 and window.panel.sweep.native.isVisible()


def test_inspecting(window, head):
    truth, _ = window.viewer.open_sample("napari-fcm", "head")
    labels, inspect, viewer = window.segment(), window.panel.inspect, window.viewer
    window.panel.tabs.setCurrentIndex(2)
    for name, order, letters in (
        ("Sagittal", (2, 0, 1), "SIAP"),
        ("Axial", (0, 1, 2), "APRL"),
    ):
        window.click(name)
        assert viewer.dims.order == order and window.panel.views.marks.sides == tuple(letters)
    viewer.cursor.position = labels.data_to_world(np.argwhere(truth.data == 3)[90_000])
    assert " mm · " in (text := window.panel.views.under_cursor.text()) and "· White matter" in text
    window.click("Class in 3D")
    assert viewer.dims.ndisplay == 3 and [
        layer.name for layer in viewer.layers if layer.visible
    ] == ["Head CSF"]
    window.click("Class in 3D")
    assert viewer.dims.ndisplay == 2 and labels.visible
    inspect.uncertainty.value = True
    wait_until(lambda: "Head uncertainty" in viewer.layers)
    inspect.reference.layer = truth
    for action in ("Score", "Measure", "Add bias field and corrected image"):
        window.click(action)
    assert inspect.scores.records[2]["dice"] > 0.9
    assert [inspect.scores.item(row, 0).text() for row in (1, 6)] == ["Dice", "Accuracy"]
    assert inspect.scores.item(1, 3).text() == f"{inspect.scores.records[2]['dice']:.4g}"
    assert sum(row["voxels"] for row in inspect.regions.records) == np.count_nonzero(labels.data)
    product = viewer.layers["Head bias field"].data * viewer.layers["Head corrected"].data
    np.testing.assert_allclose(product, viewer.layers["Head"].data, rtol=1e-5)


def test_a_large_lazy_layer_is_done_in_blocks_and_can_be_painted(
    window, solid, monkeypatch, tmp_path
):
    monkeypatch.setattr(blocks, "LAZY_VOXELS", 1000)
    window.viewer.add_image(da.from_array(solid.image, 8), name="big")
    labels = window.segment()
    assert (
        not isinstance(labels.data, np.ndarray) and (labels.data[:] == solid.truth).mean() > 0.999
    )
    labels.paint((3, 5, 5), 4)
    for method in ("fcm", "flicm"):
        assert window.segment(method=method).data[3, 5, 5] == 4
    window.panel.saving.folder.value = tmp_path
    window.click("Save")
    assert np.array_equal(
        fcm.read(tmp_path / "big_labels.ome.zarr").channels[0].compute(),
        np.asarray(window.labels.data),
    )


def test_opening_segmenting_and_closing_100_times_leaks_nothing(window, request):
    viewer, image, refs = window.viewer, phantoms.patches((384, 384)).image, []

    def one_round():
        own = Window(viewer)
        layer = viewer.add_image(image.copy())
        own.segment(n_classes=2)
        refs.extend(map(weakref.ref, (own.panel, own.document, layer, own.labels)))
        viewer.window.remove_dock_widget(own.panel.native)
        viewer.layers.clear()
        # A running application does this by itself, but `processEvents` does not.
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def footprint():
        for _ in range(3):
            QTest.qWait(50)
            gc.collect()
        process = psutil.Process()
        return len(QApplication.allWidgets()), process.num_threads(), process.memory_info().rss

    one_round()
    footprint()
    gc.freeze()  # napari collects garbage for each layer that it removes, which is then quick.
    request.addfinalizer(gc.unfreeze)
    for _ in range(10):  # The allocator's pools fill up first.
        one_round()
    widgets, threads, memory = footprint()
    refs.clear()
    for _ in range(100):
        one_round()
    after = footprint()
    assert [ref() for ref in refs[:-4] if ref() is not None] == []
    assert after[0] <= widgets
    assert after[1] < threads + 10  # Libraries' pools may start a few; a leak would be 100.
    assert after[2] - memory < 100 * image.nbytes


def test_each_image_keeps_its_mask_and_scope(window, solid, flat):
    first, sources = window.viewer.add_image(solid.image), window.panel.sources
    sources.mask.layer = mask = window.viewer.add_labels(solid.truth > 1)
    sources.scope.value = EVERY_SLICE
    window.viewer.add_image(solid.image + 1)
    assert (sources.mask.layer, sources.scope.value) == (None, "Volume")
    window.viewer.window.remove_dock_widget(window.panel.native)
    sources = Window(window.viewer).panel.sources
    sources.image.layer = first
    assert (sources.mask.layer, sources.scope.value) == (mask, EVERY_SLICE)


def test_a_lesson_goes_with_its_run(window, solid):
    window.viewer.add_image(solid.image + np.float32(0.1) * solid.image[::-1])
    window.segment()
    window.panel.correct.classes.sliders[2].setValue(80)
    window.settle()
    balanced = window.labels.data.copy()
    click(window.panel, "Learn from this slice")
    window.panel.status.cancel.native.click()
    window.settle()
    assert not window.document.state.example_marks
    window.click("Learn from this slice")
    learned = window.document.outputs.get(EXAMPLES).data.copy()
    assert np.array_equal(learned[5], balanced[5]) and not learned[:5].any()
    window.undo()
    assert not window.document.state.example_marks
    window.labels.redo()
    assert np.array_equal(window.document.outputs.get(EXAMPLES).data.copy(), learned)
    window.undo()
    assert np.array_equal(window.segment().data, balanced)


def test_measuring_counts_the_regions_in_a_table_that_shows(window):
    image = np.zeros((40, 60))
    image[5:10, 5:10] = image[20:30, 40:50] = 1
    window.viewer.add_image(image)
    window.segment(n_classes=2)
    window.click("Measure")
    QTest.qWait(50)
    inspect = window.panel.inspect
    assert inspect.region_counts.text() == "Regions: 1 of Class 1, 2 of Class 2."
    assert inspect.regions.parent().rect().contains(inspect.regions.geometry())


def test_corrections_made_during_a_run_add_up(window, flat):
    window.viewer.add_image(flat.image)
    window.segment()
    correct = window.panel.correct
    correct.classes.sliders[1].setValue(20)
    correct.classes.sliders[3].setValue(40)
    correct.shaping.clean(None)
    correct.classes.table.item(0, 2).setText("Pore")
    window.settle()
    settings, name = window.settings, window.document.work.names[1]
    assert (settings.balance, len(settings.cleanup), name) == ((0.2, 0, 0.4), 1, "Pore")


def test_cancelling_a_balance_and_undoing_a_count_restore_the_panel(window, flat):
    window.viewer.add_image(flat.image)
    labels, slider = window.segment(), window.panel.correct.classes.sliders[1]
    slider.setSliderDown(True)
    slider.setValue(60)
    window.settle()
    slider.setSliderDown(False)
    window.panel.status.cancel.native.click()
    window.settle()
    assert (
        labels.visible and slider.value() == 0 and not window.document.outputs.get(PREVIEW).visible
    )
    window.segment(n_classes=4)
    window.undo()
    assert window.panel.form.settings.n_classes == 3
