"""Outlining one object from strokes, in any image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.analysis.outline.boxes import outlined
from napari_fcm.core.checks import as_mask, as_numbers, check_shape
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array
from napari_fcm.pipeline.inputs import Inputs

_BEYOND_RADIUS = 4  # voxels, which show what surrounds an object of that radius


def outline_in(
    inputs: Inputs, inside: Array, outside: Array, radius: float | None = None
) -> tuple[Box, Array]:
    """A box, and the object in it. Strokes are indices, (count, axes), and the first one's time
    point counts."""
    space, first = inputs.space_axes, inside[0].tolist()
    if len(space) < 2:
        raise InputError(f"An outline needs a 2D or 3D image, but the shape is {inputs.shape}.")
    frame = tuple(first[axis] for axis in inputs.frame_axes)
    strokes = (
        each[(each[:, inputs.frame_axes] == frame).all(axis=1)] for each in (inside, outside)
    )
    own, others = (np.pad(each[:, space], ((0, 0), (3 - len(space), 0))) for each in strokes)
    found, shape = outlined(
        inputs.view(inputs.channels, frame), own, others, inputs.frame_spacing, radius
    )
    spans = dict(zip(space, found[-len(space) :], strict=True))
    box = tuple(spans.get(axis, slice(at, at + 1)) for axis, at in enumerate(first))
    return box, shape.reshape([at.stop - at.start for at in box])


def outline(
    image: Any,
    inside: ArrayLike,
    outside: ArrayLike | None = None,
    spacing: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
) -> Array:
    """The object that some strokes lie in.

    Parameters
    ----------
    image : 2D or 3D array, or what `read` returns
    inside, outside : boolean arrays of the image's shape without channels
        Strokes in the object, and where it has spilled. `outside` may be empty.
    spacing, channel_axis
        As in `segment`.

    Returns
    -------
    mask : bool array like `inside`
        It holds all of `inside`, and nothing else of `outside`.
    """
    inputs, strokes = Inputs.of(image, spacing=spacing, channel_axis=channel_axis), []
    for name, marks in (("inside", inside), ("outside", outside)):
        if marks is None or not np.size(marks):
            strokes.append(np.empty((0, len(inputs.shape)), np.intp))
        else:
            check_shape(marks := as_mask(as_numbers(marks, name)), inputs.shape, f"{name} array")
            strokes.append(np.transpose(np.unravel_index(np.flatnonzero(marks), marks.shape)))
    if not len(strokes[0]):
        raise InputError("inside is empty. Mark at least one voxel of the object.")
    box, shape = outline_in(inputs, strokes[0], strokes[1])
    mask = np.zeros(inputs.shape, bool)
    mask[box] = shape
    return mask


def similar_region(
    image: Any,
    seeds: ArrayLike,
    radius: float,
    spacing: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
) -> tuple[Array, ...]:
    """The `outline` from some points, within a radius of them.

    Parameters
    ----------
    image : 2D or 3D array, or what `read` returns
    seeds : array of shape (axes,) or (count, axes)
        The indices of a click or a stroke.
    radius : float
        In the unit of `spacing`.

    Returns
    -------
    indices : tuple of arrays
        Use as `fixes[indices] = label`.
    """
    from scipy.spatial import KDTree

    inputs = Inputs.of(image, spacing=spacing, channel_axis=channel_axis)
    points, shape = np.rint(np.atleast_2d(seeds)).astype(np.intp), inputs.shape
    if points.shape[1] != len(shape) or ((points < 0) | (points >= shape)).any() or not radius > 0:
        raise InputError(f"Seeds must be indices into an image of shape {shape}, radius above 0.")
    reach = np.minimum(np.divide(radius, inputs.spacing), shape).astype(int) + _BEYOND_RADIUS
    low = np.maximum(points.min(axis=0) - reach, 0)
    part = inputs.part(list(map(slice, low, points.max(axis=0) + reach + 1, strict=True)))
    box, found = tuple(slice(0, n) for n in part.shape), np.ones(part.shape, bool)
    if np.ptp(np.asarray(part.channels), axis=tuple(range(1, len(shape) + 1))).any():
        box, found = outline_in(part, points - low, points[:0], radius)
    indices = np.argwhere(found) + low + [at.start for at in box]
    near = KDTree(points * inputs.spacing).query(indices * inputs.spacing)[0] <= radius
    return tuple(indices[near].T)
