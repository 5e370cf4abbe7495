"""The objects of a mask, frame by frame, with the user's splits and joins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt

from napari_fcm.analysis.objects.measures import measured
from napari_fcm.analysis.objects.parting import parted, split
from napari_fcm.core.checks import as_mask, as_numbers, as_whole_numbers, check_shape
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import Frozen
from napari_fcm.core.memory import require_memory
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.core.voxels import bounding_box
from napari_fcm.pipeline.inputs import Inputs, Opened

_BYTES_PER_VOXEL = 90  # mostly the distance transform's and the watershed's


class Regrouping(Frozen):
    """A stroke that joins the objects under it, or splits one between its two ends."""

    action: Literal["join", "split"]
    points: tuple[tuple[NonNegativeInt, ...], ...]


class Counting(Frozen):
    """Which class has objects. Regroupings name places, so they outlast a new run."""

    label: PositiveInt
    regroupings: tuple[Regrouping, ...] = ()


def _space(inputs: Inputs, array: Any, frame: tuple[int, ...]) -> Any:
    """A frame, without the axes of length 1 that would make it 3D."""
    own = inputs.view(array, frame)
    return own if len(inputs.space_axes) == 3 else own[..., 0, :, :]


def _spacing(inputs: Inputs) -> list[float]:
    if len(inputs.space_axes) < 2:
        raise InputError(f"Objects need a 2D or 3D image, but the shape is {inputs.shape}.")
    return [inputs.spacing[axis] for axis in inputs.space_axes]


def objects_job(mask: Array, inputs: Inputs) -> Job[Array]:
    """Numbers run on from one frame to the next."""
    spacing, frames, count = _spacing(inputs), list(inputs.frames()), 0
    needed = math.prod(inputs.shape) * (4 + _BYTES_PER_VOXEL / len(frames))
    require_memory(needed, "Finding these objects", "Crop the image.")
    numbered = np.zeros(inputs.shape, np.int32)
    for done, frame in enumerate(frames):
        yield Progress("Finding objects", done, len(frames))
        channels = np.asarray(_space(inputs, inputs.channels, frame))
        own = parted(_space(inputs, mask, frame), channels, spacing)
        _space(inputs, numbered, frame)[:] = own + count * (own > 0)
        count += int(own.max())
    return numbered


def regrouped(numbered: Array, regroupings: Sequence[Regrouping], inputs: Inputs) -> Array:
    """Other objects keep their numbers. A stroke that no longer meets its objects does nothing."""
    numbered = numbered.copy()
    for each in regroupings:
        points = np.array([at for at in each.points if np.less(at, numbered.shape).all()], int)
        met = numbered[*points.reshape(-1, numbered.ndim).T]
        points, met = points[met > 0], met[met > 0]
        if len(met) < 2:
            continue
        if each.action == "join":
            numbered[np.isin(numbered, met)] = met.min()
        elif met[0] == met[-1] and (points[0] != points[-1]).any():
            box = bounding_box(whole := numbered == met[0])
            seeds, kept = points[[0, -1]] - [at.start for at in box], inputs.space_axes
            flat = whole[box].reshape([whole[box].shape[axis] for axis in kept])
            second = split(flat, seeds[:, kept], _spacing(inputs)).reshape(whole[box].shape)
            numbered[box][second] = numbered.max() + 1
    return numbered


def rows_of(numbered: Array, inputs: Inputs) -> list[dict[str, Any]]:
    frames, spacing = list(inputs.frames()), _spacing(inputs)
    return [
        ({"frame": number} if len(frames) > 1 else {}) | row
        for number, frame in enumerate(frames)
        for row in measured(
            _space(inputs, numbered, frame),
            np.asarray(_space(inputs, inputs.channels, frame)),
            spacing,
            inputs.unit,
        )
    ]


def _inputs(array: Array, name: str, image: Any, channel_axis: int | None, **layout: Any) -> Inputs:
    """An axis that only the image has holds its channels."""
    if image is None:
        inputs = Inputs.of(array, **layout)
        return replace(inputs, channels=inputs.channels[:0])
    if not isinstance(image, Opened) and channel_axis is None and np.ndim(image) == array.ndim + 1:
        channel_axis = -1 if np.shape(image)[:-1] == array.shape else 0
    inputs = Inputs.of(image, channel_axis=channel_axis, **layout)
    check_shape(array, inputs.shape, name)
    return inputs


def objects(
    mask: ArrayLike,
    image: Any | None = None,
    spacing: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    frame_axes: int | Sequence[int] = (),
) -> Array:
    """Number the objects in a mask, and part those that touch.

    Parameters
    ----------
    mask : 2D or 3D array
        Such as `result.labels == 2`.
    image : array, or what `read` returns, optional
        Its valleys help to part objects, whether they are bright or dark. A further first or last
        axis holds its channels.
    spacing, channel_axis, frame_axes
        As in `segment`.

    Returns
    -------
    numbered : int32 array like the mask
        From 1 for the objects. It is 0 outside the mask, and in specks of under 4% of the typical
        object.
    """
    marked = as_mask(as_numbers(mask, "mask"))
    inputs = _inputs(marked, "mask", image, channel_axis, spacing=spacing, frame_axes=frame_axes)
    return finish(objects_job(marked, inputs))


def object_table(
    numbered: ArrayLike,
    image: Any | None = None,
    spacing: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    frame_axes: int | Sequence[int] = (),
) -> list[dict[str, Any]]:
    """Measure what `objects` returns. The other arguments are as there.

    Returns
    -------
    rows : list of dict
        `id`; the centre's index `z`, `y` and `x`; `voxels`, and `size` in `size_unit`; the `length`
        and `width` of the matching ellipsoid and their ratio `roundness`; `on_edge`; and `mean_1`,
        `max_1` and so on for each channel.
    """
    whole = as_whole_numbers(numbered, "objects").clip(0)
    return rows_of(
        whole,
        _inputs(whole, "objects", image, channel_axis, spacing=spacing, frame_axes=frame_axes),
    )
