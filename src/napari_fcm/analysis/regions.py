"""A table of the connected regions in labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.core.checks import as_spacing, as_whole_numbers
from napari_fcm.core.errors import InputError
from napari_fcm.core.threads import PIECE, chunks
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


def _boundaries(padded: Array, parts: Array, count: int, spacing: tuple[float, ...]) -> Array:
    """The perimeter or surface of each part from 0 to `count`, from the cells of mixed labels."""
    shares, flat = _boundary_per_corner(spacing), padded.reshape(-1)
    offsets = np.ravel_multi_index(tuple(np.indices((2,) * parts.ndim)), padded.shape).ravel()
    totals = np.zeros(count + 1)
    for piece in chunks(flat.size - offsets[-1], PIECE):
        cells = [flat[offset:][piece] for offset in offsets]
        mixed = np.flatnonzero(reduce(np.logical_or, (other != cells[0] for other in cells[1:])))
        corners = parts.take(piece.start + mixed + offsets[:, None])
        codes = sum((other == corners).view(np.uint8) << bit for bit, other in enumerate(corners))
        np.add.at(totals, corners.ravel(), shares.take(codes).ravel())
    return totals


def regions(labels: ArrayLike, spacing: float | Sequence[float] | None = None) -> list[Region]:
    """Measure each face-connected region of each label above 0, largest first."""
    whole = as_whole_numbers(labels, "labels")
    real = np.array(whole.shape) > 1
    steps = np.array(as_spacing(spacing, whole.ndim))[real]
    array = whole.squeeze()
    if array.ndim not in (2, 3):
        raise InputError(f"Regions need 2D or 3D labels, but the shape is {whole.shape}.")
    from skimage.measure import label

    padded = np.pad(np.maximum(array, 0, order="C"), 1)
    parts, count = label(padded, connectivity=1, return_num=True)
    # Runs of one label along the last axis are far fewer than voxels. The padding ends each row's.
    flat = padded.reshape(-1)
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    starts, lengths = changes[:-1], np.diff(changes)
    owners = parts.take(starts)
    middles = np.array(np.unravel_index(starts, padded.shape)) - 1.0
    middles[-1] += (lengths - 1) / 2
    voxels = np.bincount(owners, lengths, count + 1)[1:].astype(np.intp)
    values = np.zeros(count + 1, array.dtype)
    values[owners] = flat[starts]
    centres = np.zeros((whole.ndim, count))
    centres[real] = [np.bincount(owners, at * lengths, count + 1)[1:] / voxels for at in middles]
    boundaries = _boundaries(padded, parts, count, tuple(steps.tolist()))
    columns = values[1:], voxels, voxels * steps.prod(), boundaries[1:]
    found = map(
        Region,
        *(column.tolist() for column in columns),
        map(tuple, centres.T.tolist()),
        strict=True,
    )
    return sorted(found, key=lambda region: -region.voxels)
