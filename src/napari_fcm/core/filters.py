"""Neighbourhood filters. They see only masked voxels, so no edge darkens a window."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from napari_fcm.core.kernels import reconstruction, window
from napari_fcm.core.kernels.maths import LOG2_E
from napari_fcm.core.threads import parallel_map
from napari_fcm.core.tiling import Block, blocks
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import (
    ROW,
    TILE,
    Lattice,
    Voxels,
    bounding_box,
    over_tiles,
    pack,
    unpack,
)

_CACHED_VOXELS = 100_000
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


def median_of_rows(rows: Sequence[Array]) -> Array:
    """Of an odd number of rows. NumPy would sort each column on its own, five times slower."""
    ordered = list(rows)
    for low, high in _sorting_network(len(ordered)).tolist():
        pair = ordered[low], ordered[high]
        ordered[low], ordered[high] = np.minimum(*pair), np.maximum(*pair)
    return ordered[len(ordered) // 2]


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
    grid, radii = voxels.neighbourhood, voxels.neighbourhood.radii(int(reach))
    shifts = grid.window(int(reach), centre=False)
    ahead = shifts[len(shifts) // 2 :]
    search = ahead[grid.lengths(ahead) <= reach]
    patch = grid.window(1, centre=True)
    planar = patch[patch[:, 0] == 0]
    expected, sharpness = np.float32(2 * variance), np.float32(LOG2_E / (strength * variance))
    mask = np.ascontiguousarray(voxels.mask[bounding_box(voxels.mask)])
    image = unpack(voxels.values, mask)
    denoised = np.empty_like(image)

    def work(block: Block) -> None:
        if not mask[block.own].any():
            return
        lattice = Lattice(mask[block.with_halo], radii)
        source = lattice.holding(image[:, *block.with_halo])
        out = np.zeros_like(source)
        offsets, weights = lattice.taps(planar, 1 / (3 * len(planar)))
        window.non_local_mean(
            lattice.tiles, source, lattice.inside, search @ lattice.strides, offsets, weights[0],
            int(patch[:, 0].max() * lattice.strides[0]), expected, sharpness, out,
            np.zeros((4, len(lattice.inside)), np.float32),
        )  # fmt: skip
        denoised[:, *block.own] = lattice.dense(out)[:, *block.within]

    # The kernel goes over its block once for each offset, so a block must stay in the cache.
    halo = np.add(radii, grid.radii(1))
    parallel_map(work, blocks(mask.shape, halo.tolist(), _CACHED_VOXELS))
    return pack(denoised, mask)
