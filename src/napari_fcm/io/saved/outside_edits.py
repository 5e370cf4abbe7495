"""Finding the voxels of saved labels that another program has edited."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_fcm.core.edits import NOWHERE, flat_indices
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box, boxes_of
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.editing.base import Rows
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.pipeline.recipe import Recipe

# Gives a box of the labels as they were written, from the box and the labels that it holds now.
Written = Callable[[Box, Array], Array]


def from_copy(written: Any) -> Written:
    return lambda box, now: np.asarray(written[box])


def _strongest(rows: Rows, box: Box, now: Array) -> Array:
    u = np.array([np.asarray(row[box]) for row in rows])
    top = u.max(axis=0)
    own = np.take_along_axis(u, np.clip(now.astype(np.intp) - 1, 0, len(u) - 1)[None], 0)[0]
    ties = (now > 0) & (now <= len(u)) & (own == top)
    return np.asarray(np.where(ties, now, u.argmax(axis=0) + 1) * (top > 0))


def from_memberships(rows: Rows) -> Written:
    return partial(_strongest, rows)


def from_replay(recipe: Recipe, scan: Scan, *, had_atlas: bool) -> Job[Written]:
    """The last resort. Where a run is refused, every label is taken for the user's."""
    try:
        if not had_atlas:
            recipe = recipe.revised(atlas="off")
        return from_copy(sliceable((yield from recipe.run(scan)).labels))
    except InputError:
        return lambda box, now: np.zeros_like(now)


def outside_edits(labels: Any, written: Written) -> Job[tuple[Array, Array]]:
    """The flat indices of the edited voxels, and their labels before."""
    where, before = [NOWHERE], [np.empty(0, labels.dtype)]
    for done, box in enumerate(boxes := boxes_of(labels)):
        yield Progress("Looking for edits", done, len(boxes))
        now = np.asarray(labels[box])
        old = written(box, now)
        where.append(flat_indices(old != now, box, labels.shape))
        before.append(old[old != now])
    return np.concatenate(where), np.concatenate(before)
