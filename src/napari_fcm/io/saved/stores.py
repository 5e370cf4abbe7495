"""Writing a lazy segmentation into OME-Zarr stores, block by block."""

import shutil
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import Tally, added, tally
from napari_fcm.core.atomic import clear_abandoned, scratch_in
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.tasks import completed
from napari_fcm.core.tiling import Box, block_shape, boxes
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.editing.base import Base, Rows
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import OnDemand
from napari_fcm.pipeline.corrections import pin
from napari_fcm.pipeline.recipe import Recipe

_WAVE = 8


@dataclass(frozen=True)
class Stores:
    grid: Grid
    labels: Path
    memberships: Path | None


def _write_block(
    stores: Stores, key: Box, dtype: Any, pins: tuple[Any, Array], intensity: Array, *arrays: Array
) -> Tally:
    from napari_fcm.io.formats.omezarr import fill

    grid, labels = stores.grid, arrays[0].astype(dtype)
    memberships = np.array(arrays[1:], np.float32)
    pin(labels, memberships, *pins)
    fill(stores.labels, grid, key, grid.store(labels))
    if stores.memberships:
        fill(stores.memberships, grid, key, grid.store(memberships))
    return tally(labels, memberships, intensity, pins[1])


def write_blocks(
    segmentation: Segmentation,
    rows: Rows,
    intensity: Any,
    stores: Stores,
    scheduler: str | None = None,
) -> Job[list[Tally]]:
    """Write the labels and the base's memberships, with the fixes. Returns each frame's tally."""
    from dask.delayed import delayed

    from napari_fcm.io.formats.omezarr import create

    grid, rows, dtype = stores.grid, segmentation.with_drawn(rows), segmentation.dtype
    create(stores.labels, grid, dtype)
    if stores.memberships:
        create(stores.memberships, grid, np.float32, len(rows))

    def task(stored_key: Box) -> Any:
        key = grid.shown_key(stored_key)
        index, fixes = segmentation.fixes.within(key, grid.shape)
        write = partial(
            _write_block, stores, stored_key, dtype, (index, segmentation.label_of(fixes))
        )
        parts = [each[key] for each in (intensity, segmentation.base.labels, *rows)]
        frame = sum(key[axis].start for axis in grid.time_axes)
        return delayed((frame, delayed(write, pure=False)(*parts)))

    keys = boxes(grid.stored_shape, block_shape(grid.stored_shape, range(len(grid.time_axes))))
    sums: dict[int, Tally] = {}
    yield Progress("Labelling blocks", 0, len(keys))
    for done, (frame, found) in enumerate(completed(map(task, keys), scheduler, _WAVE), 1):
        sums[frame] = added(sums.get(frame, {}), found)
        yield Progress("Labelling blocks", done, len(keys))
    return [sums[frame] for frame in sorted(sums)]


def base_job(scan: Scan, recipe: Recipe, earlier: Base | None, scratch: Path) -> Job[Base]:
    """Run a recipe for viewing. Labels that would be made on demand are stored under `scratch`.

    With the `earlier` base that a single slice is laid over, only that slice is run.
    """
    under = (earlier.labels, (yield from earlier.memberships())) if earlier else None
    result = yield from recipe.run(scan, under)
    if not isinstance(result.labels, OnDemand):
        return Base.of(result, recipe, scan)
    import dask.array

    from napari_fcm.io.formats.omezarr import open_for_writing

    if any(scan.grid.time_axes):
        raise InputError("In an image this large, time must be the first axis.")
    clear_abandoned(scratch)
    plain = Grid(scan.grid.axes, scan.grid.shape, scan.grid.spacing)
    paths = [scratch_in(scratch) / "store.zarr" for _ in range(2)]
    unfixed = Segmentation(Base(result.labels), ClassTable())
    with ExitStack() as unfinished:
        for path in paths:
            unfinished.callback(shutil.rmtree, path.parent, ignore_errors=True)
        sums = yield from write_blocks(
            unfixed, result.memberships, scan.channels[0], Stores(plain, *paths)
        )
        unfinished.pop_all()
    stores = [open_for_writing(path) for path in paths]
    for store, path in zip(stores, paths, strict=True):  # Each goes with the last array on it.
        weakref.finalize(store, shutil.rmtree, path.parent, ignore_errors=True)
    labels, rows = (dask.array.from_array(each, each.chunks, name=False) for each in stores)
    result = replace(result, labels=labels, memberships=np.moveaxis(rows, len(plain.time_axes), 0))
    return replace(Base.of(result, recipe, scan), counted=[(sums, Edits())])
