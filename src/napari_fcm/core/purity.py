"""Centres for images with mixed voxels: the value of each pure class, not its mean."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.probes import Probes, resample
from napari_fcm.core.sweeper import Classes
from napari_fcm.core.types import Array

_FLAT_SAMPLE = 20_000
_BANDWIDTH = 0.25  # of the gap to the nearest centre
_VALLEY_BANDWIDTH = 0.1
_SMALL_CLASS = 0.15
_TAIL = 0.0004


@dataclass(frozen=True)
class PureSample:
    """Voxels drawn evenly, and voxels drawn from flat regions, where they are unmixed."""

    even: Array
    flat: Array
    even_positions: Array
    flat_positions: Array

    @classmethod
    def of(cls, probes: Probes) -> "PureSample":
        count = probes.values.shape[1]
        size = min(count, max(count // 3, 2000), _FLAT_SAMPLE)
        flat = resample(probes.flatness(), size)
        even = slice(None, None, -(-count // size))
        values, positions = probes.values, probes.positions
        return cls(
            np.ascontiguousarray(values[:, even]),
            np.ascontiguousarray(values[:, flat]),
            positions[:, even],
            positions[:, flat],
        )

    def _density(self, at: Array, gap: float) -> Array:
        distances = squared_distances(self.flat, at)
        density: Array = np.exp(distances / np.float32(-2 * _VALLEY_BANDWIDTH**2 * gap)).sum(axis=1)
        return density

    def _thin_class_tail(self, centres: Array, end: int, inner: int, gap: float) -> Array | None:
        """The far tail of an outer class that is small and has no peak of its own.

        Such a class is thin everywhere, like the CSF of a tightly stripped brain. All its voxels
        are mixed, and the most extreme are the purest. Left to climb, it would split its neighbour.
        """
        outward, border = centres[end] - centres[inner], (centres[end] + centres[inner]) / 2
        beyond = np.einsum("c,cn->n", outward, self.even - border[:, None])
        if not 0 < np.count_nonzero(beyond > 0) < _SMALL_CLASS * len(beyond):
            return None
        if (np.diff(self._density(np.linspace(centres[end], border, 6), gap)) < 0).any():
            return None
        farthest = np.argpartition(-beyond, count := int(_TAIL * len(beyond)))[: count + 1]
        return np.asarray(np.median(self.even[:, farthest], axis=1))

    def climb(self, centres: Array) -> Array:
        """Move each centre one mean-shift step towards the peak among its own flat voxels."""
        gaps = centre_gaps(centres)
        distances = squared_distances(self.flat, centres)
        bandwidth = (-2 * _BANDWIDTH**2 * gaps).astype(np.float32)[:, None]
        weights = (np.exp(distances / bandwidth) + 1e-20) * (distances == distances.min(axis=0))
        mass = weights.sum(axis=1, dtype=np.float64)[:, None]
        sums = np.array([(weights * row).sum(axis=1, dtype=np.float64) for row in self.flat]).T
        moved: Array = np.divide(sums, mass, out=centres.astype(np.float64), where=mass > 0)
        order = np.argsort(centres[:, 0])
        for below, k, above in zip(order, order[1:], order[2:], strict=False):
            # Between two classes, one without a peak would climb into its neighbour: it stays.
            borders = (centres[[below, above]] + centres[k]) / 2
            profile = self._density(np.linspace(borders[0], borders[1], 7), float(gaps[k]))
            if max(profile[0], profile[-1]) >= profile.max():
                moved[k] = centres[k]
        for end, inner in (order[:2], order[:-3:-1]):
            tail = self._thin_class_tail(moved, end, inner, float(gaps[end]))
            if tail is not None:
                moved[end] = tail
        return moved

    def update(self, classes: Classes, sums: Array) -> Classes:
        return replace(classes, centres=self.climb(classes.centres))
