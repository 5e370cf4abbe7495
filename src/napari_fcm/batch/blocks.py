"""Segmenting an array of any size into OME-Zarr stores."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from napari_fcm.core.atomic import staged
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import ERASED
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, finish
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io.grid import Grid
from napari_fcm.io.saved.stores import Stores, write_blocks
from napari_fcm.pipeline.blocks import blocks_job
from napari_fcm.pipeline.inputs import as_edits
from napari_fcm.pipeline.recipe import Pass, Recipe
from napari_fcm.pipeline.segment import split_with_examples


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
    fixes = keywords.pop("fixes", None)
    inputs, settings, examples = split_with_examples(image, keywords)
    fixes = as_edits(fixes, inputs.shape, "fixes", ERASED)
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
