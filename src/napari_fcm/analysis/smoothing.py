"""SciPy's separable filters: on all cores, and kept from seeing anything outside the mask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from napari_fcm.core.layout import Neighbourhood
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array

_PIECE = 1 << 18


def per_axis(length: float, grid: Neighbourhood) -> Array:
    """A length in voxels along each axis."""
    return length / np.maximum(grid.steps, 1)


def box(radius: float, grid: Neighbourhood) -> Array:
    return np.asarray(2 * np.round(per_axis(radius, grid)).astype(int) + 1)


def _separably(filter1d: Callable[..., object], image: Array, sizes: Any, idle: float) -> Array:
    """Filter along each axis in turn. Lines are independent, so threads share them out."""
    out = image.copy()
    for axis, size in enumerate(np.asarray(sizes).tolist()):
        if size != idle:
            lines = np.moveaxis(out[None], axis + 1, -1)
            lines = np.moveaxis(lines, int(np.argmax(lines.shape[:-1])), 0)
            parts = chunks(len(lines), max(16, _PIECE * len(lines) // lines.size))
            parallel_map(partial(_in_place, filter1d, size), [lines[part] for part in parts])
    return out


def _in_place(filter1d: Callable[..., object], size: float, lines: Array) -> None:
    filter1d(lines, size, output=lines)


def blurred(image: Array, sigma: Any, truncate: float = 3) -> Array:
    return _separably(partial(ndimage.gaussian_filter1d, truncate=truncate), image, sigma, 0)


def box_mean(image: Array, size: Any) -> Array:
    return _separably(ndimage.uniform_filter1d, image, size, 1)


def box_minimum(image: Array, size: Any) -> Array:
    return _separably(ndimage.minimum_filter1d, image, size, 1)


def box_maximum(image: Array, size: Any) -> Array:
    return _separably(ndimage.maximum_filter1d, image, size, 1)


def gaussian(image: Array, mask: Array, sigma: Array, empty: float = 0) -> Array:
    """The mean of the masked voxels, with Gaussian weights; `empty` where none is near."""
    if mask.all():
        return blurred(image, sigma)
    total, weight = (
        blurred(np.where(mask, part, np.float32(0)), sigma) for part in (image, np.float32(1))
    )
    return np.asarray(np.divide(total, weight, out=np.full_like(total, empty), where=weight > 1e-6))


def extended(image: Array, mask: Array, sigma: Array, empty: float) -> Array:
    """Continue the image smoothly past the mask, for filters that know no masks."""
    return image if mask.all() else np.where(mask, image, gaussian(image, mask, sigma, empty))
