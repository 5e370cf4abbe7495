"""The atlas as it is fitted to one head."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.conditioning.polynomial import Basis, Positions
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box
from napari_fcm.priors import kernels
from napari_fcm.priors.alignment import MASK_LEVEL
from napari_fcm.priors.appearance import Appearance
from napari_fcm.priors.atlas import BOX_ORIGIN
from napari_fcm.priors.head import Ranges, measured
from napari_fcm.priors.maps import grid_points, stretch, transformed
from napari_fcm.priors.structures import rows_of
from napari_fcm.priors.warp import Warp

_STRIPPED = 0.9  # the share of the scalp that is fill
_SCALP = rows_of("skin", "soft tissue")
_KEPT_LEVEL = 1e-3  # What stripping has kept counts, out to about 10 mm from the brain.
_PLANES_PER_TASK = 8


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Small enough to keep, or to send to a worker. It holds no voxel of the image."""

    affine: Array  # from the head's voxels to the atlas's
    warp: Warp
    looks: Appearance
    basis: Basis  # of the log-gain
    ranges: Ranges
    fill: float
    brain: Array  # in the atlas's box, and above `MASK_LEVEL` within the mask
    sharpness: float
    fit: float  # the correlation of the image with what the atlas predicts
    flaw: str | None  # why this is probably no whole human head
    upright: bool  # whether the head's axes are about the atlas's

    @property
    def voxels(self) -> float:
        """About how many of the head's voxels the brain mask has."""
        return float((self.brain > MASK_LEVEL).sum() / abs(np.linalg.det(self.affine)))

    def log_gain(self, positions: Positions) -> list[Array]:
        """Each channel's, over a grid."""
        return [self.basis.evaluate(row, positions) for row in self.looks.log_gain]

    def mask(self, channels: Array) -> Array:
        """The brain with the CSF around it, in the image that was registered."""
        stripped = self.looks.filled[_SCALP].min() > _STRIPPED
        level = np.float32(_KEPT_LEVEL if stripped else MASK_LEVEL)
        mask = np.zeros(channels.shape[1:], bool)
        if not (self.brain > level).any():
            return mask
        to_box = stretch(1, -BOX_ORIGIN) @ self.affine
        low, high = np.array(
            [(at.start - 1, at.stop) for at in bounding_box(self.brain[0] > level)]
        ).T
        corners = transformed(
            np.linalg.inv(to_box) @ stretch(high - low, low), grid_points((2, 2, 2))
        )
        start = corners.min(axis=1).clip(0, mask.shape).astype(int)
        stop = (corners.max(axis=1) + 2).clip(0, mask.shape).astype(int)
        rows, columns = slice(start[1], stop[1]), slice(start[2], stop[2])

        def work(planes: slice) -> None:
            box = slice(start[0] + planes.start, start[0] + planes.stop), rows, columns
            affine = to_box @ stretch(1, np.array([at.start for at in box]))
            found = np.empty(mask[box].shape, bool)
            kernels.above(self.brain, affine.astype(np.float32), level, found)
            # In a whole head, dark CSF can have the fill's value.
            mask[box] = found & measured(channels[:, *box], self.fill if stripped else np.nan)

        parallel_map(work, chunks(stop[0] - start[0], _PLANES_PER_TASK))
        return mask
