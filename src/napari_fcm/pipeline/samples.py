"""Samples of an image's voxels. They are the same whether it is in memory or lazy."""

import math
from dataclasses import dataclass

import numpy as np

from napari_fcm.core import tiling
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import locate, sample_ranks
from napari_fcm.pipeline.inputs import Inputs

TYPICAL, _PER_CLASS = 2048, 1500  # voxels from each image
# Of a slice that is labelled all over, the voxels near a border teach the most.
_SEARCHED, _AT_BORDERS, _NEAR = 50_000, 750, 3
_PROBED_BLOCKS = 4
NOTHING_TO_SEGMENT = (
    "There is nothing to segment: the mask is empty, or no voxel in it is finite. "
    "Paint a mask, or choose none."
)


@dataclass(frozen=True)
class Sample:
    """Voxels of an image that are finite and inside its mask."""

    where: Array  # flat
    values: Array  # (channels, count)


def typical_of(inputs: Inputs) -> Sample:
    """Voxels from all over a few blocks, which is all of a usual image."""
    found, boxes = [], tiling.boxes(inputs.shape, inputs.block_shape)
    for number in np.random.default_rng(0).permutation(len(boxes)):
        key = boxes[number]
        part = inputs.volume_at(key).part(inputs.box(key))
        if part.mask is None or np.asarray(part.mask.any()):
            raw = part.voxels()
            ranks = sample_ranks(raw.count, TYPICAL)
            if len(ranks):
                index = np.unravel_index(locate(raw.mask, ranks), [a.stop - a.start for a in key])
                index = tuple(own + at.start for own, at in zip(index, key, strict=True))
                where = np.ravel_multi_index(index, inputs.shape)
                found.append((raw.count, where, raw.values[:, ranks]))
        if len(found) == _PROBED_BLOCKS:
            break
    if not found:
        raise InputError(NOTHING_TO_SEGMENT)
    total = sum(count for count, *_ in found)
    kept = [sample_ranks(len(at), 1 + TYPICAL * count // total) for count, at, _ in found]
    return Sample(
        np.hstack([at[own] for (_, at, _), own in zip(found, kept, strict=True)]),
        np.hstack([values[:, own] for (*_, values), own in zip(found, kept, strict=True)]),
    )


def _near_others(examples: Edits, where: Array, label: int, inputs: Inputs) -> Array:
    """Which of some examples have one of another class close by, within a plane."""
    near = np.zeros(len(where), bool)
    for axis in inputs.space_axes[-2:]:
        for shift in np.array([-_NEAR, _NEAR]) * math.prod(inputs.shape[axis + 1 :]):
            theirs = examples.at(where + shift)
            near |= (theirs != 0) & (theirs != label)
    return near


def painted_of(inputs: Inputs, examples: Edits) -> tuple[Sample, Array]:
    """Some examples of each class, and their labels."""
    where, labels = examples.items()
    values, usable = np.zeros((len(inputs.channels), len(where))), labels <= MAX_CLASSES
    for ranks, key, index in tiling.grouped(where, inputs.shape, inputs.block_shape):
        part = inputs.part(key).loaded()
        values[:, ranks] = part.channels[:, *index]
        usable[ranks] &= True if part.mask is None else part.mask[index]
    usable &= np.isfinite(values).all(axis=0)
    kept = [where[:0]]
    for label in np.unique(labels[usable]):
        own = np.flatnonzero(usable & (labels == label))
        own = own[sample_ranks(len(own), _SEARCHED)]
        near = _near_others(examples, where[own], label, inputs)
        border = own[near][sample_ranks(int(near.sum()), _AT_BORDERS)]
        kept += [border, own[~near][sample_ranks(int((~near).sum()), _PER_CLASS - len(border))]]
    ranks = np.hstack(kept)
    return Sample(where[ranks], values[:, ranks]), labels[ranks]
