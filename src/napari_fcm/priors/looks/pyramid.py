"""Features at several scales, each on a grid as coarse as its scale allows.

Only a few smoothed planes are kept. Features exist for a row at a time, and the network's first
layer is linear, so a coarse level's share of it is found on the coarse grid and interpolated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_fcm.core.kernels import looks
from napari_fcm.core.resampling import Taps, mixed, tent
from napari_fcm.core.threads import parallel_map
from napari_fcm.core.tiling import Box, boxes
from napari_fcm.core.types import Array

_MARGIN = 2  # cells: one that interpolation reads, and one for its stencil
_REACH = 5  # in cells of the coarsest level: halving, blur, stencil and interpolation together
_TILES = {False: (1, 128, 512), True: (16, 32, 256)}  # by whether there is depth


def grouped(count: int) -> int:
    """Rounded up to what a product takes."""
    return -(-count // looks.GROUP) * looks.GROUP


def _taps(cells: Array, halved: bool) -> Taps:
    """Where cells lie among those of the next coarser level."""
    return tent(cells / 2 - 0.25 if halved else cells, 1)


def _jointly(first: Taps, second: Taps, stride: int) -> Taps:
    """The taps of two axes as one, on the last axis. The others broadcast."""
    index = first[0][..., :, None] * stride + second[0][..., None, :]
    weights = first[1][..., :, None] * second[1][..., None, :]
    taps = index.shape[-2] * index.shape[-1]
    return index.reshape(-1, taps), weights.reshape(-1, taps).astype(np.float32)


@dataclass(frozen=True)
class Scales:
    """The levels for voxels of a shape. Each is twice as coarse, along axes that are not yet."""

    steps: tuple[float, ...]  # in units of the smallest; inf along an axis that is not used
    count: int

    def cells(self, level: int) -> Array:
        """A cell's length in voxels, along each axis."""
        halvings = np.floor(level + 0.5 - np.log2(self.steps)).clip(0)
        return np.asarray(2**halvings, np.intp)

    def halved(self, level: int) -> Array:
        return np.asarray(self.cells(level + 1) > self.cells(level))

    @property
    def used(self) -> Array:
        return np.isfinite(self.steps)

    @property
    def reach(self) -> Array:
        return np.asarray(_REACH * self.cells(self.count - 1) * self.used)


class Kinds(NamedTuple):
    """What each feature is."""

    levels: Array
    values_of: Array  # the channel whose value it is, or -1
    is_grain: Array  # whether it measures the finest detail, which resampling changes


@dataclass(frozen=True)
class _Level:
    planes: Array  # (planes, z, y, x), with margins
    margins: Array
    channels: int
    slopes: Array  # along each axis in use

    @property
    def count(self) -> int:
        return len(self.planes) + looks.SHAPES * self.channels

    @property
    def strides(self) -> Array:
        height, width = self.planes.shape[2:]
        return np.array([height * width, width, 1])

    @property
    def packed(self) -> Any:
        flat = self.planes.reshape(len(self.planes), -1)
        return flat, self.channels, self.strides[self.margins > 0], self.slopes

    def features(self, cells: Array) -> Array:
        """Of rising flat cells, which are read in runs."""
        firsts = np.flatnonzero(np.diff(cells, prepend=-2) != 1)
        lengths = np.diff(firsts, append=len(cells))
        out = np.empty((len(cells), self.count), np.float32)
        scratch = np.empty((self.count, lengths.max()), np.float32)
        looks.features_at(self.packed, cells[firsts], lengths, scratch, out)
        return out


