"""Copies of unsaved work on disk, so that it survives a crash."""

import io
import json
import logging
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import numpy as np
from platformdirs import user_state_path

from napari_fcm.core.atomic import staged
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job
from napari_fcm.editing.base import Base
from napari_fcm.editing.history import History
from napari_fcm.editing.state import State
from napari_fcm.io.saved import marks
from napari_fcm.io.saved.identity import fingerprint
from napari_fcm.io.saved.marks import Marks
from napari_fcm.io.saved.opening import opening
from napari_fcm.io.saved.record import Record
from napari_fcm.io.saved.reopening import base_of
from napari_fcm.io.saved.stores import base_job
from napari_fcm.io.saved.work import Work
from napari_fcm.io.scan import Scan

_writer = ThreadPoolExecutor(1, thread_name_prefix="napari-fcm-recovery")
_live: WeakSet[Recovery] = WeakSet()


def state_folder() -> Path:
    return Path(os.environ.get("NAPARI_FCM_STATE") or user_state_path("napari-fcm"))


class Recovery:
    """One work's copy. Each has its own file, so a new start never overwrites an old crash."""

    def __init__(self) -> None:
        self._name, self._lock = uuid4().hex[:8], threading.Lock()
        self._pending: list[tuple[Scan, State, dict[str, Any]] | None] = []
        self._adopted: list[Path] = []  # recovered copies; they go once ours holds their work
        self._bases: tuple[tuple[Any, ...], bytes] = (), b""  # packed once, and not for each stroke
        self.path: Path | None = None
        _live.add(self)

    def adopt(self, path: Path) -> None:
        _writer.submit(self._adopted.append, path)

    def keep(self, work: Work | None) -> Future[None]:
        """Write the work soon, or with None delete the copy. Only the newest is written."""
        with self._lock:
            self._pending = [(work.scan, work.state, work.whereabouts) if work else None]
        return _writer.submit(self._write)

    def _packed_bases(self, state: State) -> Any:
        base, file = state.labels.base, io.BytesIO()
        if self._bases[0] != (bases := (base, state.mask and state.mask.base)):
            marks.write_arrays(
                file, marks.masks_of(state) | ({} if base.is_lazy else {"base": base.labels})
            )
            self._bases = bases, file.getvalue()
        return np.frombuffer(self._bases[1], np.uint8)

    def _write_copy(self, scan: Scan, state: State, whereabouts: dict[str, Any]) -> None:
        self.path = (
            self.path or state_folder() / f"{fingerprint(scan.channels[0])}-{self._name}.npz"
        )
        arrays: dict[str, Any] = marks.edits_of(state, dense=False)
        arrays["record"] = Record.of(state, scan).as_json().encode()
        arrays["whereabouts"] = json.dumps(whereabouts)
        with staged(self.path.parent) as place:
            np.savez(place(self.path.name), bases=self._packed_bases(state), **arrays)

    def _write(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
        try:
            for work in pending:
                if work is not None:
                    self._write_copy(*work)
                elif self.path:
                    self.path.unlink(missing_ok=True)
                while self._adopted:
                    self._adopted.pop().unlink(missing_ok=True)
        except OSError as error:
            logging.getLogger(__name__).warning("No recovery copy could be written: %s", error)


def left_behind(image: Any) -> Path | None:
    """The newest copy for this image that no open work is keeping."""
    kept = {each.path for each in _live}
    found = set(state_folder().glob(f"{fingerprint(image)}-*.npz")) - kept
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def _read(path: Path, shape: tuple[int, ...]) -> tuple[Marks, Record, dict[str, Any]]:
    arrays = Marks.read(path, shape).arrays
    if "passes" in arrays:  # Format 1 has only those and the marks.
        *earlier, last = json.loads(arrays["passes"].item())
        return Marks(arrays, shape), Record(**last, earlier_passes=earlier), {}
    bases = Marks.read(io.BytesIO(arrays["bases"].tobytes()), shape).arrays
    record = Record.model_validate_json(arrays["record"].item())
    return Marks({**arrays, **bases}, shape), record, json.loads(arrays["whereabouts"].item())


def _earlier(whereabouts: dict[str, Any], scan: Scan) -> Job[Work | None]:
    """The saved work or the label file that the copy was opened from, if it is still there."""
    try:
        return (yield from opening(Path(whereabouts["opened"]), scan)) if whereabouts else None
    except InputError:
        return None


def recovered(path: Path, scan: Scan) -> Job[Work]:
    found, record, whereabouts = _read(path, scan.grid.shape)
    if record.layout.voxel_size:
        scan = scan.sized(record.layout.model_copy(update={"channels": scan.choices.channels}))
    earlier, labels = (yield from _earlier(whereabouts, scan)), found.image("base")
    like = earlier.like if earlier else None
    if earlier and earlier.whereabouts["labels"] != whereabouts["labels"]:
        earlier = None  # Its files were saved anew in the meantime, and are someone else's work.
    old = earlier.state.labels.base if earlier else None
    recipe = found.recipe(record, old.recipe.mask if old and old.is_lazy and old.recipe else None)
    if old and whereabouts["is_base"] and (labels is None or np.array_equal(old.labels, labels)):
        base = old
    elif labels is not None:
        base = base_of(record, labels, recipe, scan)
    elif recipe is not None:
        base = yield from base_job(scan, recipe, None, state_folder())
    elif record.imported:
        raise InputError(
            f"The unsaved work lies over {record.imported}, which has moved or changed."
        )
    else:
        base = Base.blank(scan.channels[0], record.settings)
    state = replace(found.state(record, base, found.fixes), by_hand=True)
    if earlier is None:
        return Work(scan, state, like)
    earlier.history, earlier.grid = History(state), scan.grid
    return earlier
