"""Jobs on a worker thread, with their results delivered on the GUI thread.

napari's own workers share Qt's pool, which has one thread per core: a preview would wait behind
a long run. They also leave a cancelled generator open, with its arrays.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal  # type: ignore[attr-defined]

from napari_fcm.core.errors import InputError, explained
from napari_fcm.core.types import Job, Progress, finish

_REPORT_SECONDS = 0.03


class _Cancelled(Exception):
    pass


class Worker(QObject):
    """Runs one job at a time. Starting another drops the first, and whatever it would report."""

    progressed = Signal(list)  # the Progress since the last report
    failed = Signal(str)
    busy_changed = Signal(bool)
    _delivered = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="napari-fcm-panel")
        self._cancelled: threading.Event | None = None
        self._closed = False
        self.job: Job[Any] | None = None  # the one under way
        self._delivered.connect(self._receive, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._cancelled is not None

    def start[Out](
        self,
        job: Job[Out],
        done: Callable[[Out], object],
        *,
        cancellable: bool = True,
        patience: float = 0,
    ) -> None:
        """`patience` is how many seconds to wait, so that a quick job ends before any repaint."""
        if self._closed:
            return
        self.cancel()
        self.job = job
        self._cancelled = cancelled = threading.Event()
        running = self._pool.submit(self._run, job, done, cancelled, cancellable)
        self.busy_changed.emit(True)
        wait([running], patience)

    def cancel(self) -> None:
        if self._cancelled is not None:
            self._cancelled.set()
            self._end()

    def close_down(self) -> None:
        self.cancel()
        self._closed = True
        self._pool.shutdown(wait=False)

    def _end(self) -> None:
        self._cancelled = self.job = None
        self.busy_changed.emit(False)

    def _run[Out](
        self,
        job: Job[Out],
        done: Callable[[Out], object],
        cancelled: threading.Event,
        cancellable: bool,
    ) -> None:
        unreported: list[Progress] = []
        reported_at, stage = 0.0, ""

        def report() -> None:
            batch = unreported.copy()
            unreported.clear()
            self._delivered.emit(cancelled, lambda: batch and self.progressed.emit(batch))

        def watch(progress: Progress) -> None:
            nonlocal reported_at, stage
            if cancellable and cancelled.is_set():
                raise _Cancelled
            unreported.append(progress)
            if progress.stage != stage or time.monotonic() - reported_at > _REPORT_SECONDS:
                reported_at, stage = time.monotonic(), progress.stage
                report()

        try:
            if not (cancellable and cancelled.is_set()):
                result = finish(job, watch)
                report()
                self._delivered.emit(cancelled, lambda: self._finish(lambda: done(result)))
        except _Cancelled:
            pass
        except Exception as error:
            message = describe(error)
            self._delivered.emit(cancelled, lambda: self._finish(lambda: self.failed.emit(message)))
        finally:
            job.close()

    def _finish(self, last: Callable[[], object]) -> None:
        self._end()
        try:
            last()
        except Exception as error:
            self.failed.emit(describe(error))

    def _receive(self, cancelled: threading.Event, call: Callable[[], Any]) -> None:
        if not cancelled.is_set():
            call()


def describe(error: Exception) -> str:
    """A message for the user. A fault of ours also leaves its traceback in the log."""
    if not isinstance(error, InputError | OSError | MemoryError):
        logging.getLogger("napari_fcm").error("Unexpected failure", exc_info=error)
    return explained(error)
