"""The rows of the volume tables, as the panel shows them and as they are saved."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import Tally, class_volumes, millilitres_of
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.types import Array, Job
from napari_fcm.editing.measures import tallies
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.structures import structure_volumes

Row = dict[str, Any]


def _by_frame(frames: Sequence[Sequence[Any]]) -> list[Row]:
    return [
        ({"frame": frame} if len(frames) > 1 else {}) | asdict(row)
        for frame, rows in enumerate(frames)
        for row in rows
    ]


def volume_rows(
    segmentation: Segmentation, sums: Sequence[Tally], grid: Grid, *, weighted: bool
) -> list[Row]:
    """Given a tally for each time point. Without memberships, nothing is `weighted`."""
    about = segmentation.classes, segmentation.fitted, grid.voxel_size, grid.unit
    unknown = {} if weighted else dict.fromkeys(("weighted_ml", "weighted_voxels"))
    return [row | unknown for row in _by_frame([class_volumes(each, *about) for each in sums])]


def region_rows(
    labels: Array, classes: ClassTable, regions: Array, names: ClassTable, grid: Grid
) -> list[Row]:
    """The size of each class within each region above 0, and its share of that region."""
    inside, voxel, rows = regions > 0, millilitres_of(grid.voxel_size, grid.unit), []
    frames = np.indices(labels.shape, sparse=True)[grid.time_axes[0]] if grid.time_axes else 0
    columns = [np.broadcast_to(each, labels.shape)[inside] for each in (frames, regions, labels)]
    sizes = [int(each.max(initial=0)) + 1 for each in columns]
    codes, counts = np.unique(np.ravel_multi_index(columns, sizes), return_counts=True)
    totals = np.bincount(groups := np.unique(codes // sizes[2], return_inverse=True)[1], counts)
    for *index, voxels, total in zip(
        *np.unravel_index(codes, sizes), counts.tolist(), totals[groups], strict=True
    ):
        frame, region, label = map(int, index)
        if label:
            rows.append(
                ({"frame": frame} if grid.time_axes else {})
                | {"region": region, "region_name": names.looks_of(region)[0] or f"Region {region}"}
                | {"label": label, "name": classes.name(label), "voxels": voxels}
                | {"volume_ml": voxel and voxels * voxel, "share": float(voxels / total)}
            )
    return rows


def structure_rows(
    structures: Segmentation | None, sums: Sequence[Tally], grid: Grid
) -> Job[list[Row]]:
    """Given the tallies of the tissues."""
    if structures is None:
        return []
    own = yield from tallies(
        structures, np.broadcast_to(np.uint8(0), structures.shape), grid.time_axes
    )
    return _by_frame(
        [
            structure_volumes(
                {label: int(row[0]) for label, row in parts.items()},
                int(sum(row[0] for row in tissues.values())),
                structures.classes,
                grid.voxel_size,
                grid.unit,
            )
            for parts, tissues in zip(own, sums, strict=True)
        ]
    )
