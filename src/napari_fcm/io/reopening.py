"""Reopening saved work."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_fcm.core.checks import as_marks
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import MAX_CLASSES
from napari_fcm.core.types import Array, Job
from napari_fcm.io import files
from napari_fcm.io.record import FileRef, Record
from napari_fcm.io.scan import Scan
from napari_fcm.io.work import Work, chosen_channels, load_marks
from napari_fcm.pipeline.corrections import ERASED, overruled
from napari_fcm.pipeline.result import Result

_ROUNDING = 0.002  # Another processor can change this share of the labels.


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


def _stored_labels(work: Work, record: Record, folder: Path) -> tuple[Array | None, bool]:
    """The saved labels, and whether another program has edited them."""
    saved = folder / (record.labels or "")
    if not record.labels or not saved.exists():
        return None, False
    digest = files.digest(saved)
    if record.labels_sha256 != digest == record.replaced_sha256:
        return None, False  # The save was cut short, and these labels are stale.
    stored = work.source.aligned(files.read(saved), "saved labels")
    return as_marks(
        stored, work.source.grid.shape, "saved labels", 0
    ), digest != record.labels_sha256


def _labels_as_written(work: Work, record: Record, folder: Path) -> Array | None:
    """The labels before another program edited them, if the saved memberships still show them."""
    path = folder / str(record.labels).replace("_labels.", "_memberships.")
    if path.name not in record.files or not path.exists():
        return None
    rows, shape = np.asarray(files.read(path).channels), work.source.grid.shape
    if rows.shape[-len(shape) :] != shape:
        return None
    rows = rows.reshape(-1, *shape)
    labels = np.where(rows.any(axis=0), rows.argmax(axis=0) + 1, 0)
    counts = np.bincount(labels.ravel(), minlength=MAX_CLASSES + 1)
    for row in record.volumes:
        counts[row["label"]] -= row["voxels"]
    return None if counts[1:].any() else labels


def reopen(work: Work, record: Record, folder: Path) -> Job[tuple[Work, Result]]:
    """Restored work, and its result without the fixes.

    The saved labels win over the replay. Edits by another program become fixes. Labels that
    another version made are no one's fixes, and give way to the next run.
    """
    labels, edited = _stored_labels(work, record, folder)
    try:
        result = yield from work.automatic()
    except InputError:
        if labels is None or work.mask is not None or work.settings.auto_mask == "none":
            raise
        work = replace(work, mask=labels > 0)  # Another version found a brain where this does not.
        result = yield from work.automatic()
    if labels is None:
        return work, result
    fixes = np.zeros(labels.shape, np.int16) if work.fixes is None else work.fixes.astype(np.int16)
    differs = labels != overruled(result.labels, fixes, work.settings)
    if not (edited or differs.any()):
        return work, result
    marks = np.where(labels > 0, labels.astype(np.int16), ERASED)
    if edited:
        written = _labels_as_written(work, record, folder)
        edits = differs if written is None else labels != written
        work, differs = replace(work, fixes=np.where(edits, marks, fixes)), differs & ~edits
    result = replace(result.fixed(marks * differs, in_place=True), fixes=None)
    if np.count_nonzero(differs) > _ROUNDING * np.count_nonzero(labels):
        result = replace(result, outdated=True)
    return work, result
