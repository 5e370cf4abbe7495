"""Copies of unsaved corrections on disk, so that they survive a crash."""

import hashlib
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

from napari_fcm.core.errors import InputError
from napari_fcm.io.atomic import staged
from napari_fcm.io.work import MARKS, Work, load_marks
from napari_fcm.pipeline.passes import Pass

_FINGERPRINT_VOXELS = 48  # per axis; reading all of a lazy image would take too long
_writer = ThreadPoolExecutor(1, thread_name_prefix="napari-fcm-recovery")
_live: "WeakSet[Recovery]" = WeakSet()


def state_folder() -> Path:
    return Path(os.environ.get("NAPARI_FCM_STATE") or user_state_path("napari-fcm"))


def fingerprint(image: Any) -> str:
    """A name for the image's content, whatever its file is called."""
    shape = repr(image.shape).encode()
    if not isinstance(image, np.ndarray):
        image = image[*(slice(size // 2, size // 2 + 2) for size in image.shape[:-2])]
    sample = np.asarray(
        image[*(slice(None, None, size // _FINGERPRINT_VOXELS + 1) for size in image.shape)]
    )
    return hashlib.sha256(shape + sample.tobytes()).hexdigest()[:24]


class Recovery:
    """One document's copy. Each has its own file, so a new start never overwrites an old crash."""

    def __init__(self) -> None:
        self._name, self._lock = uuid4().hex[:8], threading.Lock()
        self._pending: list[Work | None] = []
        self._adopted: list[Path] = []  # recovered copies; they go once ours holds their work
        self.path: Path | None = None
        _live.add(self)

    def adopt(self, path: Path) -> None:
        _writer.submit(self._adopted.append, path)

    def keep(self, work: Work | None) -> Future[None]:
        """Write the work's marks soon, or with None delete the copy. Only the newest is written."""
        with self._lock:
            self._pending = [work]
        return _writer.submit(self._write)

    def _write(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
        try:
            for work in pending:
                if work is not None:
                    self.path = (
                        self.path
                        or state_folder() / f"{fingerprint(work.scan.channels[0])}-{self._name}.npz"
                    )
                    passes = json.dumps([step.model_dump(mode="json") for step in work.passes])
                    with staged(self.path.parent) as place:
                        np.savez_compressed(place(self.path.name), passes=passes, **work.marks)
                elif self.path:
                    self.path.unlink(missing_ok=True)
                while self._adopted:
                    self._adopted.pop().unlink(missing_ok=True)
        except OSError as error:
            logging.getLogger(__name__).warning("No recovery copy could be written: %s", error)


def left_behind(image: Any) -> Path | None:
    """The newest copy for this image that no open document is keeping."""
    kept = {each.path for each in _live}
    found = set(state_folder().glob(f"{fingerprint(image)}-*.npz")) - kept
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def recovered(path: Path, work: Work) -> Work:
    marks: dict[str, Any] = dict.fromkeys(MARKS) | load_marks(path, work.scan.grid.shape)
    with np.load(path) as archive:
        passes = tuple(map(Pass.model_validate, json.loads(archive["passes"].item())))
    if not passes:
        raise InputError(f"The recovery file {path} is empty.")
    return replace(work, passes=passes, **marks)
