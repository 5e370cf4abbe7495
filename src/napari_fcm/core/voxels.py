"""Where voxels lie in memory.

Between steps, values are *packed*: shape (rows, masked voxels), in C order. Steps that look at
neighbours spread them over a `Lattice`, where a neighbour is a fixed flat offset.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.kernels.stencil import TAPS_PER_PASS
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array

TILE = 2048
ROW = TILE + 16  # room for a window's overhang; and unaligned rows do not share cache sets
TILES_PER_TASK = 64
_VOXELS_PER_SLAB = 1 << 20


def packed_slabs(mask: Array, voxels: int = _VOXELS_PER_SLAB) -> list[tuple[slice, slice]]:
    """Slabs along the first axis, each with its range in the packed order."""
    slabs = chunks(len(mask), max(1, voxels * len(mask) // max(mask.size, 1)))
    ends = np.cumsum([0] + [np.count_nonzero(mask[slab]) for slab in slabs]).tolist()
    return [(slab, slice(*ends[i : i + 2])) for i, slab in enumerate(slabs)]


def contiguous(mask: Array) -> Array:
    """A C-ordered mask. NIfTI arrays come in Fortran order, and transpose faster in slabs."""
    if mask.flags.c_contiguous:
        return mask
    out = np.empty(mask.shape, bool)
    parallel_map(lambda part: np.copyto(out[:, part], mask[:, part]), chunks(mask.shape[1], 16))
    return out


def pack(rows: Sequence[Array] | Array, mask: Array) -> Array:
    """Gather the masked voxels of each row, whatever its memory order."""
    slabs = packed_slabs(mask)
    packed = np.empty((len(rows), slabs[-1][1].stop), rows[0].dtype.newbyteorder("="))

    def gather(part: tuple[slice, slice]) -> None:
        slab, span = part
        for row, out in zip(rows, packed, strict=True):
            out[span] = row[slab].reshape(-1) if len(out) == mask.size else row[slab][mask[slab]]

    parallel_map(gather, slabs)
    return packed


def unpack(packed: Array, mask: Array) -> Array:
    """Scatter packed rows into arrays of the mask's shape, with 0 outside."""
    if packed.shape[1] == mask.size:
        return packed.reshape(len(packed), *mask.shape)
    dense = np.zeros((len(packed), *mask.shape), packed.dtype)

    def scatter(part: tuple[slice, slice]) -> None:
        slab, span = part
        for row, out in zip(packed, dense, strict=True):
            out[slab][mask[slab]] = row[span]

    parallel_map(scatter, packed_slabs(mask))
    return dense


def locate(mask: Array, ranks: Array) -> Array:
    """The flat indices of the voxels at the given rising packed positions."""
    flat = mask.reshape(-1)

    def find(part: tuple[slice, slice]) -> Array:
        slab, span = part
        low, high = np.searchsorted(ranks, [span.start, span.stop])
        found: Array = np.flatnonzero(flat[slab])[ranks[low:high] - span.start] + slab.start
        return found

    return np.concatenate(parallel_map(find, packed_slabs(flat)))


def sample_ranks(count: int, size: int) -> Array:
    """One position from each of `size` equal strata, jittered so that stripes cannot alias."""
    if count <= size:
        return np.arange(count)
    edges = np.arange(size + 1) * count // size
    jitter = np.random.default_rng(0).random(size)
    ranks: Array = edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)
    return ranks


