"""The one iteration loop, and the centre steps that it can take."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from napari_fcm.core.settings import Settings
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.types import Array, Job, Progress

_FLATTEST_CLASS = 1e-5  # the smallest ratio of a covariance's eigenvalues; keeps it invertible

# Gives the next classes from the present ones and their weighted moments.
Update = Callable[[Classes, Array], Classes]


def weighted_means(classes: Classes, sums: Array) -> Classes:
    """The usual centre step. A class that nothing pulls on stays where it is."""
    mass = np.maximum(sums[:, 0, :1], 1e-300)
    shift = sums[:, 0, 1:] / mass
    moved = replace(classes, centres=classes.centres.astype(np.float32) + shift)
    if classes.metric is None:
        return moved
    covariance = sums[:, 1:, 1:] / mass[:, None] - shift[:, :, None] * shift[:, None]
    spreads, axes = np.linalg.eigh(covariance)
    spreads = np.maximum(spreads, np.maximum(spreads[:, -1:] * _FLATTEST_CLASS, 1e-14))
    volume = np.exp(np.log(spreads).mean(axis=1, keepdims=True))
    return replace(moved, metric=np.sqrt(volume / spreads)[:, :, None] * axes.transpose(0, 2, 1))


def hold_still(classes: Classes, sums: Array) -> Classes:
    return classes


def iterate(
    sweeper: Sweeper, classes: Classes, settings: Settings, update: Update, stage: str
) -> Job[tuple[Classes, tuple[float, ...], bool]]:
    """Alternate memberships and centres until `settings.stop` changes by less than `tol`.

    Returns the classes, each iteration's objective in scaled units, and whether they converged.
    """
    objectives: list[float] = []
    for iteration in range(1, settings.max_iter + 1):
        change, objective, sums = sweeper.step(classes)
        previous, classes = classes, update(classes, sums)
        if settings.stop == "centers":
            change = float(np.abs(classes.centres - previous.centres).max())
        elif settings.stop == "objective":
            change = abs(objectives[-1] - objective) / max(objective, 1e-20) if objectives else 1
        objectives.append(objective)
        yield Progress(stage, iteration, settings.max_iter, change)
        if change < settings.tol:
            break
    return classes, tuple(objectives), change < settings.tol
