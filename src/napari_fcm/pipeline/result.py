"""The result of a segmentation."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.analysis.volumes import ClassVolume, class_volumes, tally
from napari_fcm.core import borders
from napari_fcm.core.checks import as_marks
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import ERASED, NOWHERE
from napari_fcm.core.errors import InputError
from napari_fcm.core.fit import Fit
from napari_fcm.core.lessons import Learned
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, finish
from napari_fcm.pipeline.corrections import merged, pin, with_room_for
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import AnyModel, frame_by_frame, loaded
from napari_fcm.pipeline.learning import set_to
from napari_fcm.pipeline.model import Model
from napari_fcm.pipeline.structures import (
    StructureVolume,
    has_sides,
    structure_classes,
    structure_volumes,
    structures_of,
)


def empty_classes(labels: Iterable[int]) -> list[str]:
    return [f"Class {label} is empty. Try fewer classes." for label in labels]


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
    model: AnyModel = field(repr=False)
    inputs: Inputs = field(repr=False)
    frame_models: tuple[AnyModel, ...] = field(repr=False)
    fixes: Array | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return (
            f"Result(shape={self.labels.shape}, method={self.settings.method!r}, "
            f"centers={self.centers.round(3).tolist()}, converged={self.converged})"
        )

    @property
    def settings(self) -> Settings:
        """Every setting, with the preset's and the method's defaults filled in."""
        return self.model.settings

    @property
    def learned(self) -> Learned | None:
        """The model that examples taught, or that was given; None for a plain fit."""
        if isinstance(self.model, Model):
            return None
        return self.model.learned.named(self.settings.class_names, self.settings.class_colors)

    @property
    def _fit(self) -> Fit:
        if not isinstance(self.model, Model):
            raise InputError(
                "A learned model has no objective, and no borders between brightnesses. For those, "
                'set teaching to "borders".'
            )
        return self.model.fit

    @cached_property
    def centers(self) -> Array:
        """Shape (classes, channels), in the image's own units."""
        return self.model.centres

    @property
    def history(self) -> tuple[float, ...]:
        """The objective after each iteration. A learned model has none."""
        return self.model.objectives

    @property
    def objective(self) -> float:
        """The method's objective at the last iteration."""
        return self._fit.objectives[-1]

    @property
    def n_iter(self) -> int:
        """The number of iterations, not counting those that found the start on a sample."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """False if `max_iter` was reached."""
        return all(each.converged for each in (self.model, *self.frame_models))

    @property
    def mask(self) -> Array:
        """The voxels that were allowed into the fit: the given mask, or the automatic one."""
        mask = self.inputs.mask
        return np.ones(self.labels.shape, bool) if mask is None else mask

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of the `warnings` that concern the atlas."""
        return self.inputs.notes

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Sentences on an atlas that was not used, merged centres, empty classes and the like."""
        settings, found = self.settings, [*self.notes, *self.inputs.remarks]
        if not self.converged:
            found.append(f"Not converged after {settings.max_iter} iterations. Allow more.")
        found += self.model.warnings
        if isinstance(self.labels, np.ndarray) and self.learned is None:
            found += empty_classes(
                k for k in settings.fitted_labels if not (self.labels == k).any()
            )
        return tuple(found)

    @cached_property
    def bias_field(self) -> Array | None:
        """The gain that the image was divided by, or None. Several channels come first."""
        inputs = self.inputs
        fields = [
            each.fit.conditioning.field for each in self.frame_models if isinstance(each, Model)
        ]
        if not self.settings.bias or not (fields or inputs.heads):
            return None
        count = (
            len(inputs.channels) if not fields or fields[0] is None else len(fields[0].coefficients)
        )
        gain = np.ones((count, *self.labels.shape), np.float32)
        for number, frame in enumerate(inputs.frames()):
            volume = inputs.volume(frame)
            if volume.guide is not None:
                inputs.view(gain, frame)[:] = volume.guide.field(volume.positions)
            elif (own := fields[number]) is not None:
                inputs.view(gain, frame)[:] = own.gain(volume.positions)
        return gain[0] if len(gain) == 1 else gain

    @property
    def corrected(self) -> Array:
        """The image without its bias field, as float32. Several channels come first."""
        if not isinstance(self.labels, np.ndarray):
            raise InputError("An image this large is done in blocks, with no corrected image.")
        if (field := self.bias_field) is None:
            raise InputError(
                "This run has no bias field. Turn on the setting bias (Correct bias field), and "
                "segment the whole image."
            )
        gain = field.reshape(-1, *self.labels.shape)
        image = np.asarray(
            self.inputs.channels[: len(gain)] / gain[: len(self.inputs.channels)], np.float32
        )
        return image[0] if len(image) == 1 else image

    @cached_property
    def structures(self) -> Array | None:
        """The brain's structures as FreeSurfer's values, like `labels`; None without the atlas.

        They follow the labels, fixes included. Where left is not known, both sides get its value.
        """
        return structures_of(self.inputs, self.labels)

    @property
    def atlas_fit(self) -> float | None:
        """How well the atlas explains the brain, from 0 to 1; None without the atlas."""
        return self.inputs.heads.fit if self.inputs.heads else None

    @property
    def boundaries(self) -> tuple[float, ...]:
        """Where each class gives way to the next along the first channel, lowest first."""
        return tuple(borders.positions(self._fit))

    def balance_for(self, index: int, value: float) -> tuple[float, ...]:
        """The `balance` setting that moves one of the `boundaries` to `value`, and no other."""
        return borders.balance_for(self._fit, index, value)

    def fixed(self, fixes: ArrayLike, *, in_place: bool = False) -> Result:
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

    def apply(self, image: Any, **layout: Any) -> Result:
        """Label another image with these classes. Its exposure, noise and bias are its own.

        `layout` takes `mask`, `spacing`, `channel_axis` and `frame_axes`, as `segment` does.
        """
        inputs = finish(loaded(Inputs.of(image, **layout), self.settings))
        model = self.model
        model_for = (
            model.set_to(inputs)
            if isinstance(model, Model)
            else finish(set_to(inputs, model.learned, self.settings)).on
        )
        labels, memberships, models = finish(frame_by_frame(inputs, model.n_rows, model_for))
        return Result(labels, memberships, self.model, inputs, models)

    def volumes(
        self, unit: str | None = None, frame: tuple[int, ...] | None = None
    ) -> list[ClassVolume]:
        """The size of each class. `unit` is the spacing's, such as "mm", unless a file gave that.

        Without a unit there are only voxels. With `frame`, that time point alone counts;
        otherwise frames count as slices of one volume.
        """
        arrays = [self.labels, self.memberships, self.inputs.channels[0], self.fixes]
        labels, memberships, intensity, fixes = (self._in_frame(each, frame) for each in arrays)
        sums = tally(
            labels, memberships, intensity, NOWHERE if fixes is None else labels[fixes > 0]
        )
        size, settings = self._voxel_size(frame), self.settings
        return class_volumes(
            sums, ClassTable.of(settings), settings.fitted_labels, size, unit or self.inputs.unit
        )

    def structure_volumes(
        self, unit: str | None = None, frame: tuple[int, ...] | None = None
    ) -> list[StructureVolume]:
        """The size of each structure, and last the intracranial volume. See `volumes`."""
        if self.structures is None:
            raise InputError(
                " ".join(["There are no structures without the atlas.", *self.inputs.notes])
            )
        structures, labels = (
            self._in_frame(each, frame) for each in (self.structures, self.labels)
        )
        size, unit = self._voxel_size(frame), unit or self.inputs.unit
        counts = dict(enumerate(np.bincount(structures[labels > 0]).tolist()))
        classes = structure_classes(sided=has_sides(self.inputs))
        return structure_volumes(counts, sum(counts.values()), classes, size, unit)

    def _in_frame(self, array: Array | None, frame: tuple[int, ...] | None) -> Any:
        return array if array is None or frame is None else self.inputs.view(array, frame)

    def _voxel_size(self, frame: tuple[int, ...] | None) -> list[float]:
        inputs = self.inputs
        axes = [a for a in range(len(inputs.shape)) if frame is None or a not in inputs.frame_axes]
        while len(axes) > 3:
            axes.remove(min(axes, key=lambda axis: inputs.shape[axis]))
        return [inputs.spacing[axis] for axis in axes]
