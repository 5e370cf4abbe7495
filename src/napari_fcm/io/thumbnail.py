"""Pictures of labels over an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.types import Array

_OPACITY = 0.45


def greyed(plane: Array, limits: Sequence[float]) -> Array:
    """An RGB picture of a plane that has one channel, or three last."""
    low, high = limits
    grey = np.nan_to_num((plane.astype(np.float32) - low) / ((high - low) or 1)).clip(0, 1) * 255
    return np.asarray(np.repeat(grey[..., None], 3, -1) if grey.ndim == 2 else grey, np.uint8)


def rims(labels: Array, width: int) -> Array:
    """The pixels that lie within `width` of another label."""
    found = np.zeros(labels.shape, bool)
    for own, marks in ((labels, found), (labels.T, found.T)):
        for shift in range(1, width + 1):
            differs = own[shift:] != own[:-shift]
            marks[shift:] |= differs
            marks[:-shift] |= differs
    return found


def overlay(
    plane: Array, labels: Array, classes: ClassTable, limits: Sequence[float], outline: int = 0
) -> Array:
    """An RGB picture of a plane, tinted where it has labels; or with their outlines so wide."""
    opacity = rims(labels, outline) if outline else _OPACITY
    tint = np.asarray((labels > 0) * opacity, np.float32)[..., None]
    return np.asarray(greyed(plane, limits) * (1 - tint) + classes.rgb(labels) * tint, np.uint8)


def usual_limits(plane: Array) -> list[float]:
    finite = plane[np.isfinite(plane)].astype(float)
    return np.quantile(finite, [0.005, 0.995]).tolist() if finite.size else [0, 1]


def middle_of(labels: Any) -> list[int]:
    """The index in the middle of what is labelled, or else of the array."""
    if (
        isinstance(labels, np.ndarray)
        and (coarse := labels[(slice(None, None, 4),) * labels.ndim]).any()
    ):
        return [int(np.median(axis)) * 4 for axis in np.nonzero(coarse)]
    return [length // 2 for length in labels.shape]


def three_planes(
    image: Any, labels: Any, spacing: Sequence[float], classes: ClassTable, size: int = 200
) -> Array:
    """The middle planes of a 3D frame side by side, to scale. A 2D frame has one plane."""
    middle = middle_of(labels)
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
        above = (size - len(plane)) // 2
        picture = overlay(plane, marks, classes, usual_limits(plane))
        pictures.append(np.pad(picture, ((above, size - len(plane) - above), (2, 2), (0, 0))))
    return np.hstack(pictures)
