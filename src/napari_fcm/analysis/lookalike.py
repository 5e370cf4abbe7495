"""Smart fix: the connected region that looks like the voxels a user pointed at."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_fcm.core.checks import as_spacing
from napari_fcm.core.errors import InputError
from napari_fcm.core.memory import require_memory
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood

_SMOOTHING = 0.45
_ALIKE = 2.5  # in units of the noise


def _touching(region: Array, seeds: tuple[Array, ...]) -> Array:
    parts = ndimage.label(region)[0]
    chosen = np.zeros(parts.max() + 1, bool)
    chosen[parts[seeds]] = True
    chosen[0] = False
    return np.asarray(chosen[parts])


def _within(shape: tuple[int, ...], seeds: Array, steps: Array, radius: float) -> Array:
    if len(seeds) == 1:
        grids = zip(np.indices(shape, sparse=True), seeds[0], steps, strict=True)
        return np.asarray(sum(((axis - at) * step) ** 2 for axis, at, step in grids) <= radius**2)
    away = np.ones(shape, bool)
    away[tuple(seeds.T)] = False
    return np.asarray(ndimage.distance_transform_edt(away, steps) <= radius)


def _difference(patch: Array, seeds: Array, neighbourhood: Neighbourhood) -> Array:
    """Each voxel's distance from the seeds' value, in units of the smoothed noise."""
    squares = np.zeros(patch.shape[1:], np.float32)
    window = 2 * np.array(neighbourhood.radii(1)) + 1
    sigma = _SMOOTHING / np.maximum(neighbourhood.steps, 1)
    impulse = np.pad(np.ones((1,) * len(sigma)), 3)
    response = ndimage.gaussian_filter(impulse, sigma)
    noise_kept = np.linalg.norm(response) / (np.linalg.norm(impulse - response) + 1e-9)
    for channel in patch:
        smooth = ndimage.gaussian_filter(channel, sigma)
        rough = ndimage.uniform_filter(smooth, window)
        # What the smoothing removed tells the noise; a noise-free image falls back on its range.
        removed = 1.48 * np.median(np.abs(channel - smooth).ravel()[::3])
        noise = max(removed * noise_kept, 0.005 * np.ptp(smooth), 1e-30)
        squares += np.square((smooth - np.median(rough[tuple(seeds.T)])) / noise)
    return np.asarray(np.sqrt(squares / len(patch)))


def similar_region(
    image: Any,
    seeds: ArrayLike,
    radius: float,
    spacing: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
) -> tuple[Array, ...]:
    """The voxels connected to `seeds` that look like them, within `radius`, up to the edges.

    Parameters
    ----------
    image : array
    seeds : array of shape (axes,) or (count, axes)
        The indices of a click or a stroke.
    radius : float
        In the unit of `spacing`.

    Returns
    -------
    indices : tuple of arrays
        Use as `fixes[indices] = label`.
    """
    channels = image[None] if channel_axis is None else np.moveaxis(image, channel_axis, 0)
    shape = channels.shape[1:]
    points = np.rint(np.atleast_2d(seeds)).astype(np.intp)
    if points.shape[1] != len(shape) or ((points < 0) | (points >= shape)).any() or not radius > 0:
        raise InputError(f"Seeds must be indices into an image of shape {shape}, radius above 0.")
    steps = np.array(as_spacing(spacing, len(shape)))
    reach = np.minimum(radius / steps, shape).astype(int) + 3
    low = np.maximum(points.min(axis=0) - reach, 0)
    high = points.max(axis=0) + reach + 1
    patch = channels[(slice(None), *map(slice, low, high, strict=True))]
    require_memory(40 * patch.size, "A smart fix of this radius", "Use a smaller radius.")
    patch = np.nan_to_num(np.asarray(patch, np.float32), posinf=0, neginf=0)
    points = points - low
    neighbourhood, at = Neighbourhood.of(shape, steps.tolist()), tuple(points.T)
    difference = _difference(patch, points, neighbourhood)
    near = _within(patch.shape[1:], points, steps, radius)
    cross = ndimage.generate_binary_structure(len(shape), 1)
    cross = cross[tuple(slice(None) if r else slice(1, 2) for r in neighbourhood.radii(1))]

    def grown(tolerance: float) -> Array:
        alike = difference <= tolerance
        # A border between two other classes passes through every value between theirs, but is thin.
        core = ndimage.binary_erosion(alike, cross, border_value=1) & near
        alike &= near
        clicked = np.zeros_like(alike)
        clicked[at] = True
        core = _touching(core, np.nonzero(ndimage.binary_dilation(clicked, cross, 2, alike)))
        region = (
            ndimage.binary_dilation(core, cross, 2, alike) if core.any() else _touching(alike, at)
        )
        return np.asarray(region | clicked)

    region = grown(_ALIKE)
    inner = ndimage.binary_dilation(region, cross)
    surround = difference[ndimage.binary_dilation(inner, cross, 2) & ~inner & (difference > _ALIKE)]
    if surround.size:  # An edge lies halfway to what is beyond it.
        region = grown(max(float(np.median(surround)) / 2, 2))
    return tuple(axis + start for axis, start in zip(np.nonzero(region), low, strict=True))
