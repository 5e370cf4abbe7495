"""Labelling a whole image in memory, frame by frame."""

from collections.abc import Callable

import numpy as np

from napari_fcm.core.fitting import Cache
from napari_fcm.core.memory import require_memory
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.pipeline.brains import with_anatomy
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.model import Model
from napari_fcm.pipeline.taught import TaughtModel
from napari_fcm.pipeline.volume import Volume

type AnyModel = Model | TaughtModel


def loaded(inputs: Inputs, settings: Settings) -> Job[Inputs]:
    """Load the inputs if they fit in memory, and find the brain if the settings ask for that."""
    require_memory(
        inputs.bytes_needed(settings),
        f"An image of shape {inputs.shape}",
        "Segment it in blocks: use segment_blocks, or store it as OME-Zarr.",
    )
    yield Progress("Reading the image")
    return (yield from with_anatomy(inputs.loaded(), settings))


def frame_by_frame(
    inputs: Inputs, n_rows: int, model_for: Callable[[Volume], Job[tuple[AnyModel, Cache | None]]]
) -> Job[tuple[Array, Array, tuple[AnyModel, ...]]]:
    """The labels, the memberships and each frame's model."""
    frames, used = list(inputs.frames()), []
    if len(frames) == 1:  # Its own stages are reported, and its arrays need no copy.
        model, cache = yield from model_for(volume := inputs.volume(frames[0]))
        labels, memberships = yield from model.label(volume, cache=cache)
        return labels.reshape(inputs.shape), memberships.reshape(-1, *inputs.shape), (model,)
    labels = np.empty(inputs.shape, np.uint8)
    memberships = np.empty((n_rows, *inputs.shape), np.float32)
    for done, frame in enumerate(frames):
        yield Progress("Segmenting frames", done, len(frames))
        volume = inputs.volume(frame)
        model, cache = finish(model_for(volume))
        used.append(model)
        found = finish(model.label(volume, cache=cache))
        inputs.view(labels, frame)[:], inputs.view(memberships, frame)[:] = found
    return labels, memberships, tuple(used)
