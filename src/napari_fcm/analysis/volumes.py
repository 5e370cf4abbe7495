"""The size of each class."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array

MILLIMETRES = {"nm": 1e-6, "µm": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1000.0}
_LARGEST_COUNTED = 1 << 20  # Above this, a table with a place for every label would be too large.

# For each label, sums that add up over boxes: its voxels, memberships, intensities, voxels with a
# finite intensity, and fixes.
Tally = dict[int, Array]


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


def _sums(labels: Array, *weights: Array | None) -> dict[int, list[float]]:
    """For each label that occurs, the sum of each of the weights."""
    values: Any = None
    if labels.max(initial=0) > _LARGEST_COUNTED:
        values, labels = np.unique(labels, return_inverse=True)
    labels = labels.astype(np.intp)
    sums = np.array([np.bincount(labels, each) for each in (None, *weights)])
    used = np.flatnonzero(sums[0])
    keys = used if values is None else values[used]
    return dict(zip(keys.tolist(), sums[:, used].T.tolist(), strict=True))


def tally(
    labels: Array, memberships: Sequence[Array] | Array, intensity: Array, fixed: Array
) -> Tally:
    """`fixed` holds the label of each fix. A label with no row of memberships is sure."""
    inside = labels > 0
    values = intensity[inside]
    finite = np.isfinite(values)
    weights = [values] if finite.all() else [np.where(finite, values, 0), finite]
    found: Tally = defaultdict(lambda: np.zeros(5))
    for label, (voxels, total, *counted) in _sums(labels[inside], *weights).items():
        found[label][:4] = (
            voxels,
            voxels * (label > len(memberships)),
            total,
            *(counted or [voxels]),
        )
    for label, row in enumerate(memberships, 1):
        found[label][1] = row.sum(dtype=np.float64)
    for label, (edited,) in _sums(fixed[fixed > 0]).items():
        found[label][4] = edited
    return dict(found)


def added(first: Tally, second: Tally, sign: int = 1) -> Tally:
    nothing = np.zeros(5)
    return {k: first.get(k, nothing) + sign * second.get(k, nothing) for k in {*first, *second}}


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
    sums: Tally,
    classes: ClassTable,
    expected: Iterable[int],
    spacing: Sequence[float],
    unit: str | None,
) -> list[ClassVolume]:
    """A row for each label that has voxels, or is `expected` to."""
    unit = _known_unit(unit)
    voxel, millilitres = math.prod(spacing) if unit else None, millilitres_of(spacing, unit)
    rows = {label: np.zeros(5) for label in expected} | {
        k: row for k, row in sums.items() if row[0]
    }
    total = max(sum(float(row[0]) for row in rows.values()), 1)
    return [
        ClassVolume(
            label,
            classes.name(label),
            int(voxels),
            millilitres and voxels * millilitres,
            millilitres and weighted * millilitres,
            weighted,
            voxel and voxels * voxel,
            unit and unit + {2: "²", 3: "³"}.get(len(spacing), ""),
            voxels / total,
            intensity / finite if finite else None,
            int(edited),
        )
        for label in sorted(rows)
        for voxels, weighted, intensity, finite, edited in [rows[label].tolist()]
    ]
