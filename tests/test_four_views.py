"""The four views and the editing tools, with real mouse and key events."""

import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QScrollArea
from scans import write_nifti
from test_editing_tools import ball, dice, noisy
from window import LEFT, PLAIN, wait_until

from napari_fcm.viewer import navigation
from napari_fcm.viewer.outputs import MASK, OUTLINE

SHAPE, CENTRE = (64, 60, 56), (32, 30, 24)
TUMOUR = ball(SHAPE, CENTRE, 12)
SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def four(window, tmp_path):
    """The four views of a scan whose file runs along I, P and L, before any run."""
    affine = np.array([[0, 0, -1, 20], [0, -1, 0, 30], [-1, 0, 0, 40], [0, 0, 0, 1.0]])
    window.open(write_nifti(tmp_path / "scan.nii", noisy(TUMOUR), affine))
    window.click("Four views")
    return window.panel.views.four_up


def crosshair(window):
    return tuple(navigation.index_in_view(window.viewer, window.document.source))


def wheel(view, notches, modifier=PLAIN):
    at = QPointF(view.rect().center())
    arguments = QPoint(), QPoint(0, 120 * notches), Qt.MouseButton.NoButton, modifier
    QApplication.sendEvent(
        view, QWheelEvent(at, at, *arguments, Qt.ScrollPhase.NoScrollPhase, False)
    )


def test_the_planes_are_linked_and_each_zooms_pans_and_sets_the_contrast(window, four):
    assert min(min(view.width(), view.height()) for view in four.planes) > 250
    window.drag_in(0, (0, 12, 40))
    window.drag_in(1, (50, 0, 40))
    assert crosshair(window) == (50, 12, 40)
    assert window.panel.views.under_cursor.text().startswith("20L 18A 10I mm")
    assert ["".join(view.marks.sides) for view in four.planes] == ["APRL", "SIRL", "SIAP"]
    wheel(four.planes[2], 3)
    assert crosshair(window) == (50, 12, 37)
    wheel(axial := four.planes[0], 3, CONTROL)
    window.drag_in(0, (0, 30, 30), (0, 35, 30), button=Qt.MouseButton.MiddleButton)
    assert axial.zoom > 1.5 == 1.5 * four.planes[1].zoom and axial.centre[0] < -3
    before, limits = axial.picture.copy(), window.viewer.layers[0].contrast_limits
    window.drag_in(1, (30, 0, 10), (30, 0, 40), button=Qt.MouseButton.RightButton)
    assert (
        np.ptp(window.viewer.layers[0].contrast_limits) > np.ptp(limits) and axial.picture != before
    )
    window.click("Axial")
    assert window.canvas.native.isVisible() and not four.isVisible()


def test_measuring_a_tumour_takes_six_actions(window, four):
    window.click("Outline")
    window.drag_in(0, (0, 30, 19), (0, 30, 29))
    preview = window.document.outputs.get(OUTLINE).data.copy()
    assert dice(preview > 0, TUMOUR) > 0.93 and not window.labels.data.any()
    window.drag_in(0, (0, 22, 24), modifier=SHIFT)
    assert window.document.outputs.get(OUTLINE).data[crosshair(window)[0], 22, 24] == 3
    window.undo()
    assert np.array_equal(window.document.outputs.get(OUTLINE).data, preview)
    window.key(Qt.Key.Key_Return)
    assert np.array_equal(window.labels.data, preview > 0) and not four.solid.picture.isNull()
    volumes = window.panel.inspect.volumes
    wait_until(lambda: volumes.records and volumes.records[0]["voxels"])
    assert volumes.records[0]["volume_ml"] == pytest.approx(TUMOUR.sum() / 1000, rel=0.1)
    window.undo()
    assert not window.labels.data.any()


def test_repairing_a_mask_over_50_slices_takes_ten_actions(window, four):
    leak = ball((60, 56), (30, 45), 5) & (np.abs(np.arange(64) - 32) <= 25)[:, None, None]
    window.panel.sources.mask.layer = window.viewer.add_labels(
        (TUMOUR | leak).astype(np.uint8), **window.document.source.placement()
    )
    window.panel.correct.edit_mask.value = True
    window.click("Fix brush")
    window.panel.correct.fixing.size.value = 14
    window.key(Qt.Key.Key_0)
    for z in (6, 58):
        window.drag_in(1, (z, 0, 5), button=LEFT, modifier=Qt.KeyboardModifier.AltModifier)
        window.drag_in(0, (z, 30, 45))
    window.click("Fill between slices")
    assert np.array_equal(window.document.outputs.get(MASK).data, TUMOUR)
    window.undo()
    assert window.document.outputs.get(MASK).data[30, 30, 45]


def test_the_brush_keeps_to_its_limits_in_every_view(window, four):
    fixing = window.panel.correct.fixing
    window.click("Fix brush")
    QTest.keyClicks(fixing.values.low.native, "0.6\r")
    window.drag_in(2, (32, 2, 0), (32, 58, 0))
    painted = window.labels.data == 1
    assert painted.sum() > 80 and TUMOUR[painted].all()
    window.click("Axial")
    fixing.over.native.setCurrentIndex(1)
    window.key(Qt.Key.Key_2)
    window.drag((z := crosshair(window)[0], 30, 2), (z, 30, 54))
    assert np.array_equal(window.labels.data == 1, painted)
    assert (window.labels.data == 2).sum() > 60 and TUMOUR[window.labels.data == 2].all()
    window.labels.preserve_labels = True
    window.click("Grow")
    assert np.array_equal(window.labels.data == 1, painted)
    window.key(Qt.Key.Key_H)
    window.key(Qt.Key.Key_O)
    assert not window.labels.visible and window.labels.contour


