"""Sums and structures that follow the fixes, at the cost of those once the base is counted."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.analysis.doubt import uncertainty
from napari_fcm.analysis.volumes import Tally, added, tally
from napari_fcm.core.edits import NOWHERE, Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import block_shape, boxes_of, by_box, grouped
from napari_fcm.core.types import Job, Progress
from napari_fcm.editing.base import Base, Rows
from napari_fcm.editing.overlay import as_fixes, take
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.pipeline.structures import structures_of


def _counted(base: Base, rows: Rows, intensity: Any, time_axes: Sequence[int]) -> Job[list[Tally]]:
    sums: dict[int, Tally] = {}
    arrays = [sliceable(each) for each in (base.labels, intensity, *rows)]
    for done, box in enumerate(boxes := boxes_of(base.labels, time_axes)):
        yield Progress("Counting", done, len(boxes))
        labels, values, *shares = (np.asarray(each[box]) for each in arrays)
        frame = sum(box[axis].start for axis in time_axes)
        sums[frame] = added(sums.get(frame, {}), tally(labels, shares, values, NOWHERE))
    return [sums[frame] for frame in sorted(sums)]


def tallies(
    segmentation: Segmentation, intensity: Any, time_axes: Sequence[int]
) -> Job[list[Tally]]:
    """For each time point. Only what changed since the last call for this base is read."""
    base = segmentation.base
    rows = yield from base.memberships()
    known, included = (
        base.counted[0]
        if base.counted
        else ((yield from _counted(base, rows, intensity, time_axes)), Edits())
    )
    sums, where = list(known), segmentation.fixes.differences(included)
    index = np.unravel_index(where, segmentation.shape)
    frames = sum((index[axis] for axis in time_axes), np.zeros(len(where), int))
    arrays = [take(each, where) for each in (base.readable, intensity, *rows)]
    for frame, (edits, sign) in itertools.product(
        np.unique(frames).tolist(), [(included, -1), (segmentation.fixes, 1)]
    ):
        fixes, plain, values, *shares = (
            each[frames == frame] for each in (edits.at(where), *arrays)
        )
        pinned, fixed = fixes != 0, segmentation.label_of(fixes)
        shares = [np.where(pinned, fixed == label, row) for label, row in enumerate(shares, 1)]
        sums[frame] = added(
            sums[frame], tally(np.where(pinned, fixed, plain), shares, values, fixed), sign
        )
    base.counted[:] = [(sums, segmentation.fixes)]
    return sums


def structures(segmentation: Segmentation, time_axes: Sequence[int]) -> Job[Segmentation | None]:
    """The brain's structures, which follow the labels. None without the atlas."""
    base, shape = segmentation.base, segmentation.shape
    if base.structures is None or (known := (yield from base.structures.job())) is None:
        return None
    where = segmentation.fixes.differences(known.fixes)
    labels = segmentation.at(where)
    values = np.zeros(len(where), np.uint8)
    if labels.any() and base.result is not None:
        try:
            inputs = (yield from base.result.job()).inputs
        except InputError:  # This version finds no head in the image.
            return None
        for ranks, box, index in grouped(where, shape, block_shape(shape, time_axes)):
            tissues = np.zeros([at.stop - at.start for at in box], labels.dtype)
            tissues[index] = labels[ranks]
            if (found := structures_of(inputs.part(box), tissues)) is None:
                return None
            values[ranks] = found[index]
    return Segmentation(known.base, known.classes).fixed(where, as_fixes(values))


def doubt(segmentation: Segmentation, rows: Rows) -> Any:
    """The uncertainty, lazy if the base is."""
    if segmentation.base.is_lazy:
        labels = sliceable(segmentation.base.labels)
        return by_box(
            labels,
            lambda _, box: uncertainty(segmentation.memberships_within(rows, box)),
            np.float32,
        )
    return uncertainty(
        segmentation.memberships_within(rows, (slice(None),) * len(segmentation.shape))
    )
