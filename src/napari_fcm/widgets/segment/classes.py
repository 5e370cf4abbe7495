"""The list of classes: visibility, colour, name and balance."""

import itertools
from collections.abc import Callable
from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QColorDialog,
    QHeaderView,
    QLineEdit,
    QSlider,
    QTableWidget,
    QTableWidgetItem,
)
from superqt.utils import signals_blocked

from napari_fcm.core.classes import ClassTable
from napari_fcm.editing import tools
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.shared.parts import INK, check_state, column
from napari_fcm.widgets.shared.table import ROW_HEIGHT, compact

_SHOWN, _COLOUR, _NAME, _BALANCE = range(4)
_MOST_SLIDERS = 16
_FEW = 10  # classes; a longer list can be searched
_MOST_ROWS = 500  # More take long to fill, and are found by searching.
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
        self.filter = QLineEdit()
        self.filter.setPlaceholderText("Find a class by name or number")
        self.filter.setClearButtonEnabled(True)
        self.filter.textChanged.connect(lambda _: self.show())
        self.table = table = QTableWidget(0, 4)
        self.native = column(self.filter, table)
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
        table.cellClicked.connect(guarded(self._clicked))
        table.cellDoubleClicked.connect(guarded(self._choose_colour))
        table.itemChanged.connect(guarded(self._edited))

    def _clicked(self, row: int, place: int) -> None:
        if place != _SHOWN:
            self.picked.emit(self.labels[row])

    def select(self, label: int) -> None:
        if label in self.labels:
            self.table.selectRow(self.labels.index(label))
        else:
            self.table.clearSelection()

    def _matching(self, classes: ClassTable, listed: list[int]) -> list[int]:
        words = self.filter.text().casefold().split() if len(listed) > _FEW else []
        found = (
            k for k in listed if all(w == str(k) or w in classes.name(k).casefold() for w in words)
        )
        return list(itertools.islice(found, _MOST_ROWS))

    def show(self) -> None:
        if (document := self._controller.chosen) is None:
            self._looks = None
            return
        shown, hidden = document.edited, set(document.outputs.hidden_classes)
        listed, fitted = (
            shown.listed,
            shown.fitted[:_MOST_SLIDERS],
        )
        if (looks := (listed, shown.classes, fitted, hidden, self.filter.text())) != self._looks:
            for old in self.sliders.values():  # Qt deletes them only later.
                old.hide()
            self._looks, self.labels, self.sliders = (
                looks,
                [*self._matching(shown.classes, listed), 0],
                {},
            )
            self.filter.setVisible(len(listed) > _FEW)
            with signals_blocked(self.table):
                self._fill(shown.classes, fitted, hidden if document.target == LABELS else None)
            self.table.setFixedHeight(
                ROW_HEIGHT * min(len(listed) + 1, _FEW if len(listed) > _FEW else 5) + 8
            )
        self.select(document.chosen[document.target])
        for label, slider in self.sliders.items():
            if shown.base.recipe and not slider.isSliderDown():
                balance = shown.base.recipe.settings.balance
                with signals_blocked(slider):
                    slider.setValue(round(_NOTCHES * balance[label - 1]) if balance else 0)

    def _fill(self, classes: ClassTable, fitted: list[int], hidden: set[int] | None) -> None:
        """`hidden` is None for the mask, whose two rows are only there to be chosen."""
        table = self.table
        table.setRowCount(len(self.labels))
        table.setColumnHidden(_SHOWN, hidden is None)
        table.setColumnHidden(_BALANCE, not fitted)
        for row, label in enumerate(self.labels):
            shown = QTableWidgetItem()
            if label:
                shown.setCheckState(check_state(label not in (hidden or ())))
            colour = QTableWidgetItem(
                _swatch(classes.color_of(label) if label else "#000000"), str(label)
            )
            name = QTableWidgetItem(classes.name(label) if label else "Eraser")
            for place, item in ((_SHOWN, shown), (_COLOUR, colour), (_NAME, name)):
                if place != _NAME or hidden is None or not label:
                    item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                table.setItem(row, place, item)
            table.removeCellWidget(row, _BALANCE)
            if label in fitted:
                table.setCellWidget(row, _BALANCE, self._slider(label))

    def _slider(self, label: int) -> QSlider:
        slider = self.sliders[label] = _Slider(Qt.Orientation.Horizontal)
        slider.setRange(-_NOTCHES, _NOTCHES)
        slider.setStyleSheet(f"QSlider::handle {{ background: {INK} }}")  # shows on a chosen row
        slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)

        def slid(notch: int) -> None:
            settings = self._controller.latest.recipe.settings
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
        if item.column() == _SHOWN:
            hidden = document.outputs.hidden_classes
            hidden.discard(label)
            if item.checkState() != Qt.CheckState.Checked:
                hidden.add(label)
            return document.show()
        name = item.text().strip()
        with signals_blocked(self.table):  # A name that is refused must not stay in the list.
            item.setText(document.segmentation.classes.name(label))
        return document.edit(LABELS, tools.with_class(document.segmentation, label, name))

    def _choose_colour(self, row: int, place: int) -> None:
        document, label = self._controller.document, self.labels[row]
        if label and place == _COLOUR and document.target == LABELS:
            colour = QColorDialog.getColor(
                QColor(document.segmentation.classes.color_of(label)), self.table
            )
            if colour.isValid():
                document.edit(
                    LABELS, tools.with_class(document.segmentation, label, color=colour.name())
                )
