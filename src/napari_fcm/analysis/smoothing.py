"""SciPy's filters, kept from seeing anything outside the mask."""

import numpy as np
from scipy import ndimage

from napari_fcm.core.layout import Neighbourhood
from napari_fcm.core.types import Array


def per_axis(length: float, grid: Neighbourhood) -> Array:
    """A length in voxels along each axis."""
    return length / np.maximum(grid.steps, 1)


def box(radius: float, grid: Neighbourhood) -> Array:
    return np.asarray(2 * np.round(per_axis(radius, grid)).astype(int) + 1)


def gaussian(image: Array, mask: Array, sigma: Array, empty: float = 0) -> Array:
    """The mean of the masked voxels, with Gaussian weights; `empty` where none is near."""
    if mask.all():
        return np.asarray(ndimage.gaussian_filter(image, sigma, truncate=3))
    total, weight = (
        ndimage.gaussian_filter(np.where(mask, part, np.float32(0)), sigma, truncate=3)
        for part in (image, np.float32(1))
    )
    return np.asarray(np.divide(total, weight, out=np.full_like(total, empty), where=weight > 1e-6))


def extended(image: Array, mask: Array, sigma: Array, empty: float) -> Array:
    """Continue the image smoothly past the mask, for filters that know no masks."""
    return image if mask.all() else np.where(mask, image, gaussian(image, mask, sigma, empty))
