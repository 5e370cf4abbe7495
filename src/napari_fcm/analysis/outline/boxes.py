"""The box that holds an object: it grows on coarse cells, and is then cut on finer ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.analysis.outline.cells import Cells
from napari_fcm.core.resampling import mixed, tent
from napari_fcm.core.threads import parallel_map
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box

_COARSE_CELLS, _FINE_CELLS = 50_000, 180_000  # So the time hardly depends on the object's size.
_TOLERANCES = 0.6, 1, 1.65  # On coarse cells these vote, since any one may leak or collapse.
_MOST_BOXES = 3
# Margins, in the finest voxels and as a share of the longest side: of strokes, and of an object.
_AROUND_STROKES, _AROUND_OBJECT = (18, 0.6), (4, 0.15)


@dataclass(frozen=True)
class _Found:
    soft: Array  # how far each cell is inside
    low: Array  # the first voxel
    zoom: Array  # voxels per cell

    def at(self, places: Sequence[Array]) -> Array:
        """The object on a grid of voxel positions."""
        taps = []
        for own, first, size, count in zip(
            places, self.low, self.zoom, self.soft.shape, strict=True
        ):
            cells = (own - first + 0.5) / size - 0.5
            index, weights = tent(cells, 1)
            taps.append((index, weights * ((cells > -1) & (cells < count))[:, None]))
        return np.asarray(mixed(self.soft[None], taps)[0] > 0.5)


@dataclass(frozen=True)
class _Search:
    channels: Any
    inside: Array
    outside: Array
    steps: Array
    radius: float | None

    @property
    def shape(self) -> Array:
        return np.array(self.channels.shape[1:])

    def around(self, low: Array, high: Array, margin: tuple[int, float]) -> tuple[Array, Array]:
        length = margin[0] * self.steps[self.shape > 1].min()
        voxels = np.maximum(
            (length + margin[1] * ((high - low) * self.steps).max()) / self.steps, 2
        )
        return np.maximum(low - voxels, 0).astype(int), np.minimum(
            high + voxels, self.shape
        ).astype(int)

    def marks(self, low: Array, high: Array, zoom: Array) -> Array:
        """The strokes inside and outside, in a box's cells."""
        marks = np.zeros((2, *np.rint((high - low) / zoom).astype(int)), bool)
        for row, points in zip(marks, (self.inside, self.outside), strict=True):
            own = points[((points >= low) & (points < high)).all(axis=1)]
            row[*((own - low + 0.5) / zoom).astype(int).T] = True
        return marks

    def solved(
        self,
        low: Array,
        high: Array,
        most: int,
        earlier: _Found | None,
        tolerances: Sequence[float],
    ) -> _Found:
        size = self.steps[self.shape > 1].min()
        while math.prod(counts := np.ceil((high - low) / np.maximum(size / self.steps, 1))) > most:
            size *= 1.05
        zoom = (high - low) / counts
        centres = [(np.arange(n) + 0.5) * z - 0.5 for n, z in zip(counts, zoom, strict=True)]
        thin = np.maximum(zoom // 2, 1).astype(int)  # Of a large box, not every voxel is read.
        patch = np.asarray(self.channels[:, *map(slice, low, high, thin, strict=True)], np.float32)
        taps = [
            None if z == 1 else tent(at / t, max(0.7 * z / t, 1))
            for at, z, t in zip(centres, zoom, thin, strict=True)
        ]
        cells = mixed(np.nan_to_num(patch, posinf=0, neginf=0), taps)
        places = [at + first for at, first in zip(centres, low, strict=True)]
        start = earlier.at(places) if earlier else None
        inside, outside = self.marks(low, high, zoom)
        reach = self.radius and self.radius / size
        votes = parallel_map(
            lambda each: Cells(cells, inside, outside, self.steps * zoom, each).solved(
                start, 1 / zoom[self.shape > 1].max(), reach
            ),
            tolerances,
        )
        return _Found(np.median(votes, axis=0), low, zoom)


def outlined(
    channels: Any,
    inside: Array,
    outside: Array,
    spacing: Sequence[float],
    radius: float | None = None,
) -> tuple[Box, Array]:
    """A box of a 3D frame, which may be lazy, and the object in it. Strokes are (count, 3)."""
    search, found = _Search(channels, inside, outside, np.array(spacing, float), radius), None
    low, high = search.around(inside.min(axis=0), inside.max(axis=0) + 1, _AROUND_STROKES)
    for _ in range(_MOST_BOXES):
        found = search.solved(low, high, _COARSE_CELLS, found, _TOLERANCES)
        ends = np.array([(at.start, at.stop) for at in bounding_box(found.soft > 0.5)]).T
        below = (ends[0] == 0) & (low > 0)
        above = (ends[1] == found.soft.shape) & (high < search.shape)
        if not (below | above).any():
            break
        half = (high - low) // 2
        low, high = np.maximum(low - below * half, 0), np.minimum(high + above * half, search.shape)
    assert found is not None
    start, stop = found.low + ends * found.zoom
    low, high = search.around(start, stop, _AROUND_OBJECT)
    found = search.solved(low, high, _FINE_CELLS, found, [1])
    shape = found.at(list(map(np.arange, low, high, strict=True)))
    ours, theirs = search.marks(low, high, np.ones(3))
    return tuple(map(slice, low.tolist(), high.tolist(), strict=True)), (shape & ~theirs) | ours
