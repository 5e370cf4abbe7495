"""Parting a mask into objects, at its necks and at the image's valleys."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.smoothing import blurred
from napari_fcm.core.types import Array

# Lengths are in radii of the typical object, so that no size has to be entered.
_SMOOTHING = 0.15  # of the depth in the mask
_VALLEY_SCALE, _VALLEY_WEIGHT = 0.45, 6
_DIMMEST = 0.3  # of the typical brightness; relative changes below it are mostly noise
_NECK = 0.06  # two peaks are two objects if the pass lies this share of the smaller's radius lower
_ROUGHNESS = 0.25  # voxels; the grid alone makes passes that deep
_WAIST, _WAIST_OF_RADIUS = 0.06, 0.006  # the least narrowing that shows a neck, in voxels
_SHADE, _STEP = 0.02, 0.15  # in the log of the brightness
# Of the typical object's size: a part below this belongs to its neighbour, a hole is no neck, and
# a speck is no object.
_SMALLEST_PART, _LARGEST_HOLE, _SPECK = 0.15, 0.3, 0.04


def _typical(values: Array, sizes: Array) -> float:
    """The median, but for specks."""
    return float(np.quantile(values, 0.5, weights=np.sqrt(sizes), method="inverted_cdf"))


def _brightness(channels: Array, mask: Array) -> Array | None:
    """The channels as one in which the surroundings are 0 and the objects typically 1."""
    if mask.all():
        return None
    total, weight = np.zeros(mask.shape, np.float32), 0.0
    for channel in channels:
        finite = np.isfinite(channel)
        inside, outside = (channel[where & finite][::7].astype(float) for where in (mask, ~mask))
        if len(inside) and len(outside) and (gap := np.median(inside) - np.median(outside)):
            clearness = gap**2 / (gap**2 + inside.var() + outside.var())
            total += clearness * np.where(finite, (channel - np.median(outside)) / gap, 1)
            weight += clearness
    return total / np.float32(weight) if weight else None


def _reliefs(depth: Array, brightness: Array | None, radius: float, steps: Array) -> Array:
    """The height that is flooded; the depth in the mask; and the log of the brightness."""
    reliefs, fine = np.zeros((3, *depth.shape), np.float32), max(_SMOOTHING * radius, 0.7) / steps
    reliefs[:2] = blurred(depth, fine)
    if brightness is not None:
        level = np.log(np.maximum(brightness, 0) + np.float32(_DIMMEST))
        # This is above 0 in an object and below 0 between two, whatever their brightness.
        sigma = _VALLEY_SCALE * radius / steps
        ridges = blurred(level, sigma) - blurred(level, 1.6 * sigma)
        reliefs[0] += np.float32(_VALLEY_WEIGHT * radius) * ridges
        reliefs[2] = blurred(level, fine)
    return reliefs


def _are_two(first: Array, second: Array, between: Array) -> bool:
    """Given the reliefs' peaks in two basins. The ends of a long object are peaks too, so there
    must also be a neck, a darker line or a step in brightness."""
    lower = np.minimum(first, second)
    drop, neck, shade = lower - between
    if drop < max(_NECK * lower[1], _ROUGHNESS):
        return False
    return bool(
        neck > _WAIST + _WAIST_OF_RADIUS * lower[1]
        or shade > _SHADE
        or abs(first[2] - second[2]) > _STEP
    )


def _passes(basins: Array, reliefs: Array) -> list[tuple[int, int, Array]]:
    """Adjacent basins, with the highest that each relief gets between them; by the first's."""
    pairs, levels = [], []
    for axis in range(basins.ndim):
        own, heights = np.moveaxis(basins, axis, 0), np.moveaxis(reliefs, axis + 1, 1)
        border = (own[1:] != own[:-1]) & (own[1:] > 0) & (own[:-1] > 0)
        levels.append(np.minimum(heights[:, 1:][:, border], heights[:, :-1][:, border]))
        pairs.append(np.sort([own[1:][border], own[:-1][border]], axis=0))
    adjacent, numbers = np.unique(np.hstack(pairs), axis=1, return_inverse=True)
    highest = np.array([_highest(numbers, each) for each in np.hstack(levels)]).T
    return [
        (*adjacent[:, k].tolist(), highest[k]) for k in np.argsort(-highest[:, 0], kind="stable")
    ]


def _highest(basins: Array, values: Array) -> Array:
    peaks = np.full(basins.max(initial=-1) + 1, -np.inf, values.dtype)
    np.maximum.at(peaks, basins.ravel(), values.ravel())
    return peaks


def parted(mask: Array, channels: Array, spacing: Sequence[float]) -> Array:
    """One number for each object of a mask with no axis of length 1. There may be no channels."""
    from scipy.cluster.hierarchy import DisjointSet
    from skimage import morphology, segmentation

    steps = np.array(spacing) / min(spacing)
    parts, count = ndimage.label(mask)
    if not count or mask.all():
        return np.asarray(parts, np.int32)
    sizes = np.bincount(parts.ravel())[1:]
    largest = int(_LARGEST_HOLE * _typical(sizes, sizes))
    solid = morphology.remove_small_holes(mask, max_size=largest)
    depth = ndimage.distance_transform_edt(solid, steps).astype(np.float32)
    radius = _typical(_highest(parts, depth)[1:], sizes)
    reliefs = _reliefs(depth, _brightness(channels, mask), radius, steps)
    basins = segmentation.watershed(-np.where(solid, reliefs[0], reliefs[0].min() - 1), mask=solid)
    peaks = np.array([_highest(basins, each) for each in reliefs]).T
    voxels, passes = np.bincount(basins.ravel()).tolist(), _passes(basins, reliefs)
    sets = DisjointSet(range(len(peaks)))

    def join(first: int, second: int) -> None:
        sets.merge(first, second)
        peaks[sets[first]] = np.maximum(peaks[first], peaks[second])
        voxels[sets[first]] = voxels[first] + voxels[second]

    for *pair, levels in passes:
        first, second = (sets[each] for each in pair)
        if first != second and not _are_two(peaks[first], peaks[second], levels):
            join(first, second)
    whole = np.array([voxels[k] for k in range(1, len(peaks)) if sets[k] == k])
    usual = _typical(whole, whole)
    for *pair, _ in passes:
        first, second = (sets[each] for each in pair)
        if first != second and min(voxels[first], voxels[second]) < _SMALLEST_PART * usual:
            join(first, second)
    roots = np.array(
        [sets[k] * (voxels[sets[k]] >= _SPECK * usual) for k in range(len(peaks))], np.int32
    )
    return np.asarray(segmentation.relabel_sequential(roots[basins] * mask)[0], np.int32)


def split(whole: Array, seeds: Array, spacing: Sequence[float]) -> Array:
    """Which voxels of one object go with the second of two `seeds`, of shape (2, axes)."""
    from skimage import segmentation

    depth = ndimage.distance_transform_edt(np.pad(whole, 1), spacing)[(slice(1, -1),) * whole.ndim]
    places = np.moveaxis(np.indices(whole.shape), 0, -1)
    first, second = (np.linalg.norm((places - seed) * spacing, axis=-1) for seed in seeds)
    # Each seed keeps what is much nearer to it. Between those, a neck decides, or else the middle.
    markers = (2 * first < second) + 2 * (2 * second < first)
    relief = -depth - np.abs(first - second) / 4
    return np.asarray(segmentation.watershed(relief, markers * whole, mask=whole) == 2)
