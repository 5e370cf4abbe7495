"""Stacks of 3D maps, of shape (maps, z, y, x), and points in them, of shape (3, count)."""

import math
from collections.abc import Sequence

import numpy as np

from napari_fcm.core.conditioning.polynomial import combine
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.priors import kernels

_POINTS_PER_TASK = 1 << 14
_TRUNCATE = 2.5  # a Gaussian's reach, in sigmas


def sample(maps: Array, points: Array) -> Array:
    """Trilinear values, (maps, count). Beyond their edges the maps stay level."""
    points = np.ascontiguousarray(points, np.float32)
    out = np.empty((len(maps), points.shape[1]), np.float32)
    parallel_map(
        lambda part: kernels.sample(maps, points, part.start, part.stop, out),
        chunks(points.shape[1], _POINTS_PER_TASK),
    )
    return out


def blurred(maps: Array, sigma: float) -> Array:
    """A Gaussian filter. SciPy's takes ten times as long, and would be most of a registration."""
    radius = math.ceil(_TRUNCATE * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
    taps /= taps.sum()
    maps = np.ascontiguousarray(maps, np.float32)
    out = np.empty_like(maps)

    def work(row: int) -> None:
        planes = np.empty((2, *(size + 2 * radius for size in maps.shape[2:])), np.float32)
        kernels.blur(maps[row], taps, out[row], planes)

    parallel_map(work, range(len(maps)))
    return out


def block_means(maps: Array, factors: Sequence[int]) -> Array:
    """What is left over beyond the last whole block is dropped."""
    for axis, factor in enumerate(factors, 1):
        along = np.moveaxis(maps, axis, 0)
        whole = len(along) // factor * factor
        total = along[:whole:factor].astype(np.float32)
        for start in range(1, factor):
            total += along[start:whole:factor]
        maps = np.moveaxis(total, 0, axis)
    return np.ascontiguousarray(maps * np.float32(1 / math.prod(factors)))


def grid_points(shape: Sequence[int]) -> Array:
    return np.indices(shape, np.float32).reshape(3, -1)


def transformed(affine: Array, points: Array) -> Array:
    moved = combine(affine[:3, :3], points.astype(np.float32, copy=False))
    moved += affine[:3, 3:].astype(np.float32)
    return moved


def stretch(factors: Sequence[float] | Array | float, shift: Array | float = 0) -> Array:
    """The 4 × 4 affine that multiplies each axis, and then adds."""
    affine = np.diag([*np.broadcast_to(factors, 3), 1.0])
    affine[:3, 3] = shift
    return affine


def from_blocks(factors: Sequence[int] | Array | int) -> Array:
    """The affine from the indices of blocks to those of their centres."""
    return stretch(factors, (np.asarray(factors) - 1) / 2)
