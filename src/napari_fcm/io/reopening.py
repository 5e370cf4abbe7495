"""Reopening saved work."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_fcm.core.checks import as_marks
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job
from napari_fcm.io import files
from napari_fcm.io.record import FileRef, Record
from napari_fcm.io.scan import Scan
from napari_fcm.io.work import Work, chosen_channels, load_marks
from napari_fcm.pipeline.corrections import ERASED, overruled
from napari_fcm.pipeline.result import Result


def read_input(reference: FileRef, folder: Path) -> Scan:
    path = Path(os.path.normpath(folder.resolve() / reference.path))
    if not path.exists():
        path = folder / path.name
    if not path.exists() or files.digest(path) != reference.sha256:
        raise InputError(
            f"The image of this work, {reference.path}, is missing or has changed. Put it back, or "
            "copy it beside the settings file."
        )
    return files.read(path)


def restore(record: Record, folder: Path, scan: Scan | None = None) -> Work:
    """The work that a record in `folder` describes. `scan` stands in for its input."""
    if scan is None:
        if record.input is None:
            raise InputError("This work names no image file. Open its image first, then the work.")
        scan = read_input(record.input, folder)
    extras = tuple(read_input(each, folder) for each in record.extra_channels)
    marks = load_marks(folder / record.marks, scan.grid.shape) if record.marks else {}
    return Work(chosen_channels(scan, record.layout), record.passes, extras, record.layout, **marks)


def reopen(work: Work, record: Record, folder: Path) -> Job[tuple[Work, Result]]:
    """Restored work, and its result without the fixes.

    Where the saved labels differ from the replay, because another program edited them or another
    version made them, the saved labels win: those voxels become fixes.
    """
    result = yield from work.automatic()
    saved = folder / (record.labels or "")
    if not record.labels or not saved.exists():
        return work, result
    if record.labels_sha256 != files.digest(saved) == record.replaced_sha256:
        return work, result  # The save was cut short, and these labels are stale.
    stored = work.source.aligned(files.read(saved), "saved labels")
    labels = as_marks(stored, result.labels.shape, "saved labels", 0)
    fixes = np.zeros(labels.shape, np.int16) if work.fixes is None else work.fixes.astype(np.int16)
    differs = labels != overruled(result.labels, fixes, work.settings)
    if differs.any():
        fixes[differs] = np.where(labels[differs] > 0, labels[differs].astype(np.int16), ERASED)
        work = replace(work, fixes=fixes)
    return work, result