def test_threshold_islands_scissors_and_a_box(window, four):
    correct = window.panel.correct
    correct.shaping.values.low.value = "0.33"
    window.click("Threshold")
    window.click("Cut")
    correct.cutting.action.value = "Keep only an island"
    window.drag_in(0, CENTRE)
    whole = window.labels.data > 0
    assert dice(whole, TUMOUR) > 0.9 and not whole[:15].any()
    correct.cutting.action.value = "Cut out a loop"
    window.drag_in(0, (0, 5, 5), (0, 5, 24), (0, 55, 24), (0, 55, 5))
    assert set(np.nonzero(whole & (window.labels.data == 0))[0]) == {crosshair(window)[0]}
    window.undo()
    view = four.solid
    view.turn = np.eye(3)  # from the left, so that the upper half of the view is the top
    loop = [
        QPoint(1, 1),
        QPoint(view.width() - 1, 0),
        QPoint(view.width() - 1, view.height() // 2),
        QPoint(0, view.height() // 2),
    ]
    QTest.mousePress(view, LEFT, PLAIN, loop[0])
    for pixel in loop[1:]:
        QTest.mouseMove(view, pixel)
    QTest.mouseRelease(view, LEFT, PLAIN, loop[-1])
    window.settle()
    middle = round(np.flatnonzero(whole.any(axis=(1, 2)))[[0, -1]].mean())
    assert not window.labels.data[: middle - 1].any()
    assert np.array_equal(window.labels.data[middle + 2 :], whole[middle + 2 :])
    correct.cutting.action.value = "Box for runs"
    window.drag_in(0, (0, 10, 8), (0, 49, 39))
    window.drag_in(1, (12, 0, 0), (51, 0, 55))
    window.click("Clear fixes")
    assert np.count_nonzero(window.segment(n_classes=2).data[12:52, 10:50, 8:40]) == 40 * 40 * 32
    assert np.count_nonzero(window.labels.data) == 40 * 40 * 32


def test_scissors_cut_along_the_line_of_sight_in_naparis_3d_view(window, four):
    window.panel.correct.shaping.values.low.value = "0.5"
    window.click("Threshold")
    window.click("Axial")
    window.viewer.dims.ndisplay = 3
    window.click("Cut")
    canvas, before = window.canvas.native, window.labels.data.copy()
    right, bottom = canvas.width() // 2, canvas.height() - 5
    loop = [QPoint(*each) for each in ((5, 5), (right, 5), (right, bottom), (5, bottom))]
    QTest.mousePress(canvas, LEFT, PLAIN, loop[0])
    for pixel in loop[1:]:
        QTest.qWait(60)
        QTest.mouseMove(canvas, pixel)
    QTest.qWait(60)
    QTest.mouseRelease(canvas, LEFT, PLAIN, loop[-1])
    window.settle()
    assert not window.labels.data[..., :27].any()
    assert np.array_equal(window.labels.data[..., 29:], before[..., 29:])


def test_a_hand_drawn_class_is_cleaned_and_tabled_by_region(window, four):
    window.segment(n_classes=2)
    window.click("Add a hand-drawn class")
    drawn = ball(SHAPE, (10, 10, 10), 5)
    window.labels.data_setitem(np.nonzero(drawn | ball(SHAPE, (50, 50, 50), 1)), 3)
    window.click("Clean up")
    assert np.array_equal(window.labels.data == 3, drawn)
    halves = np.broadcast_to(1 + (np.arange(56) > 10), SHAPE)
    inspect = window.panel.inspect
    inspect.atlas.layer = window.viewer.add_labels(halves, **window.document.source.placement())
    window.click("Tabulate")
    sizes = [row["voxels"] for row in inspect.by_region.records if row["label"] == 3]
    assert sizes == [drawn[..., :11].sum(), drawn[..., 11:].sum()]


def test_no_message_moves_a_control_and_nothing_is_too_wide(window, four):
    panel = window.panel
    window.segment()
    tools = panel.correct.brushes.buttons
    place = tools["Cut"].native.mapTo(panel.native, QPoint())
    panel.status.warn("A long message. " * 12)
    for tool in ("Fix brush", "Outline", "Examples", "Cut", "Shape"):
        window.click(tool)
        assert tools["Cut"].native.mapTo(panel.native, QPoint()) == place
        assert [name for name, each in panel.correct.options.items() if each.isVisible()] == [tool]
        for area in panel.tabs.findChildren(QScrollArea):
            assert (
                area.widget().minimumSizeHint().width() <= panel.correct.native.viewport().width()
            )


def test_undo_takes_the_latest_step_while_an_outline_is_open(window, four):
    window.click("Outline")
    window.drag_in(0, CENTRE)
    window.click("Fix brush")
    window.key(Qt.Key.Key_H)
    window.drag_in(0, (0, 5, 5))
    assert window.labels.visible and window.labels.data.any()
    window.undo()
    assert not window.labels.data.any() and window.document.outputs.get(OUTLINE) is not None
