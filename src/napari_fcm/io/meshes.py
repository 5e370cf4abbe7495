"""Surfaces as STL files, in the scanner's space."""

from pathlib import Path

import numpy as np

from napari_fcm.analysis.surfaces import surface
from napari_fcm.core.atomic import staged
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.io.grid import Grid

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_HEADER = b"napari-fcm SPACE=RAS".ljust(80)  # 3D Slicer reads the space from here


def write_stl(path: Path, shape: Array, grid: Grid) -> None:
    """`shape` is a mask of one time point. Lengths are in mm, or voxels without a voxel size."""
    if shape.ndim != 3:
        raise InputError("A surface needs a 3D volume.")
    if not shape.any():
        raise InputError("There is no voxel of the chosen classes, and so no surface.")
    vertices, faces, _ = surface(shape, grid.steps)
    to_scanner = grid.to_scanner
    corners = (vertices @ to_scanner[:3, :3].T + to_scanner[:3, 3])[faces]
    facets = np.zeros(len(faces), _FACET)
    facets["corners"] = corners = corners if np.linalg.det(to_scanner) > 0 else corners[:, ::-1]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets["normal"] = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
    with staged(path.parent) as place:
        place(path.name).write_bytes(_HEADER + len(faces).to_bytes(4, "little") + facets.tobytes())
