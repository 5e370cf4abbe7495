"""The list of classes: visibility, colour, name and balance."""

from collections.abc import Callable
from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QColorDialog, QHeaderView, QSlider, QTableWidget, QTableWidgetItem
from superqt.utils import signals_blocked

from napari_fcm.core.settings import Settings
from napari_fcm.viewer import tools
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.parts import INK, check_state
from napari_fcm.widgets.table import ROW_HEIGHT, compact

_SHOWN, _COLOUR, _NAME, _BALANCE = range(4)
_MOST_SLIDERS = 16
_NOTCHES = 100  # per unit of balance


def _swatch(colour: str) -> QIcon:
    patch = QPixmap(14, 14)
    patch.fill(QColor(colour))
    return QIcon(patch)


class _Slider(QSlider):
    def wheelEvent(self, event: Any) -> None:
        """Scrolling the panel must not change the result."""
        event.ignore()


class ClassList:
    picked = Signal(int)

    def __init__(
        self,
        controller: Controller,
        moved: Callable[[tuple[float, ...]], None],
        released: Callable[[], None],
    ) -> None:
        self._controller, self._moved, self._released = controller, moved, released
        self.labels: list[int] = []
        self.sliders: dict[int, QSlider] = {}
        self._looks: Any = None
        self.native = table = QTableWidget(0, 4)
        compact(table)
        table.setToolTip(
            "Click a class, or press its number, to paint it. Double-click its name or colour to "
            "change that. A slider gives the class more or fewer voxels."
        )
        header: Any = table.horizontalHeader()
        header.hide()
        for place in (_SHOWN, _COLOUR):
            header.setSectionResizeMode(place, QHeaderView.ResizeMode.ResizeToContents)
        for place in (_NAME, _BALANCE):
            header.setSectionResizeMode(place, QHeaderView.ResizeMode.Stretch)
        guarded = controller.status.guarded
        table.cellClicked.connect(self._clicked)
        table.cellDoubleClicked.connect(guarded(self._choose_colour))
        table.itemChanged.connect(guarded(self._edited))

    def _clicked(self, row: int, place: int) -> None:
        if place != _SHOWN:
            self.picked.emit(self.labels[row])

    def select(self, label: int) -> None:
        if label in self.labels:
            self.native.selectRow(self.labels.index(label))
        else:
            self.native.clearSelection()

    def show(self) -> None:
        if (document := self._controller.shown) is None:
            self._looks = None
            return
        settings = document.current.settings
        hidden = set(document.outputs.hidden_classes)
        styles = settings.class_names, settings.class_colors, settings.n_classes
        if (looks := (document.classes, styles, hidden)) != self._looks:
            self._looks, self.labels, self.sliders = looks, document.classes, {}
            with signals_blocked(self.native):
                self._fill(settings, hidden)
        for label, slider in self.sliders.items():
            if not slider.isSliderDown():
                balance = settings.balance[label - 1] if settings.balance else 0
                with signals_blocked(slider):
                    slider.setValue(round(_NOTCHES * balance))

    def _fill(self, settings: Settings, hidden: set[int]) -> None:
        table = self.native
        table.setRowCount(len(self.labels))
        for row, label in enumerate(self.labels):
            shown = QTableWidgetItem()
            shown.setCheckState(check_state(label not in hidden))
            colour = QTableWidgetItem(_swatch(settings.color_of(label)), str(label))
            for place, item in ((_SHOWN, shown), (_COLOUR, colour)):
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                table.setItem(row, place, item)
            table.setItem(row, _NAME, QTableWidgetItem(settings.name(label)))
            table.removeCellWidget(row, _BALANCE)
            if label <= min(settings.n_classes, _MOST_SLIDERS):
                table.setCellWidget(row, _BALANCE, self._slider(label))
        table.setFixedHeight(ROW_HEIGHT * min(len(self.labels), 5) + 8)

    def _slider(self, label: int) -> QSlider:
        slider = self.sliders[label] = _Slider(Qt.Orientation.Horizontal)
        slider.setRange(-_NOTCHES, _NOTCHES)
        slider.setStyleSheet(f"QSlider::handle {{ background: {INK} }}")  # shows on a chosen row
        slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)

        def slid(notch: int) -> None:
            settings = self._controller.latest.settings
            balance = list(settings.balance or (0.0,) * settings.n_classes)
            balance[label - 1] = notch / _NOTCHES
            self._moved(tuple(balance))
            if not slider.isSliderDown():
                self._released()

        slider.valueChanged.connect(self._controller.status.guarded(slid))
        slider.sliderReleased.connect(self._released)
        return slider

    def _edited(self, item: QTableWidgetItem) -> None:
        document, label = self._controller.document, self.labels[item.row()]
        if item.column() == _NAME:
            tools.set_class(document, label, name=item.text().strip())
        elif item.column() == _SHOWN:
            hidden = document.outputs.hidden_classes
            hidden.discard(label)
            if item.checkState() != Qt.CheckState.Checked:
                hidden.add(label)
            document.restyle()

    def _choose_colour(self, row: int, place: int) -> None:
        document, label = self._controller.document, self.labels[row]
        if place == _COLOUR:
            colour = QColorDialog.getColor(
                QColor(document.current.settings.color_of(label)), self.native
            )
            if colour.isValid():
                tools.set_class(document, label, color=colour.name())
