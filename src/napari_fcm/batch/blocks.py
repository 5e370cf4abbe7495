"""Volumes larger than memory: one fit on a sample, then block by block into OME-Zarr."""

import itertools
import math
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import tally
from napari_fcm.batch.tasks import LOCAL_TASKS, completed
from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError
from napari_fcm.core.layout import sample_ranks
from napari_fcm.core.memory import fits_in_memory, require_memory
from napari_fcm.core.settings import Settings
from napari_fcm.core.threads import chunks
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.io.atomic import staged
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.brains import with_anatomy
from napari_fcm.pipeline.corrections import dense, merged, pin
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.run import split_arguments
from napari_fcm.pipeline.segmenter import Segmenter, fit_volume
from napari_fcm.pipeline.volume import Volume

FIT_VOXELS = 1 << 24
_PATCH = 32
_FIT_FRAMES = 4
LAZY_VOXELS = 1 << 26  # a lazy image above this is not worth loading, even where it would fit
_WAVE = 8


def is_oversized(inputs: Inputs, settings: Settings) -> bool:
    """Whether to work in blocks."""
    large = not isinstance(inputs.channels, np.ndarray) and math.prod(inputs.shape) > LAZY_VOXELS
    return (large and not _obstacle(inputs, settings)) or not fits_in_memory(
        inputs.bytes_needed(settings)
    )


def _obstacle(inputs: Inputs, settings: Settings) -> str | None:
    if settings.cleanup:
        return "Clean-up needs the whole image. Remove the clean-up steps."
    if (settings.auto_mask, settings.atlas) != ("none", "off") and inputs.mask is None:
        return "Finding the brain needs the whole image. Give a mask."
    return None


def ready_for_blocks(inputs: Inputs, settings: Settings) -> Job[Inputs]:
    """Refuse what blocks cannot do, and register the atlas if the settings ask for it."""
    if obstacle := _obstacle(inputs, settings):
        raise InputError(f"This image is too large for memory, and is done in blocks. {obstacle}")
    return (yield from with_anatomy(inputs, settings))


def fit_sample(inputs: Inputs, settings: Settings, voxels: int, patch: int) -> Job[Segmenter]:
    """Fit patches from all over the image, or all of it if it has no more than `voxels`."""
    frames = list(inputs.frames())
    frame_size = math.prod(inputs.shape) // len(frames)
    count = min(max(_FIT_FRAMES, voxels // frame_size), len(frames))
    yield Progress("Sampling the image")
    if len(frames) == 1:
        sample = inputs.volume(frames[0]).cropped().sampled(voxels, patch)
        return (yield from fit_volume(sample, settings)).segmenter
    parts = [
        inputs.volume(frames[i]).sampled(voxels // count, patch)
        for i in sample_ranks(len(frames), count)
    ]
    return (yield from fit_volume(Volume.stacked(parts), settings)).segmenter


@dataclass(frozen=True)
class _Stores:
    grid: Grid
    labels: Path
    memberships: Path | None


def _label_block(
    segmenter: Segmenter,
    stores: _Stores,
    stored_key: tuple[slice, ...],
    part: Volume,
    inner: tuple[slice, ...],
    channels: Array,
    mask: Array | None,
    fixes: Array | None,
) -> Array:
    from napari_fcm.io.omezarr import fill

    volume = replace(part, channels=channels, mask=None if mask is None else as_mask(mask))
    labels, memberships = dense(finish(segmenter.label(volume)), segmenter.settings)
    labels = labels[inner]
    memberships = memberships[:, *inner]
    grid = stores.grid
    if fixes is not None:
        where = np.nonzero(fixes)
        pin(labels, memberships, where, merged(fixes[where], segmenter.settings))
    shape = [at.stop - at.start for at in grid.shown_key(stored_key)]
    fill(stores.labels, grid, stored_key, grid.store(labels.reshape(shape)))
    if stores.memberships:
        fill(stores.memberships, grid, stored_key, grid.store(memberships.reshape(-1, *shape)))
    return tally(labels, memberships, channels[0][inner], fixes)


def _blocks(grid: Grid) -> list[tuple[slice, ...]]:
    """Each block's stored index. Blocks are whole chunks, so no two write to one chunk."""
    from napari_fcm.io.omezarr import chunks_for

    sizes = list(chunks_for(grid))
    sizes[-1] *= 2
    return list(itertools.product(*map(chunks, grid.stored_shape, sizes)))


def blocks_job(
    inputs: Inputs,
    grid: Grid,
    settings: Settings,
    paths: tuple[Path, Path | None],
    scheduler: str | None = None,
    fixes: Any | None = None,
) -> Job[tuple[Segmenter, list[Array]]]:
    """Write labels, and memberships if they have a path. Returns the fit and each frame's tally.

    `inputs` come from `ready_for_blocks`.
    """
    from dask.delayed import delayed

    from napari_fcm.io.omezarr import create

    if inputs.frame_axes != grid.time_axes:
        raise InputError("An image this large is segmented as a volume, not slice by slice.")
    blocks, fitted = _blocks(grid), FIT_VOXELS // len(inputs.channels)
    at_once = max(fitted, LOCAL_TASKS * math.prod(at.stop - at.start for at in blocks[0]))
    require_memory(
        inputs.bytes_needed(settings) * min(at_once / math.prod(inputs.shape), 1),
        "Even in blocks, this image",
        "Close other programs, or use fewer classes or channels.",
    )
    segmenter = yield from fit_sample(inputs, settings, fitted, _PATCH)
    stores = _Stores(grid, *paths)
    create(stores.labels, grid, np.uint8)
    if stores.memberships:
        create(stores.memberships, grid, np.float32, settings.n_classes)

    def task(stored_key: tuple[slice, ...]) -> Any:
        key = grid.shown_key(stored_key)
        frame = tuple(key[axis].start for axis in inputs.frame_axes)
        box = inputs.box(key)
        part, inner = segmenter.with_halo(inputs.volume(frame), box)
        pins = None if fixes is None else inputs.view(fixes, frame)[*box]
        # Bound into a partial, the fixed arguments are not searched for Dask collections.
        place = replace(part, channels=None, mask=None)
        label = partial(_label_block, segmenter, stores, stored_key, place, inner)
        return delayed((frame, delayed(label, pure=False)(part.channels, part.mask, pins)))

    sums = dict.fromkeys(inputs.frames(), np.zeros(1))
    yield Progress("Labelling blocks", 0, len(blocks))
    for done, (frame, found) in enumerate(completed(map(task, blocks), scheduler, _WAVE)):
        sums[frame] = sums[frame] + found
        yield Progress("Labelling blocks", done + 1, len(blocks))
    return segmenter, list(sums.values())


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
        The layout and settings of `segment`.
    """
    inputs, settings = split_arguments(image, keywords)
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

        paths = place(labels), None if memberships is None else place(memberships)
        inputs = finish(ready_for_blocks(inputs, settings))
        return finish(blocks_job(inputs, grid, settings, paths, scheduler))[0].centres
