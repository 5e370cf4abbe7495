"""What every dock panel shares: a worker, a status line, and a clean end."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from magicgui.widgets import Container
from psygnal import EmitLoopError
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow

from napari_fcm.widgets.shared.canvas_guard import guard_canvas
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.jobs import Worker
from napari_fcm.widgets.shared.parts import native, one_shot, unwrapped
from napari_fcm.widgets.shared.status import Status


class _Lifetime(QObject):
    """Tells when a widget is closed, or taken out of its dock. Hiding the dock is neither."""

    def __init__(self, widget: Any, ended: Callable[[], None]) -> None:
        super().__init__(widget)
        self._ended = ended
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        orphaned = event.type() == QEvent.Type.ParentChange and watched.parent() is None
        if orphaned or event.type() in (QEvent.Type.Close, QEvent.Type.DeferredDelete):
            self._ended()
        return False


def _share_space(widget: Any) -> None:
    """Put our docks in tabs. Stacked, none would have room on a laptop."""
    dock = widget.parent()
    if isinstance(dock, QDockWidget) and isinstance(window := dock.parent(), QMainWindow):
        for other in window.findChildren(QDockWidget):
            if (
                other is not dock
                and other.findChild(_Lifetime)
                and other.isVisible()
                and not other.isFloating()
            ):
                window.tabifyDockWidget(other, dock)
                dock.raise_()
                break


class Panel(Container[Any]):
    def __init__(self, viewer: Any) -> None:
        super().__init__(labels=False)
        self.viewer = unwrapped(viewer)
        self.worker = Worker()
        self.connections = Connections()
        self.status = Status(self.worker)
        self._endings: list[Callable[[], object]] = [self.connections.close, self.worker.close_down]
        self._members: list[Any] = []
        self.margins = (4, 4, 4, 0)
        self.native.layout().setSpacing(4)
        self._lifetime = _Lifetime(self.native, self.shut_down)
        self._docked = one_shot(self.native, self._settle_in)
        self._docked.start(0)
        self.native.destroyed.connect(self.shut_down)
        self.connections.add(QApplication.instance().aboutToQuit, self.shut_down)  # type: ignore[union-attr]

    def _settle_in(self) -> None:
        guard_canvas(self.viewer, self.native)
        _share_space(self.native)

    def place(self, *widgets: Any, stretch: int = 0) -> None:
        self._members += widgets
        for widget in widgets:
            self.native.layout().addWidget(native(widget), stretch)

    def at_end(self, ending: Callable[[], object]) -> None:
        self._endings.append(ending)

    def new_worker(self) -> Worker:
        """A worker for background jobs, which shows no progress."""
        worker = Worker()
        worker.failed.connect(self.status.warn)
        self.at_end(worker.close_down)
        return worker

    def shut_down(self, *_: Any) -> None:
        while self._endings:
            with suppress(RuntimeError, EmitLoopError):  # Qt may have deleted the widgets.
                self._endings.pop()()
