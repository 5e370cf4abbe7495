"""The size of each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import MAX_CLASSES, Settings
from napari_fcm.core.types import Array

MILLIMETRES = {"nm": 1e-6, "µm": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1000.0}


@dataclass(frozen=True)
class ClassVolume:
    """Sizes are None where the voxel size is unknown, and millilitres also for a 2D image."""

    label: int
    name: str
    voxels: int
    volume_ml: float | None
    weighted_ml: float | None  # the sum of the memberships, in mL
    weighted_voxels: float
    size: float | None  # area or volume in `size_unit`
    size_unit: str | None
    share: float  # of all labelled voxels
    mean_intensity: float | None  # in the first channel
    edited_voxels: int


def tally(labels: Array, memberships: Array, intensity: Array, fixes: Array | None) -> Array:
    """Sums per label, which add up over blocks.

    The rows are voxels, memberships, intensities, voxels with a finite intensity, and fixes.
    """
    sums = np.zeros((5, MAX_CLASSES + 1))
    inside = labels > 0
    used, values = labels[inside], intensity[inside]
    finite = np.isfinite(values)
    sums[0] = sums[3] = np.bincount(used, minlength=MAX_CLASSES + 1)
    if not finite.all():
        used, values = used[finite], values[finite]
        sums[3] = np.bincount(used, minlength=MAX_CLASSES + 1)
    sums[1, 1 : len(memberships) + 1] = [row.sum(dtype=np.float64) for row in memberships]
    sums[2] = np.bincount(used, values, MAX_CLASSES + 1)
    if fixes is not None:
        sums[4] = np.bincount(labels[fixes > 0], minlength=MAX_CLASSES + 1)
    return sums


def _known_unit(unit: str | None) -> str | None:
    unit = "µm" if unit in ("um", "μm") else unit
    if unit is not None and unit not in MILLIMETRES:
        raise InputError(f"The unit is {unit!r}; choose one of {', '.join(MILLIMETRES)}.")
    return unit


def millilitres_of(spacing: Sequence[float], unit: str | None) -> float | None:
    """A voxel's volume, if it has three axes and a unit."""
    if (unit := _known_unit(unit)) is None or len(spacing) != 3:
        return None
    return math.prod(step * MILLIMETRES[unit] for step in spacing) / 1000


def class_volumes(
    sums: Array, settings: Settings, spacing: Sequence[float], unit: str | None
) -> list[ClassVolume]:
    """A row for each fitted class that is not merged away, and for each hand-drawn one."""
    unit = _known_unit(unit)
    voxel, millilitres = math.prod(spacing) if unit else None, millilitres_of(spacing, unit)
    fitted = settings.fitted_labels
    return [
        ClassVolume(
            label,
            settings.name(label),
            int(voxels),
            millilitres and voxels * millilitres,
            millilitres and weighted * millilitres,
            weighted,
            voxel and voxels * voxel,
            unit and unit + {2: "²", 3: "³"}.get(len(spacing), ""),
            voxels / max(float(sums[0].sum()), 1),
            intensity / finite if finite else None,
            int(edited),
        )
        for label, (voxels, weighted, intensity, finite, edited) in enumerate(sums.T.tolist())
        if voxels or label in fitted
    ]
