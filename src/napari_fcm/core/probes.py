"""A sample of voxels whose neighbours can be read, for estimates that need no full pass."""

import numpy as np

from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Voxels, locate, sample_ranks, unpack

_BLANK_WEIGHT = 0.005  # a blank surround is flat, but sets a centre only if nothing else does


class Probes:
    def __init__(self, voxels: Voxels, size: int) -> None:
        self._mask = voxels.mask
        self._dense = unpack(voxels.values, voxels.mask).reshape(len(voxels.values), -1)
        self._flat = locate(voxels.mask, sample_ranks(voxels.count, size))
        self.positions = np.array(np.unravel_index(self._flat, voxels.mask.shape))
        self.values: Array = self._dense[:, self._flat]
        # The axes along which voxels have neighbours, finest first.
        steps, radii = voxels.neighbourhood.steps, voxels.neighbourhood.radii(1)
        self.axes = sorted((axis for axis in (2, 1, 0) if radii[axis]), key=lambda a: steps[a])

    def around(self, axes: list[int], steps: Array) -> tuple[Array, Array]:
        """Read the neighbours at `steps`, of shape (taps, axes).

        Returns their values, (channels, taps, probes), and which probes have all of them.
        """
        shape = self._mask.shape
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        flat = np.clip(self._flat + (steps @ strides[axes])[:, None], 0, self._mask.size - 1)
        whole = self._mask.reshape(-1)[flat].all(axis=0)
        for axis, reach in zip(axes, np.abs(steps).max(axis=0, initial=0), strict=True):
            at = self.positions[axis]
            whole &= (at >= reach) & (at < shape[axis] - reach)
        return self._dense.take(flat, axis=1), whole

    def textured(self, around: Array, whole: Array) -> Array:
        """`whole` without a blank surround, such as a CT's padding, which has no noise to show."""
        blank = (around == self.values.min(axis=1)[:, None, None]).all(axis=(0, 1))
        rest: Array = whole & ~blank
        return rest if rest.sum() > 0.25 * whole.sum() else whole

    def flatness(self) -> Array:
        """Weights that are near 1 inside uniform regions, and near 0 on borders."""
        unit = np.eye(len(self.axes), dtype=np.intp)
        around, whole = self.around(self.axes, np.vstack([unit, -unit]))
        if whole.sum() < 100:
            return np.ones(len(whole))
        steps = np.square(around - self.values[:, None]).sum(axis=(0, 1), dtype=np.float64)
        textured = self.textured(around, whole)
        counted = np.where(textured, 1, _BLANK_WEIGHT * whole)
        weights: Array = counted / (1 + steps / max(np.median(steps[textured]), 1e-6)) ** 2
        return weights


def resample(weights: Array, size: int) -> Array:
    """Indices, each as often as its weight asks: a weighted sample that needs no weights."""
    totals = np.cumsum(weights)
    return np.asarray(np.searchsorted(totals, (np.arange(size) + 0.5) / size * totals[-1]))
