"""Local contrast: bright objects on a dark, uneven background, each scaled to about 1."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.smoothing import (
    box,
    box_maximum,
    box_mean,
    box_minimum,
    gaussian,
    per_axis,
    steepness,
)
from napari_fcm.core.conditioning.polynomial import Basis, Positions, combine, least_squares
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood, locate, sample_ranks

_SAMPLE = 20_000
_DEGREE = 4
_BACKGROUND_QUANTILE = 0.1
_LARGEST_RADIUS = 16
_NOISE_KEPT = 0.4  # by the smoothing, against what it removes
_NOISE_MARGIN = 8  # an object is at least this many times the smoothed noise
# Below this share of the local peak is background, haze included, and above that it is object.
_BORDER = (0.23, 0.67)
_DIMMEST = 0.65  # of the typical object: no local peak counts as lower
_THICKEST_HAZE = 0.4
# Noise alone has nothing in common with itself this many voxels away, and no peak far above those
# of a Gaussian, or of its own voxels shuffled.
_APART, _UNRELATED, _GAUSSIAN_PEAK, _SHUFFLED_PEAK = 6, 0.05, 6, 1.4
_ABOVE_NOISE = 1.2  # in such an image, an object would have to start this far above its peak


def _background(
    image: Array, mask: Array, basis: Basis, positions: Positions
) -> tuple[Array, float]:
    """A smooth surface under the image, by quantile regression, and the noise around it."""
    flat = locate(mask, sample_ranks(int(np.count_nonzero(mask)), _SAMPLE))
    indices = np.array(np.unravel_index(flat, mask.shape))
    design, values = basis.at(positions, indices), image[tuple(indices)]
    above = values - np.quantile(values, _BACKGROUND_QUANTILE)
    # Curved terms are restrained, or the surface would rise into a large object.
    ridge = 2e-4 * (basis.degrees > 1)
    for _ in range(10):
        side = np.where(above > 0, _BACKGROUND_QUANTILE, 1 - _BACKGROUND_QUANTILE)
        weights = side / (np.abs(above) + 0.02 * values.std() + 1e-12)
        coefficients = least_squares(design, values, weights, ridge)
        above = values - combine(coefficients[None], design)[0]
    return coefficients, float(np.quantile(above, 0.3) - np.quantile(above, 0.03)) / 1.36


def _padding(image: Array, mask: Array) -> float | None:
    """The value of a blank border, as stitching leaves, if it lies clearly below the background."""
    values = image[mask]
    lowest = values.min()
    rest = values[values > lowest][::7]
    if not 0.5 * len(values) < 7 * len(rest) < 0.995 * len(values):
        return None
    darkest, dark = np.quantile(rest, [0.01, 0.2])
    return float(lowest) if darkest - lowest > 2 * (dark - darkest) else None


def _is_noise(raw: Array, smooth: Array, mask: Array, neighbourhood: Neighbourhood) -> bool:
    """Given an image less its background, before and after the smoothing."""
    if min(mask.shape[-1] / _APART, np.count_nonzero(mask) / _APART**2) < 5:
        return False
    values = smooth[mask]
    middle, spread = values.mean(), values.std()
    centred = (smooth - middle) * mask
    related = float((centred[..., _APART:] * centred[..., :-_APART]).sum()) / len(values)
    if abs(related) >= (_UNRELATED + 10 / np.sqrt(len(values))) * spread**2:
        return False
    shuffled = np.zeros_like(raw)
    shuffled[mask] = np.random.default_rng(0).permutation(raw[mask])
    by_chance = gaussian(shuffled, mask, per_axis(1, neighbourhood))[mask].max() - middle
    return bool(values.max() - middle <= max(_GAUSSIAN_PEAK * spread, _SHUFFLED_PEAK * by_chance))


def _settle(bright: Array, edge: float, lowest: float) -> float:
    """The nearest threshold that is half the median of what lies above it. `bright` is sorted."""
    for _ in range(50):
        # With a float64 to look for, NumPy would convert the whole array first.
        first = np.searchsorted(bright, bright.dtype.type(edge))
        edge = max(float(bright[(first + len(bright) - 1) // 2]) / 2, lowest)
    return edge


def _object_count(objects: Array) -> float:
    """The number of objects, where specks count for next to nothing."""
    sizes = np.bincount(ndimage.label(objects)[0].ravel())[1:].astype(float)
    return float(sizes.sum() ** 2 / max(np.square(sizes).sum(), 1))


def _typical_object(
    signal: Array, mask: Array, neighbourhood: Neighbourhood, least: float
) -> tuple[float, float]:
    """The median brightness and the radius of objects that end at half that brightness.

    Haze and a rare very bright object each offer another such brightness. The search comes down
    from the value on the steepest edges, and goes further only if that shows many more objects.
    """
    values = signal[mask]
    weights = np.square(np.square(steepness(signal, neighbourhood)[mask], dtype=np.float64))
    if not weights.any() or not values.any():
        return 0, 1
    edge = float(np.average(values, weights=weights))
    bright = np.sort(values[values > edge / 100])
    steepest, edge = edge, _settle(bright, edge, least / 2)
    if edge == least / 2:  # Point-like spots have no typical brightness, and lead into the noise.
        return 2 * max(edge, steepest / 8), 2
    lower = _settle(bright, edge / 4, least / 2)
    distinct = least / 2 < lower < edge / 1.5
    if distinct and _object_count(signal > lower) > 2 * _object_count(signal > edge):
        edge = lower
    level, objects = 2 * edge, signal > edge
    axes = [
        axis for axis in range(3) if np.isfinite(neighbourhood.steps[axis]) and mask.shape[axis] > 1
    ]
    faces = sum(
        np.count_nonzero(np.diff(objects, axis=axis)) / neighbourhood.steps[axis] for axis in axes
    )
    radius = 1.4 * len(axes) * np.count_nonzero(objects) / max(faces, 1)
    return level, float(np.clip(radius, 1, _LARGEST_RADIUS))


@dataclass(frozen=True)
class LocalContrast:
    basis: Basis
    background: Array
    level: float
    radius: float
    padding: float | None
    is_empty: bool = False  # whether the image was noise alone

    @staticmethod
    def _smoothed(image: Array, mask: Array, neighbourhood: Neighbourhood) -> Array:
        return gaussian(image, mask, per_axis(1, neighbourhood))

    @classmethod
    def measure(
        cls, image: Array, mask: Array, neighbourhood: Neighbourhood, positions: Positions
    ) -> LocalContrast:
        padding = _padding(image, mask)
        mask = mask if padding is None else mask & (image != padding)
        smooth = cls._smoothed(image, mask, neighbourhood)
        basis = Basis.over(mask, positions, _DEGREE)
        background, noise = _background(smooth, mask, basis, positions)
        surface = basis.evaluate(background, positions)
        signal = np.maximum(smooth - surface, 0) * mask
        if _is_noise(image - surface, smooth - surface, mask, neighbourhood):
            beyond_all = max(float(signal.max()), 1e-3) * _ABOVE_NOISE / (_BORDER[0] * _DIMMEST)
            return cls(basis, background, beyond_all, 2, padding, is_empty=True)
        # Sparse counts have no spread on their dark side, but smoothing still removes much of them.
        noise = max(
            noise, _NOISE_KEPT * float(np.quantile(np.abs(image - smooth)[mask][::5], 0.68))
        )
        least = max(_NOISE_MARGIN * noise, 1e-3)
        level, radius = _typical_object(signal, mask, neighbourhood, least)
        return cls(basis, background, max(level, least), radius, padding)

    @property
    def reach(self) -> int:
        return round(5 * self.radius) + 5

    def apply(
        self, image: Array, mask: Array, neighbourhood: Neighbourhood, positions: Positions
    ) -> Array:
        mask = mask if self.padding is None else mask & (image != self.padding)
        signal = self._smoothed(image, mask, neighbourhood) - self.basis.evaluate(
            self.background, positions
        )
        signal = np.maximum(signal, 0) * mask
        nearby = box_mean(signal, box(0.5 * self.radius, neighbourhood))
        wide = box(2 * self.radius, neighbourhood)
        haze = box_maximum(box_minimum(nearby, wide), wide)
        # An object wider than the opening must not count as its own haze.
        haze = np.minimum(haze, _THICKEST_HAZE * self.level)
        peak = box_maximum(nearby - haze, box(0.3 * self.radius, neighbourhood))
        peak = box_mean(peak, box(0.15 * self.radius, neighbourhood))
        share = (signal - haze) / np.maximum(peak, _DIMMEST * self.level)
        low, high = _BORDER
        return np.asarray(np.clip((share - low) / (high - low), 0, 1))
