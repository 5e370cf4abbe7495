"""Learning from examples: which class has which number, and where the borders lie."""

from dataclasses import replace

import numpy as np

from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.fit import Fit
from napari_fcm.core.frozen import Rows
from napari_fcm.core.lessons import Borders
from napari_fcm.core.solver import iterate, weighted_means
from napari_fcm.core.sweeper import Classes
from napari_fcm.core.types import Array, finish
from napari_fcm.core.voxels import sample_ranks

_MOST_EXAMPLES = 40_000
# Neighbouring examples share their errors, so a border moves only for a clear gain: it stops
# where the errors are within this share of the fewest.
_TOLERANCE = 0.04
_PARTWAY = 0.85
# The atlas knows the whole brain, and examples a small part: a border goes about halfway. They
# hold little CSF, whose errors must count for more, or the ventricles would shrink.
_SAY_BESIDE_ATLAS, _EVENNESS_IN_BRAINS = 0.55, 0.76
_COVERED = 0.95  # of a class's examples, where its neighbour has none to say otherwise


def _numbered(fit: Fit, painted: Array, typical: Array) -> Classes:
    """Give each painted class the fitted one nearest its examples; the rest keep their order."""
    from scipy.optimize import linear_sum_assignment

    classes = fit.classes
    if fit.settings.start_quantiles:  # The preset knows which tissue is which.
        return classes
    distances = squared_distances(typical.T, classes.centres, classes.metric).T
    # Examples that lie partway to the class of their own number correct it; they rename nothing.
    own = distances[np.arange(len(painted)), painted]
    rival = distances.argmin(axis=1)
    apart = squared_distances(classes.centres.T, classes.centres, classes.metric)[painted, rival]
    correcting = np.flatnonzero(own < _PARTWAY**2 * apart)
    distances[correcting, painted[correcting]] = 0
    matched = linear_sum_assignment(distances)[1]
    everyone = np.arange(len(classes.centres))
    order = np.empty_like(everyone)
    order[painted] = matched
    order[np.setdiff1d(everyone, painted)] = np.setdiff1d(everyone, matched)
    classes = classes.reordered(order)
    if np.array_equal(matched, distances.argmin(axis=1)):
        return classes

    # The fit joined classes that the user tells apart: hold theirs, and refit the others.
    def held(classes: Classes) -> Classes:
        centres = classes.centres.copy()
        centres[painted] = typical
        return replace(classes, centres=centres)

    sweeper = fit.conditioning.sweeper([(1, fit.sample)])
    refit = iterate(
        sweeper, held(classes), fit.settings, lambda *step: held(weighted_means(*step)), ""
    )
    return finish(refit)[0]


def _border_shift(own: Array, other: Array, evenness: float) -> float:
    """How far to move the border between two classes, given their examples' margins.

    A margin is the first class's cost minus the second's, so `own` belongs below the border.
    At an `evenness` of 0 each example counts alike, and at 1 each class.
    """
    low, high = np.median(own), np.median(other)
    if low >= high:
        return 0.0
    own, other = np.sort(own), np.sort(other)
    # Staying between the typical examples keeps a few wrong strokes from deciding.
    places = np.linspace(low, high, 400)[1:-1]
    places = np.append(places, np.clip(0, places[0], places[-1]))
    weights = (max(len(own), len(other)) / np.array([len(own), len(other)])) ** evenness
    errors = weights[0] * (len(own) - np.searchsorted(own, places))
    errors += weights[1] * np.searchsorted(other, places)
    good = places[errors <= errors.min() * (1 + _TOLERANCE) + np.sqrt(errors.min() * weights.max())]
    return float(good[np.abs(good).argmin()])


def _one_sided_shift(margins: Array, furthest: float) -> float:
    """The move that takes in one class's examples, but for those past the next class's centre."""
    credible = margins[margins < _PARTWAY * furthest]
    return max(float(np.quantile(credible, _COVERED)), 0) if len(credible) else 0.0


def _handicap(
    distances: Array, labels: Array, painted: Array, classes: Classes, evenness: float
) -> Array:
    """Per-class costs that put each border between touching classes where its examples ask."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    n_classes = len(distances)
    # One cost per class can set as many borders as a tree has edges: take the closest pairs.
    apart = squared_distances(classes.centres.T, classes.centres, classes.metric)
    tree = minimum_spanning_tree(apart + 1e-6)
    rows, shifts = [np.ones(n_classes)], [0.0]
    for first, second in zip(*tree.nonzero(), strict=True):
        margins, shift = distances[first] - distances[second], 0.0
        if first in painted and second in painted:
            shift = _border_shift(margins[labels == first], margins[labels == second], evenness)
        elif first in painted:
            shift = _one_sided_shift(margins[labels == first], apart[first, second])
        elif second in painted:
            shift = -_one_sided_shift(-margins[labels == second], apart[second, first])
        rows.append(np.eye(n_classes)[second] - np.eye(n_classes)[first])
        shifts.append(shift)
    return np.asarray(np.linalg.solve(np.array(rows), np.array(shifts)))


def borders_of(fit: Fit, histogram: Rows) -> Borders:
    classes = fit.classes
    handicap = 0 if classes.handicap is None else classes.handicap
    return Borders(
        centres=fit.conditioning.scaling.to_image(classes.centres).tolist(),
        handicap=(handicap / _typical_gap(classes) + np.zeros(len(classes.centres))).tolist(),
        histogram=histogram,
    )


def _typical_gap(classes: Classes) -> float:
    return float(centre_gaps(classes.centres, classes.metric).mean()) or 1.0


def with_borders(fit: Fit, borders: Borders, centres: Array | None) -> Fit:
    """A fit with the borders of another image's, around its own classes or around `centres`."""
    classes = fit.classes
    if centres is not None:
        centres = fit.conditioning.scaling.to_scaled(centres)
        nearest = squared_distances(centres.T, classes.centres).argmin(axis=0)
        classes = replace(classes.reordered(nearest), centres=centres)
    handicap = np.array(borders.handicap) * _typical_gap(classes)
    return replace(fit, classes=replace(classes, handicap=handicap if handicap.any() else None))


def teach(fit: Fit, values: Array, labels: Array, costs: Array | None) -> Fit:
    """Adapt a fit to scaled `values`, (channels, count), whose labels count from 1.

    `costs` are a guide's, which has numbered the classes already.
    """
    painted = np.flatnonzero(np.bincount(labels)[1:])
    typical = np.array([np.median(values[:, labels == k + 1], axis=1) for k in painted], float)
    classes = _numbered(fit, painted, typical) if costs is None else fit.classes
    kept = sample_ranks(len(labels), _MOST_EXAMPLES)
    kept = np.union1d(kept, [np.argmax(labels == k + 1) for k in painted])
    say, evenness = (1, 0) if costs is None else (_SAY_BESIDE_ATLAS, _EVENNESS_IN_BRAINS)
    if costs is None:
        costs = squared_distances(values, classes.centres, classes.metric)
    handicap = say * _handicap(costs[:, kept], labels[kept] - 1, painted, classes, evenness)
    return replace(fit, classes=replace(classes, handicap=handicap if handicap.any() else None))
