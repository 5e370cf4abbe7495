"""`segment`, and the cancellable jobs behind it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.core.checks import as_marks
from napari_fcm.core.edits import ERASED
from napari_fcm.core.kernels.compiler import COMPILING, is_compiled
from napari_fcm.core.kernels.sweep import sweep
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.pipeline.frames import fit_pooled, frame_model
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import frame_by_frame, loaded
from napari_fcm.pipeline.model import Model, fit_model
from napari_fcm.pipeline.result import Result

_ARRANGEMENT = ("mask", "spacing", "channel_axis", "frame_axes")


def segment_job(inputs: Inputs, settings: Settings, examples: Array | None = None) -> Job[Result]:
    """Fit, learn from checked `examples`, and label, all in memory."""
    inputs = yield from loaded(inputs, settings)
    (frame, *others), shape = inputs.frames(), inputs.shape
    models: tuple[Model, ...]
    if others:
        model = yield from fit_pooled(inputs, settings, examples)
        model_for = partial(frame_model, model, examples is not None and bool(examples.any()))
        labels, memberships, models = yield from frame_by_frame(
            inputs, settings.n_classes, model_for
        )
    else:
        volume, marks = (
            inputs.volume(frame),
            None if examples is None else inputs.view(examples, frame),
        )
        model, cache = yield from fit_model(volume, settings, marks)
        labels, memberships = yield from model.label(volume, cache=cache)
        models = (model,)
    result = Result(labels.reshape(shape), memberships.reshape(-1, *shape), model, inputs, models)
    if examples is not None and examples.max() > settings.n_classes:
        drawn = np.where(examples > settings.n_classes, examples, 0)
        return replace(result.fixed(drawn, in_place=True), fixes=None)
    return result


def first_run() -> bool:
    """Whether the next run has to compile the kernels."""
    return not is_compiled(sweep)


def announced[Out](job: Job[Out]) -> Job[Out]:
    """A job that, on the first run ever, compiles first and says so."""
    if first_run():
        yield Progress(COMPILING)
        warm_up(Settings(bias=True, smoothing=0.1))
    return (yield from job)


def warm_up(settings: Settings) -> None:
    """Compile, or load from the cache, the kernels that a method needs."""
    image = np.random.default_rng(0).random((16, 16))
    segment(image, method=settings.method, bias=settings.bias, max_iter=2)


def split_arguments(image: Any, keywords: dict[str, Any]) -> tuple[Inputs, Settings]:
    """Sort a function's keywords into the image's layout and the settings."""
    given = {name: value for name, value in keywords.items() if value is not None}
    layout = {name: given.pop(name) for name in _ARRANGEMENT if name in given}
    base = given.pop("settings", None)
    settings = Settings.of(**given) if base is None else base.replace(**given)
    return Inputs.of(image, **layout), settings


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    mask: ArrayLike | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
    frame_axes: int | Sequence[int] = (),
    examples: ArrayLike | None = None,
    fixes: ArrayLike | None = None,
    settings: Settings | None = None,
    **overrides: Any,
) -> Result:
    """Segment an image with a fuzzy c-means method.

    Parameters
    ----------
    image : array, or what `read` returns
        Up to three axes of space, and any of channels or frames. An opened file brings its
        channels, voxel size and orientation, and other arrays follow its `grid.shape`.
    n_classes : int, optional
        From 2 to 255. The default is the preset's, or 3.
    mask : array of the image's shape without channels, optional
        Only non-zero voxels count. Voxels that are not finite are always outside.
    spacing : float or sequence of float, optional
        The voxel's size along each axis but the channels'.
    channel_axis : int, optional
        The axis that holds colours or contrasts.
    frame_axes : int or sequence of int, optional
        Axes of time, or of slices that are to be fitted one by one.
    examples : integer array like the mask, optional
        Voxels of known class, and 0 elsewhere. The whole image learns from them.
    fixes : integer array like the mask, optional
        Voxels to pin to a label, -1 to erase, and 0 elsewhere. No other voxel changes.
    settings : Settings, optional
        Settings to start from, such as an earlier result's.
    **overrides
        Any setting, such as `preset`, `method`, `m`, `alpha`, `init`, `tol` or `bias`.

    Raises
    ------
    InputError
        A `ValueError` that names what is wrong.
    """
    layout = dict(zip(_ARRANGEMENT, (mask, spacing, channel_axis, frame_axes), strict=True))
    inputs, settings = split_arguments(
        image, {**overrides, **layout, "n_classes": n_classes, "settings": settings}
    )
    marks = None if examples is None else as_marks(examples, inputs.shape, "examples", 0)
    pins = None if fixes is None else as_marks(fixes, inputs.shape, "fixes", ERASED)
    result = finish(segment_job(inputs, settings, marks))
    return result if pins is None else result.fixed(pins, in_place=True)
