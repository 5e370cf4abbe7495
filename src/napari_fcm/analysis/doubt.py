"""Where a result is unsure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.smoothing import box_mean, box_minimum
from napari_fcm.core.checks import as_spacing
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood, bounding_box

_DOUBTFUL = 0.15


def uncertainty(memberships: Array) -> Array:
    """One minus the lead of the largest membership: 0 is sure, 1 is a tie; 0 outside the mask."""
    first, second = np.zeros((2, *memberships.shape[1:]), np.float32)
    for row in memberships:
        np.maximum(second, np.minimum(first, row), out=second)
        np.maximum(first, row, out=first)
    return np.asarray(np.where(first > 0, 1 - (first - second), np.float32(0)))


@dataclass(frozen=True)
class DoubtfulRegion:
    position: tuple[int, ...]  # the index of its most doubtful voxel
    voxels: int
    doubt: float


def doubtful_regions(
    memberships: Array,
    spacing: float | Sequence[float] | None = None,
    *,
    frame_axes: Sequence[int] = (),
    limit: int = 50,
) -> list[DoubtfulRegion]:
    """Thick patches of uncertainty, the most doubtful first.

    The border between two classes is always uncertain, but thin, so an erosion removes it.
    """
    doubt = uncertainty(memberships)
    if not doubt.any():
        return []
    within_frame = [1 if axis in frame_axes else size for axis, size in enumerate(doubt.shape)]
    neighbourhood = Neighbourhood.of(within_frame, as_spacing(spacing, doubt.ndim))
    box, window = bounding_box(doubt > 0), 2 * np.array(neighbourhood.radii(1)) + 1
    thick = box_mean(box_minimum(doubt[box], window), 2 * window - 1)
    parts, count = ndimage.label(thick > _DOUBTFUL)
    where = np.flatnonzero(parts)
    where = where[np.argsort(-thick.flat[where], kind="stable")]
    numbers = parts.flat[where]
    sizes = np.bincount(numbers, minlength=count + 1)
    found = []
    for peak in np.sort(np.unique(numbers, return_index=True)[1])[:limit]:
        index = np.unravel_index(where[peak], thick.shape)
        position = tuple(int(i) + part.start for i, part in zip(index, box, strict=True))
        found.append(DoubtfulRegion(position, int(sizes[numbers[peak]]), float(thick[index])))
    return found
