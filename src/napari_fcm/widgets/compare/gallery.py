"""Titled pictures in rows, on the panel and as a figure."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QImage, QPainter

from napari_fcm.core.atomic import staged
from napari_fcm.core.errors import InputError
from napari_fcm.widgets.shared.parts import Text, Tiles, column
from napari_fcm.widgets.shared.plane_view import PlaneView

_PER_ROW = 3
_WIDTH, _TITLE, _GAP = 512, 40, 8  # of each picture in a figure, in pixels


class Gallery(Tiles):
    def __init__(self) -> None:
        super().__init__(_PER_ROW)
        self.views: dict[str, PlaneView] = {}

    def set_titles(self, titles: Sequence[str]) -> None:
        self.views = {title: PlaneView(smallest=100) for title in titles}
        self.fill([column(Text(title), view) for title, view in self.views.items()])

    def save(self, path: Path) -> None:
        height = _TITLE + round(_WIDTH / next(iter(self.views.values())).aspect)
        rows, columns = -(-len(self.views) // _PER_ROW), min(len(self.views), _PER_ROW)
        figure = QImage(columns * (_WIDTH + _GAP) - _GAP, rows * height, QImage.Format.Format_RGB32)
        figure.fill(Qt.GlobalColor.white)
        painter = QPainter(figure)
        font = painter.font()
        font.setPixelSize(_TITLE * 2 // 3)
        painter.setFont(font)
        for index, (title, view) in enumerate(self.views.items()):
            left, top = index % _PER_ROW * (_WIDTH + _GAP), index // _PER_ROW * height
            painter.drawText(QRectF(left, top, _WIDTH, _TITLE), Qt.AlignmentFlag.AlignCenter, title)
            painter.drawImage(QRectF(left, top + _TITLE, _WIDTH, height - _TITLE), view.picture)
        painter.end()
        with staged(path.parent) as place:
            if not figure.save(str(place(path.name)), "PNG"):
                raise InputError(f"Cannot write {path}. Choose another folder.")
