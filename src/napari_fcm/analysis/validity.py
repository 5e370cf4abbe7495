"""Indices of how well a partition fits a sample."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import sample_ranks

_SILHOUETTE_SAMPLE = 1000  # the index compares all pairs


@dataclass(frozen=True)
class Validity:
    n_classes: int
    objective: float
    partition_coefficient: float
    partition_entropy: float
    xie_beni: float
    fuzzy_silhouette: float


def fuzzy_silhouette(points: Array, u: Array) -> float:
    """Campello and Hruschka's index: silhouettes, weighted by the lead of the first membership."""
    labels, each = u.argmax(axis=0), np.arange(u.shape[1])
    between = np.sqrt(squared_distances(points, points.T))
    sizes = np.bincount(labels, minlength=len(u))
    totals = np.array([between[labels == k].sum(axis=0, dtype=float) for k in range(len(u))])
    own = totals[labels, each] / np.maximum(sizes[labels] - 1, 1)
    means = np.where(sizes[:, None] > 0, totals / np.maximum(sizes, 1)[:, None], np.inf)
    means[labels, each] = np.inf
    other = means.min(axis=0)
    if not np.isfinite(other).all():
        return 0
    silhouettes = (other - own) / np.maximum(np.maximum(own, other), 1e-12) * (sizes[labels] > 1)
    second, first = np.sort(u, axis=0)[-2:]
    return float(np.average(silhouettes, weights=first - second + 1e-12))


def validity(points: Array, u: Array, centres: Array, m: float) -> Validity:
    """`points` is (channels, count) and `u` is (classes, count). The objective is per point."""
    objective = float(
        (u.astype(float) ** m * squared_distances(points, centres)).sum(axis=0).mean()
    )
    few = sample_ranks(points.shape[1], _SILHOUETTE_SAMPLE)
    return Validity(
        len(u),
        objective,
        float(np.square(u).sum(axis=0).mean()),
        float(-(u * np.log(np.maximum(u, 1e-30))).sum(axis=0).mean()),
        objective / float(centre_gaps(centres).min()),
        fuzzy_silhouette(points[:, few], u[:, few]),
    )
