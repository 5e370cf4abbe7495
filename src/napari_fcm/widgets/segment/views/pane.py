"""What the four views share: a picture to scale, zoom, and drags that go to the tool in hand."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_fcm.core.types import Array
from napari_fcm.viewer.document import Document
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.segment.views.marks import Marks
from napari_fcm.widgets.shared.plane_view import as_picture

LEFT, RIGHT, MIDDLE = (
    Qt.MouseButton.LeftButton,
    Qt.MouseButton.RightButton,
    Qt.MouseButton.MiddleButton,
)
_PAN = Qt.KeyboardModifier.ControlModifier
NOTCH = 120  # of a mouse wheel
_ZOOM_PER_NOTCH, _MOST_ZOOM = 1.2, 60
_FILLED = 0.94  # of the view, by a picture that is not zoomed


class Pane(QWidget):
    """Places on the picture are (down, right) from its middle, in the image's unit."""

    flat = True

    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        super().__init__()
        self.controller, self.brushes = controller, brushes
        self.picture, self.extent = QImage(), np.ones(2)
        self.zoom, self.centre = 1.0, np.zeros(2)
        self.marks = Marks(self)
        self._dragged: list[QPointF] = []
        self._last = QPointF()
        self.setMinimumSize(80, 80)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    @property
    def scale(self) -> float:
        """Pixels per unit."""
        return self.zoom * _FILLED * float(np.min((self.height(), self.width()) / self.extent))

    def pixel_at(self, place: Any) -> QPointF:
        down, right = (place - self.centre) * self.scale
        return QPointF(self.width() / 2 + right, self.height() / 2 + down)

    def place_at(self, pixel: QPointF) -> Array:
        offset = np.array([pixel.y() - self.height() / 2, pixel.x() - self.width() / 2])
        return np.asarray(self.centre + offset / self.scale)

    def show_picture(self, rgb: Array | None, extent: Any = (1, 1)) -> None:
        self.picture = QImage() if rgb is None else as_picture(rgb)
        self.extent = np.array(extent, float)
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        painter.fillRect(self.rect(), QColor("black"))
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, not self.flat)
        area = QRectF(self.pixel_at(-self.extent / 2), self.pixel_at(self.extent / 2))
        painter.drawImage(area, self.picture)
        self.decorate(painter)
        painter.end()

    def follow(self, document: Document | None, index: list[int], *, changed: bool) -> None:
        """Show a document with the crosshair at an index. Its layers may have `changed`."""
        raise NotImplementedError

    def decorate(self, painter: QPainter) -> None:
        """Draw over the picture."""

    def drag_of(self, places: list[Array], *, shift: bool) -> Drag:
        raise NotImplementedError

    def steer(self, event: Any, moved: QPointF) -> None:
        """What a drag with the left or right button does, if no tool takes it."""

    def trace_width(self) -> float:
        return 2

    def zoom_by(self, notches: float, pixel: QPointF) -> None:
        before = self.place_at(pixel)
        self.zoom = float(np.clip(self.zoom * _ZOOM_PER_NOTCH**notches, 1, _MOST_ZOOM))
        self.centre = self.centre + before - self.place_at(pixel) if self.zoom > 1 else np.zeros(2)
        self.update()

    def mousePressEvent(self, event: Any) -> None:
        self._last = event.position()
        plain = not event.modifiers() & (_PAN | Qt.KeyboardModifier.AltModifier)
        if event.button() == LEFT and plain and self.brushes.takes_drags(flat=self.flat):
            self._dragged = [self._last]
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: Any) -> None:
        moved, self._last = event.position() - self._last, event.position()
        panning = event.buttons() & LEFT and event.modifiers() & _PAN
        if self._dragged:
            self._dragged.append(self._last)
            self.marks.trace([(at.x(), at.y()) for at in self._dragged], self.trace_width())
        elif event.buttons() & MIDDLE or panning:
            self.centre = self.centre - np.array([moved.y(), moved.x()]) / self.scale
            self.update()
        elif not self.picture.isNull():
            self.controller.status.guarded(self.steer)(event, moved)

    def mouseReleaseEvent(self, event: Any) -> None:
        pixels, self._dragged = self._dragged, []
        self.marks.trace([])
        if pixels and not self.picture.isNull() and self.brushes.takes_drags(flat=self.flat):
            shift = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            drag = self.drag_of([self.place_at(at) for at in pixels], shift=shift)
            self.controller.status.guarded(self.brushes.perform)(drag)
