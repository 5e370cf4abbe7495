"""The memberships, mask and structures beside saved labels."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.editing.base import Base, Rows, Structures
from napari_fcm.io import files
from napari_fcm.io.saved.companions import STRUCTURES
from napari_fcm.io.saved.foreign import as_labels
from napari_fcm.io.saved.record import Record
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.pipeline.structures import structure_classes

_RIGHT_CORTEX = 42


class Beside:
    """Each is read when it is needed, unless it has changed by then."""

    def __init__(self, record: Record, folder: Path, scan: Scan) -> None:
        self._scan, self._record = scan, record
        paths = (folder / name for name in record.files)
        self._changed = {path: path.stat().st_mtime_ns for path in paths if path.exists()}

    def read(self, ending: str) -> Scan | None:
        stem = self._record.stem
        for path, changed in self._changed.items():
            with suppress(OSError, InputError):
                if path.name.startswith(f"{stem}{ending}.") and path.stat().st_mtime_ns == changed:
                    return files.read(path)
        return None

    def labels(self, ending: str) -> Any | None:
        with suppress(InputError):
            if scan := self.read(ending):
                return as_labels(self._scan.aligned(scan, ending), ending)
        return None

    def memberships(self) -> Rows:
        with suppress(InputError):
            if scan := self.read("_memberships"):
                rows = scan.channels if len(scan.channels) > 1 else scan.channels[0]
                rows = [self._scan.file_grid.adopt(scan.grid, row, "memberships") for row in rows]
                return [row if is_large(row) else np.asarray(row) for row in rows]
        return []

    def structures(self, fixes: Edits) -> Structures | None:
        if not self._record.structures or (labels := self.labels(STRUCTURES)) is None:
            return None
        sided = any(row["label"] == _RIGHT_CORTEX for row in self._record.structures)
        return Structures(Base(labels), structure_classes(sided=sided), fixes)
