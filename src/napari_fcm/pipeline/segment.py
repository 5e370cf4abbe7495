"""`segment`, and the cancellable jobs behind it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.core.checks import as_marks
from napari_fcm.core.edits import ERASED, NO_EDITS, Edits
from napari_fcm.core.fitting import Cache
from napari_fcm.core.kernels.compiler import COMPILING, is_compiled
from napari_fcm.core.kernels.sweep import sweep
from napari_fcm.core.lessons import Learned
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Job, Progress, finish
from napari_fcm.pipeline.corrections import keep_painted, with_room_for
from napari_fcm.pipeline.frames import fit_pooled, frame_model
from napari_fcm.pipeline.inputs import Inputs, as_edits
from napari_fcm.pipeline.labelling import AnyModel, frame_by_frame, loaded
from napari_fcm.pipeline.learning import taught_model, teaches_looks
from napari_fcm.pipeline.model import fit_model
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.taught import TaughtModel
from napari_fcm.pipeline.volume import Volume

_ARRANGEMENT = ("mask", "spacing", "channel_axis", "frame_axes")
_COUNTING = ("n_classes", "settings", "model", "init")


def segment_job(
    inputs: Inputs,
    settings: Settings,
    examples: Edits = NO_EDITS,
    taught: TaughtModel | None = None,
) -> Job[Result]:
    """Fit or learn, unless a model was `taught` already, and label, all in memory."""
    inputs = yield from loaded(inputs, settings)
    (frame, *others), painted = inputs.frames(), examples.values()
    model: AnyModel | None = None
    model_for: Callable[[Volume], Job[tuple[AnyModel, Cache | None]]]
    if taught or teaches_looks(settings, painted):
        model = taught or (yield from taught_model(inputs, settings, examples))
        model_for = model.on
    else:
        marks = examples.dense(inputs.shape) if examples else None
        if others:
            model = yield from fit_pooled(inputs, settings, marks)
            model_for = partial(frame_model, model, bool(examples))
        else:
            own = None if marks is None else inputs.view(marks, frame)
            model_for = partial(fit_model, settings=settings, examples=own)
    n_rows = model.n_rows if model else settings.n_classes
    labels, memberships, models = yield from frame_by_frame(inputs, n_rows, model_for)
    if examples:
        memberships, (where, values) = with_room_for(memberships, painted[-1]), examples.items()
        keep_painted(labels, memberships, np.unravel_index(where, inputs.shape), values, settings)
    return Result(labels, memberships, model or models[0], inputs, models)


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


def split_with_examples(image: Any, keywords: dict[str, Any]) -> tuple[Inputs, Settings, Edits]:
    """As `split_arguments`, and the examples. Painted classes set the default count."""
    rest = {name: value for name, value in keywords.items() if name != "examples"}
    plain = {name: value for name, value in rest.items() if name not in ("balance", "merges")}
    inputs, settings = split_arguments(image, plain)
    examples = as_edits(keywords.get("examples"), inputs.shape, "examples", 0)
    changes = {
        name: value for name, value in rest.items() if name not in plain and value is not None
    }
    counted = any(rest.get(name) is not None for name in _COUNTING)
    if not counted and teaches_looks(settings, painted := examples.values()):
        changes["n_classes"] = len(changes.get("balance", ())) or painted[-1]
    return inputs, settings.replace(**changes) if changes else settings, examples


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
    model: Learned | None = None,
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
        From 2 to 255. The default is the highest painted class or the model's, else the
        preset's, or 3.
    mask : array of the image's shape without channels, optional
        Only non-zero voxels count. Voxels that are not finite are always outside.
    spacing : float or sequence of float, optional
        The voxel's size along each axis but the channels'.
    channel_axis : int, optional
        The axis that holds colours or contrasts.
    frame_axes : int or sequence of int, optional
        Axes of time, or of slices that are to be fitted one by one.
    examples : integer array like the mask, optional
        Voxels of known class, and 0 elsewhere. The whole image learns from them, and they keep
        their class.
    fixes : integer array like the mask, optional
        Voxels to pin to a label, -1 to erase, and 0 elsewhere. No other voxel changes.
    model : Learned, optional
        From `learn` or `load_model`. It gives the classes, and `examples` then only keep theirs.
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
    given = {"n_classes": n_classes, "examples": examples, "model": model, "settings": settings}
    inputs, settings, marks = split_with_examples(image, {**overrides, **layout, **given})
    pins = None if fixes is None else as_marks(fixes, inputs.shape, "fixes", ERASED)
    result = finish(segment_job(inputs, settings, marks))
    return result if pins is None else result.fixed(pins, in_place=True)
