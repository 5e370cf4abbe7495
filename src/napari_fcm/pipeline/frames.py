"""Frames: time points or slices, each fitted on its own but with shared class numbers."""

import numpy as np

from napari_fcm.core.distances import squared_distances
from napari_fcm.core.errors import InputError
from napari_fcm.core.fit import strongest
from napari_fcm.core.fitting import Cache
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job
from napari_fcm.core.voxels import sample_ranks
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.model import Model, fit_model
from napari_fcm.pipeline.volume import Volume

_POOLED_VOXELS = 1 << 22
_FEWEST_FRAMES = 8
_PRESENT = 0.1  # of a class's share in all frames


def pooled_volume(inputs: Inputs, examples: Array | None) -> tuple[Volume, Array | None]:
    """A spread of the frames, and those with examples, stacked; and their examples."""
    frames = list(inputs.frames())
    first = inputs.volume(frames[0])
    count = max(_FEWEST_FRAMES, _POOLED_VOXELS // int(np.prod(first.shape)))
    chosen = {frames[i] for i in sample_ranks(len(frames), count)}
    if examples is not None:
        chosen |= {frame for frame in frames if inputs.view(examples, frame).any()}
    pooled = Volume.stacked([inputs.volume(frame) for frame in sorted(chosen)])
    if examples is None:
        return pooled, None
    return pooled, np.concatenate([inputs.view(examples, frame) for frame in sorted(chosen)])


def fit_pooled(inputs: Inputs, settings: Settings, examples: Array | None) -> Job[Model]:
    """The one fit that sets the class numbers of all frames."""
    volume, marks = pooled_volume(inputs, examples)
    return (yield from fit_model(volume, settings, marks))[0]


def _shares(u: Array) -> Array:
    return np.bincount(strongest(u), minlength=len(u) + 1)[1:] / max(u.shape[1], 1)


def frame_model(pooled: Model, taught: bool, volume: Volume) -> Job[tuple[Model, Cache]]:
    """Fit a frame afresh if it holds every class. Otherwise FCM would split what it does hold.

    The centres that examples or the atlas give are never fitted afresh.
    """
    shared = yield from pooled.on(volume)
    if taught or pooled.settings.borders or volume.guide:
        return shared
    u = yield from shared[0].packed_memberships(shared[1])
    if (_shares(u) <= _PRESENT * _shares(pooled.fit.pointwise(pooled.fit.sample))).any():
        return shared
    start = {"init": tuple(map(tuple, pooled.prepared_centres.tolist())), "n_init": 1}
    try:
        own, cache = yield from fit_model(volume, pooled.settings.model_copy(update=start))
    except InputError:  # Too few distinct values in this frame.
        return shared
    centres = pooled.fit.conditioning.scaling.to_scaled(own.prepared_centres)
    nearest = squared_distances(centres.T, pooled.fit.classes.centres).argmin(axis=0)
    if not np.array_equal(nearest, np.arange(len(nearest))):
        return shared
    return own.with_settings(pooled.settings), cache
