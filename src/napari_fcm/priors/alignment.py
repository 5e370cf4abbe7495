"""A placed head, resampled into the atlas's box, where it is compared with the atlas."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from napari_fcm.core.conditioning.polynomial import Basis
from napari_fcm.core.types import Array
from napari_fcm.priors import atlas as atlases
from napari_fcm.priors.appearance import LOG_GAIN_LIMIT, Appearance
from napari_fcm.priors.atlas import BOX_ORIGIN, BOX_SHAPE, folded
from napari_fcm.priors.head import Head
from napari_fcm.priors.maps import blurred, sample, stretch, transformed
from napari_fcm.priors.placement import BINS, binned, likelihoods_from
from napari_fcm.priors.structures import GROUPS, MAIN

_NEAR, DEEP = 0.05, 0.6  # of `Atlas.nearness`: at the scalp, and some 5 mm into the brain
_PRESENT = np.float32(0.01)  # the least measured share that a value is divided by
_MIXING_DOUBT = np.float32(0.15)  # the share of a mixture's variance that counts against it
_FILL_VARIANCE = np.float32(0.05)  # Stripping is never exact.
# The mask is where the blurred posterior of brain is above a level. Outer CSF counts for less,
# since only the prior parts it from the skull.
_OUTER_CSF_SAY, _MASK_BLUR, MASK_LEVEL = 0.33, 1.9, 0.27
_HISTOGRAM_ROUNDS = 2
_HISTOGRAM_RANGE = 1.6  # times the brightest tissue
_HISTOGRAM_STRIDE = 7
_BRAIN_GROUPS = [GROUPS.index(name) for name in ("fluid", "grey", "white")]


@dataclass(frozen=True)
class Zone:
    """The voxels of the box that lie in or near the skull."""

    flat: Array  # their indices in the box
    points: Array  # their places in the atlas
    tissue: Array  # the prior of grey or white matter
    nearness: Array

    def in_box(self, rows: Array) -> Array:
        box = np.zeros((len(rows), *BOX_SHAPE), np.float32)
        for row, out in zip(rows, box.reshape(len(rows), -1), strict=True):
            out[self.flat] = row
        return box


@cache
def zone() -> Zone:
    atlas = atlases.load()
    corner = BOX_ORIGIN.astype(int)
    columns = np.abs(np.arange(BOX_SHAPE[2]) + BOX_ORIGIN[2]).astype(int)
    near = atlas.nearness[0, corner[0] :, corner[1] :] > _NEAR
    flat = np.flatnonzero(near[: BOX_SHAPE[0], : BOX_SHAPE[1], columns])
    points = transformed(stretch(1, BOX_ORIGIN), np.array(np.unravel_index(flat, BOX_SHAPE)))
    return Zone(
        flat, points, *(sample(each, folded(points))[0] for each in (atlas.tissue, atlas.nearness))
    )


def template(looks: Appearance, blur: float) -> tuple[Array, Array]:
    """What the scan would show on the atlas's grid, and the variance of that.

    The first map is the share that is measured, and the others are the channels.
    """
    count, present = len(looks.centres), 1 - looks.filled + 2 * _PRESENT
    squares = _MIXING_DOUBT * looks.centres**2 + looks.variances
    sums = atlases.load().mixed(np.vstack([present, present * looks.centres, present * squares]))
    if blur:
        sums = blurred(sums, blur)
    sums[1:] /= np.maximum(sums[0], _PRESENT)
    mean, variance = sums[: count + 1], np.empty_like(sums[: count + 1])
    variance[0] = np.abs(mean[0] * (1 - mean[0])) + _FILL_VARIANCE
    variance[1:] = np.maximum(sums[count + 1 :] - _MIXING_DOUBT * mean[1:] ** 2, np.float32(1e-6))
    return mean, variance


class Aligned:
    """A head's block means at the voxels of the zone."""

    def __init__(self, head: Head, affine: Array) -> None:
        shape = np.array(head.blocks.shape[1:])
        self._at = transformed(np.linalg.inv(affine @ head.from_blocks), zone().points)
        self._positions = [
            np.arange(size) * factor + (factor - 1) / 2
            for size, factor in zip(shape, head.factors, strict=True)
        ]
        self.seen = ((self._at > -0.5) & (self._at < shape[:, None] - 0.5)).all(axis=0)
        rows = sample(head.blocks, self._at)
        self.known, self._values = rows[0], rows[1:] / np.maximum(rows[0], _PRESENT)

    def weights(self) -> Array:
        """In the box, for each map of `template`."""
        measured = self.seen * self.known**2
        return zone().in_box(np.array([self.seen, *[measured] * len(self._values)]))

    def corrected(self, basis: Basis, looks: Appearance) -> Array:
        """Rows like the maps of `template`, without the gain."""
        fields = np.array([basis.evaluate(row, self._positions) for row in looks.log_gain])
        log_gain = sample(fields, self._at).clip(-LOG_GAIN_LIMIT, LOG_GAIN_LIMIT)
        return np.vstack([self.known, self._values * np.exp(-log_gain)])

    def brain(self, corrected: Array, looks: Appearance, warped: Array) -> Array:
        """A smooth map in the box, which is above `MASK_LEVEL` in the brain mask."""
        priors = sample(atlases.load().groups, warped)
        top = _HISTOGRAM_RANGE * max(float(looks.centres[0, MAIN].max()), 0.01)
        bins = binned(corrected[0], corrected[1], top)
        few = np.flatnonzero(self.seen)[::_HISTOGRAM_STRIDE]
        shares = few_priors = priors[:, few]
        for _ in range(_HISTOGRAM_ROUNDS):
            counts = np.array([np.bincount(bins[few], row, BINS) for row in shares])
            likelihoods = np.ascontiguousarray(likelihoods_from(counts.T).T)
            shares = few_priors * likelihoods[:, bins[few]]
            shares /= shares.sum(axis=0) + np.float32(1e-20)
        priors *= likelihoods.take(bins, axis=1)
        brain = priors[_BRAIN_GROUPS].sum(axis=0) + _OUTER_CSF_SAY * priors[GROUPS.index("outer")]
        brain /= priors.sum(axis=0) + np.float32(1e-20)
        brain[zone().nearness > DEEP] = 1
        smooth = blurred(zone().in_box(brain[None]), _MASK_BLUR)
        # What the brain encloses is part of it, however unlike the atlas.
        outside = ndimage.label(smooth[0] < MASK_LEVEL)[0]
        smooth[0][(outside > 0) & (outside != outside[0, 0, 0])] = 1
        return smooth
