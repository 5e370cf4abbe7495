"""Tools. Each takes a segmentation, which may be the mask, and gives the edited one."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.analysis import cleanup
from napari_fcm.core.edits import NOWHERE, Edits, flat_indices
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Cleanup
from napari_fcm.core.tiling import Block, Box, boxes_of
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.editing.overlay import as_fixes
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.shaping import Change
from napari_fcm.pipeline.inputs import Inputs, sliceable


def _voxels_of(segmentation: Segmentation, label: int) -> Job[Array]:
    found = [NOWHERE]
    for done, box in enumerate(boxes := boxes_of(segmentation.base.labels)):
        yield Progress("Merging", done, len(boxes))
        found.append(flat_indices(segmentation.within(box) == label, box, segmentation.shape))
    return np.concatenate(found)


def merging(segmentation: Segmentation, source: int, target: int) -> Job[Change]:
    """The fixes that give all of one class to another."""
    return Edits().changed((yield from _voxels_of(segmentation, source)), target).items()


def cleaning(
    segmentation: Segmentation, inputs: Inputs, step: Cleanup, label: int | None
) -> Job[Change]:
    """The fixes that a clean-up makes. Unless the labels are a fit's, no label is a class too."""
    shape, edits = segmentation.shape, Edits()
    halo = [cleanup.reach(step) * (axis in inputs.space_axes) for axis in range(len(shape))]
    shift = int(segmentation.base.recipe is None)
    step = step.model_copy(update={"label": label and label + shift})
    for done, box in enumerate(boxes := boxes_of(segmentation.base.labels, inputs.frame_axes)):
        yield Progress("Cleaning up", done, len(boxes))
        block = Block.around(box, halo)
        before = segmentation.within(block.with_halo)
        solid = (1, 1, 1, *(before.shape[axis] for axis in inputs.space_axes))[-3:]
        inner = (*(slice(0, 1),) * 3, *(block.within[axis] for axis in inputs.space_axes))[-3:]
        after = before.reshape(solid).astype(np.promote_types(before.dtype, np.int32)) + shift
        after = cleanup.cleaned(after, step, inputs.volume_at(box).neighbourhood, inner, shift)
        after = (after - shift).reshape(before.shape)[block.within]
        changed = after != before[block.within]
        edits = edits.changed(flat_indices(changed, box, shape), as_fixes(after[changed]))
    where = edits.items()[0]
    # The user's own fixes stay, unless they are all that there is to clean.
    is_drawn = label is not None and segmentation.fitted and label not in segmentation.fitted
    if not (segmentation.base.is_blank or is_drawn):
        edits = edits.changed(where[segmentation.fixes.at(where) != 0], 0)
    return edits.items()


def lesson(segmentation: Segmentation, box: Box) -> Edits:
    """A slice, corrections included, as examples."""
    labels, settings = segmentation.within(box), segmentation.base.settings
    # A merged class is two fitted ones, so its voxels are examples of neither.
    pure = (
        set(settings.fitted_labels) - {target for _, target in settings.merges} if settings else ()
    )
    usable = np.isin(labels, list(pure))
    if not usable.any():
        raise InputError(
            "This slice has no fitted classes to learn from. Segment it, or move to another."
        )
    return Edits().changed(flat_indices(usable, box, segmentation.shape), labels[usable])


def with_class(
    segmentation: Segmentation, label: int, name: str | None = None, color: str | None = None
) -> Segmentation:
    other = name and segmentation.classes.named(name)
    if other and other != label and other in segmentation.listed:
        raise InputError(f"Class {other} has that name already. Choose another, or merge the two.")
    return replace(segmentation, classes=segmentation.classes.with_class(label, name, color))


def without_class(label: int, segmentation: Segmentation) -> Segmentation:
    """Take a class off the list, unless it is a fitted one."""
    kept = label in segmentation.fitted
    return (
        segmentation if kept else replace(segmentation, classes=segmentation.classes.without(label))
    )


def brushed(
    centres: Any, size: int, steps: Any, axes: Sequence[int], shape: Sequence[int]
) -> Array:
    """The voxels under a round brush that spreads along `axes`, `size` finest steps wide."""
    radius, stretch = size // 2 + 0.5, np.abs(steps) / np.abs(steps)[axes].min()
    reach = np.where(np.isin(range(len(shape)), axes), radius // stretch, 0).astype(int)
    middles = np.unique(np.round(centres).astype(int), axis=0)
    low = middles.min(axis=0) - reach
    squares = sum(
        (at * step) ** 2
        for at, step in zip(
            np.ogrid[*map(slice, -reach, reach + 1, strict=True)], stretch, strict=True
        )
    )
    disc, covered = (
        np.asarray(squares <= radius**2),
        np.zeros(middles.max(axis=0) + reach + 1 - low, bool),
    )
    for start in middles - reach - low:
        covered[*map(slice, start, start + disc.shape, strict=True)] |= disc
    index = np.argwhere(covered) + low
    return np.asarray(
        np.ravel_multi_index(tuple(index[((index >= 0) & (index < shape)).all(axis=1)].T), shape)
    )


def boxed(like: Any, mask: Any | None, corners: Array, axes: Sequence[int]) -> Any:
    """A mask, or all of an array `like` it, cut to a rectangle along two axes."""
    ends = np.sort(np.rint(corners), axis=0)
    if (ends[1] - ends[0])[axes].min() < 1:
        raise InputError("Drag from one corner of the box to the opposite one.")
    kept = sliceable(like) == 0 if mask is None else mask
    for axis in axes:
        at = np.indices(like.shape, sparse=True)[axis]
        kept = kept & ((at >= ends[0, axis]) & (at <= ends[1, axis]))
    return kept


def path(corners: Sequence[Array]) -> Array:
    """The indices along straight lines from each corner to the next, (count, axes)."""
    legs = (np.linspace(a, b, np.abs(b - a).max() + 1)[1:] for a, b in itertools.pairwise(corners))
    return np.asarray(np.rint(np.vstack([corners[0], *legs])), np.intp)


def polygon(corners: Any, axes: Sequence[int], shape: Sequence[int]) -> Array:
    """The voxels in a polygon that lies along two `axes`, and those on its outline."""
    from skimage import draw

    corners = np.array(corners, int)
    flat, sizes = corners[:, axes], [shape[axis] for axis in axes]
    sides = (draw.line(*a, *b) for a, b in zip(flat, np.roll(flat, 1, axis=0), strict=True))
    found = np.hstack([draw.polygon(flat[:, 0], flat[:, 1], sizes), *sides])
    found = found[:, ((found.T >= 0) & (sizes > found.T)).all(axis=1)]
    index = np.repeat(corners[:1].T, found.shape[1], axis=1)
    index[axes] = found
    return np.asarray(np.ravel_multi_index(tuple(index), shape))
