"""What acts on the labels after a fit: merges, clean-up and fixes. Memberships follow."""

from typing import Any

import numpy as np

from napari_fcm.analysis.cleanup import cleaned
from napari_fcm.core.layout import Neighbourhood, unpack
from napari_fcm.core.memory import require_memory
from napari_fcm.core.model import strongest
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.pipeline.segmenter import Labelled

ERASED = -1


def merged(labels: Array, settings: Settings) -> Array:
    for source, target in settings.merges:
        labels = np.where(labels == source, target, labels).astype(labels.dtype)
    return labels


def overruled(labels: Array, fixes: Array, settings: Settings) -> Array:
    """A copy of the labels with the fixes in them."""
    where = np.flatnonzero(fixes != 0)
    result = labels.copy()
    result.reshape(-1)[where] = merged(np.maximum(fixes.reshape(-1)[where], 0), settings)
    return result


def dense(labelled: Labelled, settings: Settings) -> tuple[Array, Array]:
    """3D labels and memberships, after the merges."""
    u, labels = labelled.u, strongest(labelled.u)
    if settings.merges:
        u = u.copy()
        for source, target in settings.merges:
            moved = u[source - 1].copy()
            u[source - 1] = 0
            u[target - 1] += moved
        labels = merged(labels, settings)
        _lead(u, labels, np.nonzero(strongest(u) != labels))
    return unpack(labels[None], labelled.mask)[0], unpack(u, labelled.mask)


def _lead(memberships: Array, labels: Array, where: tuple[Any, ...]) -> None:
    """Swap memberships at some voxels, so that the voxel's label has the largest."""
    given = labels[where].astype(np.intp) - 1
    best = memberships[:, *where].argmax(axis=0)
    largest = memberships[best, *where]
    memberships[best, *where] = memberships[given, *where]
    memberships[given, *where] = largest


def clean(labels: Array, memberships: Array, settings: Settings, grid: Neighbourhood) -> None:
    for step in settings.cleanup:
        before = labels.copy()
        labels[:] = cleaned(before, step, grid)
        _lead(memberships, labels, np.nonzero(labels != before))


def with_room_for(memberships: Array, label: int) -> Array:
    """Add empty rows for hand-drawn classes, so that row k is always label k + 1."""
    if label <= len(memberships):
        return memberships
    require_memory(label * memberships[0].nbytes, f"Label {label}", "Paint with a lower label.")
    grown = np.zeros((label, *memberships.shape[1:]), np.float32)
    grown[: len(memberships)] = memberships
    return grown


def pin(labels: Array, memberships: Array, where: tuple[Any, ...], fixes: Array) -> None:
    """Make the voxels at `where` wholly the classes in `fixes`, or none if erased."""
    labels[where] = np.maximum(fixes, 0)
    for label, row in enumerate(memberships, 1):
        row[where] = fixes == label
