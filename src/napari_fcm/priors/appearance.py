"""How each structure looks in one scan: its centre and spread, under a bias field."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.conditioning.polynomial import combine, least_squares
from napari_fcm.core.distances import squared_distances
from napari_fcm.core.types import Array
from napari_fcm.priors.probes import HeadProbes
from napari_fcm.priors.structures import (
    BY_TISSUE,
    CSF,
    GREY,
    MAIN,
    OTHER,
    TISSUE_OF,
    TISSUES,
    VENTRICLES,
    WHITE,
    rows_of,
)

LOG_GAIN_LIMIT = 1.5
_INSIDE = 0.7  # the prior from which a voxel counts as within the skull
_SOFTENING = np.float32(0.01)  # added to each tissue's prior, since no atlas predicts folds
_TAIL = 4  # the degrees of freedom of a tissue's spread, as in Student's t
_TRIMMING = 2  # makes up for the tails that robust weights leave out of a variance
_SURE = 3  # A structure's centre comes from its middle: its prior weighs in at this power.
_OWN_CENTRE = 5  # the voxels that it takes for a structure to part from its tissue's centre
# Structures between two tissues, whose voxels hardly need to look like their own.
_BETWEEN = rows_of(
    "thalamus", "pallidum", "putamen", "caudate", "choroid plexus", "brainstem",
    "ventral diencephalon",
)  # fmt: skip
_BETWEEN_POWER = np.float32(0.3)
_SAY_IN_GAIN = np.array([[0.4], [1]], np.float32)  # of grey and white, which is more uniform
_GAIN_RIDGE = 5e-4  # on a linear term of the log-gain; it doubles with each degree
_OVERSHOOT = 1.3  # Memberships follow a wrong gain part of the way, so a plain step falls short.
_LARGEST_EXCESS = 0.5
_PURE_RANK = 0.15  # Most CSF voxels hold some tissue, so pure CSF lies far out among them.
_OUTER_SAY = 0.02  # of outer CSF, which stands in where the ventricles are slits
_OUTER_MIX = 0.25  # the share of cortex in a voxel of outer CSF
_BRAIN, _OUTER = np.flatnonzero(TISSUE_OF < OTHER), np.flatnonzero(TISSUE_OF == OTHER)


@dataclass(frozen=True)
class Appearance:
    """In the units of `Head.ranges`, once the gain is removed."""

    centres: Array  # (channels, structures)
    variances: Array  # (channels, structures)
    filled: Array  # (structures,): the share of each that is fill
    log_gain: Array  # (channels, terms)


def main_centres(centres: Array) -> Array:
    """Pure CSF, cortex and cerebral white matter, of shape (channels, tissues)."""
    return centres[:, [VENTRICLES[0], MAIN[GREY], MAIN[WHITE]]]


def within_skull(probes: HeadProbes, priors: Array) -> Array:
    return np.asarray(probes.known & (priors[_BRAIN].sum(axis=0) > _INSIDE))


def _means(weights: Array, values: Array, fallback: Array | float, doubt: float) -> Array:
    """Weighted means, (channels, rows of weights). The fallback has the weight `doubt`."""
    sums = np.einsum("kn,cn->ck", weights, values)
    return np.asarray((sums + doubt * fallback) / (weights.sum(axis=1) + doubt), np.float32)


def _pure_csf(values: Array, weights: Array, centres: Array, variance: Array) -> Array:
    """Far out along the direction in which voxels depart from any mix of grey and white."""
    used = np.flatnonzero(weights > 1e-3 * weights.max())
    weights, values = weights[used], values[:, used]
    grey, spread = centres[:, MAIN[GREY], None], np.sqrt(variance)[:, None]
    offsets, white = (values - grey) / spread, (centres[:, MAIN[WHITE], None] - grey) / spread
    offsets -= white * ((white * offsets).sum(axis=0) / (np.square(white).sum() + 1e-12)).clip(0, 1)
    away = (offsets * np.sqrt(np.square(offsets).sum(axis=0)) * weights).sum(axis=1)
    order = np.argsort(-(away[:, None] * offsets).sum(axis=0), kind="stable")
    rank = np.cumsum(weights[order]) / (weights.sum() + 1e-30)
    near = np.exp(-0.5 * (3 * (rank / _PURE_RANK - 1)) ** 2) * weights[order]
    return _means(near[None], values[:, order], grey, 1e-12)


class _Tissues:
    """The probes within the skull, and what they say of the centres and the gain so far."""

    centres: Array  # (channels, structures)
    variance: Array  # (channels,)

    def __init__(self, probes: HeadProbes, priors: Array, terms: Array, log_gain: Array) -> None:
        inside = within_skull(probes, priors)
        self._raw, self._priors, self._terms = (
            each.compress(inside, axis=1) for each in (probes.values, priors, terms)
        )
        self._clear = probes.clear[inside]
        self._tissues = combine(BY_TISSUE[:TISSUES], self._priors)
        self._set_gain(log_gain)
        rough = probes.roughness[inside] / np.exp(2 * self._field[0])
        self._flat = 1 / np.sqrt(1 + rough / max(np.median(rough), np.float32(1e-8)))
        self._sure = self._priors[_BRAIN] ** _SURE * self._flat

    def start(self) -> None:
        """From where the atlas is surest, but not where wide ventricles might reach."""
        main = _means(self._tissues**4 * self._flat * self._clear, self._values, 0.5, 1e-6)
        self.centres = main[:, TISSUE_OF % OTHER]
        self.variance = self._values.var(axis=1) / 4 + np.float32(1e-8)
        self._set_csf(self._flat)

    def _set_gain(self, log_gain: Array) -> None:
        field = combine(log_gain, self._terms)
        level = field.mean(axis=1, keepdims=True)
        self.log_gain = log_gain - level * (np.arange(log_gain.shape[1]) == 0)
        self._field = (field - level).clip(-LOG_GAIN_LIMIT, LOG_GAIN_LIMIT)
        self._values = self._raw * np.exp(-self._field)

    def _fit_gain(self, expected: Array, weights: Array, degrees: Array) -> None:
        weights = weights[GREY:] * _SAY_IN_GAIN
        total = weights.sum(axis=0) + np.float32(1e-12)
        level = np.maximum((weights * expected[:, GREY:]).sum(axis=1) / total, np.float32(0.02))
        excess = (self._values / level - 1).clip(-_LARGEST_EXCESS, _LARGEST_EXCESS)
        ridge = _GAIN_RIDGE * 2.0 ** (degrees - 1) * (degrees > 0)
        targets = self._field + _OVERSHOOT * excess
        self._set_gain(np.array([least_squares(self._terms, t, total, ridge) for t in targets]))

    def _set_csf(self, weights: Array) -> None:
        """Outer CSF is thin, and its own voxels would draw its centre onto the cortex."""
        priors, centres = self._priors, self.centres
        fluid = priors[VENTRICLES].sum(axis=0) + _OUTER_SAY * priors[MAIN[CSF]] ** 2
        centres[:, VENTRICLES] = pure = _pure_csf(
            self._values, fluid * weights, centres, self.variance
        )
        centres[:, MAIN[:1]] = pure + _OUTER_MIX * (centres[:, MAIN[GREY], None] - pure)

    def _solid(self) -> Array:
        """The voxels that are nearer to grey or white than to CSF. Only they can move those."""
        spread = np.sqrt(self.variance)[:, None]
        centres = main_centres(self.centres) / spread
        distances = squared_distances(self._values / spread, centres.T)
        return np.asarray(distances[GREY:].min(axis=0) < distances[CSF])

    def step(self, degrees: Array) -> None:
        """Memberships, then the gain, then the centres."""
        expected = np.array([
            combine(BY_TISSUE[:TISSUES] * row, self._priors) + _SOFTENING * row[MAIN, None]
            for row in self.centres
        ]) / (self._tissues + _SOFTENING)  # fmt: skip
        distance = np.square(self._values[:, None] - expected) / self.variance[:, None, None]
        closeness = 1 / (1 + distance.mean(axis=0) / _TAIL)
        shares = (self._tissues + _SOFTENING) * closeness**3 * np.sqrt(closeness)
        shares[GREY:] *= self._solid()
        shares /= shares.sum(axis=0) + np.float32(1e-30)
        typical = shares * closeness
        self._fit_gain(expected, typical * self._flat**4, degrees)

        values, flat = self._values, self._flat
        main = _means(typical * flat * self._tissues, values, self.centres[:, MAIN], 1e-3)
        kinds = TISSUE_OF[_BRAIN] + TISSUES * np.isin(_BRAIN, _BETWEEN)
        weights = self._sure * np.vstack([typical, typical**_BETWEEN_POWER])[kinds]
        doubt = _OWN_CENTRE * float(flat.mean())
        self.centres[:, _BRAIN] = _means(weights, values, main[:, TISSUE_OF[_BRAIN]], doubt)
        self._set_csf(shares[CSF] * np.sqrt(flat))
        squares = np.square(values[:, None] - expected[:, GREY:]) * (typical[GREY:] * flat)
        mass = (shares[GREY:] * flat).sum() + np.float32(1e-12)
        self.variance = _TRIMMING * squares.sum(axis=(1, 2)) / mass + np.float32(1e-8)


def estimate(
    probes: HeadProbes,
    priors: Array,
    basis: tuple[Array, Array],
    earlier: Appearance | None,
    rounds: int,
) -> Appearance:
    """`basis` holds the log-gain's terms at the probes, and their degrees."""
    terms, degrees = basis
    level = np.zeros((len(probes.values), len(terms)))
    tissues = _Tissues(probes, priors, terms, earlier.log_gain if earlier else level)
    if earlier is None:
        tissues.start()
    else:
        tissues.centres, tissues.variance = (
            earlier.centres.copy(),
            earlier.variances[:, MAIN[WHITE]],
        )
    for _ in range(rounds):
        tissues.step(degrees)
    field = combine(tissues.log_gain, terms).clip(-LOG_GAIN_LIMIT, LOG_GAIN_LIMIT)
    values, weights = probes.values * np.exp(-field), priors[_OUTER] ** 2 * probes.known
    centres, variances = tissues.centres, np.repeat(tissues.variance[:, None], len(priors), axis=1)
    fluid, anything = centres[:, MAIN[CSF], None], values.var(axis=1)[:, None]
    squares = _means(weights, values**2, fluid**2 + anything, _OWN_CENTRE)
    centres[:, _OUTER] = _means(weights, values, fluid, _OWN_CENTRE)
    variances[:, _OUTER] += np.maximum(squares - centres[:, _OUTER] ** 2, 0)
    filled = _means(priors**_SURE, ~probes.known[None], 0, 1)[0]
    filled[np.isin(TISSUE_OF, (GREY, WHITE))] = 0
    return Appearance(centres, variances, filled, tissues.log_gain)
