"""What acts on the labels after a fit: merges, clean-up and fixes. Memberships follow."""

from typing import Any

import numpy as np

from napari_fcm.analysis.cleanup import cleaned
from napari_fcm.core.fit import strongest
from napari_fcm.core.memory import require_memory
from napari_fcm.core.settings import Settings
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood, unpack


def merged(labels: Array, settings: Settings) -> Array:
    for source, target in settings.merges:
        labels = np.where(labels == source, target, labels).astype(labels.dtype)
    return labels


def dense(u: Array, mask: Array, settings: Settings) -> tuple[Array, Array]:
    """3D labels and memberships from packed ones, after the merges."""
    labels = strongest(u)
    if settings.merges:
        u = u.copy()
        for source, target in settings.merges:
            moved = u[source - 1].copy()
            u[source - 1] = 0
            u[target - 1] += moved
        labels = merged(labels, settings)
        _lead(u, labels, np.nonzero(strongest(u) != labels))
    return unpack(labels[None], mask)[0], unpack(u, mask)


def _lead(memberships: Array, labels: Array, where: tuple[Any, ...]) -> None:
    """Swap memberships at some voxels, so that the voxel's label has the largest."""
    given = labels[where].astype(np.intp) - 1
    best = memberships[:, *where].argmax(axis=0)
    largest = memberships[best, *where]
    memberships[best, *where] = memberships[given, *where]
    memberships[given, *where] = largest


def clean(
    labels: Array,
    memberships: Array,
    settings: Settings,
    neighbourhood: Neighbourhood,
    box: Box | None,
) -> None:
    for step in settings.cleanup:
        before = labels.copy()
        labels[:] = cleaned(before, step, neighbourhood, box)
        _lead(memberships, labels, np.nonzero(labels != before))


def with_room_for(memberships: Array, label: int) -> Array:
    """Add empty rows for hand-drawn classes, so that row k is always label k + 1."""
    if label <= len(memberships):
        return memberships
    require_memory(label * memberships[0].nbytes, f"Label {label}", "Paint with a lower label.")
    grown = np.zeros((label, *memberships.shape[1:]), np.float32)
    grown[: len(memberships)] = memberships
    return grown


def keep_painted(
    labels: Array, memberships: Array, where: tuple[Any, ...], examples: Array, settings: Settings
) -> None:
    """Pin examples to their class. Only a hand-drawn one reaches outside the mask."""
    kept = (labels[where] > 0) | (examples > settings.n_classes)
    pin(labels, memberships, tuple(at[kept] for at in where), merged(examples[kept], settings))


def pin(labels: Array, memberships: Array, where: tuple[Any, ...], fixes: Array) -> None:
    """Make the voxels at `where` wholly the classes in `fixes`, or none if erased."""
    labels[where] = np.maximum(fixes, 0)
    for label, row in enumerate(memberships, 1):
        row[where] = fixes == label
