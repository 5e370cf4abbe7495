"""A read-only table that sorts by value and exports to CSV."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractItemView,
    QFileDialog,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
)

from napari_fcm.core.errors import InputError
from napari_fcm.io.tables import Row, write_csv

ROW_HEIGHT = 22
_MOST_SHOWN = 1000
_MOST_ACROSS = 4
_VALUE, _INDEX = Qt.ItemDataRole.UserRole, Qt.ItemDataRole.UserRole + 1


class _Cell(QTableWidgetItem):
    def __init__(self, key: str, value: Any, index: int) -> None:
        if key == "share" and value is not None:
            text = f"{value:.1%}"
        elif isinstance(value, float):
            text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        else:
            text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
        super().__init__(text)
        self.setData(_VALUE, value)
        self.setData(_INDEX, index)

    def __lt__(self, other: Any) -> bool:
        mine, theirs = self.data(_VALUE), other.data(_VALUE)
        return bool(theirs is not None and (mine is None or mine < theirs))


def compact(table: QTableWidget) -> None:
    vertical: Any = table.verticalHeader()
    vertical.hide()
    vertical.setDefaultSectionSize(ROW_HEIGHT)
    table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
    table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)


class Table(QTableWidget):
    def __init__(
        self, visible_rows: int = 6, chosen: Callable[[int], object] | None = None
    ) -> None:
        super().__init__()
        self.records: list[Row] = []
        self._visible_rows = visible_rows
        compact(self)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        header: Any = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setResizeContentsPrecision(20)
        header.setStretchLastSection(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        if chosen:
            self.itemClicked.connect(lambda item: chosen(item.data(_INDEX)))
        self.hide()

    def fill(self, records: Sequence[Row], columns: Mapping[str, str] | None = None) -> None:
        """Show the first rows; an export has them all. `columns` maps keys to headings."""
        self.records, shown = list(records), records[:_MOST_SHOWN]
        columns = columns or {
            key: key.replace("_", " ").replace(" (", "\n(")
            for key in (records[0] if records else ())
        }
        self.setSortingEnabled(False)
        self.setRowCount(0)
        self.setColumnCount(len(columns))
        self.setHorizontalHeaderLabels(columns.values())
        self.setRowCount(len(shown))
        for index, record in enumerate(shown):
            for place, key in enumerate(columns):
                self.setItem(index, place, _Cell(key, record.get(key), index))
        self.setSortingEnabled(True)
        header: Any = self.horizontalHeader()
        header.setSortIndicatorShown(False)  # Every column would keep room for its arrow.
        lines = max((heading.count("\n") for heading in columns.values()), default=0)
        self.setFixedHeight(ROW_HEIGHT * (min(len(shown), self._visible_rows) + lines) + 46)
        self.setVisible(bool(records))

    def fill_narrowly(self, records: Sequence[Row], columns: Mapping[str, str]) -> None:
        """As `fill`, but a few records become columns under their first field."""
        if not 0 < len(records) <= _MOST_ACROSS:
            self.fill(records, {key: text.replace(" ", "\n", 1) for key, text in columns.items()})
            return
        (title, corner), *measures = columns.items()
        self.fill([{}] * len(measures), dict.fromkeys(map(str, range(len(records) + 1)), ""))
        self.records = list(records)
        self.setSortingEnabled(False)
        self.setHorizontalHeaderLabels(
            [corner, *(str(record[title]).replace(" ", "\n", 1) for record in records)]
        )
        for row, (key, heading) in enumerate(measures):
            self.setItem(row, 0, _Cell("", heading, 0))
            for index, record in enumerate(records):
                self.setItem(row, index + 1, _Cell(key, record[key], index))

    def select(self, index: int) -> None:
        for place in range(self.rowCount()):
            if (item := self.item(place, 0)) is not None and item.data(_INDEX) == index:
                self.selectRow(place)

    def export(self, name: str) -> None:
        if not self.records:
            raise InputError("This table has no rows, so there is nothing to export.")
        path, _ = QFileDialog.getSaveFileName(self, "Export the table", name, "CSV (*.csv)")
        if path:
            write_csv(Path(path), self.records)
