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
_PROFILE_POINTS = 5


@dataclass(frozen=True)
class PureSample:
    """Voxels drawn evenly, and voxels drawn from flat regions, where they are unmixed."""

    even: Array
    flat: Array
    even_positions: Array
    flat_positions: Array

    @classmethod
    def of(cls, probes: Probes) -> PureSample:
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

    def _climbs_to_border(self, centres: Array, k: int, step: Array, gap: float) -> bool:
        """Whether a step leads towards another class, with no peak before their border."""
        apart = centres - centres[k]
        # The first border that the step would meet.
        approach = apart @ step / np.maximum(np.square(apart).sum(axis=1), 1e-30)
        if approach.max() <= 0:
            return False
        border = centres[k] + apart[approach.argmax()] / 2
        profile = self._density(np.linspace(centres[k], border, _PROFILE_POINTS), gap)
        return bool(profile[-1] >= profile.max() > 0)

    def climb(self, centres: Array) -> Array:
        """Move each centre one mean-shift step towards the peak among its own flat voxels.

        A class without a peak would climb into its neighbour, and stays where it started.
        """
        gaps = centre_gaps(centres)
        distances = squared_distances(self.flat, centres)
        bandwidth = (-2 * _BANDWIDTH**2 * gaps).astype(np.float32)[:, None]
        weights = (np.exp(distances / bandwidth) + 1e-20) * (distances == distances.min(axis=0))
        mass = weights.sum(axis=1, dtype=np.float64)[:, None]
        sums = np.array([(weights * row).sum(axis=1, dtype=np.float64) for row in self.flat]).T
        moved: Array = np.divide(sums, mass, out=centres.astype(np.float64), where=mass > 0)
        for k, step in enumerate(moved - centres):
            if self._climbs_to_border(centres, k, step, float(gaps[k])):
                moved[k] = centres[k]
        return moved

    def update(self, classes: Classes, sums: Array) -> Classes:
        return replace(classes, centres=self.climb(classes.centres))