class Pyramid:
    """Of float32 channels, (channels, z, y, x). `textures` levels give their roughness to all
    coarser ones."""

    def __init__(self, image: Array, scales: Scales, textures: int) -> None:
        self.scales, self.levels = scales, list[_Level]()
        channels, margins = len(image), _MARGIN * scales.used
        for level in range(scales.count):
            halved, shape = scales.halved(level), image.shape[1:]
            axes = list(zip(shape, margins, halved, strict=True))
            spans = [np.arange(-m, n + m).clip(0, n - 1) for n, m, _ in axes]
            blur = [
                tent(at, 1 + half) if m else None
                for at, (_, m, half) in zip(spans, axes, strict=True)
            ]
            planes = mixed(image, blur)
            coarser = [image]
            if level < textures:
                inner = planes[:channels, *(slice(m, m + n) for n, m, _ in axes)]
                rough = np.subtract(inner, image[:channels])
                coarser.append(np.sqrt(np.abs(rough, out=rough), out=rough))
            halving = [tent(np.arange(0, n, 2) + 0.5, 2) if half else None for n, _, half in axes]
            smaller = np.concatenate([mixed(each, halving) for each in coarser])
            del coarser
            if level == 0:  # The voxel's own value counts too. Nothing reads its margin.
                planes, blurred = np.empty((2 * channels, *planes.shape[1:]), np.float32), planes
                planes[:channels] = blurred
                planes[channels:, *(slice(m, m + n) for n, m, _ in axes)] = image
            slopes = (2**level / (scales.cells(level) * scales.steps))[scales.used]
            self.levels.append(_Level(planes, margins, channels, slopes.astype(np.float32)))
            image = smaller

    @property
    def counts(self) -> list[int]:
        """How many features each level has."""
        return [level.count for level in self.levels]

    @property
    def kinds(self) -> Kinds:
        levels, channels = np.repeat(range(len(self.levels)), self.counts), self.levels[0].channels
        places = np.hstack([np.arange(count) for count in self.counts])
        is_value = places < np.where(levels == 0, 2 * channels, channels)
        is_plane = places < np.take([len(level.planes) for level in self.levels], levels)
        is_grain = ~is_value & (is_plane | (levels < 2))
        return Kinds(levels, np.where(is_value, places % channels, -1), is_grain)

    def at(self, points: Array) -> Array:
        """The features at voxels of shape (3, count), as (count, features), finest first."""
        found = []
        # Each level's taps are those of the one before, interpolated once more.
        taps: list[Taps] = [(axis[:, None], np.ones((len(axis), 1))) for axis in points]
        for number, level in enumerate(self.levels):
            shifted = [(at + m, share) for (at, share), m in zip(taps, level.margins, strict=True)]
            rows = _jointly(shifted[0], shifted[1], level.planes.shape[2])
            index, weights = _jointly(rows, shifted[2], level.planes.shape[3])
            cells, places = np.unique(index, return_inverse=True)
            found.append(mixed(level.features(cells)[None], [(places, weights)])[0])
            halved = self.scales.halved(number)
            taps = [_coarser(own) if half else own for own, half in zip(taps, halved, strict=True)]
        return np.hstack(found)

    def _layer(self, number: int, spans: Sequence[Array], network: Sequence[Array]) -> Array:
        """What `looks.layer` gives for a box of one level's cells."""
        *weights, biases, outputs, output_biases = network
        level, units, width = self.levels[number], len(biases), len(spans[2])
        count = len(spans[0]) * len(spans[1])
        if number + 1 < len(self.levels):
            halved = self.scales.halved(number)
            taps = [_taps(*each) for each in zip(spans, halved, strict=True)]
            wider = [np.arange(at.min(), at.max() + 1) for at, _ in taps]
            (z, z_shares), (y, y_shares) = ((at - at.min(), shares) for at, shares in taps[:2])
            rows = _jointly((z[:, None], z_shares[:, None]), (y, y_shares), len(wider[1]))
            skip = int(spans[2][0] - 2 * wider[2][0] - 1) if halved[2] else -1
            coarser = self._layer(number + 1, wider, network), *rows, skip
        else:
            sums = np.repeat(biases[None, :, None], width, axis=2)
            coarser = sums, np.zeros((count, 1), np.intp), np.ones((count, 1), np.float32), -1
        z, y, x = (at + m for at, m in zip(spans, level.margins, strict=True))
        starts = (z[:, None] * level.strides[0] + y * level.strides[1] + x[0]).ravel()
        last = (outputs[:0] if number else outputs), output_biases
        heights = grouped(level.count), units, len(outputs), 2
        scratch = tuple(np.zeros((height, 2 * width + 24), np.float32) for height in heights)
        out = np.empty((count, units if number else len(outputs), width), np.float32)
        looks.layer(level.packed, starts, weights[number], coarser, last, scratch, out)
        return out

    def probabilities(
        self, box: Box, hidden: Array, biases: Array, outputs: Array, output_biases: Array
    ) -> Array:
        """A network's classes in a box, as (classes, z, y, x)."""
        parts = np.split(hidden, np.cumsum(self.counts)[:-1], axis=1)
        padded = [np.pad(each, ((0, 0), (0, -each.shape[1] % looks.GROUP))) for each in parts]
        network = *padded, biases, outputs, output_biases
        shape = [at.stop - at.start for at in box]
        out = np.empty((len(outputs), *shape), np.float32)

        def work(tile: Box) -> None:
            spans = [np.arange(a.start, a.stop) + b.start for a, b in zip(tile, box, strict=True)]
            found = self._layer(0, spans, network)
            out[:, *tile] = np.moveaxis(found.reshape(*map(len, spans[:2]), len(out), -1), 2, 0)

        parallel_map(work, boxes(shape, _TILES[bool(self.scales.used[0])]))
        return out


def _coarser(taps: Taps) -> Taps:
    """Up to three adjacent cells, as the three of the next level that interpolate them."""
    index, weights = taps
    first, rows = (index[:, :1] - 1) // 2, np.arange(len(index))
    shares = np.zeros((len(index), min(index.shape[1] + 1, 3)))
    for cells, own in zip(index.T, weights.T, strict=True):
        below, near = (cells - 1) // 2 - first[:, 0], np.where(cells % 2, 0.75, 0.25)
        shares[rows, below] += own * near
        shares[rows, below + 1] += own * (1 - near)
    # A tap without weight repeats the first cell, since it may lie beyond the margin.
    return first + np.arange(shares.shape[1]) * (shares > 0), shares
