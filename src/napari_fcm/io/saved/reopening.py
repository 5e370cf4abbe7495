"""Reopening saved work. The stored labels are the truth, and nothing is fitted."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.editing.base import Base, Facts, Later, Rows
from napari_fcm.editing.overlay import as_fixes, patched, take
from napari_fcm.editing.state import State
from napari_fcm.io.saved import outside_edits as outside
from napari_fcm.io.saved.beside import Beside
from napari_fcm.io.saved.companions import MASK, NOT_REPLACED
from napari_fcm.io.saved.finding import Found, not_found
from napari_fcm.io.saved.foreign import as_labels
from napari_fcm.io.saved.identity import is_absent
from napari_fcm.io.saved.marks import Marks
from napari_fcm.io.saved.record import Record
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.pipeline.recipe import Recipe


def base_of(
    record: Record, labels: Any, recipe: Recipe | None, scan: Scan, *, same_image: bool = True
) -> Base:
    """Stored labels, which know the recipe that made them."""
    facts = {name: getattr(record, name) for name in Facts.model_fields if recipe}
    facts["warnings"] = [each for each in record.warnings if not each.endswith(NOT_REPLACED)]
    facts["image_changed"] = record.image_changed or not same_image
    base = Base(labels, facts=Facts(**facts), imported=record.imported)
    if recipe is None:
        return base if record.imported else replace(base, offered=record.settings)
    replay = Later(partial(recipe.run, scan))
    return replace(base, recipe=recipe, image=scan, result=replay)


def _unpinned(rows: Rows, where: Array, beneath: Array | None) -> Rows:
    if beneath is None:
        return rows
    values = [*beneath, *[np.zeros(len(where), np.float32)] * len(rows)]
    return [patched(row, where, own) for row, own in zip(rows, values, strict=False)]


def _written(
    marks: Marks, record: Record, beside: Beside, base: Base
) -> Job[outside.Written | None]:
    """The best witness of the labels as they were written."""
    if (copy := marks.image("written")) is not None:
        return outside.from_copy(copy)
    # Format 1 kept no list of a large image's fixes, and pinned them in its memberships.
    if not _has_unlisted_fixes(record, base) and len(memberships := beside.memberships()):
        return outside.from_memberships(memberships)
    if base.recipe is None:
        return None
    if is_absent(base.image):
        raise not_found(record, given=False)
    return (
        yield from outside.from_replay(
            base.recipe, base.image, had_atlas=record.atlas_fit is not None
        )
    )


def _has_unlisted_fixes(record: Record, base: Base) -> bool:
    return base.is_lazy and record.hand_made and not record.classes


def _with_outside_edits(
    labels: Any, fixes: Edits, written: outside.Written | None
) -> Job[tuple[Any, Edits]]:
    """The labels without what another program changed in them, and the fixes with that."""
    if written is None:
        where = fixes.items()[0]
        return labels, fixes.changed(where, as_fixes(take(labels, where)))
    where, before = yield from outside.outside_edits(labels, written)
    new = fixes.at(where) == 0
    before = before[new].astype(np.min_scalar_type(before.max(initial=0)))
    return patched(labels, where[new], before), fixes.changed(where, as_fixes(take(labels, where)))


def _marks_of(record: Record, folder: Path, shape: tuple[int, ...]) -> Marks:
    if record.marks and (record.marked or (folder / record.marks).exists()):
        return Marks.read(folder / record.marks, shape)
    return Marks({}, shape)


def restored(record: Record, folder: Path, found: Found, *, edited: bool) -> Job[State]:
    """`edited` says that the labels which were found are not as they were written."""
    yield Progress("Opening the saved work")
    scan, shape = found.scan, found.scan.grid.shape
    marks, beside = _marks_of(record, folder, shape), Beside(record, folder, scan)
    labels, fixes = marks.image("written"), marks.fixes
    if found.labels is not None:
        labels = as_labels(scan.aligned(found.labels, "saved labels"), "The saved labels")
    recipe = marks.recipe(
        record, beside.labels(MASK) if labels is not None and is_large(labels) else None
    )
    if labels is None:
        if recipe is None:
            raise InputError(f"The labels of this work, {record.labels}, are missing.")
        return marks.state(record, Base.of((yield from recipe.run(scan)), recipe, scan), fixes)
    base, saved, where = (
        base_of(record, labels, recipe, scan, same_image=found.is_same),
        fixes,
        fixes.items()[0],
    )
    if edited or _has_unlisted_fixes(record, base):
        written = yield from _written(marks, record, beside, base)
        labels, fixes = yield from _with_outside_edits(labels, fixes, written)
    elif (
        "tallies" in marks.arrays and found.is_same and record.image_sha256 and not is_absent(scan)
    ):
        frames = math.prod(shape[axis] for axis in scan.grid.time_axes)
        base.counted.append((marks.tallies(frames), fixes))
    if "beneath" in marks.arrays:
        labels = patched(labels, where, marks.arrays["beneath"])
    if found.labels is not None or base.stale:
        shares = marks.arrays.get("beneath_memberships")
        memberships = Later.of(lambda: _unpinned(beside.memberships(), where, shares))
        base = replace(
            base,
            stored_memberships=memberships,
            structures=Later.of(partial(beside.structures, saved)),
        )
    state = marks.state(record, replace(base, labels=labels), fixes)
    return replace(state, by_hand=state.by_hand or edited)
