"""Smooth fields over an image, as sums of products of Legendre polynomials."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from napari_fcm.core.kernels.compiler import kernel
from napari_fcm.core.kernels.maths import add_scaled, dot, fill
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box

# For each axis, the position in the whole image of each index. A block or a sample of the image
# has its own positions, and so shares the image's fields.
Positions = Sequence[Array]
_CACHED_POINTS = 2048  # All terms at so many points stay in the cache.


@kernel
def _products(rows: Array, weights: Array, out: Array, weighted: Array) -> None:
    for i in range(len(rows)):
        for n in range(weights.size):
            weighted[n] = weights[n] * rows[i, n]
        for j in range(i + 1):
            out[i, j] = out[j, i] = dot(weighted, rows[j])


@kernel
def _combine(factors: Array, rows: Array, out: Array) -> None:
    for i in range(len(out)):
        fill(out[i], np.float32(0))
        for j in range(len(rows)):
            add_scaled(rows[j], factors[i, j], out[i])


def combine(factors: Array, rows: Array) -> Array:
    """`factors @ rows`. BLAS would start its own threads, and round differently with each count."""
    out = np.empty((len(factors), rows.shape[1]), np.float32)
    _combine(np.ascontiguousarray(factors, np.float32), np.ascontiguousarray(rows), out)
    return out


def least_squares(design: Array, target: Array, weights: Array, ridge: Array | float) -> Array:
    """Weighted least squares. `ridge` is relative to the weight of the first term."""
    weights = weights.astype(np.float32)

    def piece(part: slice) -> Array:
        rows = np.vstack([design[:, part], target[part]], dtype=np.float32)
        out = np.empty((len(rows), len(rows)))
        _products(rows, weights[part], out, np.empty(rows.shape[1], np.float32))
        return out

    products = np.sum(parallel_map(piece, chunks(len(weights), _CACHED_POINTS)), axis=0)
    penalty = np.broadcast_to(ridge + 1e-6, len(design)) * max(products[0, 0], 1e-30)
    penalty[0] *= 1e-3
    return np.asarray(np.linalg.solve(products[:-1, :-1] + np.diag(penalty), products[:-1, -1]))


@dataclass(frozen=True)
class Basis:
    """Polynomials up to a total degree over a box, lowest degrees first."""

    spans: tuple[tuple[float, float], ...]
    powers: Array  # (terms, 3)

    @classmethod
    def over(cls, mask: Array, positions: Positions, degree: int) -> Basis:
        used = [axis[part] for axis, part in zip(positions, bounding_box(mask), strict=True)]
        return cls.along(used, degree)

    @classmethod
    def along(cls, used: Positions, degree: int) -> Basis:
        # A short axis cannot tell a high degree from the image's content.
        limits = [min(degree, (len(axis) + 3) // 6) for axis in used]
        powers = itertools.product(*(range(limit + 1) for limit in limits))
        kept = sorted((power for power in powers if sum(power) <= degree), key=sum)
        return cls(tuple((float(axis.min()), float(axis.max())) for axis in used), np.array(kept))

    @property
    def degrees(self) -> Array:
        return np.asarray(self.powers.sum(axis=1))

    def unit(self, positions: Positions) -> list[Array]:
        """Positions with the box at -1 to 1. Beyond it a field stays level."""
        return [
            np.clip(2 * (axis - low) / max(high - low, 1) - 1, -1, 1)
            for axis, (low, high) in zip(positions, self.spans, strict=True)
        ]

    def _tables(self, positions: Positions) -> list[Array]:
        degree = int(self.powers.max())
        return [legvander(axis, degree).T.astype(np.float32) for axis in self.unit(positions)]

    def at(self, positions: Positions, indices: Array, terms: int | None = None) -> Array:
        """Each term's values, (terms, points), at voxels given as (3, points) indices."""
        z, y, x = (t.take(i, axis=1) for t, i in zip(self._tables(positions), indices, strict=True))
        return np.array([z[a] * y[b] * x[c] for a, b, c in self.powers[:terms]])

    def evaluate(self, coefficients: Array, positions: Positions) -> Array:
        """The field over a whole grid."""
        z, y, x = self._tables(positions)
        cube = np.zeros((len(z),) * 3)
        cube[tuple(self.powers.T)] = coefficients
        per_row = np.einsum("zbc,by->zyc", np.einsum("abc,az->zbc", cube, z), y)
        return combine(per_row.reshape(-1, len(x)), x).reshape(*per_row.shape[:2], -1)
