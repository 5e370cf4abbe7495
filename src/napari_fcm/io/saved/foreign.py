"""Another tool's labels as a segmentation, and the way back into their format."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_whole_numbers, narrowed
from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import CHUNK
from napari_fcm.core.types import Array
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import HIGHEST_LABEL, Segmentation
from napari_fcm.io import files
from napari_fcm.io.class_tables import read_table, table_beside
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.priors.structures import legend

RESAMPLED = "The image was resampled onto the labels' grid."
MOST_CLASSES = 65_535
_MOST_UNUSED = 64  # A table with more names than this lists only those that the labels use.
_WHOLE = 1e-3  # how far from a whole number a stored float may be
_SEEN = 0.9  # of the labels must lie within an image that is resampled to them


@dataclass(frozen=True)
class LabelFile:
    """How labels were stored, so that a save changes only the edited voxels."""

    path: Path | None
    grid: Grid
    dtype: Any

    @classmethod
    def of(cls, labels: Scan, image: Scan) -> LabelFile:
        """Labels of one volume that were spread over an image's time points stay so."""
        same = math.prod(labels.grid.shape) == math.prod(image.grid.shape)
        return cls(labels.path, labels.grid if same else image.grid, labels.channels.dtype)

    def write(self, path: Path, labels: Array, image: Scan, classes: ClassTable) -> None:
        dtype, highest = np.dtype(self.dtype), int(labels.max())
        if dtype.kind == "b" or np.array(highest).astype(dtype) != highest:
            dtype = np.promote_types(dtype, np.min_scalar_type(highest))
        stored = self.grid.adopt(image.file_grid, labels.astype(dtype), "labels")
        files.write_in_place(path, stored, self.grid, classes)


def _middle(array: Any) -> Any:
    """All of an array in memory, and a small part of a lazy one."""
    return (
        array
        if isinstance(array, np.ndarray)
        else array[*(slice(max(n // 2 - CHUNK, 0), n // 2 + 1) for n in array.shape)]
    )


def as_labels(array: Any, name: str) -> Any:
    """Whole numbers: in memory and in the smallest type, unless they are large."""
    if is_large(array):
        if array.dtype.kind == "f":
            as_labels(np.asarray(_middle(array)), name)
        return array if array.dtype.kind in "ui" else array.round().astype(np.int32)
    array = np.asarray(array)
    whole = as_whole_numbers(array, "labels")
    if array.dtype.kind == "f" and (np.abs(array - whole) > _WHOLE).any():
        raise InputError(
            f"{name} holds fractions, so it is an image or a map of probabilities. Open the file "
            "with one whole number for each class."
        )
    return np.ascontiguousarray(narrowed(whole))


def on_one_grid(
    image: Scan, labels: Scan, *, trusted: bool = False, pad: bool = True
) -> tuple[Scan, Scan, list[str]]:
    """The two on one grid, and a note if that changed the image. No label is ever interpolated.

    3D Slicer crops its labels, and FreeSurfer has a grid of its own. `trusted` labels are known
    to be this image's. Any other difference is taken for a wrong file. Without `pad`, cropped
    labels stay so.
    """
    try:
        image.aligned(labels, "segmentation")
    except InputError:
        if any(each.grid.affine is None or each.grid.time_axes for each in (image, labels)):
            raise
        matrix, suffix = labels.grid.onto(image.grid), labels.grid.suffix
        from_slicer = pad and isinstance(labels.grid.kept, dict) and labels.grid.kept
        if (
            from_slicer
            and np.allclose(matrix, matrix.round(), atol=1e-2)
            and np.isclose(abs(np.linalg.det(matrix)), 1, atol=1e-2)
        ):
            whole = labels.resampled(
                replace(image.file_grid, kept=labels.grid.kept, suffix=suffix), 0
            )
            if np.count_nonzero(whole.channels) == np.count_nonzero(labels.channels):
                return image, whole, []
        used = np.argwhere(labels.grid.store(labels.channels[0])[::4, ::4, ::4]) * 4
        index = np.c_[used, np.ones(len(used))] @ np.linalg.inv(matrix)[:3].T
        seen = ((index > -1) & (index < image.grid.stored_shape)).all(axis=1)
        if not trusted and (suffix not in (".mgz", ".mgh") or seen.sum() < _SEEN * len(seen)):
            raise
        grid = replace(labels.grid, kept=None, suffix=image.grid.suffix)
        return image.resampled(grid, 1), labels, [RESAMPLED]
    return image, labels, []


def looks_for(path: Path | None, table: Path | None) -> tuple[dict[int, Looks], list[str]]:
    """From the given table, or else from one beside the labels; and a note if that is no use."""
    if table or path is None:
        return read_table(table) if table else {}, []
    if beside := table_beside(path):
        try:
            return read_table(beside), []
        except InputError as error:
            return {}, [str(error)]
    if re.search("aseg|aparc|wmparc|synthseg|_structures", path.name.lower()):
        return legend(sided=True), []
    return {}, []


def named(classes: ClassTable, looks: Mapping[int, Looks]) -> ClassTable:
    """With the names and colours of a table, where it gives them."""
    given = ClassTable.of_looks(looks)
    merged = {
        k: (name or classes.looks_of(k)[0], color or classes.looks_of(k)[1])
        for k, (name, color) in given.looks.items()
    }
    table = ClassTable(classes.labels, {**classes.looks, **merged})
    return table.including(given.labels) if len(given.labels) <= _MOST_UNUSED else table


def imported(image: Scan, labels: Scan, name: str, *tables: Mapping[int, Looks]) -> Segmentation:
    """Labels on the image's grid. Later `tables` overrule earlier ones."""
    if len(labels.channels) > 1 and not labels.rgb:
        raise InputError(
            f"{name} has {len(labels.channels)} channels. Open the file with one whole number for "
            "each class."
        )
    array = as_labels(image.aligned(labels, "segmentation"), name)
    used = np.unique(np.asarray(_middle(array)))
    if len(used) > MOST_CLASSES + 1 or used[-1] > HIGHEST_LABEL:
        raise InputError(
            f"{name} has {len(used):,} values up to {used[-1]:,}. The limits are "
            f"{MOST_CLASSES:,} classes, and labels up to {HIGHEST_LABEL:,}."
        )
    classes = ClassTable().including(used.tolist())
    for looks in tables:
        classes = named(classes, looks)
    return Segmentation(Base(array, imported=name), classes if classes.labels else ClassTable((1,)))
