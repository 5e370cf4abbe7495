"""What is drawn over a view: the sides, a scale bar, and the drag under way."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QEvent, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_fcm.io.figures import scale_bar

_FLAGS = Qt.AlignmentFlag
_EDGES = (
    _FLAGS.AlignTop | _FLAGS.AlignHCenter,
    _FLAGS.AlignBottom | _FLAGS.AlignHCenter,
    _FLAGS.AlignLeft | _FLAGS.AlignVCenter,
    _FLAGS.AlignRight | _FLAGS.AlignVCenter,
)
_INK, _TRACE = QColor("#ffd75e"), QColor(255, 255, 255, 170)
_MARGIN = 8


class Marks(QWidget):
    """It covers its parent, and lets the mouse through."""

    def __init__(self, view: QWidget) -> None:
        super().__init__(view)
        self.sides: Sequence[str] = ()  # top, bottom, left and right
        self.scale: tuple[float, str | None] | None = None  # pixels per unit, and the unit
        self._trace: list[tuple[float, float]] = []
        self._width = 1.0
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        view.installEventFilter(self)
        self.resize(view.size())
        self.show()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(watched.size())
        return False

    def describe(self, sides: Sequence[str], scale: tuple[float, str | None] | None) -> None:
        if (sides, scale) != (self.sides, self.scale):
            self.sides, self.scale = sides, scale
            self.update()

    def trace(self, pixels: Sequence[tuple[float, float]], width: float = 2) -> None:
        self._trace, self._width = list(pixels), width
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter, area = QPainter(self), self.rect().adjusted(_MARGIN, 2, -_MARGIN, -2)
        painter.setPen(_INK)
        for letter, edge in zip(self.sides, _EDGES, strict=False):
            painter.drawText(area, edge, letter)
        if self.scale and self.width():
            length, caption = scale_bar(self.width() / 5 / self.scale[0], self.scale[1])
            pixels = length * self.scale[0]
            painter.fillRect(QRectF(area.right() - pixels, area.bottom() - 5, pixels, 3), _INK)
            painter.drawText(
                area.adjusted(0, 0, 0, -7), _FLAGS.AlignBottom | _FLAGS.AlignRight, caption
            )
        if self._trace:
            pen = QPen(_TRACE, max(self._width, 2), cap=Qt.PenCapStyle.RoundCap)
            pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
            painter.setPen(pen)
            points = [QPointF(*each) for each in self._trace]
            painter.drawPolyline(QPolygonF([points[0] + QPointF(0.01, 0), *points]))
        painter.end()
