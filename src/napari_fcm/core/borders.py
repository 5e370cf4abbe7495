"""The borders between classes along the first channel, in its own units, and how to move them."""

import itertools

import numpy as np

from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.fit import Fit
from napari_fcm.core.types import Array

_CURVE_POINTS = 256


def _order(fit: Fit) -> Array:
    return np.argsort(fit.classes.centres[:, 0], kind="stable")


def _unscaled(fit: Fit, values: Array) -> Array:
    scaling = fit.conditioning.scaling
    return np.asarray(values * scaling.scale[0] + scaling.low[0])


def _margins(fit: Fit, lower: int, upper: int) -> tuple[Array, Array]:
    """The two classes' centres, and at each the lower class's cost minus the upper's."""
    classes = fit.balanced
    ends = classes.centres[[lower, upper]]
    costs = squared_distances(ends.T, classes.centres, classes.metric)
    if classes.handicap is not None:
        costs = costs + classes.handicap[:, None]
    return _unscaled(fit, ends[:, 0]), costs[lower] - costs[upper]


def positions(fit: Fit) -> list[float]:
    pairs = (_margins(fit, *pair) for pair in itertools.pairwise(_order(fit)))
    return [
        float(low - first * (high - low) / max(last - first, 1e-12))
        for (low, high), (first, last) in pairs
    ]


def balance_for(fit: Fit, index: int, value: float) -> tuple[float, ...]:
    order = _order(fit)
    (low, high), (first, last) = _margins(fit, order[index], order[index + 1])
    extra = np.zeros(len(order))
    # Every class above shifts alike, so that their own borders stay.
    extra[order[index + 1 :]] = first + (last - first) * (value - low) / max(high - low, 1e-30)
    units = centre_gaps(fit.classes.centres, fit.classes.metric)
    balance = (
        np.array(fit.settings.balance or np.zeros(len(order))) - (extra - extra.mean()) / units
    )
    return tuple(balance.clip(-1e6, 1e6).round(6).tolist())


def curves(fit: Fit) -> tuple[Array, Array, Array]:
    """Values along the first channel, the sample's histogram between them, and the memberships.

    In other channels the path runs through the centres.
    """
    centres = fit.classes.centres[_order(fit)]
    low, high = np.quantile(fit.sample[0], [0.0005, 0.9995])
    first = np.linspace(
        min(low, centres[0, 0]), max(high, centres[-1, 0]) + 1e-6, _CURVE_POINTS + 1
    )
    path = np.array([first, *(np.interp(first, centres[:, 0], other) for other in centres.T[1:])])
    counts = np.histogram(fit.sample[0], first[::4])[0]
    return _unscaled(fit, first), counts, fit.pointwise(path)
