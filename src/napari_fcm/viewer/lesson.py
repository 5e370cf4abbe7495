"""A slice of a result, taken as examples."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.pipeline.passes import key_of


@dataclass(frozen=True, eq=False)
class Lesson:
    """It belongs to the run that learns it, and goes when that is cancelled or undone."""

    key: tuple[slice, ...]
    before: Array  # the slice's examples
    after: Array

    @classmethod
    def of(
        cls, labels: Array, only: tuple[int | None, ...], examples: Array, settings: Settings
    ) -> "Lesson":
        key = key_of(only)
        # A merged class is two fitted ones, so its voxels are examples of neither.
        pure = set(settings.fitted_labels) - {target for _, target in settings.merges}
        usable = np.isin(labels[key], list(pure))
        if not usable.any():
            raise InputError("This slice has no labels to learn from. Move to one that has.")
        return cls(key, examples[key].copy(), np.where(usable, labels[key], examples[key]))

    def apply(self, examples: Array, *, forward: bool = True) -> None:
        """Add the examples in place, or take them back. What was painted since then stays."""
        old, new = (self.before, self.after) if forward else (self.after, self.before)
        np.copyto(examples[self.key], new, where=examples[self.key] == old)
