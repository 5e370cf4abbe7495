"""A table of the connected regions in labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_fcm.core.checks import as_spacing, as_whole_numbers
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array


@dataclass(frozen=True)
class Region:
    """`size` is an area or a volume, `boundary` a perimeter or a surface, in the spacing's unit."""

    label: int
    voxels: int
    size: float
    boundary: float
    center: tuple[float, ...]


def _boundary(region: Array, spacing: Array) -> float:
    from skimage import measure

    padded = np.pad(region, 1).astype(np.float32)
    if region.ndim == 3:
        vertices, faces, *_ = measure.marching_cubes(padded, 0.499, spacing=tuple(spacing))
        return float(measure.mesh_surface_area(vertices, faces))
    steps = [np.diff(contour, axis=0) * spacing for contour in measure.find_contours(padded, 0.5)]
    return float(np.linalg.norm(np.vstack(steps), axis=1).sum())


def regions(labels: ArrayLike, spacing: float | Sequence[float] | None = None) -> list[Region]:
    """Measure each face-connected region of each label above 0, largest first."""
    whole = as_whole_numbers(labels, "labels")
    real = np.array(whole.shape) > 1
    steps = np.array(as_spacing(spacing, whole.ndim))[real]
    array = whole.squeeze()
    if array.ndim not in (2, 3):
        raise InputError(f"Regions need 2D or 3D labels, but the shape is {whole.shape}.")
    from skimage.measure import label

    parts = label(np.maximum(array, 0), connectivity=1)
    boundaries: dict[tuple[tuple[int, ...], bytes], float] = {}  # Specks come in few shapes.
    found = []
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        region = parts[box] == number
        key = (region.shape, np.packbits(region).tobytes())
        where = np.nonzero(region)
        if key not in boundaries:
            boundaries[key] = _boundary(region, steps)
        center = np.zeros(whole.ndim)
        center[real] = [axis.mean() + part.start for axis, part in zip(where, box, strict=True)]
        count = len(where[0])
        value = int(array[box][tuple(axis[0] for axis in where)])
        size = count * float(steps.prod())
        found.append(Region(value, count, size, boundaries[key], tuple(center.tolist())))
    return sorted(found, key=lambda region: -region.voxels)
