"""Learning a model from the examples on one or more images, and setting one to another image."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.core import tiling
from napari_fcm.core.checks import check_channels
from napari_fcm.core.conditioning import exposure
from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.lessons import Learned
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.pipeline.inputs import Inputs, as_edits
from napari_fcm.pipeline.samples import painted_of, typical_of
from napari_fcm.pipeline.taught import Lens, TaughtModel, scales_of, zoom_of
from napari_fcm.priors.looks.network import trained
from napari_fcm.priors.looks.pyramid import Kinds

_LEVELS = {False: 5, True: 4}  # by whether there is depth, where halos cost far more
_MOST_COMPONENTS = 16  # of the channels; an image with more has mostly redundant ones
_EDGE = 2.5  # times the mean squared difference between neighbours
_FAINTEST, _MOST_REGRAINED = 1e-3, 3  # a clean image has no grain to go by
_DIGITS = 6  # of each weight that is kept


def _mixing(typical: Array, painted: Array) -> tuple[Array, Array]:
    """The channels' origin, and what gives each an equal say. Many become their principal axes."""
    ranges = Scaling.measure(np.hstack([typical, painted]))
    spans = np.where(ranges.high > ranges.low, ranges.high - ranges.low, np.inf)
    if np.isinf(spans).all():
        raise InputError("The image is constant, so it has no classes. Choose another.")
    origin = np.median(typical, axis=1)
    axes = np.eye(len(spans))
    if len(spans) > _MOST_COMPONENTS:
        scaled = (typical.clip(ranges.low[:, None], ranges.high[:, None]).T - origin) / spans
        axes = np.linalg.eigh(np.cov(scaled.T, bias=True))[1].T[::-1][:_MOST_COMPONENTS]
    return origin, axes / spans / np.sqrt(len(spans))


def _features(inputs: Inputs, lens: Lens, where: Array) -> Job[tuple[Array, Array, Kinds]]:
    """At some voxels: the features, and the squared difference to a neighbour; and the
    features' kinds. Only what lies around those voxels is read."""
    found, steps, order = [], [], []
    for ranks, key, index in tiling.grouped(where, inputs.shape, inputs.block_shape):
        yield Progress("Reading the examples")
        block = tiling.Block.around(inputs.box(key), lens.halo(np.zeros(3)))
        part = inputs.volume_at(key).part(block.with_halo)
        own = [*[np.zeros_like(ranks)] * 3, *(index[axis] for axis in inputs.space_axes)][-3:]
        image = lens.image(part)[0]
        places = lens.cells_at(
            part, [a + at.start for a, at in zip(own, block.within, strict=True)]
        )
        z, y, x = cells = (
            np.rint(places).astype(np.intp).clip(0, np.c_[np.subtract(image.shape[1:], 1)])
        )
        steps.append(np.square(image[:, z, y, x] - image[:, z, y, np.maximum(x - 1, 0)]).sum(0))
        pyramid = lens.pyramid(image)
        found.append(pyramid.at(cells))
        order.append(ranks)
    back = np.argsort(np.hstack(order))
    return np.vstack(found)[back], np.hstack(steps)[back], pyramid.kinds


def _grain(features: Array) -> Array:
    return np.asarray(np.median(np.abs(features), axis=0) + _FAINTEST)


def _short(numbers: Array) -> Any:
    """As lists, with no more digits than matter."""
    rounded = [float(f"{each:.{_DIGITS}g}") for each in numbers.ravel().tolist()]
    return np.reshape(rounded, numbers.shape).tolist()


def learn_job(images: Sequence[tuple[Inputs, Edits]]) -> Job[Learned]:
    """The model has the first image's exposure and voxel size, and the others are set to those."""
    yield Progress("Reading the examples")
    for inputs, _ in images:
        check_channels(len(images[0][0].channels), len(inputs.channels))
    typical = [typical_of(inputs) for inputs, _ in images]
    painted, marks = zip(*(painted_of(*each) for each in images), strict=True)
    labels, classes = np.unique(np.hstack(marks), return_inverse=True)
    if len(labels) < 2:
        raise InputError(
            f"Learning needs examples of at least two classes, but there are {len(labels)} inside "
            "the mask. Paint the background too."
        )
    first = min((inputs for inputs, _ in images), key=lambda inputs: len(inputs.space_axes))
    spacing = first.frame_spacing[-max(len(first.space_axes), 1) :]
    scales = scales_of(spacing, _LEVELS[len(spacing) == 3])
    histogram = exposure.histogram_of(typical[0].values)
    origin, mixing = _mixing(typical[0].values, painted[0].values)
    own = Lens(origin, mixing, np.ones(3), scales)
    examples, others, values, steps = [], [], [], []
    for number, ((inputs, _), usual, marked) in enumerate(
        zip(images, typical, painted, strict=True)
    ):
        gain, offset = exposure.matched(histogram, usual.values) if number else exposure.SAME
        zoom = zoom_of(inputs, spacing, first.unit, sized=first.sized)
        lens = replace(own, origin=gain * origin + offset, mixing=mixing / gain, zoom=zoom)
        found, step, kinds = yield from _features(inputs, lens, np.r_[usual.where, marked.where])
        others.append(found[: len(usual.where)])
        examples.append(found[len(usual.where) :])
        steps.append(step[: len(usual.where)])
        values.append((marked.values.T - offset) / gain)
    yield Progress("Learning")
    network = trained(np.vstack(examples), classes, np.vstack(others), kinds)
    names = "hidden", "hidden_biases", "outputs", "output_biases"
    return Learned(
        labels=labels.tolist(),
        spacing=spacing,
        sized=first.sized,
        unit=first.unit,
        levels=scales.count,
        edge=max(_EDGE * float(np.hstack(steps).mean()), 1e-6),
        centres=[np.vstack(values)[classes == k].mean(axis=0).tolist() for k in range(len(labels))],
        histogram=histogram,
        origin=origin.tolist(),
        mixing=mixing.tolist(),
        grain=_short(_grain(others[0])),
        **dict(zip(names, map(_short, network), strict=True)),
    )


