"""Labels for the slice in view, from the best fit at hand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from napari_fcm.batch.blocks import fit_sample, is_oversized
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import AFTER_FIT
from napari_fcm.core.types import Array, Job
from napari_fcm.io.work import Work, same_marks
from napari_fcm.pipeline.brains import with_anatomy
from napari_fcm.pipeline.corrections import dense
from napari_fcm.pipeline.frames import fit_pooled, label_frame
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.passes import Pass, key_of
from napari_fcm.pipeline.run import ready, segment_job
from napari_fcm.pipeline.segmenter import Fitted, Segmenter, fit_volume

_QUICK_VOXELS = 100_000
_LARGE_VOXELS = 1 << 22
_PATCH = 14
_HALO = 3
# Settings that move the centres only a little, so that the old ones serve until a refit is done.
_MILD = (
    "method", "m", "alpha", "radius", "sigma", "p", "q", "smoothing", "mixed", "bright_rim",
    "init", "n_init", "seed", "stop", "tol", "max_iter", "scale_channels",
)  # fmt: skip


def same_fit(first: Work, second: Work, apart_from: Sequence[str] = ()) -> bool:
    """Whether two works on one source differ only in examples and in what acts after a fit."""

    def fitting(step: Pass) -> tuple[Any, ...]:
        return (
            step.settings.model_dump(exclude={*AFTER_FIT, *apart_from}),
            step.slice_axes,
            step.only,
        )

    def layout(work: Work) -> tuple[Any, ...]:
        return work.layout, [each.channels.shape for each in (work.scan, *work.extra_channels)]

    return (
        fitting(first.passes[-1]) == fitting(second.passes[-1])
        and layout(first) == layout(second)
        and same_marks(first.mask, second.mask)
    )


@dataclass(frozen=True, eq=False)
class Known:
    """A fit for a work. `fitted` is the full fit, which can learn new examples at once."""

    work: Work
    inputs: Inputs
    segmenter: Segmenter
    exact: bool
    fitted: Fitted | None = None

    def serving(self, work: Work) -> "Known | None":
        """This fit adapted to another work, if that needs no new fit."""
        if not same_fit(self.work, work):
            if not same_fit(self.work, work, _MILD):
                return None
            return Known(work, self.inputs, self.segmenter.with_settings(work.settings), False)
        known = self
        if not same_marks(self.work.examples, work.examples):
            if self.fitted is None:
                return replace(
                    self, segmenter=self.segmenter.with_settings(work.settings), exact=False
                )
            examples = None if work.examples is None else self.inputs.view(work.examples, ())
            known = replace(self, segmenter=self.fitted.taught(examples))
        return replace(known, work=work, segmenter=known.segmenter.with_settings(work.settings))


def _inputs(work: Work, earlier: Known | None) -> Job[Inputs]:
    inputs, settings = work.passes[-1].framed(work.inputs()), work.settings
    if is_oversized(inputs, settings):
        return inputs if inputs.mask is None else (yield from with_anatomy(inputs, settings))
    same_automatic_mask = (
        earlier
        and earlier.work.mask is None
        and earlier.work.settings.auto_mask == settings.auto_mask
        and earlier.work.settings.atlas == settings.atlas
    )
    if earlier and work.mask is None and same_automatic_mask:
        inputs = replace(inputs, mask=earlier.inputs.mask)
    return (yield from ready(inputs, settings))


def quick_fit(work: Work, earlier: Known | None) -> Job[Known]:
    inputs = yield from _inputs(work, earlier)
    settings = work.settings.model_copy(
        update={"tol": max(work.settings.tol, 3e-3), "max_iter": 20}
    )
    segmenter = yield from fit_sample(inputs, settings, _QUICK_VOXELS, _PATCH)
    return Known(work, inputs, segmenter.with_settings(work.settings), exact=False)


def full_fit(work: Work, earlier: Known | None) -> Job[Known]:
    inputs, settings = (yield from _inputs(work, earlier)), work.settings
    if is_oversized(inputs, settings):
        return Known(
            work, inputs, (yield from fit_sample(inputs, settings, _LARGE_VOXELS, 32)), True
        )
    if inputs.frame_axes:
        return Known(work, inputs, (yield from fit_pooled(inputs, settings, work.examples)), True)
    fitted = yield from fit_volume(inputs.volume(), settings)
    fitted = replace(fitted, fit=replace(fitted.fit, memberships=None))
    examples = None if work.examples is None else inputs.view(work.examples, ())
    return Known(work, inputs, fitted.taught(examples), True, fitted)


def label_slice(known: Known, only: tuple[int | None, ...]) -> Job[Array]:
    """The labels of one slice, in the shape that its index selects."""
    inputs = known.inputs
    step = known.work.passes[-1]
    examples = known.work.examples
    key = key_of(only)
    shape = [size if at is None else 1 for at, size in zip(only, inputs.shape, strict=True)]
    if step.only:
        result = yield from segment_job(
            inputs.part(key), step.settings, None if examples is None else examples[key]
        )
        return result.labels
    if any(only[axis] is None for axis in inputs.frame_axes):
        raise InputError("A preview needs a view within one frame. Put time on a slider.")
    volume = inputs.volume(tuple(only[axis] or 0 for axis in inputs.frame_axes))
    if step.slice_axes and known.exact:
        labelled = label_frame(volume, known.segmenter, examples is not None)
        return dense(labelled, step.settings)[0].reshape(shape)
    segmenter = known.segmenter.with_settings(step.settings.model_copy(update={"max_iter": 10}))
    part, inner = segmenter.with_halo(volume, inputs.box(key), _HALO)
    labelled = yield from segmenter.label(part)
    return dense(labelled, step.settings)[0][inner].reshape(shape)
