"""Opening by reconstruction, by Vincent's hybrid algorithm (1993).

scikit-image's `reconstruction` gives the same values, but sorts the image, which takes many times
as long as all the rest of FRFCM.
"""

from typing import Any

import numpy as np

from napari_fcm.core.kernels.compiler import helper, kernel, larger, pick, scalar, smaller, span
from napari_fcm.core.kernels.maths import copy, keep_smaller
from napari_fcm.core.types import Array

_LOW, _HIGH = np.float32(-np.inf), np.float32(np.inf)
_TILES_PER_FLOOD = 128  # A flood from the whole image at once would not stay in the cache.


@scalar
def _beside(at: int, offset: int) -> Any:
    return np.uintp(at + offset)  # Unsigned, an index needs no check for counting from the end.


@helper
def _erode(tiles: Array, image: Array, inside: Array, offsets: Array, out: Array) -> None:
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        row, valid = span(out, start, n), span(inside, start, n)
        copy(span(image, start, n), row)
        for offset in offsets:
            keep_smaller(span(image, start + offset, n), row)
            keep_smaller(span(image, start - offset, n), row)
        for i in range(n):
            row[i] = pick(valid[i], row[i], _LOW)


@helper
def _scan(tiles: Array, ceiling: Array, offsets: Array, step: int, grown: Array) -> None:
    """Carry values through the whole image, forwards for a `step` of 1 and backwards for -1."""
    for turn in range(len(tiles)):
        tile = turn if step > 0 else len(tiles) - 1 - turn
        first = tiles[tile, 0] if step > 0 else tiles[tile, 1] - 1
        for count in range(tiles[tile, 1] - tiles[tile, 0]):
            at = first + step * count
            value = grown[at]
            if value < ceiling[at]:
                for offset in offsets:
                    value = larger(value, grown[_beside(at, -step * offset)])
                grown[at] = smaller(value, ceiling[at])


@helper
def _flood(
    waiting: int, ceiling: Array, offsets: Array, grown: Array, queue: Array, queued: Array
) -> None:
    """Let the queue's voxels raise their neighbours, and those theirs. None is in it twice."""
    head = 0
    while waiting:
        at = queue[head]
        head, waiting = (head + 1) % queue.size, waiting - 1
        value, queued[at] = grown[at], False
        for side in (1, -1):
            for offset in offsets:
                other = _beside(at, side * offset)
                reached = smaller(value, ceiling[other])
                if grown[other] < reached:
                    grown[other] = reached
                    if not queued[other]:
                        queue[(head + waiting) % queue.size], queued[other] = other, True
                        waiting += 1


@scalar
def _raises(at: int, ceiling: Array, offsets: Array, grown: Array) -> bool:
    """After a backward scan, a voxel can only raise what lies ahead."""
    found = False
    for offset in offsets:
        ahead = _beside(at, offset)
        found |= grown[ahead] < smaller(grown[at], ceiling[ahead])
    return found


@kernel
def open_by_reconstruction(
    tiles: Array,
    image: Array,
    inside: Array,
    offsets: Array,
    out: Array,
    queue: Array,
    queued: Array,
) -> None:
    """`offsets` is the window's positive half. `queue` has room for every masked voxel.

    `image` is changed outside the mask.
    """
    for i in range(image.size):
        image[i], out[i] = pick(inside[i], image[i], _HIGH), _LOW
    _erode(tiles, image, inside, offsets, out)
    for i in range(image.size):
        image[i] = pick(inside[i], image[i], _LOW)
    for step in (1, -1):
        _scan(tiles, image, offsets, step, out)
    waiting = 0
    for tile in range(len(tiles) - 1, -1, -1):
        for at in range(tiles[tile, 0], tiles[tile, 1]):
            if inside[at] and _raises(at, image, offsets, out):
                queue[waiting], queued[at] = at, True
                waiting += 1
        if tile % _TILES_PER_FLOOD == 0:
            _flood(waiting, image, offsets, out, queue, queued)
            waiting = 0
