"""Neighbours' messages, computed just ahead of their use so that they never leave the cache.

Memberships change in place, but every message must come from the old ones. Within a strip that
holds because sending runs ahead of working. The seams between strips are sent before any work.
"""

import itertools
from collections.abc import Callable

import numpy as np

from napari_fcm.core.threads import parallel_map
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import TILE, TILES_PER_TASK, Lattice

_MOST_STRIPS = 8


def relay[Out](
    lattice: Lattice,
    n_classes: int,
    send: Callable[[Array, Array, int], None],
    work: Callable[[Array, Array, int], Out],
) -> list[Out]:
    """Call `work` on all tiles, in order. Both callbacks take tiles, messages and their origin."""
    first, starts = lattice.margin, lattice.tiles[:, 0]
    reach = max(-(-lattice.margin // TILE), 1) * TILE
    length = int(starts[-1]) + TILE - first
    stride = max(4 * reach, TILES_PER_TASK * TILE // 2)
    strips = 2 ** int(np.log2(np.clip(length // (2 * stride), 1, _MOST_STRIPS)))
    # Cut by tiles in use, since a mask leaves some parts of its box emptier than others.
    cuts = [first, *starts[np.arange(1, strips) * len(starts) // strips].tolist(), first + length]

    def tiles(low: int, high: int) -> Array:
        return lattice.tiles[slice(*np.searchsorted(starts, [low, high]))]

    def seam(cut: int) -> Array:
        messages = np.zeros((n_classes, 2 * reach), np.float32)
        send(tiles(cut - reach, cut + reach), messages, cut - reach)
        return messages

    def strip(ends: tuple[tuple[int, Array], tuple[int, Array]]) -> list[Out]:
        (low, known), (high, last) = ends
        messages = np.empty((n_classes, min(stride, high - low) + 2 * reach), np.float32)
        found = []
        for at in range(low, high, stride):
            origin, end = at - reach, min(at + stride, high)
            for row, start in zip(messages, known, strict=True):
                row[: 2 * reach] = start
            sent = max(min(end + reach, high - reach), at + reach)
            fresh = tiles(at + reach, sent)
            if len(fresh) * TILE < sent - at - reach:
                messages[:, 2 * reach : sent - origin] = 0
            send(fresh, messages, origin)
            within_seam = slice(sent - high + reach, end - high + 2 * reach)
            if sent < end + reach:
                messages[:, sent - origin : end + reach - origin] = last[:, within_seam]
            found.append(work(tiles(at, end), messages, origin))
            known = messages[:, stride : stride + 2 * reach]
        return found

    seams = zip(cuts, parallel_map(seam, cuts) if strips > 1 else map(seam, cuts), strict=True)
    return list(itertools.chain(*parallel_map(strip, list(itertools.pairwise(seams)))))
