"""A panel's progress bar and messages."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import ProgressBar, PushButton
from qtpy.QtWidgets import (
    QVBoxLayout,
    QWidget,
)

from napari_fcm.core.types import Progress
from napari_fcm.widgets.shared.jobs import Worker, describe
from napari_fcm.widgets.shared.parts import Text, column, one_shot, row

_REDRAW_MS = 200  # A repaint holds the interpreter's lock, and so slows the job.


class Status(QWidget):
    """A worker's progress with Cancel, and the last message."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.text, self._worker = Text(), worker
        self._bar = ProgressBar(min=0, max=100)
        self._bar.native.setTextVisible(False)
        self.cancel = self.button("Cancel", "Stop, and change nothing.", self._cancel)
        self._running = row(self._bar, self.cancel)
        QVBoxLayout(self).addWidget(column(self._running, self.text))
        self.layout().setContentsMargins(0, 0, 0, 0)  # type: ignore[union-attr]
        self._running.native.hide()
        self.text.hide()
        worker.busy_changed.connect(self._running.native.setVisible)
        self._latest, self._timer = Progress(""), one_shot(self, self._show_progress)
        worker.busy_changed.connect(self._timer.stop)
        worker.progressed.connect(self._progress)
        worker.failed.connect(self.warn)

    def _cancel(self) -> None:
        self._worker.cancel()
        self.say("Cancelled.")

    def _progress(self, reports: list[Progress]) -> None:
        self._latest = reports[-1]
        if not self._timer.isActive():
            self._timer.start(_REDRAW_MS)

    def _show_progress(self) -> None:
        last = self._latest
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

    def button(
        self, text: str, tooltip: str, action: Callable[[], object], *, toggle: bool = False
    ) -> PushButton:
        """A button whose failures show here."""
        made = PushButton(text=text, tooltip=tooltip)
        made.native.setCheckable(toggle)
        made.native.clicked.connect(lambda: self.guarded(action)())
        return made

    def guarded(self, action: Callable[..., object]) -> Callable[..., None]:
        """The action, with any failure shown here and not raised into Qt."""

        def run(*arguments: Any) -> None:
            try:
                action(*arguments)
            except Exception as error:
                self.warn(describe(error))

        return run
