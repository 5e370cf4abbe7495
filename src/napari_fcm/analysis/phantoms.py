"""Generated images with known truth, for the sample data, the docs and the tests."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_fcm.core.types import Array


@dataclass(frozen=True)
class Phantom:
    image: Array
    truth: Array  # labels from 1; 0 is outside the region of interest
    spacing: tuple[float, ...]


def head(
    shape: tuple[int, int, int] = (80, 176, 144),
    *,
    noise: float = 0.04,
    bias: float = 0.3,
    seed: int = 0,
) -> Phantom:
    """A T1-like head with scalp, skull, folded cortex and ventricles, on axes I, P, L.

    The field of view is always 160 × 202 × 166 mm. `noise` is Rician, as a share of white matter's
    brightness, and `bias` is the range of a smooth gain. The truth is 1 CSF, 2 grey, 3 white.
    """
    rng = np.random.default_rng(seed)
    spacing = tuple(round(mm / size, 2) for mm, size in zip((160, 202, 166), shape, strict=True))
    z, y, x = (
        ((axis - (size - 1) / 2) * step).astype(np.float32)
        for axis, size, step in zip(np.indices(shape, sparse=True), shape, spacing, strict=True)
    )
    depth = (1 - np.sqrt((z / 60) ** 2 + (y / 80) ** 2 + (x / 63) ** 2)) * 66
    folds = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 5 / np.array(spacing))
    from_sulcus = np.minimum(7 * np.abs(folds / folds.std()), np.abs(x) + 0.5)
    pial = np.minimum(depth - 2.5, from_sulcus - 1.2 + np.maximum(depth - 16, 0))
    truth = ((depth > 0).astype(np.uint8) + (pial > 0) + (pial > 3.5)).astype(np.uint8)
    truth[((z - 12) / 9) ** 2 + ((y - 2) / 14) ** 2 + ((np.abs(x) - 21) / 8) ** 2 < 1] = 2
    truth[((z + 2) / 9) ** 2 + (y / 28) ** 2 + ((np.abs(x) - 7 - y**2 / 110) / 5) ** 2 < 1] = 1
    clean = np.array([0, 0.25, 0.66, 1], np.float32)[truth]
    clean[(depth <= 0) & (depth > -7)] = 0.08
    clean[(depth <= -7) & (depth > -12)] = 1.1
    gain = 1 + bias * (0.3 * x / 63 + 0.35 * y / 80 + 0.2 * (z / 60) ** 2 - 0.05)
    clean = ndimage.gaussian_filter(clean, 0.45) * gain
    real, imaginary = noise * rng.standard_normal((2, *shape), np.float32)
    return Phantom(np.hypot(clean + real, imaginary) * np.float32(1000), truth, spacing)


def patches(
    shape: tuple[int, ...] = (256, 256), n_classes: int = 3, *, noise: float = 0.12, seed: int = 0
) -> Phantom:
    """Rounded patches of evenly spaced values from 0 to 1, with Gaussian noise."""
    rng = np.random.default_rng(seed)
    coarse = [min(size, 6) for size in shape]
    fields = [
        ndimage.zoom(rng.standard_normal(coarse, np.float32), np.divide(shape, coarse), order=2)
        for _ in range(n_classes)
    ]
    truth = (np.argmax(fields, axis=0) + 1).astype(np.uint8)
    image = (truth - 1) / np.float32(n_classes - 1) + noise * rng.standard_normal(shape, np.float32)
    return Phantom(image.astype(np.float32), truth, (1.0,) * len(shape))
