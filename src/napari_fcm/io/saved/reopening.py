"""Reopening saved work. The stored labels are the truth, and nothing is fitted."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.edits import NOWHERE, Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.editing.base import Base, Facts, Later, Rows, Structures
from napari_fcm.editing.overlay import as_fixes, patched, take
from napari_fcm.editing.state import State
from napari_fcm.io import files
from napari_fcm.io.saved import identity
from napari_fcm.io.saved import outside_edits as outside
from napari_fcm.io.saved.companions import MASK, NOT_REPLACED, STRUCTURES
from napari_fcm.io.saved.foreign import as_labels, on_one_grid
from napari_fcm.io.saved.marks import Marks
from napari_fcm.io.saved.record import Record
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.pipeline.recipe import Recipe
from napari_fcm.pipeline.structures import structure_classes

_RIGHT_CORTEX = 42


def stored_labels(record: Record, folder: Path) -> tuple[Scan | None, str | None]:
    """The saved labels and their hash; none if they are gone, or stale after a broken save."""
    path = folder / (record.labels or "")
    if not record.labels or not path.exists():
        return None, None
    digest = files.digest(path)
    return None if record.labels_sha256 != digest == record.replaced_sha256 else files.read_labels(
        path
    )[0], digest


def find_image(
    record: Record, folder: Path, labels: Scan | None, known: Sequence[Scan], *, insist: bool
) -> tuple[Scan, bool] | None:
    """The work's image, and whether it is as it was. With `insist`, it must be a `known` one."""
    places = identity.places_of(record.input, folder) if record.input else []

    def candidates() -> Iterator[tuple[Scan, bool]]:
        """Each with whether it is the file that the record names."""
        paths = [] if insist else list(places)
        for scan in known:
            path = scan.path if scan.path and scan.path.exists() else None
            if scan.choices.channels in (None, record.layout.channels):
                yield scan, bool(path and any(map(path.samefile, places[:1])))
            elif path:
                paths.append(path)
        for path in paths:
            with suppress(InputError):
                yield files.read(path), path in places[:1]

    replaced = None
    for scan, in_its_place in candidates():
        with suppress(InputError):  # It lacks the chosen channels, or has another shape.
            if scan.choices.channels is None:
                scan = scan.chosen(record.layout)
            if labels is not None:
                scan = on_one_grid(scan, labels, trusted=record.input is not None)[0]
            scan = scan.sized(record.layout) if record.layout.voxel_size else scan
            if identity.is_its_image(scan, record, labels):
                break
            replaced = replaced or (scan if in_its_place else None)
    else:
        return (replaced, False) if replaced else None
    if (extras := identity.extra_channels(record, folder, known)) is None:
        return scan, False
    return scan.with_channels(extras) if record.input else scan, True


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


class _Files:
    """The files beside the labels, which are read when needed unless they have changed by then."""

    def __init__(self, record: Record, folder: Path, scan: Scan) -> None:
        self._scan, self._record = scan, record
        paths = (folder / name for name in record.files)
        self._changed = {path: path.stat().st_mtime_ns for path in paths if path.exists()}

    def read(self, ending: str) -> Scan | None:
        stem = str(self._record.labels).rpartition("_labels.")[0]
        for path, changed in self._changed.items():
            with suppress(OSError, InputError):
                if path.name.startswith(f"{stem}{ending}.") and path.stat().st_mtime_ns == changed:
                    return files.read(path)
        return None

    def labels(self, ending: str) -> Any | None:
        with suppress(InputError):
            if scan := self.read(ending):
                return as_labels(self._scan.aligned(scan, ending), ending)
        return None

    def memberships(self) -> Rows:
        with suppress(InputError):
            if scan := self.read("_memberships"):
                rows = scan.channels if len(scan.channels) > 1 else scan.channels[0]
                rows = [self._scan.file_grid.adopt(scan.grid, row, "memberships") for row in rows]
                return [row if is_large(row) else np.asarray(row) for row in rows]
        return []

    def structures(self, fixes: Edits) -> Structures | None:
        if (labels := self.labels(STRUCTURES)) is None:
            return None
        sided = any(row["label"] == _RIGHT_CORTEX for row in self._record.structures)
        return Structures(Base(labels), structure_classes(sided=sided), fixes)


def _unpinned(rows: Rows, where: Array, beneath: Array | None) -> Rows:
    if beneath is None:
        return rows
    values = [*beneath, *[np.zeros(len(where), np.float32)] * len(rows)]
    return [patched(row, where, own) for row, own in zip(rows, values, strict=False)]


def _edits(
    labels: Any, marks: Marks, record: Record, rows: Later[Rows], base: Base, scan: Scan
) -> Job[tuple[Array, Array]]:
    """The voxels that another program has edited, and their labels before."""
    if (copy := marks.image("written")) is not None:
        written = outside.from_copy(copy)
    elif len(memberships := (yield from rows.job())):
        written = outside.from_memberships(memberships)
    elif base.recipe is not None:
        written = yield from outside.from_replay(
            base.recipe, scan, had_atlas=record.atlas_fit is not None
        )
    else:
        return marks.fixes.items()[0], take(labels, marks.fixes.items()[0])
    return (yield from outside.outside_edits(labels, written))


def restored(
    record: Record,
    folder: Path,
    scan: Scan,
    stored: Scan | None,
    *,
    edited: bool,
    same_image: bool = True,
) -> Job[State]:
    """`edited` says that the `stored` labels are not as they were written."""
    yield Progress("Opening the saved work")
    shape = scan.grid.shape
    marks = Marks.read(folder / record.marks, shape) if record.marks else Marks({}, shape)
    beside, fixes = _Files(record, folder, scan), marks.fixes
    labels = (
        marks.image("written")
        if stored is None
        else as_labels(scan.aligned(stored, "saved labels"), "The saved labels")
    )
    lazy = labels is not None and not isinstance(labels, np.ndarray)
    recipe = marks.recipe(record, beside.labels(MASK) if lazy else None)
    if labels is None:
        if recipe is None:
            raise InputError(f"The labels of this work, {record.labels}, are missing.")
        result = yield from recipe.run(scan)
        return marks.state(record, Base.of(result, recipe, scan), fixes)
    base, rows = (
        base_of(record, labels, recipe, scan, same_image=same_image),
        Later.of(beside.memberships),
    )
    where = fixes.items()[0]
    if lazy and record.hand_made and not record.classes:  # Format 1 kept no list of such fixes.
        marks, rows, edited = Marks({}, shape), Later.of(list), True
    changed, before = (
        (yield from _edits(labels, marks, record, rows, base, scan))
        if edited and stored
        else (NOWHERE, NOWHERE)
    )
    new = fixes.at(changed) == 0
    beneath = patched(
        labels, changed[new], before[new].astype(np.min_scalar_type(before.max(initial=0)))
    )
    if "beneath" in marks.arrays:
        beneath = patched(beneath, where, marks.arrays["beneath"])
    if "tallies" in marks.arrays and same_image and not edited:
        frames = math.prod(shape[axis] for axis in scan.grid.time_axes)
        base.counted.append((marks.tallies(frames), fixes))
    if stored is not None or base.stale:
        shares = marks.arrays.get("beneath_memberships")
        base = replace(
            base,
            stored_memberships=Later.of(lambda: _unpinned(beside.memberships(), where, shares)),
            structures=Later.of(partial(beside.structures, fixes)),
        )
    state = marks.state(
        record,
        replace(base, labels=beneath),
        fixes.changed(changed, as_fixes(take(labels, changed))),
    )
    return replace(state, by_hand=state.by_hand or edited)
