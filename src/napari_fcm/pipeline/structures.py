"""The structures of a brain, which follow from its tissue labels, and their volumes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import millilitres_of
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.tiling import by_box
from napari_fcm.core.voxels import unpack
from napari_fcm.pipeline.inputs import Inputs, sliceable
from napari_fcm.priors.structures import TISSUES, legend

INTRACRANIAL = "Intracranial volume"


@dataclass(frozen=True)
class StructureVolume:
    """`label` is FreeSurfer's value, and None for the intracranial volume."""

    label: int | None
    name: str
    voxels: int
    volume_ml: float | None  # None where the voxel size is unknown


def has_sides(inputs: Inputs) -> bool:
    """Whether left is known: the file gives an orientation, and the atlas agrees with it."""
    anatomies = inputs.heads.anatomies.values() if inputs.heads else ()
    return inputs.oriented and all(anatomy.upright for anatomy in anatomies)


def structure_classes(*, sided: bool) -> ClassTable:
    looks = legend(sided=sided)
    return ClassTable(tuple(looks), looks)


def structures_of(inputs: Inputs, labels: Any) -> Any | None:
    """FreeSurfer's value at each voxel of a tissue. None without the atlas."""
    if inputs.heads is None:
        return None
    if not isinstance(labels, np.ndarray):
        return by_box(
            sliceable(labels), lambda block, box: structures_of(inputs.part(box), block), np.uint8
        )
    structures, sided = np.empty(inputs.shape, np.uint8), has_sides(inputs)
    for frame in inputs.frames():
        volume, tissues = inputs.volume(frame), inputs.view(labels, frame)
        assert volume.guide is not None
        mask = np.ascontiguousarray((tissues > 0) & (tissues <= TISSUES))
        found = volume.guide.structures(tissues, mask, volume.positions, sided=sided)
        inputs.view(structures, frame)[:] = unpack(found, mask)[0]
    return structures


def structure_volumes(
    counts: Mapping[int, int],
    labelled: int,
    classes: ClassTable,
    spacing: Sequence[float],
    unit: str | None,
) -> list[StructureVolume]:
    """A row for each structure, then one for all that is `labelled`, drawn classes included."""
    rows = [(value, classes.name(value), counts.get(value, 0)) for value in classes.labels]
    voxel = millilitres_of(spacing, unit)
    return [
        StructureVolume(value, name, voxels, voxel and voxels * voxel)
        for value, name, voxels in [*rows, (None, INTRACRANIAL, labelled)]
    ]