def bounding_box(mask: Array) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty."""
    box = []
    for _ in range(mask.ndim):
        used = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
        box.append(slice(int(used[0]), int(used[-1]) + 1))
        mask = np.asarray(mask.any(axis=0))
    return tuple(box)


def packed_tiles(count: int) -> Array:
    starts = np.arange(0, count, TILE)
    return np.stack([starts, np.minimum(starts + TILE, count)], axis=1)


def over_tiles[Out](work: Callable[[Array], Out], tiles: Array) -> list[Out]:
    return parallel_map(work, [tiles[part] for part in chunks(len(tiles), TILES_PER_TASK)])


@dataclass(frozen=True)
class Neighbourhood:
    """The shape of windows on a grid. An axis along which nothing is adjacent has step inf."""

    steps: tuple[float, ...]  # z, y, x, in units of the second-smallest spacing

    @classmethod
    def of(cls, shape: Sequence[int], spacing: Sequence[float]) -> Neighbourhood:
        real = [step if size > 1 else math.inf for size, step in zip(shape, spacing, strict=True)]
        finest = sorted(step for step in real if step < math.inf)[:2] or [1.0]
        return cls(tuple(step / finest[-1] for step in real))

    def radii(self, radius: int) -> tuple[int, ...]:
        return tuple(min(radius, math.floor(radius / step + 0.51)) for step in self.steps)

    def window(self, radius: int, *, centre: bool) -> Array:
        """The window's (z, y, x) shifts, of shape (taps, 3)."""
        shifts = np.array(list(itertools.product(*(range(-r, r + 1) for r in self.radii(radius)))))
        return shifts if centre else shifts[shifts.any(axis=1)]

    def lengths(self, shifts: Array) -> Array:
        steps = np.nan_to_num(self.steps, posinf=0)
        lengths: Array = np.linalg.norm(shifts * steps, axis=1)
        return lengths


class Lattice:
    """The mask's box, flattened, with enough empty space that no window wraps or leaves it."""

    def __init__(self, mask: Array, radii: Sequence[int]) -> None:
        self._box, self._dense_shape = bounding_box(mask), mask.shape
        depth, height, width = self._extent = mask[self._box].shape
        # Odd strides make the parity of a flat index a 3D chequerboard.
        self._shape = (depth, (height + radii[1]) | 1, (width + radii[2]) | 1)
        self.strides = np.array([self._shape[1] * self._shape[2], self._shape[2], 1])
        self.margin = int(self.strides @ radii)
        self.inside = self.holding(mask[None])[0]
        tiles = packed_tiles(math.prod(self._shape)) + self.margin
        self.tiles = tiles[np.logical_or.reduceat(self.inside, tiles[:, 0])]  # those in use

    def _as_box(self, rows: Array) -> Array:
        body = rows[:, self.margin : rows.shape[1] - self.margin]
        return body.reshape(len(rows), *self._shape)[:, *map(slice, self._extent)]

    def holding(self, dense: Array) -> Array:
        """Spread rows from arrays of the mask's shape."""
        rows = np.zeros((len(dense), math.prod(self._shape) + 2 * self.margin), dense.dtype)
        self._as_box(rows)[:] = dense[:, *self._box]
        return rows

    def dense(self, rows: Array) -> Array:
        arrays = np.zeros((len(rows), *self._dense_shape), rows.dtype)
        arrays[:, *self._box] = self._as_box(rows)
        return arrays

    def spread(self, packed: Array) -> Array:
        return unpack(packed, self.inside)

    def pack(self, rows: Array) -> Array:
        return pack(rows, self.inside)

    def taps(self, shifts: Array, weights: Array | float = 1) -> tuple[Array, Array]:
        """Offsets and weights of a mirror-symmetric window, for the `window_sum` kernel."""
        if len(shifts) > TAPS_PER_PASS and np.abs(shifts).max() == 1:
            cube = np.zeros((3, 3, 3), np.float32)
            cube[tuple(shifts.T + 1)] = weights
            rows = (np.indices((3, 3)).reshape(2, -1).T - 1) @ self.strides[:2]
            return rows, np.ascontiguousarray(cube.reshape(9, 3).T[1:])
        idle = (0, -len(shifts) % TAPS_PER_PASS if len(shifts) else TAPS_PER_PASS)
        each = np.broadcast_to(weights, len(shifts)).astype(np.float32)
        return np.pad(shifts @ self.strides, idle), np.pad(each, idle)[None]


@dataclass(frozen=True)
class Voxels:
    """Packed float32 values, (channels, count), with the 3D mask that says where they lie."""

    values: Array
    mask: Array
    neighbourhood: Neighbourhood

    def lattice(self, radius: int) -> Lattice:
        return Lattice(self.mask, self.neighbourhood.radii(radius))

    def holding(self, values: Array) -> Voxels:
        return Voxels(values, self.mask, self.neighbourhood)

    @property
    def count(self) -> int:
        return int(self.values.shape[1])
