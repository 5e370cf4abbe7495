"""Telling which image some work belongs to."""

import hashlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import tally
from napari_fcm.core.edits import NOWHERE
from napari_fcm.io import files
from napari_fcm.io.grid import Grid
from napari_fcm.io.saved.record import Record
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large

_FINGERPRINT_VOXELS = 48  # per axis; reading all of a lazy image would take too long
_PATCH = 16  # Of a large image, only patches this wide are read.
_EDITED_SINCE = 0.02  # how far a class's mean may move by edits to its labels


def fingerprint(image: Any) -> str:
    """A quick name for an image's content, from a sample."""
    shape = repr(image.shape).encode()
    if is_large(image):
        places = itertools.product(*([n // 4, n // 2, 3 * n // 4] for n in image.shape))
        sample = np.concatenate(
            [image[*(slice(at, at + _PATCH) for at in place)].ravel() for place in places]
        )
    else:
        if not isinstance(image, np.ndarray):
            image = image[*(slice(size // 2, size // 2 + 2) for size in image.shape[:-2])]
        sample = image[
            *(slice(None, None, size // _FINGERPRINT_VOXELS + 1) for size in image.shape)
        ]
    return hashlib.sha256(shape + np.asarray(sample).tobytes()).hexdigest()[:24]


def absent_image(grid: Grid) -> Scan:
    """What stands in for the image of labels that were opened without one."""
    return Scan(np.broadcast_to(np.float32("nan"), (1, *grid.shape)), replace(grid, kept=None))


def is_absent(scan: Scan) -> bool:
    return isinstance(scan.channels, np.ndarray) and not any(scan.channels.strides)


def content_hash(scan: Scan) -> str | None:
    if is_absent(scan):
        return None
    if is_large(image := scan.channels[0]):
        return fingerprint(image)
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()


def _has_saved_means(scan: Scan, record: Record, labels: Any) -> bool:
    """Format 1 knows an image with no file only by the mean of each class."""
    rows = [
        row for row in record.volumes if row["mean_intensity"] is not None and not row.get("frame")
    ]
    first = tuple(
        slice(0, 1 if axis in scan.grid.time_axes else None) for axis in range(labels.ndim)
    )
    sums = tally(np.asarray(labels[first]), (), np.asarray(scan.channels[0][first]), NOWHERE)
    means = [row["mean_intensity"] for row in rows]
    for row in rows:
        voxels, _, total, finite, _ = sums.get(row["label"], np.zeros(5))
        slack = 0 if voxels == row["voxels"] else _EDITED_SINCE * np.ptp(means)
        if finite and not np.isclose(total / finite, row["mean_intensity"], 1e-5, slack):
            return False
    return True


def is_its_image(scan: Scan, record: Record, labels: Scan | None = None) -> bool:
    if record.image_sha256:
        return content_hash(scan) == record.image_sha256
    if record.input and scan.path and scan.path.exists():
        return files.digest(scan.path) == record.input.sha256
    if record.classes:  # It was saved without an image.
        return True
    return labels is not None and _has_saved_means(
        scan, record, scan.aligned(labels, "saved labels")
    )
