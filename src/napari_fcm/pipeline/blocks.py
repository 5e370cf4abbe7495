"""Images larger than memory: one fit on a sample, and labels that are made box by box."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from napari_fcm.core import tiling
from napari_fcm.core.checks import as_mask
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.memory import fits_in_memory, require_memory
from napari_fcm.core.settings import Settings
from napari_fcm.core.tasks import LOCAL_TASKS
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.core.voxels import sample_ranks
from napari_fcm.pipeline.brains import with_anatomy
from napari_fcm.pipeline.corrections import keep_painted, with_room_for
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import AnyModel, loaded
from napari_fcm.pipeline.learning import taught_model, teaches_looks
from napari_fcm.pipeline.model import Examples, Model, fit_model
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.volume import Volume

FIT_VOXELS = 1 << 24
PATCH = 32
_FIT_FRAMES = 4
LAZY_VOXELS = 1 << 26  # a lazy image above this is not worth loading, even where it would fit


def is_large(array: Any) -> bool:
    """Whether an array of one channel is better left where it is."""
    return not isinstance(array, np.ndarray) and math.prod(array.shape) > LAZY_VOXELS


def _obstacle(inputs: Inputs, settings: Settings) -> str | None:
    if (settings.auto_mask, settings.atlas) != ("none", "off") and inputs.mask is None:
        return "Finding the brain needs the whole image. Give a mask."
    return None


def is_oversized(inputs: Inputs, settings: Settings) -> bool:
    """Whether to work in blocks."""
    large = is_large(inputs.channels[0]) and not _obstacle(inputs, settings)
    return large or not fits_in_memory(inputs.bytes_needed(settings))


def ready(inputs: Inputs, settings: Settings, *, in_blocks: bool) -> Job[Inputs]:
    """The inputs with their brain found, and loaded unless they are done in blocks."""
    if not in_blocks:
        return (yield from loaded(inputs, settings))
    if obstacle := _obstacle(inputs, settings):
        raise InputError(f"This image is too large for memory, and is done in blocks. {obstacle}")
    return (yield from with_anatomy(inputs, settings))


def _examples(model: Model, inputs: Inputs, examples: Edits) -> Job[list[Examples]]:
    """Read only what lies around the examples."""
    found = []
    for _, key, _ in tiling.grouped(examples.items()[0], inputs.shape, inputs.block_shape):
        yield Progress("Reading the examples")
        part, inner = model.with_halo(inputs.volume_at(key), inputs.box(key))
        marks = np.zeros(part.shape, np.int16)
        marks[inner] = examples.dense(inputs.shape, key).reshape(marks[inner].shape)
        found += model.examples_in((yield from model.on(part))[1], marks)
    return found


def fit_sample(
    inputs: Inputs, settings: Settings, examples: Edits, voxels: int, patch: int
) -> Job[AnyModel]:
    """Fit patches from all over the image, or all of it if it has no more than `voxels`."""
    if teaches_looks(settings, examples.values()):
        return (yield from taught_model(inputs, settings, examples))
    frames = list(inputs.frames())
    frame_size = math.prod(inputs.shape) // len(frames)
    count = min(max(_FIT_FRAMES, voxels // frame_size), len(frames))
    yield Progress("Sampling the image")
    if len(frames) == 1:
        sample = inputs.volume(frames[0]).cropped().sampled(voxels, patch)
    else:
        chosen = (inputs.volume(frames[i]) for i in sample_ranks(len(frames), count))
        sample = Volume.stacked([each.sampled(voxels // count, patch) for each in chosen])
    model = (yield from fit_model(sample, settings))[0]
    return model.taught((yield from _examples(model, inputs, examples)))


def _label_block(
    model: AnyModel,
    place: Volume,
    inner: Box,
    shape: tuple[int, ...],
    painted: tuple[Any, Array],
    channels: Array,
    mask: Array | None,
) -> list[Array]:
    """The labels, then each row of the memberships, in a `shape` that leads with the rows."""
    volume = replace(place, channels=channels, mask=None if mask is None else as_mask(mask))
    labels, memberships = finish(model.label(volume, inner))
    labels, memberships = (
        labels.reshape(shape[1:]),
        with_room_for(memberships, shape[0]).reshape(shape),
    )
    keep_painted(labels, memberships, *painted, model.settings)
    return [labels, *memberships]


@dataclass(frozen=True)
class OnDemand:
    """Labels, or a row of memberships. A box within one frame is the Dask task that makes it."""

    block: Callable[[tuple[tuple[int, int], ...]], Any]  # the task that all rows of a box share
    row: int
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def dtype(self) -> Any:
        return np.dtype(np.float32 if self.row else np.uint8)

    def __getitem__(self, box: Box) -> Any:
        ends = tuple(at.indices(size)[:2] for at, size in zip(box, self.shape, strict=True))
        return self.block(ends)[self.row]

    def as_dask(self) -> Any:
        import dask.array

        places = dask.array.zeros(self.shape, dtype=bool, chunks=self.chunks)
        return tiling.by_box(places, lambda _, box: self[box].compute(scheduler="sync"), self.dtype)


def blocks_job(inputs: Inputs, settings: Settings, examples: Edits) -> Job[Result]:
    """A result whose arrays are `OnDemand`."""
    from dask.delayed import delayed

    sizes = inputs.block_shape
    fitted = FIT_VOXELS // len(inputs.channels)
    at_once = max(fitted, LOCAL_TASKS * math.prod(sizes))
    inputs = yield from ready(inputs, settings, in_blocks=True)
    require_memory(
        inputs.bytes_needed(settings) * min(at_once / math.prod(inputs.shape), 1),
        "Even in blocks, this image",
        "Close other programs, or use fewer classes or channels.",
    )
    model = yield from fit_sample(inputs, settings, examples, fitted, PATCH)
    n_rows = max([model.n_rows, *examples.values()])

    @lru_cache(1)
    def block(ends: tuple[tuple[int, int], ...]) -> Any:
        key = tuple(slice(*each) for each in ends)
        part, inner = model.with_halo(inputs.volume_at(key), inputs.box(key))
        shape, marks = (
            (n_rows, *(stop - start for start, stop in ends)),
            examples.within(key, inputs.shape),
        )
        # Bound into a partial, the fixed arguments are not searched for Dask collections.
        label = partial(
            _label_block, model, replace(part, channels=None, mask=None), inner, shape, marks
        )
        return delayed(label, pure=False)(part.channels, part.mask)

    labels, *rows = (OnDemand(block, row, inputs.shape, sizes) for row in range(n_rows + 1))
    return Result(labels, rows, model, inputs, ())  # type: ignore[arg-type]
