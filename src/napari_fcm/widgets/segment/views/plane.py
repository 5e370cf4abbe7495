"""One of the three linked planes."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter

from napari_fcm.core.types import Array
from napari_fcm.viewer import navigation
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.pictures import plane_picture
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.segment.views.pane import LEFT, NOTCH, RIGHT, Pane

_CROSSHAIR, _GAP = QColor(90, 190, 255, 150), 7
_CONTRAST_PIXELS = 300  # a drag this long moves the window by its own width


class Plane(Pane):
    def __init__(self, controller: Controller, brushes: Brushes, normal: int) -> None:
        super().__init__(controller, brushes)
        self._normal, self._turned = normal, 0  # among the axes of space; and of the wheel
        self._shown: tuple[Document, list[int]] | None = None  # with the crosshair's index
        self._key: tuple[Any, ...] | None = None
        self.setMouseTracking(True)
        self.setToolTip(
            "Wheel: slice. Ctrl+wheel: zoom. Ctrl+drag: pan. Right drag: contrast.\n"
            "Click, or with a tool Alt+click: crosshair."
        )

    @property
    def _document(self) -> Document:
        assert self._shown is not None
        return self._shown[0]

    @property
    def _axes(self) -> list[int]:
        space = self._document.work.grid.space_axes
        return [axis for axis in space if axis != space[self._normal]]

    def follow(self, document: Document | None, index: list[int], *, changed: bool) -> None:
        """Unless the layers have `changed`, only another slice is drawn anew."""
        self._shown = (document, index) if document else None
        if document is None:
            return self.show_picture(None)
        grid, axes = document.work.grid, self._axes
        key = tuple(slice(None) if axis in axes else at for axis, at in enumerate(index))
        if changed or key != self._key:
            self._key = key
            extent = np.take(np.multiply(grid.shape, grid.spacing), axes)
            self.show_picture(plane_picture(document, key), extent)
        return self.update()

    def place_of(self, index: Any) -> Array:
        steps = np.take(self._document.work.grid.spacing, self._axes)
        return np.asarray((np.take(index, self._axes) + 0.5) * steps - self.extent / 2)

    def _index_at(self, place: Array) -> Array:
        assert self._shown is not None
        index, steps = np.array(self._shown[1], float), self._document.work.grid.spacing
        index[self._axes] = (place + self.extent / 2) / np.take(steps, self._axes) - 0.5
        return index

    def decorate(self, painter: QPainter) -> None:
        if self._shown is None:
            return self.marks.describe((), None)
        grid, at = self._document.work.grid, self.pixel_at(self.place_of(self._shown[1]))
        painter.setPen(_CROSSHAIR)
        for way in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
            painter.drawLine(at + way * _GAP, at + way * self.scale * 2 * float(self.extent.max()))
        sides = grid.sides(*map(grid.space_axes.index, self._axes))
        return self.marks.describe(sides, (self.scale, grid.unit))

    def trace_width(self) -> float:
        return (
            self.brushes.size
            * self.scale
            * float(np.take(self._document.work.grid.spacing, self._axes).min())
        )

    def drag_of(self, places: list[Array], *, shift: bool) -> Drag:
        indices = [self._index_at(place) for place in places]
        return Drag.in_slice(indices, self._document.work.grid.shape, self._axes, shift=shift)

    def steer(self, event: Any, moved: QPointF) -> None:
        document, viewer = self._document, self.controller.viewer
        index = self._index_at(self.place_at(event.position()))
        index = np.rint(index).clip(0, np.subtract(document.work.grid.shape, 1))
        if event.buttons() & LEFT:
            navigation.go_to(viewer, document.source, index.tolist(), centre=False)
        elif event.buttons() & RIGHT:
            low, high = document.source.layer.contrast_limits
            middle = (low + high) / 2 + (high - low) * moved.y() / _CONTRAST_PIXELS
            half = (high - low) / 2 * np.exp(moved.x() / _CONTRAST_PIXELS)
            document.source.layer.contrast_limits = middle - half, middle + half
        viewer.cursor.position = navigation.point_of(viewer, document.source, index.tolist())

    def wheelEvent(self, event: Any) -> None:
        turned = event.angleDelta().y()
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(turned / NOTCH, event.position())
        else:
            self._turned += turned
            self.step(-(notches := int(self._turned / NOTCH)))
            self._turned -= notches * NOTCH

    def step(self, by: int) -> None:
        if self._shown is not None:
            document, viewer = self._document, self.controller.viewer
            index, grid = navigation.index_in_view(viewer, document.source), document.work.grid
            axis = grid.space_axes[self._normal]
            index[axis] = min(max(index[axis] + by, 0), grid.shape[axis] - 1)
            navigation.go_to(viewer, document.source, index, centre=False)
