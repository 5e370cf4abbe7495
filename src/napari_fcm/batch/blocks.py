"""Segmenting an array of any size into OME-Zarr stores."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from napari_fcm.core.checks import as_marks, check_shape
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import ERASED, Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, finish
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io.atomic import staged
from napari_fcm.io.grid import Grid
from napari_fcm.io.saved.stores import Stores, write_blocks
from napari_fcm.pipeline.blocks import blocks_job
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.pipeline.recipe import Pass, Recipe
from napari_fcm.pipeline.segment import split_arguments


def _edits(marks: Any | None, shape: tuple[int, ...], name: str, lowest: int) -> Edits:
    if marks is None:
        return Edits()
    check_shape(marks := sliceable(marks), shape, f"{name} array")
    edits = Edits.of(marks.round() if marks.dtype.kind == "f" else marks)
    used = [0, *edits.values()]
    as_marks(used, (len(used),), name, lowest)
    return edits


def segment_blocks(
    image: Any,
    labels: str | os.PathLike[str],
    memberships: str | os.PathLike[str] | None = None,
    *,
    scheduler: str | None = None,
    **keywords: Any,
) -> Array:
    """Segment an image of any size into new OME-Zarr stores, and return the centres.

    Parameters
    ----------
    image : Dask, Zarr or NumPy array
        Its axes are (y, x) or (z, y, x), after at most one of time, and channels anywhere.
    labels, memberships : path
        Where to write. They must not exist yet.
    scheduler : str, optional
        The address of a Dask cluster whose workers see those paths.
    **keywords
        The other arguments of `segment`, such as `mask`, `examples`, `fixes` and any setting.
    """
    examples, fixes = (keywords.pop(name, None) for name in ("examples", "fixes"))
    inputs, settings = split_arguments(image, keywords)
    examples, fixes = (
        _edits(examples, inputs.shape, "examples", 0),
        _edits(fixes, inputs.shape, "fixes", ERASED),
    )
    times = len(inputs.frame_axes)
    space = len(inputs.shape) - len(inputs.frame_axes)
    if inputs.frame_axes not in ((), (0,)) or space not in (2, 3):
        raise InputError("Blocks need two or three axes of space, after at most one of time.")
    grid = Grid("T" * times + "ZYX"[-space:], inputs.shape, inputs.spacing)
    with ExitStack() as stack:

        def place(target: str | os.PathLike[str]) -> Path:
            if (path := Path(target)).exists():
                raise InputError(f"{path} exists already. Remove it, or choose another name.")
            return stack.enter_context(staged(path.parent))(path.name)

        stores = Stores(grid, place(labels), None if memberships is None else place(memberships))
        result = finish(blocks_job(inputs, settings, examples))
        base = Base(result.labels, Recipe((Pass(settings=settings),)))
        segmentation = Segmentation(base, ClassTable.of(settings)).fixed(*fixes.items())
        finish(
            write_blocks(segmentation, result.memberships, inputs.channels[0], stores, scheduler)
        )
        return result.centers
