"""Reading a lazy array in small pieces."""

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np

from napari_fcm.core.threads import parallel_map
from napari_fcm.core.tiling import Box, grouped
from napari_fcm.core.types import Array
from napari_fcm.pipeline.inputs import sliceable

_CACHED_BYTES = 1 << 28  # the labels of two slabs of 1024² voxels, each a chunk thick


class Chunks:
    """A lazy array whose latest chunks stay in memory, so that a brush never waits for a disk."""

    def __init__(self, lazy: Any) -> None:
        self.lazy = lazy = sliceable(lazy)
        self._edges = [np.cumsum([0, *sizes]) for sizes in lazy.chunks]
        room = max(_CACHED_BYTES // (math.prod(lazy.chunksize) * lazy.dtype.itemsize), 1)
        self._chunk = lru_cache(room)(lambda index: lazy.blocks[index].compute(scheduler="sync"))

    def read(self, box: Box) -> Array:
        found, spans = np.empty([at.stop - at.start for at in box], self.lazy.dtype), []
        for at, edges in zip(box, self._edges, strict=True):
            numbers = range(
                np.searchsorted(edges, at.start, "right") - 1, np.searchsorted(edges, at.stop)
            )
            ends = ((n, max(edges[n], at.start), min(edges[n + 1], at.stop)) for n in numbers)
            spans.append(
                [
                    (n, slice(a - edges[n], b - edges[n]), slice(a - at.start, b - at.start))
                    for n, a, b in ends
                ]
            )

        def copy(span: tuple[Any, ...]) -> None:
            index, source, target = zip(*span, strict=True)
            found[target] = self._chunk(index)[source]

        parallel_map(copy, list(itertools.product(*spans)))
        return found

    def take(self, where: Array) -> Array:
        found = np.empty(len(where), self.lazy.dtype)
        for ranks, box, index in grouped(where, self.lazy.shape, self.lazy.chunksize):
            found[ranks] = self.read(box)[index]
        return found
