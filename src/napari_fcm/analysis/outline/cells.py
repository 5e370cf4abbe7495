"""One object in a small grid of cells: what speaks for each cell, and the best surface around them.

A cell gains by looking like the object rather than its surroundings, and by an easy path to a
stroke inside. The surface costs its area, but little where it runs along an edge.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.smoothing import blurred, box_mean
from napari_fcm.core.kernels import outlining
from napari_fcm.core.types import Array

# Lengths are in cells, and values in spreads of the object. The weights were fitted to simulated
# strokes on organs, lesions and brain structures.
_SMOOTHING, _MORE_IF_NOISY, _NOISY = 0.3, 1.5, 0.2  # noisy from this share of the box's spread on
_SPREADS = 0.14, 0.4  # the least and most that an object's is, of the whole box's
_BINS, _BINS_PER_LOG, _BIN_BLUR = 64, 8, 0.7
_BLUR_OF_ONE, _BLUR_FALL = 4.5, 0.3
_SUREST_ODDS = 6.0
_STROKES_SAY, _REST_SAY, _OUTSIDE_SAY = 0.3, 0.13, 0.1  # in the histograms, beside region and shell
_SHELL = 0.35  # of the object's radius
# In each round, the weight of the memberships among the two classes nearby. In the last they
# put the border halfway between those.
_LOCAL = 0.4, 0.4, 1.5
_STEP = 0.28  # what a path costs per cell, beside its squared jumps
_NEAR, _NEAR_RANGE, _OUTSIDE = 2.0, 0.165, 2.8  # the pull and the push of strokes
_ROAMING, _FIRST_ROAMING, _FIRST_RANGE = 0.25, 1.1, 6.2  # the cost of a long path
# An object reaches about this far from a stroke: so many voxels, a share of the longest stroke, and
# a share of the way to where this share of the cells is unlike it. Beyond, cells lose.
_REACH, _REACH_OF_STROKE, _REACH_OF_DEPTH, _UNLIKE_SHARE, _UNLIKE = 6, 0.5, 0.8, 0.28, 4.0
_BEYOND, _MOST_BEYOND = 1.5, 4
_SMOOTHNESS, _EDGE, _LEAST_COST = 0.18, 0.75, 0.05  # of the surface, per cell of radius
_CAUTION = 1.35  # One stroke has to reach far. With more, a leak would undo what the user has done.
_FIRST_RADIUS = 0.33  # of the reach; a first cut that is too smooth collapses
_UNDECIDED = 0.3  # where cells start; from 0, a faint object would not rise in time
_DEEPEST = 15  # voxels, beyond the longest stroke
_ITERATIONS = 60
_PINNED, _FAR = np.float32(1e4), np.float32(1e9)


def _touching(region: Array, seeds: Array) -> Array:
    parts, count = ndimage.label(region)
    chosen = np.zeros(count + 1, bool)
    chosen[parts[seeds]] = True
    chosen[0] = False
    return np.asarray(chosen[parts])


def _density(bins: Array, *groups: tuple[Array, float]) -> Array:
    """A mix of groups of cells. The fewer a group has, the more its histogram is blurred."""
    density = np.full(_BINS, 1e-3)
    for cells, say in groups:
        if len(own := bins[cells]):
            blur = max(_BLUR_OF_ONE * len(own) ** -_BLUR_FALL, _BIN_BLUR)
            counts = np.bincount(own, minlength=_BINS) / len(own)
            density += say * ndimage.gaussian_filter1d(counts, blur, mode="nearest")
    return np.asarray(density / density.sum())


def _excess(ratio: Array) -> Array:
    return np.asarray((ratio - 1).clip(0, _MOST_BEYOND))


class Cells:
    """`channels` are (channels, z, y, x), `steps` a cell's size, and the strokes boolean.

    A `tolerance` above 1 takes more values for the object's.
    """

    def __init__(
        self, channels: Array, inside: Array, outside: Array, steps: Array, tolerance: float
    ) -> None:
        self.inside, self.outside, self.shape = inside, outside & ~inside, inside.shape
        self._used = np.array(self.shape) > 1
        self._axes = np.flatnonzero(self._used).tolist()
        self.steps = steps / steps[self._used].min()
        self._padded = padded = np.add(self.shape, 2 * self._used)
        self._strides = np.array([padded[1] * padded[2], padded[2], 1])[self._used]
        self.values = self._standardised(channels, tolerance)
        places = _BINS_PER_LOG * np.arcsinh(self.values / 2) + _BINS / 2
        self._bins = places.clip(0, _BINS - 1).astype(np.intp)
        # For each axis, the squared jump to the next cell, and whether there is one.
        self._jumps, self._links = np.zeros((2, len(self._axes), padded.prod()), np.float32)
        for row, axis in enumerate(self._axes):
            first = (*(slice(None),) * axis, slice(-1))
            jumps = np.square(np.diff(self.values, axis=axis + 1)).max(axis=0)
            self._view(self._jumps[row])[first], self._view(self._links[row])[first] = jumps, 1
        self._lengths = self.steps[self._used].astype(np.float32)[:, None]
        self._straight = self._lengths + np.where(self._links, np.float32(0), _FAR)
        self._state = (*np.zeros((3, padded.prod()), np.float32), np.zeros_like(self._jumps))

    def _noise(self, channels: Array) -> Array:
        return np.asarray(
            np.median(np.abs(np.diff(channels, axis=self._axes[-1] + 1)), axis=(1, 2, 3))
        )

    def _standardised(self, channels: Array, tolerance: float) -> Array:
        """Less the strokes' median, in their spreads. A stroke on a rim must not widen those."""
        noisiness = self._noise(channels) / (channels.std(axis=(1, 2, 3)) + 1e-30)
        sigmas = _SMOOTHING + _MORE_IF_NOISY * (noisiness - _NOISY).clip(0)
        unit = self._used / self.steps
        smooth = np.array(
            [blurred(each, s * unit) for each, s in zip(channels, sigmas, strict=True)]
        )
        seen, around = smooth[:, self.inside], smooth[:, ndimage.binary_dilation(self.inside)]
        middle, overall = np.median(seen, axis=1), smooth.std(axis=(1, 2, 3))
        spread = np.maximum(seen.std(axis=1), 0.75 * around.std(axis=1))
        spread = np.minimum(spread, 2.2 * np.median(np.abs(seen - middle[:, None]), axis=1))
        noise = self._noise(smooth)
        spread = np.maximum(spread.clip(*np.outer(_SPREADS, overall)), noise) * tolerance + 1e-30
        return np.asarray(((smooth.T - middle) / spread).T, np.float32)

    def _view(self, flat: Array) -> Array:
        inner = (slice(1, -1) if used else slice(None) for used in self._used)
        return flat.reshape(self._padded)[*inner]

    def _distance(self, seeds: Array, costs: Array) -> Array:
        distance = np.full(costs.shape[1], _FAR)
        self._view(distance)[seeds] = 0
        outlining.travel(distance, costs, self._strides, 2)
        return self._view(distance)

    @cached_property
    def _apart(self) -> Array:
        return self._distance(self.inside, self._straight)

    def _reach(self, strokes: list[Any], voxel: float) -> float:
        longest = max(np.max([at.stop - at.start for at in box] * self.steps) for box in strokes)
        width = 1.5
        rings = (self._apart / width).astype(np.intp).ravel()
        unlike = np.bincount(rings, np.abs(self.values).max(axis=0).ravel() > _UNLIKE)
        ends = unlike[1:] > _UNLIKE_SHARE * np.bincount(rings)[1:]
        depth = min(width * np.argmax([*ends, True]), longest + _DEEPEST * voxel)
        return float(_REACH * voxel + _REACH_OF_STROKE * longest + _REACH_OF_DEPTH * depth)

    def _radius(self, region: Array) -> float:
        area = sum(np.count_nonzero(np.diff(region, axis=a)) / self.steps[a] for a in self._axes)
        return float(np.clip(1.5 * len(self._axes) * region.sum() / max(area, 1), 1.5, 40))

    def _odds(self, region: Array, shell: Array) -> Array:
        """From -1 to 1: how much more common a cell's values are in the region than around it."""
        odds = np.zeros(self.shape, np.float32)
        for bins in self._bins:
            ours = _density(bins, (region, 1 - _STROKES_SAY), (self.inside, _STROKES_SAY))
            theirs = _density(
                bins, (shell, 1 - _REST_SAY), (~region, _REST_SAY), (self.outside, _OUTSIDE_SAY)
            )
            odds += np.log(ours / theirs).astype(np.float32)[bins]
        return np.asarray((odds / np.sqrt(len(self._bins)) / _SUREST_ODDS).clip(-1, 1))

    def _local(self, region: Array, radius: float) -> Array:
        """From -1 to 1: the membership among two classes whose centres are the means nearby."""
        size = 2 * np.rint(max(radius / 4, 2) * self._used / self.steps).astype(int) + 1
        share = box_mean(region.astype(np.float32), size)
        ours, theirs = np.zeros((2, *self.shape), np.float32)
        for values in self.values.clip(-30, 30):
            own, both = box_mean(values * region, size), box_mean(values, size)
            ours += np.square(values - own / np.maximum(share, 1e-3))
            theirs += np.square(values - (both - own) / np.maximum(1 - share, 1e-3))
        return np.asarray((theirs - ours) / (theirs + ours + 4) * (np.abs(share - 0.5) < 0.48))

    def _cut(self, gain: Array, radius: float) -> Array:
        gain[self.inside], gain[self.outside] = _PINNED, -_PINNED
        flat, strength = np.zeros(self._jumps.shape[1], np.float32), _SMOOTHNESS * radius
        self._view(flat)[:] = gain
        costs = _LEAST_COST + 1 / (1 + self._jumps / _EDGE**2)
        limits = costs * self._links * (strength / self._lengths)
        rates = np.array([strength, 1 / (4 * len(self._axes) * strength)], np.float32)
        outlining.cut(flat, limits, self._strides, self._state, rates, _ITERATIONS)
        return self._view(self._state[0])

    def solved(self, start: Array | None, voxel: float, reach: float | None = None) -> Array:
        """How far each cell is inside, from 0 to 1. Each round learns from the one before.

        The size of a `voxel`, and the `reach` if it is known, are in cells.
        """
        strokes = ndimage.find_objects(ndimage.label(self.inside, np.ones((3, 3, 3)))[0])
        caution = _CAUTION if reach or len(strokes) > 1 or self.outside.any() else 1
        # Around a mere point, the last round would run on into like tissue that it touches.
        weights = _LOCAL[:1] * len(_LOCAL) if reach else _LOCAL
        costs, reach = self._jumps + _STEP * self._straight, reach or self._reach(strokes, voxel)
        path, lasting = self._distance(self.inside, costs), -_BEYOND * _excess(self._apart / reach)
        if self.outside.any():
            rival = self._distance(self.outside, costs)
            lasting += _OUTSIDE * np.minimum((rival - path) / (rival + path + 1e-6), 0)
        region: Array | None = None if start is None else start | self.inside
        for row in self._state[:2]:
            self._view(row)[:] = (
                _UNDECIDED if region is None else np.where(region, 1 - _UNDECIDED, _UNDECIDED)
            )
        for local in weights:
            if region is None:
                radius = max(_FIRST_RADIUS * reach, 1.5) / caution
                gain = self._odds(self.inside, ~self.inside)
                gain -= _FIRST_ROAMING * _excess(path / (_FIRST_RANGE * _STEP * reach))
            else:
                radius = self._radius(region)
                near = self._distance(region, self._straight) < max(_SHELL * radius, 2.5)
                gain = self._odds(region, near & ~region) + local * self._local(region, radius)
                if usual := np.quantile(path[region], 0.8):
                    gain -= caution**2 * _ROAMING * _excess(path / usual)
            gain += lasting + _NEAR * np.exp(
                -caution * path / (_NEAR_RANGE * (1 + 4 * _STEP * radius))
            )
            soft = self._cut(gain, caution * radius)
            region = _touching(soft > 0.5, self.inside) | self.inside
        assert region is not None
        return np.asarray(np.where(region | (soft <= 0.5), soft, 0))
