"""One plane of an image with its labels, drawn to scale."""

from typing import Any

import numpy as np
from qtpy.QtCore import QRectF
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QWidget

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.types import Array
from napari_fcm.io.thumbnail import overlay

_LARGEST_PICTURE = 512


def as_picture(rgb: Array) -> QImage:
    height, width = rgb.shape[:2]
    return QImage(rgb.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()


class PlaneView(QWidget):
    """A picture drawn to scale."""

    def __init__(self, smallest: int) -> None:
        super().__init__()
        self.picture, self.aspect = QImage(), 1.0
        self.setMinimumSize(smallest, smallest)

    def show_picture(self, rgb: Array, aspect: float) -> None:
        self.picture, self.aspect = as_picture(rgb), aspect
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
        painter.end()


def show_plane(
    view: PlaneView, image: Any, labels: Array, classes: ClassTable, limits: Any, steps: Any
) -> None:
    """Draw a 2D image with its labels, thinned to about the size of a screen."""
    thin = tuple(slice(None, None, size // _LARGEST_PICTURE + 1) for size in labels.shape)
    height, width = np.multiply(labels.shape, steps)
    view.show_picture(
        overlay(np.asarray(image[thin]), labels[thin], classes, limits), width / height
    )
