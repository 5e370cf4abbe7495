"""Passes: a result is one pass over the whole image, then any passes over single slices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NegativeInt, NonNegativeInt, PositiveFloat

from napari_fcm.core.checks import as_spacing
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Frozen, Settings
from napari_fcm.core.types import Array, Job
from napari_fcm.pipeline.corrections import with_room_for
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.run import ready, segment_job

# Axes, counted from the last, along which each slice is fitted on its own.
SliceAxes = tuple[NegativeInt, ...] | Literal["thickest"]


class Pass(Frozen):
    settings: Settings
    slice_axes: SliceAxes = ()
    only: tuple[NonNegativeInt | None, ...] = ()  # one slice: its index, and None along its axes
    spacing: tuple[PositiveFloat, ...] | None = None  # of the fit, if the size was entered later

    def framed(self, inputs: Inputs) -> Inputs:
        beyond = any(at and at >= size for at, size in zip(self.only, inputs.shape, strict=False))
        if beyond or len(self.only) > len(inputs.shape):
            raise InputError(f"The saved slices do not exist in an image of shape {inputs.shape}.")
        count = len(inputs.shape)
        if self.slice_axes != "thickest":
            sliced = {count + axis for axis in self.slice_axes if -axis <= count}
        elif len(inputs.space_axes) == 3:
            sliced = {max(inputs.space_axes, key=lambda axis: round(inputs.spacing[axis], 4))}
        else:
            sliced = set()
        spacing = as_spacing(self.spacing or inputs.spacing, len(inputs.shape))
        return replace(
            inputs, spacing=spacing, frame_axes=tuple(sorted({*inputs.frame_axes, *sliced}))
        )


def key_of(only: Sequence[int | None]) -> tuple[slice, ...]:
    """The index of a slice that keeps every axis."""
    return tuple(slice(None) if at is None else slice(at, at + 1) for at in only)


def followed_by(passes: Sequence[Pass], new: Pass) -> tuple[Pass, ...]:
    """The passes that still show once `new` has run."""
    if not new.only or (passes and passes[-1].settings.n_classes != new.settings.n_classes):
        return (new,)
    return (*(each for each in passes if each.only != new.only), new)


def _one_slice(
    inputs: Inputs, step: Pass, examples: Array | None, base: Result | None
) -> Job[Result]:
    inputs = yield from ready(inputs, step.settings)
    key = key_of(step.only)
    part = inputs.part(key)
    found = yield from segment_job(part, step.settings, None if examples is None else examples[key])
    if base is None:
        labels = np.zeros(inputs.shape, np.uint8)
        memberships = np.zeros((len(found.memberships), *inputs.shape), np.float32)
    else:
        labels = base.labels.copy()
        memberships = with_room_for(base.memberships.copy(), len(found.memberships))
    labels[key] = found.labels
    memberships[:, *key] = with_room_for(found.memberships, len(memberships))
    return Result(labels, memberships, found.segmenter, inputs, ())


def run_passes(
    inputs: Inputs, passes: Sequence[Pass], examples: Array | None, base: Result | None = None
) -> Job[Result]:
    """Run passes in turn. `base` is the result of any that came before."""
    for step in passes:
        framed = step.framed(inputs)
        if step.only:
            base = yield from _one_slice(framed, step, examples, base)
        else:
            base = yield from segment_job(framed, step.settings, examples)
    assert base is not None
    return base
