"""Texture channels. They are measured in planes across the first axis."""

import numpy as np
from scipy import ndimage

from napari_fcm.core.types import Array

_LEVELS = 16


def gabor(image: Array, wavelength: int) -> list[Array]:
    """The local energy of stripes at 0, 45, 90 and 135 degrees."""
    from scipy.signal import fftconvolve
    from skimage.filters import gabor_kernel

    energies = []
    for angle in np.arange(4) * np.pi / 4:
        kernel = gabor_kernel(1 / wavelength, angle, dtype=np.complex64)
        kernel -= kernel.mean()  # or brightness alone would give a response
        padded = np.pad(image, [(0, 0), *((size // 2,) * 2 for size in kernel.shape)], "symmetric")
        response = np.array([np.abs(fftconvolve(plane, kernel, "valid")) for plane in padded])
        energies.append(ndimage.gaussian_filter(response, wavelength / 2, axes=(1, 2), truncate=3))
    return energies


def cooccurrence(image: Array, radius: int) -> list[Array]:
    """Haralick's contrast (its root) and homogeneity in a sliding window, for values of 0 to 1.

    Both are means over pairs of adjacent pixels, so no co-occurrence matrix need be built.
    """
    levels = np.clip(np.floor(image * (_LEVELS - 0.013)), 0, _LEVELS - 1)
    steps = [np.square(levels - ndimage.correlate1d(levels, [0, 0, 1], axis)) for axis in (1, 2)]
    contrast, homogeneity = (
        ndimage.uniform_filter((first + second) / 2, 2 * radius + 1, axes=(1, 2))
        for first, second in (steps, [1 / (1 + step) for step in steps])
    )
    return [np.sqrt(np.maximum(contrast, 0)), homogeneity]
