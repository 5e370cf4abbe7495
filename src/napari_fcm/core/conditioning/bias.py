"""The bias field: a smooth gain per channel, fitted where the image is flat."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_fcm.core import starts
from napari_fcm.core.conditioning.polynomial import Basis, Positions, combine, least_squares
from napari_fcm.core.distances import squared_distances
from napari_fcm.core.probes import Probes
from napari_fcm.core.purity import PureSample
from napari_fcm.core.settings import Settings
from napari_fcm.core.threads import voxel_by_voxel
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import Voxels

DEGREE = 4
_FIRST_DEGREE = 3
_PAIRS = 12_000
_BIN = 0.01
_SHARPER = 0.05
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


def removed(voxels: Voxels, gain: Array, zero: Array) -> Voxels:
    """Divide by a packed gain, about each channel's `zero`."""
    return voxels.holding(voxel_by_voxel(partial(_divide, zero=zero), voxels.values, gain))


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


def _entropy(sample: PureSample) -> float:
    """Of the first channel's histogram. Removing a true field lowers it."""
    bins = ((sample.flat[0] - sample.flat[0].min()) / _BIN).clip(0, 1e4).astype(np.intp)
    shares = np.bincount(bins) / len(bins)
    return float(-(shares * np.log(shares + 1e-12)).sum())


def _robust(misfit: Array) -> Array:
    """Geman and McClure's weights, for misfits that are not negative."""
    return np.asarray(1 / (1 + (misfit / (2.2 * np.median(misfit) + 0.005)) ** 2) ** 2)


def _from_slopes(probes: Probes, basis: Basis, positions: Positions, zero: Array) -> Array:
    """A first log-gain per channel that needs no classes: the common slope of uniform regions.

    Under a strong field the classes overlap, and a fit that starts from them keeps their errors.
    """
    terms = int(np.count_nonzero(basis.degrees <= _FIRST_DEGREE))
    found = np.zeros((len(zero), len(basis.degrees)))
    near, far, design = [], [], []
    for turn, axis in enumerate(probes.axes):
        step = max(1, round(np.ptp(probes.positions[axis]) / 60))
        ends, whole = probes.around([axis], np.array([[-step], [step]]))
        used = np.flatnonzero(whole)[turn :: 1 + len(probes.axes) * len(whole) // _PAIRS]
        shift = step * np.eye(3, dtype=np.intp)[:, axis, None]
        at = probes.positions[:, used]
        design.append(
            basis.at(positions, at + shift, terms) - basis.at(positions, at - shift, terms)
        )
        near.append(ends[:, 0, used])
        far.append(ends[:, 1, used])
    if terms == 1 or sum(each.shape[1] for each in design) < 20 * terms:
        return found
    slopes = np.hstack(design)[1:]
    first = np.hstack(near)
    second = np.hstack(far)
    for c, origin in enumerate(zero):
        rows = slopes * ((first[c] + second[c]) / 2 - np.float32(origin))
        rise = misfit = second[c] - first[c]
        for _ in range(4):
            weights = _robust(np.abs(misfit))
            found[c, 1:terms] = least_squares(rows, rise, weights, 1e-3)
            misfit = rise - combine(found[c, None, 1:terms], rows)[0]
    return found


class _Fitter:
    def __init__(self, sample: PureSample, basis: Basis, positions: Positions, zero: Array) -> None:
        self._sample, self._degrees, self._zero = sample, basis.degrees, zero
        self._at_flat = basis.at(positions, sample.flat_positions)
        self._at_even = basis.at(positions, sample.even_positions)
        places = basis.unit([a[i] for a, i in zip(positions, sample.flat_positions, strict=True)])
        self._cells = np.ravel_multi_index(
            [((axis + 1) * 0.4999 * _CELLS).astype(np.intp) for axis in places], (_CELLS,) * 3
        )

    def corrected(self, coefficients: Array, *, logarithmic: bool = False) -> PureSample:
        gains = (
            combine(coefficients, at[: coefficients.shape[1]])
            for at in (self._at_flat, self._at_even)
        )
        flat, even = (np.exp(gain.clip(-2, 2)) if logarithmic else gain for gain in gains)
        sample, zero = self._sample, self._zero
        return replace(
            sample, flat=_divide(sample.flat, flat, zero), even=_divide(sample.even, even, zero)
        )

    def _gain(
        self, channel: int, level: Array, weights: Array, terms: int, anatomy: float
    ) -> Array:
        degrees = self._degrees[:terms]
        ridge = anatomy / (_PRIOR * _DECAY ** (degrees - 1.0)) ** 2 * (degrees > 0)
        excess = self._sample.flat[channel] - self._zero[channel] - level
        found = least_squares(self._at_flat[:terms] * level, excess, weights, ridge)
        found[0] += 1
        return found / max(combine(found[None], self._at_even[:terms]).mean(), _GAIN_LIMITS[0])

    def refine(self, corrected: PureSample, first_degree: int, settings: Settings) -> Job[Array]:
        """Alternate the classes' levels and a robust fit of the gain, of rising degree."""
        centres = starts.automatic(corrected.even, settings)
        anatomy = np.zeros(len(self._zero))
        for stage in range(first_degree, DEGREE + 2):
            yield Progress("Fitting the bias field", stage, DEGREE + 1)
            terms = int(np.count_nonzero(self._degrees <= stage))
            last = stage > DEGREE
            for _ in range(_ROUNDS):
                centres = corrected.climb(corrected.climb(centres))
                nearest = squared_distances(corrected.flat, centres).argmin(axis=0)
                residuals = corrected.flat - centres.T.astype(np.float32)[:, nearest]
                weights = _robust(np.sqrt(np.square(residuals).sum(axis=0)))
                levels = (centres - self._zero).T.astype(np.float32)[:, nearest]
                if stage == DEGREE:
                    groups = self._cells * len(centres) + nearest
                    anatomy[:] = [
                        _anatomy(*pair, weights, groups)
                        for pair in zip(levels, residuals, strict=True)
                    ]
                # Only the last stage is restrained: earlier, what varies may still be the field.
                gains = [
                    self._gain(c, level, weights, terms, last * anatomy[c])
                    for c, level in enumerate(levels)
                ]
                corrected = self.corrected(np.array(gains))
        return np.array(gains)


def fit(
    probes: Probes, mask: Array, positions: Positions, zero: Array, settings: Settings
) -> Job[BiasField]:
    """Fit from a level start, and from the slopes if they do better. Keep the sharper."""
    basis = Basis.over(mask, positions, DEGREE)
    sample, settings = PureSample.of(probes), starts.oriented(settings, probes)
    fitter = _Fitter(sample, basis, positions, zero)
    found = [(yield from fitter.refine(sample, 1, settings))]
    levelled = fitter.corrected(_from_slopes(probes, basis, positions, zero), logarithmic=True)
    if _entropy(levelled) < _entropy(fitter.corrected(found[0])) - _SHARPER:
        found.append((yield from fitter.refine(levelled, _FIRST_DEGREE, settings)))
    return BiasField(basis, min(found, key=lambda each: _entropy(fitter.corrected(each))))
