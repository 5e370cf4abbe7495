"""Distances to centres, in NumPy."""

import numpy as np

from napari_fcm.core.types import Array


def squared_distances(points: Array, centres: Array, metric: Array | None = None) -> Array:
    """Distances, (classes, count), for small samples. The kernels serve whole images."""
    steps = points[None] - centres[:, :, None].astype(points.dtype)
    if metric is not None:
        steps = np.einsum("kij,kjn->kin", metric, steps)
    distances: Array = np.einsum("kcn,kcn->kn", steps, steps)
    return distances


def centre_gaps(centres: Array, metric: Array | None = None) -> Array:
    """Each centre's squared distance to the nearest other one."""
    distances = squared_distances(centres.T, centres, metric)
    np.fill_diagonal(distances, np.inf)
    gaps: Array = np.maximum(distances.min(axis=1), 1e-12)
    return gaps
