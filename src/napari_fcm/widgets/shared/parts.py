"""Small pieces that the panels share."""

from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFrame,
    QGridLayout,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible
from superqt.utils import signals_blocked

from napari_fcm.core.errors import InputError

# Both read well in the dark and in the light theme.
INK = "#8a8f98"
LAID_OUT_MS = 100  # Qt lays out new widgets over several turns of its loop.
_UNLIMITED = (1 << 24) - 1
_WARNING_STYLE = "color: #e0662a"


def native(widget: Any) -> QWidget:
    found: QWidget = getattr(widget, "native", widget)
    return found


def unwrapped(viewer: Any) -> Any:
    """The viewer behind napari's proxy, whose layers are proxies too and so never `is` anything."""
    return getattr(viewer, "__wrapped__", viewer)


def checkbox(text: str, tooltip: str, action: Callable[[bool], object]) -> CheckBox:
    made = CheckBox(text=text, tooltip=tooltip)
    made.native.toggled.connect(action)
    return made


def one_shot(parent: QWidget, action: Callable[[], object]) -> QTimer:
    """A timer that ends with its parent. Starting it again postpones the action."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.timeout.connect(action)
    return timer


def check_state(ticked: bool) -> Qt.CheckState:
    return Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked


def items_of(listing: QListWidget) -> list[QListWidgetItem]:
    return listing.findItems("", Qt.MatchFlag.MatchContains)


class FolderEdit(FileEdit):
    def __init__(self, label: str) -> None:
        super().__init__(
            mode=FileDialogMode.EXISTING_DIRECTORY, label=label, tooltip="Where the results go."
        )
        self.choose_btn.text = "…"

    def chosen(self) -> Path:
        if not self.line_edit.value.strip():
            raise InputError("Choose a folder for the results.")
        return Path(str(self.value)).expanduser().absolute()


def narrow(box: ComboBox) -> ComboBox:
    """Keep a long name from widening the panel."""
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(4)
    box.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def _choices(box: Any) -> list[tuple[str, Any]]:
    return [(box.native.itemText(i), box.native.itemData(i)) for i in range(box.native.count())]


def offer(box: Any, choices: Sequence[tuple[str, Any]]) -> None:
    """Set a combo box's choices quietly, keeping its value if that is still among them."""
    if _choices(box) == list(choices):
        return
    kept, values = box.native.currentData(), [value for _, value in choices]
    with signals_blocked(box.native):
        box.native.clear()
        for text, value in choices:
            box.native.addItem(text, value)
        box.native.setCurrentIndex(values.index(kept) if kept in values else 0)


def chooser(label: str, tooltip: str) -> ComboBox:
    """A combo box whose choices come from `offer`, and which napari's refreshes leave alone."""
    return narrow(ComboBox(label=label, tooltip=tooltip, choices=_choices))


def row(*widgets: Any, label: str = "") -> Container[Any]:
    made: Container[Any] = Container(
        layout="horizontal", widgets=widgets, labels=False, label=label
    )
    made.margins = (0, 0, 0, 0)
    made.native.layout().setSpacing(4)
    return made


def form(*widgets: Any) -> Container[Any]:
    made: Container[Any] = Container(widgets=widgets)
    made.margins = (0, 0, 0, 0)
    made.native.layout().setSpacing(3)
    return made


def column(*widgets: Any) -> QWidget:
    holder = QWidget()
    layout = QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(native(widget))
    # Qt holds the native widgets only; the magicgui objects must live as long.
    holder.members = widgets  # type: ignore[attr-defined]
    return holder


def _arrow(symbol: str) -> QIcon:
    """superqt's own arrows are black, which the dark theme hides."""
    picture = QPixmap(16, 16)
    picture.fill(Qt.GlobalColor.transparent)
    painter = QPainter(picture)
    painter.setPen(QColor(INK))
    painter.drawText(picture.rect(), Qt.AlignmentFlag.AlignCenter, symbol)
    painter.end()
    return QIcon(picture)


def fold(title: str, *widgets: Any) -> QCollapsible:
    made = QCollapsible(title, expandedIcon=_arrow("▼"), collapsedIcon=_arrow("▶"))
    made.setDuration(0)
    made.setContent(content := column(*widgets))
    made.layout().setContentsMargins(0, 0, 0, 0)  # type: ignore[union-attr]
    made.layout().setSpacing(0)  # type: ignore[union-attr]
    made.collapse(animate=False)
    # superqt keeps the height that the content had on opening, though a table may fill later.
    made.toggled.connect(lambda opened: content.setMaximumHeight(_UNLIMITED if opened else 0))
    return made


def scrolling(*widgets: Any) -> QScrollArea:
    area, content = QScrollArea(), column(*widgets)
    content.layout().addStretch(1)  # type: ignore[union-attr]
    content.layout().setContentsMargins(2, 4, 2, 2)  # type: ignore[union-attr]
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return area


class Tiles(QWidget):
    def __init__(self, per_row: int, widgets: Sequence[QWidget] = ()) -> None:
        super().__init__()
        self._per_row, self._layout = per_row, QGridLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(2)
        self._cells: Sequence[QWidget] = ()
        self.fill(widgets)

    def fill(self, widgets: Sequence[QWidget]) -> None:
        for cell in self._cells:
            cell.deleteLater()
        self._cells = widgets
        for index, widget in enumerate(widgets):
            self._layout.addWidget(widget, *divmod(index, self._per_row))


class Text(QLabel):
    """Wrapped text that is never read as markup, and hides when it is empty."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.setWordWrap(True)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def say(self, text: str, *, warning: bool = False) -> None:
        if self.styleSheet() != (style := _WARNING_STYLE if warning else ""):
            self.setStyleSheet(style)
        self.setText(text)
        self.setToolTip(f"<p>{escape(text)}</p>" if len(text) > 120 else "")
        self.setVisible(bool(text))
