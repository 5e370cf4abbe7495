"""Recipes: a result is one pass over the whole image, then any passes over single slices."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pydantic import NegativeInt, NonNegativeInt, PositiveFloat

from napari_fcm.core.checks import as_spacing
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import Frozen
from napari_fcm.core.lessons import Lesson
from napari_fcm.core.settings import AFTER_FIT, Settings
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Job
from napari_fcm.pipeline.blocks import blocks_job, is_oversized, ready
from napari_fcm.pipeline.inputs import Inputs, Opened, sliceable
from napari_fcm.pipeline.learning import taught_model, teaches_looks
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.segment import segment_job

# Axes, counted from the last, along which each slice is fitted on its own.
SliceAxes = tuple[NegativeInt, ...] | Literal["thickest"]
Only = tuple[NonNegativeInt | None, ...]  # one slice: its index, and None along its axes


class Pass(Frozen):
    settings: Settings
    slice_axes: SliceAxes = ()
    only: Only = ()
    spacing: tuple[PositiveFloat, ...] | None = None  # of the fit, if the size was entered later

    def using(self, settings: Settings) -> Pass:
        return self.model_copy(update={"settings": settings})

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


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a result follows from, but for the image."""

    passes: tuple[Pass, ...]
    mask: Any | None = None
    examples: Edits = field(default_factory=Edits)

    @property
    def settings(self) -> Settings:
        return self.passes[-1].settings

    def revised(self, **changes: Any) -> Recipe:
        """With other settings for what acts after the fit, in all passes."""
        passes = (each.using(each.settings.replace(**changes)) for each in self.passes)
        return replace(self, passes=tuple(passes))

    def fits_like(self, other: Recipe, apart_from: Sequence[str] = ()) -> bool:
        """Whether the last passes and the examples differ only in what acts after a fit."""
        ours, theirs = (
            (
                step.settings.model_dump(exclude={*AFTER_FIT, *apart_from}),
                step.slice_axes,
                step.only,
            )
            for step in (self.passes[-1], other.passes[-1])
        )
        return ours == theirs and (
            "examples" in apart_from or not len(self.examples.differences(other.examples))
        )

    def lesson(self, image: Opened) -> Job[Lesson | None]:
        """What the examples teach, on whichever slices they lie."""
        if not self.examples or self.settings.model:
            return None
        whole = replace(self, passes=(self.passes[-1].model_copy(update={"only": ()}),))
        if self.passes[-1].only and teaches_looks(self.settings, self.examples.values()):
            whole = replace(self, passes=self.passes[-1:])
        return (yield from whole.run(image)).model.lesson

    def run(self, image: Opened, under: tuple[Any, Any] | None = None) -> Job[Result]:
        """With the labels and memberships that lie `under` the last pass, only that one runs."""
        inputs = image.inputs(self.mask)
        for step in self.passes[-1:] if under else self.passes:
            framed = step.framed(inputs)
            in_blocks = is_oversized(framed, step.settings)
            if step.only:
                framed = yield from ready(framed, step.settings, in_blocks=in_blocks)
                found = yield from slice_job(framed, step.settings, step.only, self.examples)
                result = _laid_over(found, framed, key_of(step.only), under)
            elif not in_blocks:
                result = yield from segment_job(framed, step.settings, self.examples)
            elif framed.frame_axes == inputs.frame_axes:
                result = yield from blocks_job(framed, step.settings, self.examples)
            else:
                raise InputError(
                    "An image this large is segmented as a volume, not slice by slice."
                )
            under = result.labels, result.memberships
        return result


def slice_job(inputs: Inputs, settings: Settings, only: Only, examples: Edits) -> Job[Result]:
    """A model learns from the examples on every slice."""
    key, model = key_of(only), None
    if teaches_looks(settings, examples.values()):
        across = tuple(axis for axis, at in enumerate(only) if at is not None)
        model = yield from taught_model(replace(inputs, frame_axes=across), settings, examples)
    own = Edits.of(examples.dense(inputs.shape, key))
    return (yield from segment_job(inputs.part(key), settings, own, model))


def _laid_over(found: Result, inputs: Inputs, key: Box, under: tuple[Any, Any] | None) -> Result:
    """One slice's result, within an earlier one or within nothing."""
    like, old = inputs.channels[0], [under[0], *under[1]] if under else []
    like = sliceable(old[0]) if old else like
    new, arrays = [found.labels, *found.memberships], []
    for row in range(max(len(old), len(new))):
        blank = np.zeros_like(like, np.float32 if row else np.uint8)
        arrays.append(sliceable(old[row]).copy() if row < len(old) else blank)
        arrays[-1][key] = new[row] if row < len(new) else 0
    return Result(arrays[0], np.stack(arrays[1:]), found.model, inputs, ())
