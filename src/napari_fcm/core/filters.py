"""Neighbourhood filters. They see only masked voxels, so no edge darkens a window."""

from functools import cache

import numpy as np

from napari_fcm.core.kernels import reconstruction, window
from napari_fcm.core.kernels.maths import LOG2_E
from napari_fcm.core.layout import (
    ROW,
    TILE,
    Lattice,
    Voxels,
    over_tiles,
)
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array

_MEDIAN_ROW = 256  # 27 such rows fit the first-level cache


def window_sum(lattice: Lattice, source: Array, shifts: Array) -> Array:
    """Sum one spread row over a window."""
    out = np.zeros_like(source)
    offsets, weights = lattice.taps(shifts)

    def work(tiles: Array) -> None:
        window.weighted_sum(tiles, source, offsets, weights, out, np.empty((2, ROW), np.float32))

    over_tiles(work, lattice.tiles)
    return out


def window_count(lattice: Lattice, shifts: Array) -> Array:
    return window_sum(lattice, lattice.inside.astype(np.float32), shifts)


def local_mean(voxels: Voxels, radius: int) -> Array:
    lattice = voxels.lattice(radius)
    shifts = voxels.neighbourhood.window(radius, centre=True)
    spread = lattice.spread(voxels.values)
    for row in spread:
        row[:] = window_sum(lattice, row, shifts)
    means = lattice.pack(spread)
    del spread
    means /= window_count(lattice, shifts)[lattice.inside]
    return means


def with_lifted_rim(voxels: Voxels) -> Array:
    """Raise the first channel at the mask's edge to the mean of the neighbours further in."""
    lattice = voxels.lattice(1)
    window = voxels.neighbourhood.window(1, centre=True)
    faces = window[np.abs(window).sum(axis=1) <= 1]
    inner = (window_count(lattice, faces) > len(faces) - 0.5).astype(np.float32)
    first = lattice.spread(voxels.values[:1])[0]
    count = window_sum(lattice, inner, window)
    rim = np.flatnonzero(lattice.inside & (inner == 0) & (count > 0))
    first[rim] = np.maximum(
        first[rim], window_sum(lattice, first * inner, window)[rim] / count[rim]
    )
    return np.vstack([lattice.pack(first[None]), voxels.values[1:]])


@cache
def _sorting_network(size: int) -> Array:
    """Batcher's merge exchange: pairs of rows to order, in turn, so that all end up sorted."""
    pairs: list[tuple[int, int]] = []
    top = 1 << max(size - 1, 1).bit_length() - 1
    bit = top
    while bit:
        limit, wanted, gap = top, 0, bit
        while gap:
            pairs += [(i, i + gap) for i in range(size - gap) if i & bit == wanted]
            gap, limit, wanted = limit - bit, limit // 2, bit
        bit //= 2
    return np.array(pairs, np.intp).reshape(-1, 2)


def local_median(voxels: Voxels, radius: int) -> Array:
    lattice = voxels.lattice(radius)
    offsets = voxels.neighbourhood.window(radius, centre=True) @ lattice.strides
    network = _sorting_network(len(offsets))

    def filtered(packed: Array) -> Array:
        source = lattice.spread(packed[None])[0]
        out = np.zeros_like(source)

        def work(tiles: Array) -> None:
            rows = np.empty((len(offsets) + 1, _MEDIAN_ROW), np.float32)
            window.median(tiles, source, lattice.inside, offsets, network, out, rows)

        over_tiles(work, lattice.tiles)
        return lattice.pack(out[None])

    return np.concatenate([filtered(row) for row in voxels.values])


def similarity_mean(voxels: Voxels, radius: int) -> Array:
    lattice = voxels.lattice(radius)
    shifts = voxels.neighbourhood.window(radius, centre=False)
    source = lattice.spread(voxels.values)
    offsets = shifts @ lattice.strides
    closeness = np.exp(-np.abs(shifts).max(axis=1) / 3).astype(np.float32)
    out = np.zeros_like(source)

    def work(tiles: Array) -> None:
        rows = np.empty((3, TILE), np.float32)
        window.similarity_mean(tiles, source, lattice.inside, offsets, closeness, out, rows)

    over_tiles(work, lattice.tiles)
    return lattice.pack(out)


def open_by_reconstruction(voxels: Voxels, radius: int) -> Array:
    lattice = voxels.lattice(radius)
    offsets = voxels.neighbourhood.window(radius, centre=False) @ lattice.strides

    def opened(packed: Array) -> Array:
        image = lattice.spread(packed[None])[0]
        out, queued = np.empty_like(image), np.zeros(image.shape, bool)
        reconstruction.open_by_reconstruction(
            lattice.tiles, image, lattice.inside, offsets[offsets > 0], out,
            np.empty(voxels.count, np.intp), queued,
        )  # fmt: skip
        return lattice.pack(out[None])

    return np.concatenate(parallel_map(opened, list(voxels.values)))


def non_local_mean(voxels: Voxels, variance: float, strength: float, reach: float) -> Array:
    """Denoise with patches of radius 1, searching a ball of radius `reach`.

    `variance` is the noise's, summed over the channels.
    """
    neighbourhood, radius = voxels.neighbourhood, int(reach)
    lattice = voxels.lattice(radius)
    shifts = neighbourhood.window(radius, centre=False)
    search = shifts[neighbourhood.lengths(shifts) <= reach] @ lattice.strides
    search = search[search > 0]
    patch = neighbourhood.window(1, centre=True)
    planar = patch[patch[:, 0] == 0]
    offsets, weights = lattice.taps(planar, 1 / (3 * len(planar)))
    depth = int(patch[:, 0].max() * lattice.strides[0])
    halo = int(search.max(initial=0) + depth + offsets.max()) + TILE
    source = lattice.spread(voxels.values)
    out = np.zeros_like(source)
    expected, sharpness = np.float32(2 * variance), np.float32(LOG2_E / (strength * variance))
    starts = lattice.tiles[:, 0]

    def work(part: slice) -> None:
        low, high = np.searchsorted(starts, [starts[part][0] - halo, starts[part][-1] + halo])
        tiles = lattice.tiles[low:high]
        origin = int(tiles[0, 0]) - halo
        buffers = np.zeros((4, tiles[-1, 1] + halo - origin), np.float32)
        window.non_local_mean(
            tiles, part.start - low, part.stop - low, source, lattice.inside, search,
            offsets, weights[0], depth, expected, sharpness, out, buffers, origin,
        )  # fmt: skip

    parallel_map(work, chunks(len(starts), max(16, 4 * halo // TILE)))
    return lattice.pack(out)
