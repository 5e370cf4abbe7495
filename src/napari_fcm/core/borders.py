"""The borders between classes along the first channel, in its own units, and how to move them."""

import itertools

import numpy as np

from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.model import Model
from napari_fcm.core.types import Array

_CURVE_POINTS = 256


def _order(model: Model) -> Array:
    return np.argsort(model.classes.centres[:, 0], kind="stable")


def _unscaled(model: Model, values: Array) -> Array:
    scaling = model.conditioning.scaling
    return np.asarray(values * scaling.scale[0] + scaling.low[0])


def _margins(model: Model, lower: int, upper: int) -> tuple[Array, Array]:
    """The two classes' centres, and at each the lower class's cost minus the upper's."""
    classes = model.balanced
    ends = classes.centres[[lower, upper]]
    costs = squared_distances(ends.T, classes.centres, classes.metric)
    if classes.handicap is not None:
        costs = costs + classes.handicap[:, None]
    return _unscaled(model, ends[:, 0]), costs[lower] - costs[upper]


def positions(model: Model) -> list[float]:
    pairs = (_margins(model, *pair) for pair in itertools.pairwise(_order(model)))
    return [
        float(low - first * (high - low) / max(last - first, 1e-12))
        for (low, high), (first, last) in pairs
    ]


def balance_for(model: Model, index: int, value: float) -> tuple[float, ...]:
    order = _order(model)
    (low, high), (first, last) = _margins(model, order[index], order[index + 1])
    extra = np.zeros(len(order))
    # Every class above shifts alike, so that their own borders stay.
    extra[order[index + 1 :]] = first + (last - first) * (value - low) / max(high - low, 1e-30)
    units = centre_gaps(model.classes.centres, model.classes.metric)
    balance = (
        np.array(model.settings.balance or np.zeros(len(order))) - (extra - extra.mean()) / units
    )
    return tuple(balance.clip(-1e6, 1e6).round(6).tolist())


def curves(model: Model) -> tuple[Array, Array, Array]:
    """Values along the first channel, the sample's histogram between them, and the memberships.

    In other channels the path runs through the centres.
    """
    centres = model.classes.centres[_order(model)]
    low, high = np.quantile(model.sample[0], [0.0005, 0.9995])
    first = np.linspace(
        min(low, centres[0, 0]), max(high, centres[-1, 0]) + 1e-6, _CURVE_POINTS + 1
    )
    path = np.array([first, *(np.interp(first, centres[:, 0], other) for other in centres.T[1:])])
    counts = np.histogram(model.sample[0], first[::4])[0]
    return _unscaled(model, first), counts, model.pointwise(path)
