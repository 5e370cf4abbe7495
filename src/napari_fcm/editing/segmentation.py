"""A segmentation: a base, the user's fixes over it, and a table of classes."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array
from napari_fcm.editing.base import Base, Rows
from napari_fcm.editing.overlay import Meaning, laid_over, values_at
from napari_fcm.pipeline.corrections import merged
from napari_fcm.pipeline.inputs import sliceable

HIGHEST_LABEL = 2**31 - 1  # what every format can hold
_MOST_DRAWN_ROWS = 32  # Row k is label k + 1, so a label such as 2000 cannot have memberships.


@dataclass(frozen=True, eq=False)
class Segmentation:
    """It never changes: a tool gives a new one, which shares all that stayed."""

    base: Base
    classes: ClassTable
    fixes: Edits = field(default_factory=Edits)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.base.labels.shape)

    @property
    def dtype(self) -> Any:
        """One that holds every class."""
        highest = np.min_scalar_type(max(self.classes.labels, default=0))
        return np.result_type(self.base.labels.dtype, highest)

    @property
    def fitted(self) -> list[int]:
        """The classes of the fit, but for those that a merge has given away."""
        return self.base.recipe.settings.fitted_labels if self.base.recipe else []

    @property
    def listed(self) -> list[int]:
        """The classes that can be painted."""
        gone = dict(self.base.recipe.settings.merges) if self.base.recipe else {}
        return [label for label in self.classes.labels if label not in gone]

    def is_refined(self, *labels: int | None) -> bool:
        """Whether a change to these classes goes into the settings. Otherwise it makes fixes."""
        return bool(self.fitted) and not self.base.stale and {*labels} <= {None, *self.fitted}

    def label_of(self, fixes: Array) -> Array:
        labels = np.maximum(fixes, 0)
        return merged(labels, self.base.recipe.settings) if self.base.recipe else labels

    def share_of(self, label: int) -> Meaning:
        """From fixes to their membership of a class."""
        return partial(_is_label, self.label_of, label)

    def labels(self) -> Any:
        """A new array of the labels with the fixes in them, lazy if the base is."""
        base = self.base.readable if self.base.is_lazy else self.base.labels
        return laid_over(base, self.fixes, self.label_of, self.dtype)

    def at(self, where: Array) -> Array:
        return values_at(self.base.readable, self.fixes, self.label_of, where)

    def within(self, box: Box) -> Array:
        """The labels of one box, in memory."""
        if self.base.is_lazy:
            return np.asarray(self.labels()[box])
        labels, (index, fixes) = (
            self.base.labels[box].astype(self.dtype),
            self.fixes.within(box, self.shape),
        )
        labels[index] = self.label_of(fixes)
        return np.asarray(labels)

    def with_drawn(self, memberships: Rows) -> Rows:
        """The base's memberships, with an empty row for each hand-drawn class that is painted."""
        if not (count := len(memberships)):
            return []
        drawn = [k for k in self.classes.labels if count < k <= count + _MOST_DRAWN_ROWS]
        highest = max({*drawn} & {*self.fixes.values()} if drawn else (), default=count)
        if highest == count:
            return memberships
        return [*memberships, *[Base.blank(self.base.labels).labels] * (highest - count)]

    def membership(self, row: Any, label: int) -> Any:
        """A new array of one row of the base's memberships, with the fixes in it."""
        return laid_over(row, self.fixes, self.share_of(label), np.float32)

    def memberships_within(self, rows: Rows, box: Box) -> Array:
        """The memberships of one box in memory, given the base's."""
        stack = np.array(
            [np.asarray(sliceable(row)[box]) for row in self.with_drawn(rows)], np.float32
        )
        index, fixes = self.fixes.within(box, self.shape)
        for label, row in enumerate(stack, 1):
            row[index] = self.share_of(label)(fixes)
        return stack

    def fixed(self, where: Array, fixes: Any) -> Segmentation:
        """Pin voxels, by flat index, to a label or to `ERASED`. A fix of 0 unpins them."""
        fixes = np.asarray(fixes, np.int64)
        fixes = np.where(fixes > 0, self.label_of(fixes), fixes)
        if fixes.max(initial=0) > HIGHEST_LABEL:
            raise InputError(f"Labels go up to {HIGHEST_LABEL:,}, but this is {fixes.max():,}.")
        classes = self.classes.including(np.unique(fixes).tolist() if len(where) else ())
        return replace(self, fixes=self.fixes.changed(where, fixes), classes=classes)


class FixesAlone(Segmentation):
    """Over a blank base, where an erased voxel must differ from one that has no fix."""

    @property
    def dtype(self) -> Any:
        return np.result_type(super().dtype, np.int8)

    def label_of(self, fixes: Array) -> Array:
        return fixes


def _is_label(label_of: Meaning, label: int, fixes: Array) -> Array:
    return np.asarray(label_of(fixes) == label, np.float32)
