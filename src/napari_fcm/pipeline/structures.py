"""The structures of a brain, which follow from its tissue labels, and their volumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fcm.analysis.volumes import millilitres_of
from napari_fcm.core.layout import unpack
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.pipeline.inputs import Inputs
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


def as_classes(inputs: Inputs) -> tuple[Settings, list[int]]:
    """Settings that name and colour the structures as they do classes, and the values in use."""
    entries = legend(sided=has_sides(inputs))
    rows = (entries.get(value, ("", "#000000")) for value in range(1, max(entries) + 1))
    names, colors = zip(*rows, strict=True)
    return Settings(class_names=names, class_colors=colors), sorted(entries)


def structures_of(inputs: Inputs, labels: Array) -> Array | None:
    """FreeSurfer's value at each voxel of a tissue. None without the atlas."""
    if inputs.heads is None:
        return None
    structures, sided = np.empty(inputs.shape, np.uint8), has_sides(inputs)
    for frame in inputs.frames():
        volume, tissues = inputs.volume(frame), inputs.view(labels, frame)
        assert volume.guide is not None
        mask = np.ascontiguousarray((tissues > 0) & (tissues <= TISSUES))
        found = volume.guide.structures(tissues, mask, volume.positions, sided=sided)
        inputs.view(structures, frame)[:] = unpack(found, mask)[0]
    return structures


def structure_volumes(
    structures: Array, labels: Array, spacing: Sequence[float], unit: str | None, *, sided: bool
) -> list[StructureVolume]:
    """A row for each structure, then one for all that is labelled, hand-drawn classes included."""
    counts = np.bincount(structures[labels > 0], minlength=256)
    rows = [(value, name, int(counts[value])) for value, (name, _) in legend(sided=sided).items()]
    voxel = millilitres_of(spacing, unit)
    return [
        StructureVolume(value, name, voxels, voxel and voxels * voxel)
        for value, name, voxels in [*rows, (None, INTRACRANIAL, int(counts.sum()))]
    ]
