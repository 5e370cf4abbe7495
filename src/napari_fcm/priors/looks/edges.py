"""The edge-aware step: probabilities spread over what looks the same, and stop at edges."""

import math
from functools import partial

import numpy as np

from napari_fcm.core.kernels import looks
from napari_fcm.core.threads import PIECE, chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.priors.looks.pyramid import Scales

# How far neighbours lie in each round, by whether there is depth, where each round counts more.
_DISTANCES = {False: (8, 4, 2, 1), True: (2, 1)}
_AT_ONCE = 1024  # cells whose weights stay in the nearest cache


def _rounds(scales: Scales) -> Array:
    """The distance in voxels for each round and axis; 0 where voxels are too long for it."""
    distances = np.array(_DISTANCES[bool(scales.used[0])])[:, None]
    return np.asarray(np.rint(distances / scales.steps), np.intp)


def reach(scales: Scales) -> Array:
    return np.asarray(_rounds(scales).sum(axis=0))


def _spread(
    shares: Array, image: Array, line: tuple[int, int, int], edge: float, out: Array, part: slice
) -> None:
    scratch = np.empty((2, _AT_ONCE), np.float32)
    looks.spread(shares, image, line, np.float32(edge), (part.start, part.stop), scratch, out)


def followed(shares: Array, image: Array, scales: Scales, edge: float) -> Array:
    """`shares` and `image` are (rows, z, y, x). This writes into `shares`."""
    shape, image = shares.shape, np.ascontiguousarray(image).reshape(len(image), -1)
    shares = shares.reshape(len(shares), -1)
    out, parts = np.empty_like(shares), chunks(shares.shape[1], 2 * PIECE)
    for distances in _rounds(scales).tolist():
        for axis, distance in enumerate(distances, 1):
            if distance:
                line = math.prod(shape[axis:]), distance * math.prod(shape[axis + 1 :]), _AT_ONCE
                parallel_map(partial(_spread, shares, image, line, edge, out), parts)
                shares, out = out, shares
    return shares.reshape(shape)
