"""The mask of an image that the atlas does not suit, if someone has cut its object out already."""

import numpy as np
from scipy import ndimage

from napari_fcm.core.types import Array
from napari_fcm.priors.head import Ranges, fill_of, glance, measured

# Shares of the blob's usual brightness.
_BRIGHT, _BONE, _AIR = 0.6, 0.45, 0.18
# Shares of the blob's width along each axis.
_SHORTEST_LINE = 0.3  # One that grazes the blob says nothing.
_SCALP = 0.1
_AIR_LAYER = 0.04
_SHEET = 0.15  # A skull is at least so wide, and a sulcus is not.
_SLAB = 0.2  # What is flatter than this, in voxels, has an outline, more than a surface.
_MOST_WRAPPED = 0.16  # of an outline's length, and that squared of a surface


def _wrapped_lines(known: Array, values: Array, sizes: Array) -> tuple[int, int]:
    """How many lines along the first axis meet air noise or a skull, and how many enter at all.

    `values` are shares of the usual brightness, and `sizes` a voxel's shares of the width.
    """
    bright = values > _BRIGHT
    entering = ~known[0] & (bright.sum(axis=0) * sizes[0] > _SHORTEST_LINE)
    depth = (np.arange(len(known))[:, None, None] - bright.argmax(axis=0)) * sizes[0]
    skull = ((values < _BONE) & (depth > 0) & (depth <= _SCALP)).any(axis=0)
    air = (known & (values < _AIR) & (depth < 0)).sum(axis=0) * sizes[0] > _AIR_LAYER
    wrapped = entering & (skull | air)
    rows, columns = np.clip(np.round(_SHEET / sizes[1:]), 1, wrapped.shape).astype(int)
    wide = (ndimage.binary_opening(wrapped, np.ones(line)) for line in ((rows, 1), (1, columns)))
    return int(np.logical_and(*wide).sum()), int(entering.sum())


def bare_blob(channels: Array) -> Array | None:
    """What differs from a constant fill, if that has neither air noise nor a scalp around it."""
    fill, (few, steps) = fill_of(channels[0]), glance(channels)
    known = measured(few, fill)
    if known.all() or np.count_nonzero(known) < 2:
        return None
    values = np.where(known, Ranges.of(few[:, known], fill).scaled(few)[0], 0)
    values /= max(np.quantile(values[known], 0.6), 1e-6)
    sizes = 1 / (np.ptp(np.nonzero(known), axis=1) + 1)  # The voxel size may be what is wrong.
    wrapped, entering = np.sum(
        [
            _wrapped_lines(known.transpose(axes)[::way], values.transpose(axes)[::way], sizes[axes])
            for axes in ([0, 1, 2], [1, 2, 0], [2, 0, 1])
            for way in (1, -1)
        ],
        axis=0,
    )
    extents = steps / sizes
    most = _MOST_WRAPPED ** (2 if extents.min() > _SLAB * extents.max() else 1)
    return measured(channels, fill) if entering and wrapped <= most * entering else None
