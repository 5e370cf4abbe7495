"""Pictures of labels over an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.types import Array

_OPACITY = 0.45


def overlay(plane: Array, labels: Array, classes: ClassTable, limits: Sequence[float]) -> Array:
    """An RGB picture of a grey plane, tinted where it has labels."""
    low, high = limits
    grey = np.nan_to_num((plane.astype(np.float32) - low) / ((high - low) or 1)).clip(0, 1) * 255
    tint = np.where(labels > 0, np.float32(_OPACITY), np.float32(0))[..., None]
    return np.asarray(grey[..., None] * (1 - tint) + classes.rgb(labels) * tint, np.uint8)


def three_planes(
    image: Any, labels: Any, spacing: Sequence[float], classes: ClassTable, size: int = 200
) -> Array:
    """The middle planes of a 3D frame side by side, to scale. A 2D frame has one plane."""
    middle = [length // 2 for length in image.shape]
    if isinstance(labels, np.ndarray) and (coarse := labels[::4, ::4, ::4]).any():
        middle = [int(np.median(axis)) * 4 for axis in np.nonzero(coarse)]
    pixel = max(np.multiply(image.shape, spacing)[np.array(image.shape) > 1], default=1) / size
    pictures = []
    for axis in range(3 if image.shape[0] > 1 else 1):
        key = (*(slice(None),) * axis, middle[axis])
        extent = [(image.shape[other], spacing[other]) for other in range(3) if other != axis]
        rows, columns = (
            (np.arange(int(np.clip(n * step / pixel, 1, size))) * pixel / step).astype(int)
            for n, step in extent
        )
        plane, marks = (np.asarray(array[key][rows][:, columns]) for array in (image, labels))
        finite = plane[np.isfinite(plane)].astype(float)
        limits = np.quantile(finite, [0.005, 0.995]).tolist() if finite.size else [0, 1]
        above = (size - len(plane)) // 2
        picture = overlay(plane, marks, classes, limits)
        pictures.append(np.pad(picture, ((above, size - len(plane) - above), (2, 2), (0, 0))))
    return np.hstack(pictures)
