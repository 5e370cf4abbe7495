"""Small pieces that the panels share."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, ProgressBar, PushButton
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFrame,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from napari_fcm.core.types import Progress
from napari_fcm.widgets.jobs import Worker, describe

# Both read well in the dark and in the light theme.
INK = "#8a8f98"
_WARNING_STYLE = "color: #e0662a"


def native(widget: Any) -> QWidget:
    found: QWidget = getattr(widget, "native", widget)
    return found


def unwrapped(viewer: Any) -> Any:
    """The viewer behind napari's proxy, whose layers are proxies too and so never `is` anything."""
    return getattr(viewer, "__wrapped__", viewer)


def button(
    text: str, tooltip: str, action: Callable[[], object], *, toggle: bool = False
) -> PushButton:
    made = PushButton(text=text, tooltip=tooltip)
    made.native.setCheckable(toggle)
    made.native.clicked.connect(lambda: action())
    return made


def checkbox(text: str, tooltip: str, action: Callable[[bool], object]) -> CheckBox:
    made = CheckBox(text=text, tooltip=tooltip)
    made.native.toggled.connect(action)
    return made


def narrow(box: ComboBox) -> ComboBox:
    """Keep a long name from widening the panel."""
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(4)
    box.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def offer(box: Any, choices: Sequence[tuple[str, Any]]) -> None:
    """Set a combo box's choices quietly, keeping its value if that is still among them."""
    shown = [(box.native.itemText(i), box.native.itemData(i)) for i in range(box.native.count())]
    if shown == list(choices):
        return
    kept, combo = box.native.currentData(), box.native
    blocked = combo.blockSignals(True)
    combo.clear()
    for text, value in choices:
        combo.addItem(text, value)
    values = [value for _, value in choices]
    combo.setCurrentIndex(values.index(kept) if kept in values else 0)
    combo.blockSignals(blocked)


def chooser(label: str, tooltip: str) -> ComboBox:
    """A combo box whose choices come from `offer`, and which napari's refreshes leave alone."""

    def present(box: Any) -> list[tuple[str, Any]]:
        return [(box.native.itemText(i), box.native.itemData(i)) for i in range(box.native.count())]

    return narrow(ComboBox(label=label, tooltip=tooltip, choices=present))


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
    made.setContent(column(*widgets))
    made.layout().setContentsMargins(0, 0, 0, 0)  # type: ignore[union-attr]
    made.layout().setSpacing(0)  # type: ignore[union-attr]
    made.collapse(animate=False)
    return made


def scrolling(*widgets: Any) -> QScrollArea:
    area, content = QScrollArea(), column(*widgets)
    content.layout().addStretch()  # type: ignore[union-attr]
    content.layout().setContentsMargins(2, 4, 2, 2)  # type: ignore[union-attr]
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return area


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


class Status(QWidget):
    """A worker's progress with Cancel, and the last message."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.text, self._worker = Text(), worker
        self._bar = ProgressBar(min=0, max=100)
        self._bar.native.setTextVisible(False)
        self.cancel = button("Cancel", "Stop, and change nothing.", self._cancel)
        self._running = row(self._bar, self.cancel)
        QVBoxLayout(self).addWidget(column(self._running, self.text))
        self.layout().setContentsMargins(0, 0, 0, 0)  # type: ignore[union-attr]
        self._running.native.hide()
        self.text.hide()
        worker.busy_changed.connect(self._running.native.setVisible)
        worker.progressed.connect(self._progress)
        worker.failed.connect(self.warn)

    def _cancel(self) -> None:
        self._worker.cancel()
        self.say("Cancelled.")

    def _progress(self, reports: list[Progress]) -> None:
        last = reports[-1]
        counted = last.total and last.change is None
        # Qt's own busy animation repaints the whole window many times a second.
        self._bar.value = 100 * last.done // last.total if counted else (self._bar.value + 7) % 100
        count = (
            f" {last.done}/{last.total}"
            if counted
            else f", iteration {last.done}" * bool(last.done)
        )
        self.say(f"{last.stage}{count}")

    def say(self, text: str) -> None:
        self.text.say(text)

    def warn(self, text: str) -> None:
        self.text.say(text, warning=True)

    def guarded(self, action: Callable[..., object]) -> Callable[..., None]:
        """The action, with any failure shown here and not raised into Qt."""

        def run(*arguments: Any) -> None:
            try:
                action(*arguments)
            except Exception as error:
                self.warn(describe(error))

        return run


class Connections:
    """Connections to napari's events, which outlive a panel unless they are undone."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, Callable[..., object]]] = []

    def add(self, signal: Any, callback: Callable[..., object]) -> None:
        signal.connect(callback)
        self._made.append((signal, callback))

    def clear(self) -> None:
        while self._made:
            signal, callback = self._made.pop()
            signal.disconnect(callback)
