"""The bias field: a smooth gain per channel, fitted where the image is flat."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core import starts
from napari_fcm.core.distances import squared_distances
from napari_fcm.core.layout import Voxels, pack
from napari_fcm.core.polynomial import Basis, Positions, combine, least_squares
from napari_fcm.core.purity import PureSample
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress

_DEGREE = 4
_ROUNDS = 3  # per degree
_GAIN_LIMITS = (0.2, 5)
_CELLS = 6
# Mixed voxels alone scatter the mean of a cell by this share of the intensity.
_UNIFORM_SCATTER = 0.007
_PRIOR = 0.05  # the expected size of a linear term; each further degree is `_DECAY` times it
_DECAY = 0.7


@dataclass(frozen=True)
class BiasField:
    basis: Basis
    coefficients: Array  # (channels, terms)

    def gain(self, positions: Positions) -> list[Array]:
        """Each channel's gain over a grid."""
        fields = [self.basis.evaluate(row, positions) for row in self.coefficients]
        return [np.clip(field, *_GAIN_LIMITS, out=field) for field in fields]

    def correct(self, voxels: Voxels, positions: Positions, zero: Array) -> Voxels:
        return voxels.holding(_divide(voxels.values, pack(self.gain(positions), voxels.mask), zero))


def _divide(values: Array, gain: Array, zero: Array) -> Array:
    origin = zero[:, None].astype(np.float32)
    corrected: Array = values + (values - origin) * (1 / np.clip(gain, *_GAIN_LIMITS) - 1)
    return corrected


def _anatomy(level: Array, residual: Array, weights: Array, groups: Array) -> float:
    """The relative variance of each class's level between regions, once a field is removed.

    A real tissue is not uniform. The more it varies, the more of any fitted field is anatomy.
    """
    mass = np.bincount(groups, weights * level**2)
    shift = np.bincount(groups, weights * level * residual) / np.maximum(mass, 1e-30)
    return max(float((mass * shift**2).sum() / max(mass.sum(), 1e-30)) - _UNIFORM_SCATTER**2, 0)


def fit(
    sample: PureSample, mask: Array, positions: Positions, zero: Array, settings: Settings
) -> Job[BiasField]:
    """Alternate the classes' levels and a robust fit of the gain, raising its degree by turns."""
    basis = Basis.over(mask, positions, _DEGREE)
    at_flat = basis.at(positions, sample.flat_positions)
    at_even = basis.at(positions, sample.even_positions)
    places = basis.unit([a[i] for a, i in zip(positions, sample.flat_positions, strict=True)])
    cells = np.ravel_multi_index(
        [((axis + 1) * 0.4999 * _CELLS).astype(np.intp) for axis in places], (_CELLS,) * 3
    )
    coefficients = np.zeros((len(zero), len(at_flat)))
    anatomy = np.zeros(len(zero))
    corrected, centres = sample, starts.automatic(sample.even, settings)
    for stage in range(1, _DEGREE + 2):
        yield Progress("Fitting the bias field", stage, _DEGREE + 1)
        terms = int(np.count_nonzero(basis.degrees <= stage))
        for _ in range(_ROUNDS):
            centres = corrected.climb(corrected.climb(centres))
            nearest = squared_distances(corrected.flat, centres).argmin(axis=0)
            residuals = corrected.flat - centres.T.astype(np.float32)[:, nearest]
            misfit = np.sqrt(np.square(residuals).sum(axis=0))
            weights = 1 / (1 + (misfit / (2.2 * np.median(misfit) + 0.005)) ** 2) ** 2
            for c, origin in enumerate(zero):
                level = (centres[nearest, c] - origin).astype(np.float32)
                if stage <= _DEGREE:
                    groups = cells * len(centres) + nearest
                    anatomy[c] = _anatomy(level, residuals[c], weights, groups)
                # Only the last stage is restrained: earlier, what varies may still be the field.
                prior = _PRIOR * _DECAY ** (basis.degrees[:terms] - 1.0)
                ridge = (stage > _DEGREE) * anatomy[c] / prior**2 * (basis.degrees[:terms] > 0)
                excess = sample.flat[c] - origin - level
                found = least_squares(at_flat[:terms] * level, excess, weights, ridge)
                found[0] += 1
                mean = max(combine(found[None], at_even[:terms]).mean(), _GAIN_LIMITS[0])
                coefficients[c, :terms] = found / mean
            corrected = replace(
                sample,
                flat=_divide(sample.flat, combine(coefficients[:, :terms], at_flat[:terms]), zero),
                even=_divide(sample.even, combine(coefficients[:, :terms], at_even[:terms]), zero),
            )
    return BiasField(basis, coefficients)
