"""A table of the connected regions in labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike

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


@lru_cache(8)
def _boundary_per_corner(spacing: tuple[float, ...]) -> Array:
    """For each way to fill the corners of a cell between voxels: its outline, per filled corner.

    Marching cubes, or squares, looks at one cell at a time, so these add up to a region's outline.
    """
    from skimage import measure

    corners = 2 ** len(spacing)
    shares = np.zeros(2**corners)
    for code in range(1, len(shares) - 1):
        cell = (code >> np.arange(corners) & 1).reshape((2,) * len(spacing)).astype(np.float32)
        if cell.ndim == 3:
            vertices, faces, *_ = measure.marching_cubes(cell, 0.499, spacing=spacing)
            outline = measure.mesh_surface_area(vertices, faces)
        else:
            steps = [np.diff(line, axis=0) for line in measure.find_contours(cell, 0.5)]
            outline = np.linalg.norm(np.vstack(steps) * spacing, axis=1).sum()
        shares[code] = outline / cell.sum()
    return shares


def _boundaries(parts: Array, count: int, spacing: tuple[float, ...]) -> Array:
    """The perimeter or surface of each part from 1 to `count`."""
    padded, shares = np.pad(parts, 1), _boundary_per_corner(spacing)
    offsets = np.ravel_multi_index(tuple(np.indices((2,) * parts.ndim)), padded.shape).ravel()
    flat = padded.reshape(-1)
    cells = [flat[offset : flat.size - offsets[-1] + offset] for offset in offsets]
    mixed = np.flatnonzero(reduce(np.logical_or, (other != cells[0] for other in cells[1:])))
    corners = [corner[mixed] for corner in cells]
    totals = np.zeros(count + 1)
    for own in corners:
        codes = sum((other == own).view(np.uint8) << bit for bit, other in enumerate(corners))
        totals += np.bincount(own, shares[codes], count + 1)
    return totals[1:]


def regions(labels: ArrayLike, spacing: float | Sequence[float] | None = None) -> list[Region]:
    """Measure each face-connected region of each label above 0, largest first."""
    whole = as_whole_numbers(labels, "labels")
    real = np.array(whole.shape) > 1
    steps = np.array(as_spacing(spacing, whole.ndim))[real]
    array = whole.squeeze()
    if array.ndim not in (2, 3):
        raise InputError(f"Regions need 2D or 3D labels, but the shape is {whole.shape}.")
    from skimage.measure import label

    parts, count = label(np.maximum(array, 0), connectivity=1, return_num=True)
    where = np.nonzero(parts)
    owners = parts[where] - 1
    voxels, values = np.bincount(owners, minlength=count), np.zeros(count, array.dtype)
    values[owners] = array[where]
    centres = np.zeros((whole.ndim, count))
    centres[real] = [np.bincount(owners, axis, count) / voxels for axis in where]
    columns = (
        values,
        voxels,
        voxels * steps.prod(),
        _boundaries(parts, count, tuple(steps.tolist())),
    )
    found = map(Region, *(column.tolist() for column in columns), map(tuple, centres.T.tolist()))
    return sorted(found, key=lambda region: -region.voxels)
