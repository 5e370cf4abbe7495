"""Blurring, halving and resampling, as one weighted sum along each axis."""

import math
from collections.abc import Sequence

import numpy as np

from napari_fcm.core.kernels import looks
from napari_fcm.core.threads import PIECE, chunks, parallel_map
from napari_fcm.core.types import Array

Taps = tuple[Array, Array]  # for each output, the inputs that it mixes and their weights


def tent(centres: Array, width: float) -> Taps:
    """Weights that fall to 0 at `width` from each centre. A width of 1 interpolates linearly."""
    index = np.floor(centres - width).astype(np.intp)[:, None] + 1 + np.arange(math.ceil(2 * width))
    weights = np.maximum(1 - np.abs(index - centres[:, None]) / width, 0)
    used = weights.any(axis=0)
    return index[:, used], (weights / weights.sum(axis=1, keepdims=True))[:, used]


def _mixed_along(rows: Array, axis: int, taps: Taps) -> Array:
    shape = rows.shape
    index, weights = taps[0].clip(0, shape[axis] - 1), np.ascontiguousarray(taps[1], np.float32)
    index = np.ascontiguousarray(index, np.intp)
    out = np.empty((*shape[:axis], len(index), *shape[axis + 1 :]), np.float32)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    source: Array
    target: Array
    if axis == rows.ndim - 1:
        source, target = rows.reshape(outer, -1), out.reshape(outer, -1)
        mix, parts = looks.mix_columns, chunks(outer, 1 + 2 * PIECE // len(index))
        index, weights = np.array(index.T, np.uint32, order="C"), weights.T.copy()
    else:
        source, target = rows.reshape(outer, -1, inner), out.reshape(outer, -1, inner)
        mix, parts = looks.mix_rows, chunks(outer * len(index), 1 + 4 * PIECE // inner)
    parallel_map(lambda part: mix(source, index, weights, part.start, part.stop, target), parts)
    return out


def mixed(rows: Array, taps: Sequence[Taps | None]) -> Array:
    """Apply each axis's taps, if any, to (rows, z, y, x). An edge repeats its last value."""
    rows = np.ascontiguousarray(rows, np.float32)
    for axis, own in enumerate(taps, 1):
        rows = rows if own is None else _mixed_along(rows, axis, own)
    return rows
