"""The objects of a segmentation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, Job
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.objects import Counting, objects_job, regrouped, rows_of

TOO_LARGE = "An image this large is done in blocks, with no objects. Crop it to count them."


@dataclass(frozen=True, eq=False)
class Counted:
    mask: Array
    parted: Array  # before the user's regroupings
    numbered: Array
    rows: list[dict[str, Any]]


def counted(
    labels: Segmentation, counting: Counting, inputs: Inputs, earlier: Counted | None = None
) -> Job[Counted]:
    """An `earlier` count of this image saves parting the same mask again."""
    if labels.base.is_lazy:
        raise InputError(TOO_LARGE)
    mask = labels.labels() == labels.label_of(np.array(counting.label))
    if earlier and np.array_equal(earlier.mask, mask):
        parted = earlier.parted
    else:
        parted = yield from objects_job(mask, inputs)
    numbered = regrouped(parted, counting.regroupings, inputs)
    return Counted(mask, parted, numbered, rows_of(numbered, inputs))
