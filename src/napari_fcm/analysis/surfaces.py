"""The smooth surface of a shape."""

from collections.abc import Sequence

import numpy as np

from napari_fcm.analysis.smoothing import blurred, box_maximum
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box

_SMOOTHING = 0.8  # in voxels: enough to hide their steps
_MARGIN = 4
_THIN = 0.9


def surface(shape: Array, spacing: Sequence[float], voxel: float = 1) -> tuple[Array, Array, Array]:
    """A closed mesh around a 3D mask that is not empty.

    Its vertices are indices with fractions, and its unit normals point outwards in the space of
    the `spacing`. Seen from outside, a face's corners run anticlockwise. `voxel` is the size
    of the steps to smooth, if the mask was enlarged.
    """
    from skimage.measure import marching_cubes

    box = bounding_box(shape)
    solid = np.pad(shape[box], margin := round(_MARGIN * voxel))
    soft = blurred(solid.astype(np.float32), [_SMOOTHING * voxel] * 3)
    # A part that is too thin to survive the smoothing keeps its voxels.
    thin = solid & (box_maximum(soft, [2 * round(voxel) + 1] * 3) <= 0.5)
    soft[thin] = _THIN
    vertices, faces, normals, _ = marching_cubes(soft, 0.5, gradient_direction="ascent")
    normals = normals / spacing
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    return vertices + [at.start - margin for at in box], faces, normals
