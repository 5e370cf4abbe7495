"""Cutting an image into boxes, which overlap for steps that read around each voxel."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np

from napari_fcm.core.threads import chunks
from napari_fcm.core.types import Array

Box = tuple[slice, ...]
CHUNK = 128  # the edge of a stored chunk in 3D: 2 MB of labels


@dataclass(frozen=True)
class Block:
    own: Box
    with_halo: Box
    within: Box  # `own`, as an index into `with_halo`

    @classmethod
    def around(cls, box: Sequence[slice], halo: Sequence[int]) -> Block:
        outer = [slice(max(at.start - n, 0), at.stop + n) for at, n in zip(box, halo, strict=True)]
        inner = [
            slice(at.start - wide.start, at.stop - wide.start)
            for at, wide in zip(box, outer, strict=True)
        ]
        return cls(tuple(box), tuple(outer), tuple(inner))


def blocks(shape: Sequence[int], halo: Sequence[int], voxels: int) -> list[Block]:
    """Equal blocks of at most about `voxels`, cut across the axes where halos add the least."""
    counts = [1] * len(shape)
    while math.prod(sizes := [-(-n // k) for n, k in zip(shape, counts, strict=True)]) > voxels:
        thickness = [(size - 1) / (n + 1e-3) for size, n in zip(sizes, halo, strict=True)]
        counts[thickness.index(max(thickness))] += 1
    return [
        Block.around(box, halo)
        for box in itertools.product(*map(chunks, shape, sizes, strict=True))
    ]


def chunk_shape(shape: Sequence[int], time_axes: Sequence[int] = ()) -> tuple[int, ...]:
    edge = CHUNK if len(shape) - len(time_axes) > 2 else 8 * CHUNK
    return tuple(1 if axis in time_axes else min(edge, n) for axis, n in enumerate(shape))


def block_shape(shape: Sequence[int], time_axes: Sequence[int] = ()) -> tuple[int, ...]:
    """What one task works on: two whole chunks, so that no two tasks write to one."""
    *first, last = chunk_shape(shape, time_axes)
    return (*first, last if len(first) in time_axes else 2 * last)


def boxes(shape: Sequence[int], sizes: Sequence[int]) -> list[Box]:
    return list(itertools.product(*map(chunks, shape, sizes, strict=True)))


def boxes_of(array: Any, time_axes: Sequence[int] = ()) -> list[Box]:
    """Boxes that fit in memory, each within one frame: whole frames, unless the array is lazy."""
    sizes = block_shape(array.shape, time_axes)
    if isinstance(array, np.ndarray):
        sizes = tuple(1 if axis in time_axes else n for axis, n in enumerate(array.shape))
    return boxes(array.shape, sizes)


def grouped(
    where: Array, shape: Sequence[int], sizes: Sequence[int]
) -> Iterator[tuple[Array, Box, tuple[Array, ...]]]:
    """Flat indices by tile of `sizes`: their ranks, the box around them, and their index in it."""
    index = np.array(np.unravel_index(where, shape))
    counts = -(-np.array(shape) // sizes)
    numbers = np.ravel_multi_index(tuple(index // np.array(sizes)[:, None]), counts)
    order = np.argsort(numbers, kind="stable")
    for ranks in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(where) else ():
        own = index[:, ranks]
        low, high = own.min(axis=1), own.max(axis=1) + 1
        yield (
            ranks,
            tuple(map(slice, low.tolist(), high.tolist(), strict=True)),
            tuple(own - low[:, None]),
        )


def by_box(lazy: Any, function: Callable[[Array, Box], Any], dtype: Any) -> Any:
    """A Dask array whose chunks are a function of another's, and of where they lie."""

    def of_block(block: Array, block_info: Any) -> Any:
        return function(block, tuple(slice(*at) for at in block_info[0]["array-location"]))

    # A name spares Dask from hashing all that the function refers to.
    meta = np.empty((0,) * lazy.ndim, dtype)
    return lazy.map_blocks(of_block, meta=meta, name=f"by-box-{uuid4().hex}")
