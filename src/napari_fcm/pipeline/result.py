"""The result of a segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.analysis.volumes import ClassVolume, class_volumes, tally
from napari_fcm.core import borders
from napari_fcm.core.checks import as_marks
from napari_fcm.core.distances import centre_gaps
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, finish
from napari_fcm.pipeline.corrections import ERASED, merged, pin, with_room_for
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.segmenter import Segmenter

_MERGED = 0.01  # of the image's range


def fit_warnings(segmenter: Segmenter, voxels: Sequence[float]) -> tuple[str, ...]:
    """What a user should know about a fit, given each class's count of voxels."""
    settings, found = segmenter.settings, []
    if not segmenter.converged:
        found.append(f"Not converged after {settings.max_iter} iterations. Allow more.")
    gaps = centre_gaps(segmenter.model.classes.centres)
    if close := (np.flatnonzero(gaps < min(_MERGED, 0.1 / len(gaps)) ** 2) + 1).tolist():
        found.append(f"The centres of classes {', '.join(map(str, close))} merged. Try fewer.")
    found += [
        f"Class {label} is empty. Try fewer classes."
        for label in settings.fitted_labels
        if not voxels[label - 1]
    ]
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Result:
    """Labels, memberships, and how they came about.

    Attributes
    ----------
    labels : uint8 array of the image's shape without channels
        0 outside the mask, and classes from 1.
    memberships : float32 array of shape (classes, *labels.shape)
        Row k belongs to label k + 1. They sum to 1 inside the mask, and are 0 outside.
    fixes : array or None
        The fixes that were applied.
    """

    labels: Array = field(repr=False)
    memberships: Array = field(repr=False)
    segmenter: Segmenter = field(repr=False)
    inputs: Inputs = field(repr=False)
    frame_segmenters: tuple[Segmenter, ...] = field(repr=False)
    fixes: Array | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return (
            f"Result(shape={self.labels.shape}, method={self.settings.method!r}, "
            f"centers={self.centers.round(3).tolist()}, converged={self.converged})"
        )

    @property
    def settings(self) -> Settings:
        """Every setting, with the preset's and the method's defaults filled in."""
        return self.segmenter.settings

    @cached_property
    def centers(self) -> Array:
        """Shape (classes, channels), in the image's own units."""
        return self.segmenter.centres

    @property
    def history(self) -> tuple[float, ...]:
        """The objective after each iteration."""
        return self.segmenter.objectives

    @property
    def objective(self) -> float:
        """The method's objective at the last iteration."""
        return self.history[-1]

    @property
    def n_iter(self) -> int:
        """The number of iterations, not counting those that found the start on a sample."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """False if `max_iter` was reached."""
        return all(each.converged for each in (self.segmenter, *self.frame_segmenters))

    @property
    def mask(self) -> Array:
        """The voxels that were allowed into the fit: the given mask, or the automatic one."""
        mask = self.inputs.mask
        return np.ones(self.labels.shape, bool) if mask is None else mask

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Sentences on merged centres, empty classes and non-convergence."""
        present = [(self.labels == k + 1).any() for k in range(self.settings.n_classes)]
        return fit_warnings(replace(self.segmenter, converged=self.converged), present)

    @cached_property
    def bias_field(self) -> Array | None:
        """The gain that the image was divided by, or None. Several channels come first."""
        fields = [each.model.conditioning.field for each in self.frame_segmenters]
        if not fields or fields[0] is None:
            return None
        gain = np.empty((len(fields[0].coefficients), *self.labels.shape), np.float32)
        for frame, each in zip(self.inputs.frames(), fields, strict=True):
            assert each is not None
            self.inputs.view(gain, frame)[:] = each.gain(self.inputs.volume(frame).positions)
        return gain[0] if len(gain) == 1 else gain

    @property
    def boundaries(self) -> tuple[float, ...]:
        """Where each class gives way to the next along the first channel, lowest first."""
        return tuple(borders.positions(self.segmenter.model))

    def balance_for(self, index: int, value: float) -> tuple[float, ...]:
        """The `balance` setting that moves one of the `boundaries` to `value`, and no other."""
        return borders.balance_for(self.segmenter.model, index, value)

    def fixed(self, fixes: ArrayLike, *, in_place: bool = False) -> "Result":
        """This result with some voxels pinned: a label above 0, or -1 to erase."""
        marks = as_marks(fixes, self.labels.shape, "fixes", ERASED)
        where = np.unravel_index(np.flatnonzero(marks), marks.shape)
        labels = self.labels
        memberships = with_room_for(self.memberships, int(marks.max()))
        if not in_place:
            labels, memberships = labels.copy(), memberships.copy()
        pin(labels, memberships, where, merged(marks[where], self.settings))
        if self.fixes is not None:
            marks = np.where(marks != 0, marks, self.fixes)
        return replace(self, labels=labels, memberships=memberships, fixes=marks)

    def apply(self, image: Any, **layout: Any) -> "Result":
        """Label another image with these classes. Its noise and bias field are measured afresh.

        `layout` takes `mask`, `spacing`, `channel_axis` and `frame_axes`, as `segment` does.
        """
        from napari_fcm.pipeline.run import apply_job

        return finish(apply_job(self.segmenter, Inputs.of(image, **layout)))

    def volumes(
        self, unit: str | None = None, frame: tuple[int, ...] | None = None
    ) -> list[ClassVolume]:
        """The size of each class. `unit` is the spacing's, such as "mm"; without it, only voxels.

        With `frame`, that time point alone; otherwise frames count as slices of one volume.
        """
        inputs = self.inputs
        arrays = [self.labels, self.memberships, inputs.channels[0], self.fixes]
        axes = list(range(len(inputs.shape)))
        if frame is not None:
            arrays = [None if array is None else inputs.view(array, frame) for array in arrays]
            axes = [axis for axis in axes if axis not in inputs.frame_axes]
        while len(axes) > 3:
            axes.remove(min(axes, key=lambda axis: inputs.shape[axis]))
        spacing = [inputs.spacing[axis] for axis in axes]
        return class_volumes(tally(*arrays), self.settings, spacing, unit)  # type: ignore[arg-type]
