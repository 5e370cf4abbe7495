"""The marks file: the user's fixes, examples and mask, and what lies beneath the fixes.

Marks on an image in memory are stored as arrays of its shape. Otherwise NAME_at holds flat
indices, and NAME_as the marks there.
"""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from napari_fcm.analysis.volumes import Tally
from napari_fcm.core.checks import check_shape
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.state import State, mask_of
from napari_fcm.io.saved.record import Record
from napari_fcm.pipeline.recipe import Recipe


def write_arrays(file: Path | IO[bytes], arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez_compressed`, whose fixed level takes three times as long."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def stored_names(file: Path) -> set[str]:
    """Of the marks in a file, without reading them."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return {Path(name).stem.removesuffix("_at") for name in archive.namelist()}
    return set()


def edits_of(state: State, *, dense: bool) -> dict[str, Array]:
    """Drafts were painted since the last run, and are no part of its result."""
    recipe, arrays = state.labels.base.recipe, {}
    used = recipe.examples if recipe else Edits()
    named = {
        "fixes": state.labels.fixes,
        "examples": used,
        "mask_strokes": state.mask and state.mask.fixes,
    }
    named = {name: edits for name, edits in named.items() if edits}
    if len(used.differences(state.example_marks)):
        named["draft_examples"] = state.example_marks
    for name, edits in named.items():
        assert isinstance(edits, Edits)
        if dense and name != "mask_strokes":
            arrays[name] = edits.dense(state.labels.shape)
        else:
            arrays[f"{name}_at"], arrays[f"{name}_as"] = edits.items()
    return arrays


def masks_of(state: State) -> dict[str, Array]:
    """The run's mask, and the one under the user's strokes if that is another."""
    recipe = state.labels.base.recipe
    masks = {"mask": recipe and recipe.mask, "draft_mask": state.mask and state.mask.base.labels}
    arrays = {name: each != 0 for name, each in masks.items() if isinstance(each, np.ndarray)}
    if len(arrays) == 2 and np.array_equal(*arrays.values()):
        del arrays["draft_mask"]
    return arrays


@dataclass(frozen=True)
class Marks:
    arrays: Mapping[str, Array]
    shape: tuple[int, ...]

    @classmethod
    def read(cls, file: Path | IO[bytes], shape: tuple[int, ...]) -> Marks:
        try:
            with np.load(file) as archive:
                return cls(dict(archive), shape)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Cannot read the mask, examples and fixes in {file}: {error}"
            ) from None

    def image(self, name: str) -> Array | None:
        if (array := self.arrays.get(name)) is not None:
            check_shape(array, self.shape, f"saved {name}")
        return array

    def edits(self, name: str) -> Edits | None:
        if (array := self.image(name)) is not None:
            return Edits.of(array)
        if f"{name}_at" in self.arrays:
            return Edits().changed(self.arrays[f"{name}_at"], self.arrays[f"{name}_as"])
        return None

    @property
    def fixes(self) -> Edits:
        return self.edits("fixes") or Edits()

    def tallies(self, frames: int) -> list[Tally]:
        sums: list[Tally] = [{} for _ in range(frames)]
        for frame, label, *row in self.arrays["tallies"]:
            sums[int(frame)][int(label)] = np.array(row)
        return sums

    def recipe(self, record: Record, mask: Any | None = None) -> Recipe | None:
        """`mask` stands in for one that was too large to be among the marks."""
        if not record.fitted:
            return None
        used = self.image("mask")
        recipe = Recipe(
            record.passes, mask if used is None else used, self.edits("examples") or Edits()
        )
        # In format 1 there was no such setting, and examples only moved borders.
        is_early = recipe.examples and "teaching" not in record.settings.model_fields_set
        return recipe.revised(teaching="borders") if is_early else recipe

    def state(self, record: Record, base: Base, fixes: Edits) -> State:
        examples, draft = self.edits("draft_examples"), self.image("draft_mask")
        examples = self.edits("examples") if examples is None else examples
        classes = record.class_table.including([*fixes.values(), *(examples or Edits()).values()])
        labels = Segmentation(base, classes, fixes)
        state = State.of(labels, examples, by_hand=record.is_users, counting=record.counting)
        mask = draft if draft is not None else base.recipe.mask if base.recipe else None
        strokes = self.edits("mask_strokes")
        if mask is None and strokes:
            mask = Base.blank(base.labels).labels
        return (
            state
            if mask is None
            else replace(state, mask=mask_of(mask, strokes), mask_is_off=record.mask_is_off)
        )