def teaches_looks(settings: Settings, painted: Iterable[int]) -> bool:
    """Whether a run is a learned model's. One class alone cannot be told from anything."""
    taught = [label for label in painted if label <= MAX_CLASSES]
    return settings.model is not None or (settings.teaching == "looks" and len(taught) > 1)


def set_to(inputs: Inputs, learned: Learned, settings: Settings) -> Job[TaughtModel]:
    """A model for another image than it was taught on."""
    check_channels(len(learned.origin), len(inputs.channels))
    zoom, typical = (
        zoom_of(inputs, learned.spacing, learned.unit, sized=learned.sized),
        typical_of(inputs),
    )
    model = TaughtModel(
        settings, learned, *exposure.matched(learned.histogram, typical.values), zoom
    )
    if (zoom == 1).all():
        return model
    features, _, kinds = yield from _features(inputs, model.lens, typical.where)
    factors = (learned.grain / _grain(features)).clip(1 / _MOST_REGRAINED, _MOST_REGRAINED)
    return replace(model, regrained=np.where(kinds.is_grain, factors, 1))


def taught_model(inputs: Inputs, settings: Settings, examples: Edits) -> Job[TaughtModel]:
    """The settings' model, or else the one that the examples teach."""
    if settings.model:
        return (yield from set_to(inputs, settings.model, settings))
    learned = yield from learn_job([(inputs, examples)])
    return TaughtModel(settings, learned, *exposure.SAME, np.ones(3))


def _one_each(value: Any, count: int, name: str) -> list[Any]:
    if not isinstance(value, list | tuple) or len(value) != count:
        raise InputError(f"There are {count} images, so {name} must be a list of {count}.")
    return list(value)


def learn(
    images: Any,
    examples: Any,
    *,
    mask: Any | None = None,
    spacing: Any | None = None,
    channel_axis: int | None = None,
    frame_axes: int | Sequence[int] = (),
    class_names: Sequence[str] = (),
    class_colors: Sequence[str] = (),
) -> Learned:
    """Learn what each class looks like, for `segment(image, model=...)`.

    Parameters
    ----------
    images : list of arrays, or of what `read` returns
        With the same channels. A single image, with its examples and mask, needs no list.
    examples : list of integer arrays
        For each image, the class of some voxels, and 0 elsewhere. At least two classes in all.
    mask : list of arrays, optional
        One for each image, or None for an image without.
    spacing : as in `segment`, or a list with a sequence for each image
    channel_axis, frame_axes
        As in `segment`.
    class_names, class_colors : sequence of str, optional
        From label 1 up. Results of the model have them.
    """
    if not isinstance(images, list | tuple):
        images, examples, mask = [images], [examples], [mask]
    if not (count := len(images)):
        raise InputError("There are no images to learn from.")
    masks = [None] * count if mask is None else _one_each(mask, count, "mask")
    is_list = isinstance(spacing, list | tuple) and any(np.ndim(each) for each in spacing)
    spacings = _one_each(spacing, count, "spacing") if is_list else [spacing] * count
    layout: dict[str, Any] = {"channel_axis": channel_axis, "frame_axes": frame_axes}
    pairs = []
    for image, marks, own, size in zip(
        images, _one_each(examples, count, "examples"), masks, spacings, strict=True
    ):
        inputs = Inputs.of(image, mask=own, spacing=size, **layout)
        pairs.append((inputs, as_edits(marks, inputs.shape, "examples", 0)))
    looks = Settings.of(class_names=class_names, class_colors=class_colors)
    return finish(learn_job(pairs)).named(looks.class_names, looks.class_colors)
