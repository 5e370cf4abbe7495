"""All that one undo step can change."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.settings import Settings
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.succession import Detour, drawn_moves, moved, succeeded
from napari_fcm.pipeline.objects import Counting

Role = Literal["labels", "mask", "examples"]
INSIDE = ClassTable((1,), {1: ("Inside", "#cc79a7")})
_REFINEMENTS = ("balance", "merges", "cleanup")


def mask_of(array: Any, strokes: Edits | None = None) -> Segmentation:
    return Segmentation(Base((array != 0).astype(np.uint8)), INSIDE, strokes or Edits())


def refinements(settings: Settings | None) -> dict[str, Any]:
    """What was done to the classes of a fit."""
    return {name: value for name in _REFINEMENTS if settings and (value := getattr(settings, name))}


@dataclass(frozen=True, eq=False)
class State:
    labels: Segmentation
    examples: Segmentation  # They are its fixes, over nothing.
    mask: Segmentation | None = None  # for the next run
    mask_is_off: bool = False  # whether a run has since gone without it
    by_hand: bool = False  # whether the user has changed anything, so that no batch may replace it
    detours: tuple[Detour, ...] = ()
    counting: Counting | None = None

    @classmethod
    def of(cls, labels: Segmentation, examples: Edits | None = None, **rest: Any) -> State:
        blank = Base.blank(labels.base.labels)
        return cls(labels, Segmentation(blank, labels.classes, examples or Edits()), **rest)

    @classmethod
    def blank(cls, like: Any) -> State:
        return cls.of(Segmentation(Base.blank(like, Settings()), ClassTable.of(Settings())))

    @property
    def example_marks(self) -> Edits:
        return self.examples.fixes

    def edited(self, role: Role, new: Segmentation) -> State:
        """After a change by the user. Labels and examples share their classes."""
        if role == "mask":
            return replace(self, mask=new, mask_is_off=False, by_hand=True)
        labels = new if role == "labels" else replace(self.labels, classes=new.classes)
        examples = new if role == "examples" else replace(self.examples, classes=new.classes)
        return replace(self, labels=labels, examples=examples, by_hand=True)

    def carried(self, settings: Settings) -> Settings:
        """Settings for another run, with the refinements of this one that still make sense."""
        old = self.labels.base.settings
        if old is None or (old.n_classes, old.preset) != (settings.n_classes, settings.preset):
            return settings
        if old.order == settings.order:
            return settings.replace(**refinements(old))
        if (
            {old.order, settings.order} != {"rising", "falling"}
            or old.atlas != "off"
            or self.example_marks
        ):
            return settings.replace(cleanup=[step for step in old.cleanup if step.label is None])
        end = old.n_classes + 1
        return settings.replace(
            balance=old.balance[::-1],
            merges=[(end - source, end - target) for source, target in old.merges],
            cleanup=[
                step.model_copy(update={"label": step.label and end - step.label})
                for step in old.cleanup
            ],
        )

    def examples_for(self, settings: Settings) -> Edits:
        """The examples, with hand-drawn classes clear of those that `settings` fit."""
        return moved(self.example_marks, drawn_moves(self.labels, self.example_marks, settings))

    def rebased(self, base: Base) -> State:
        """The user's work over a new base."""
        labels, drawn, moves, detours = succeeded(
            self.labels, self.example_marks, self.detours, base
        )
        examples = Segmentation(
            self.examples.base, labels.classes, moved(self.example_marks, drawn)
        )
        counting = self.counting
        if counting:
            label = moves.get(counting.label, counting.label)
            is_left = label in labels.classes.labels
            counting = counting.model_copy(update={"label": label}) if is_left else None
        return replace(self, labels=labels, examples=examples, detours=detours, counting=counting)

    def after_run(self, base: Base, *, keep_mask: bool) -> State:
        """With a run's result, and with its mask unless that was this state's own."""
        state, result = self.rebased(base), base.result.known if base.result else None
        assert base.recipe is not None and result is not None
        if keep_mask and self.mask is not None:
            return replace(state, mask_is_off=self.mask_is_off and base.recipe.mask is None)
        # Strokes on the mask stay, but for those on one that the user has replaced.
        strokes = self.mask.fixes if self.mask and base.recipe.mask is None else None
        if result.inputs.mask is not None and (
            base.recipe.mask is not None or base.recipe.settings.auto_mask != "none"
        ):
            return replace(state, mask=mask_of(result.inputs.mask, strokes), mask_is_off=False)
        return replace(state, mask=self.mask if strokes else None, mask_is_off=bool(strokes))
