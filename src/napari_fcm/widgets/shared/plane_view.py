"""One plane of an image with its labels, drawn to scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QWidget

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.types import Array
from napari_fcm.io.thumbnail import overlay

_LARGEST_PICTURE = 512
_EDGES = (
    Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignHCenter,
    Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignHCenter,
    Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter,
    Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter,
)


class PlaneView(QWidget):
    """A picture drawn to scale. Places on it are shares of its height and width."""

    def __init__(
        self, clicked: Callable[[float, float], None] | None = None, smallest: int = 120
    ) -> None:
        super().__init__()
        self._clicked = clicked
        self.picture = QImage()
        self.aspect = 1.0
        self.crosshair: tuple[float, float] | None = None
        self.letters: tuple[str, ...] = ()
        self.setMinimumSize(smallest, smallest)

    def show_picture(self, rgb: Array, aspect: float) -> None:
        height, width = rgb.shape[:2]
        self.picture = QImage(
            rgb.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888
        ).copy()
        self.aspect = aspect
        self.update()

    def picture_area(self) -> QRectF:
        width = min(self.width(), self.height() * self.aspect)
        area = QRectF(0, 0, width, width / self.aspect)
        area.moveCenter(QRectF(self.rect()).center())
        return area

    def paintEvent(self, event: Any) -> None:
        painter, area = QPainter(self), self.picture_area()
        painter.fillRect(self.rect(), QColor("black"))
        painter.drawImage(area, self.picture)
        painter.setPen(QColor(255, 255, 255, 170))
        if self.crosshair:
            y = area.top() + self.crosshair[0] * area.height()
            x = area.left() + self.crosshair[1] * area.width()
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
        painter.setPen(QColor("white"))
        for letter, edge in zip(self.letters, _EDGES, strict=False):
            painter.drawText(self.rect().adjusted(4, 2, -4, -2), edge, letter)
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        area, at = self.picture_area(), QPointF(event.pos())
        if self._clicked and area.contains(at):
            self._clicked(
                (at.y() - area.top()) / area.height(), (at.x() - area.left()) / area.width()
            )

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)


def show_plane(
    view: PlaneView, image: Any, labels: Array, classes: ClassTable, limits: Any, steps: Any
) -> None:
    """Draw a 2D image with its labels, thinned to about the size of a screen."""
    thin = tuple(slice(None, None, size // _LARGEST_PICTURE + 1) for size in labels.shape)
    height, width = np.multiply(labels.shape, steps)
    view.show_picture(
        overlay(np.asarray(image[thin]), labels[thin], classes, limits), width / height
    )
