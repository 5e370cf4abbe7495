"""A real napari window, driven by real mouse and key events."""

import time

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLineEdit, QPushButton, QStackedWidget, QTabWidget
from superqt import QCollapsible

from napari_fcm.widgets.segment.panel import segment_panel

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        QApplication.processEvents()
        time.sleep(0.001)


def pause(seconds):
    """Unlike QTest.qWait, this lets the panel's other threads run."""
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > end)


def click(panel, text):
    (button,) = (each for each in panel.native.findChildren(QPushButton) if each.text() == text)
    inner, parent, correct = button, button.parent(), getattr(panel, "correct", None)
    for tool, options in correct.options.items() if correct else ():
        if options.isAncestorOf(button) and options.isHidden():
            click(panel, tool or correct.brushes.tool)
    while parent is not None:  # Bring it into view first, as a user would have to.
        if isinstance(parent, QCollapsible):
            parent.expand(animate=False)
        elif isinstance(parent, QStackedWidget) and isinstance(parent.parent(), QTabWidget):
            parent.parent().setCurrentWidget(inner)
        inner, parent = parent, parent.parent()
    QApplication.processEvents()
    assert button.isEnabled() and button.isVisible()
    QTest.mouseClick(button, LEFT)


class Window:
    def __init__(self, viewer):
        self.viewer, self.panel = viewer, segment_panel(viewer)
        self.canvas = viewer.window._qt_viewer.canvas

    @property
    def document(self):
        return self.panel.controller.document

    @property
    def labels(self):
        return self.document.layer

    @property
    def fixes(self):
        return self.document.work.fixes

    @property
    def settings(self):
        return self.document.segmentation.base.settings

    @property
    def status(self):
        return self.panel.status.text.text()

    def settle(self):
        panel, four = self.panel, self.panel.views.four_up
        QApplication.processEvents()
        wait_until(
            lambda: (
                not (
                    panel.controller.busy
                    or panel.previewer.busy
                    or panel.filing.busy
                    or panel.inspect.objects.busy
                    or (four and four.busy)
                )
            )
        )

    def click(self, text):
        click(self.panel, text)
        self.settle()

    def set(self, **values):
        for name, value in values.items():
            control = self.panel.form.controls[name]
            control.value = value
            if isinstance(control.native, QLineEdit):
                QTest.keyClick(control.native, Qt.Key.Key_Return)

    def segment(self, **values):
        self.set(**values)
        self.click("Segment")
        return self.labels

    def open(self, path):
        self.panel.filing.open(path)
        self.settle()

    def pixel(self, index, layer=None):
        """Where on the canvas a voxel of the slice in view is."""
        point = layer.data_to_world(index) if layer else self.document.source.point_at(index)
        world = np.take(point, self.viewer.dims.displayed)
        camera, native = self.viewer.scene.camera, self.canvas.native
        y, x = (world - camera.center[-2:]) * camera.zoom
        return QPoint(round(native.width() / 2 + x), round(native.height() / 2 + y))

    def drag(self, *indices):
        native, pixels = self.canvas.native, [self.pixel(index) for index in indices]
        QTest.mousePress(native, LEFT, PLAIN, pixels[0])
        for pixel in pixels[1:]:
            QTest.qWait(30)  # napari drops moves that come faster than it can draw.
            QTest.mouseMove(native, pixel)
        QTest.qWait(30)
        QTest.mouseRelease(native, LEFT, PLAIN, pixels[-1])
        self.settle()

    def drag_in(self, normal, *indices, button=LEFT, modifier=PLAIN):
        """In one of the four views' planes."""
        plane = self.panel.views.four_up.planes[normal]
        first, *rest = (plane.pixel_at(plane.place_of(index)).toPoint() for index in indices)
        QTest.mousePress(plane, button, modifier, first)
        for pixel in rest:
            QTest.mouseMove(plane, pixel)
        QTest.mouseRelease(plane, button, modifier, [first, *rest][-1])
        self.settle()

    def key(self, key, modifier=PLAIN):
        four = self.panel.views.four_up
        QTest.keyClick(
            four.planes[0] if four and four.isVisible() else self.canvas.native, key, modifier
        )
        self.settle()

    def undo(self):
        self.key(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
