"""Texture channels. They are measured in planes across the first axis."""

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.smoothing import blurred, box_mean
from napari_fcm.core.threads import parallel_map
from napari_fcm.core.types import Array

_LEVELS = 16


def gabor(image: Array, wavelength: int) -> list[Array]:
    """The local energy of stripes at 0, 45, 90 and 135 degrees."""
    from scipy.signal import fftconvolve
    from skimage.filters import gabor_kernel

    kernels = [
        gabor_kernel(1 / wavelength, angle, dtype=np.complex64)
        for angle in np.arange(4) * np.pi / 4
    ]

    def energy(kernel: Array) -> Array:
        kernel = kernel - kernel.mean()  # or brightness alone would give a response
        margins = [(size // 2,) * 2 for size in kernel.shape]
        responses = [
            np.abs(fftconvolve(np.pad(plane, margins, "symmetric"), kernel, "valid"))
            for plane in image
        ]
        return blurred(np.array(responses), (0, wavelength / 2, wavelength / 2))

    return parallel_map(energy, kernels)


def cooccurrence(image: Array, radius: int) -> list[Array]:
    """Haralick's contrast (its root) and homogeneity in a sliding window, for values of 0 to 1.

    Both are means over pairs of adjacent pixels, so no co-occurrence matrix need be built.
    """
    levels = np.clip(np.floor(image * (_LEVELS - 0.013)), 0, _LEVELS - 1)
    steps = [np.square(levels - ndimage.correlate1d(levels, [0, 0, 1], axis)) for axis in (1, 2)]
    contrast, homogeneity = (
        box_mean((first + second) / 2, (1, 2 * radius + 1, 2 * radius + 1))
        for first, second in (steps, [1 / (1 + step) for step in steps])
    )
    return [np.sqrt(np.maximum(contrast, 0)), homogeneity]
