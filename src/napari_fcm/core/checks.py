"""Checks on what users pass in. Each refusal names the cause and the remedy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.types import Array


def check_numbers(array: Any, name: str) -> None:
    if np.dtype(array.dtype).kind not in "buif":
        raise InputError(f"The {name} must hold real numbers, but its type is {array.dtype}.")
    if not array.shape or 0 in array.shape:
        raise InputError(f"The {name} has no voxels: its shape is {array.shape}.")


def as_numbers(data: Any, name: str) -> Array:
    array = np.asarray(data)
    check_numbers(array, name)
    return array


def check_shape(array: Any, shape: tuple[int, ...], name: str) -> None:
    if np.shape(array) != shape:
        raise InputError(
            f"The {name} has shape {np.shape(array)}, but the image has shape {shape}. "
            f"Resample the {name} onto the image's grid."
        )


def check_channels(expected: int, found: int) -> None:
    if found != expected:
        raise InputError(
            f"The model has {expected} channel(s), and the image {found}. Give it the same "
            "channels, in the same order."
        )


def as_whole_numbers(data: Any, name: str) -> Array:
    """Round labels that were stored as floats. What is not finite is no label."""
    array = as_numbers(data, name)
    if array.dtype.kind == "f":
        return np.asarray(np.rint(np.nan_to_num(array, posinf=0, neginf=0)), np.int64)
    return array.view(np.uint8) if array.dtype == bool else array


def narrowed(labels: Array) -> Array:
    """Whole numbers in the smallest type that holds them."""
    kind = np.result_type(*map(np.min_scalar_type, (labels.min(), labels.max())))
    return labels.astype(kind, copy=False)


def as_mask(data: Any) -> Array:
    array = np.asarray(data)
    return array if array.dtype == bool else np.asarray(as_whole_numbers(array, "mask") != 0)


def as_marks(data: Any, shape: tuple[int, ...], name: str, lowest: int) -> Array:
    marks = as_whole_numbers(data, name)
    check_shape(marks, shape, f"{name} array")
    if marks.min() < lowest or marks.max() > MAX_CLASSES:
        raise InputError(
            f"The {name} must be labels from {lowest} to {MAX_CLASSES}, but they run from "
            f"{marks.min()} to {marks.max()}."
        )
    return marks


def as_spacing(spacing: float | Sequence[float] | None, ndim: int) -> tuple[float, ...]:
    steps = np.asarray(1 if spacing is None else spacing, float)
    if steps.shape not in ((), (ndim,)):
        raise InputError(f"The spacing needs {ndim} values, one per axis, but is {spacing}.")
    if not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"The spacing must be above 0 along every axis, but is {spacing}.")
    return tuple(np.broadcast_to(steps, ndim).tolist())
