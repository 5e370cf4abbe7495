"""A smooth displacement that makes a template look like an image, in the manner of demons."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.priors import kernels
from napari_fcm.priors.maps import (
    block_means,
    blurred,
    from_blocks,
    grid_points,
    sample,
    stretch,
    transformed,
)

_PLANES_PER_TASK = 4


@dataclass(frozen=True)
class Stage:
    """Widths are Gaussian sigmas, in nodes. There is a node for every 2 × 2 × 2 blocks."""

    block: int  # how many voxels along each axis are averaged
    steps: int
    window: float  # over which pulls are pooled
    stiffness: float  # the smoothing of the whole displacement after each step
    damping: float  # the curvature below which a pull is mistrusted


@dataclass(frozen=True)
class Warp:
    """Displacements at the nodes of a box. All lengths are in the template's voxels."""

    origin: Array  # of the box's first voxel
    pitch: int  # between nodes
    field: Array  # (3, z, y, x)

    @classmethod
    def none(cls, origin: Array) -> Warp:
        return cls(origin, 1, np.zeros((3, 2, 2, 2), np.float32))

    @property
    def to_nodes(self) -> Array:
        return np.linalg.inv(stretch(1, self.origin) @ from_blocks(self.pitch))

    def displacement(self, points: Array) -> Array:
        return sample(self.field, transformed(self.to_nodes, points))

    def refined(
        self, image: Array, weights: Array, template: Array, variance: Array, stage: Stage
    ) -> Warp:
        """Go on from this warp. `image` and `weights` fill the box, with a map per template."""
        if stage.block > 1:
            factors = (stage.block,) * 3
            image, weights = block_means(image * weights, factors), block_means(weights, factors)
            image /= np.maximum(weights, np.float32(1e-6))
        nodes, pitch = [size // 2 for size in image.shape[1:]], 2 * stage.block
        field = self.field.copy()
        if pitch != self.pitch:
            at = transformed(stretch(1, self.origin) @ from_blocks(pitch), grid_points(nodes))
            field = self.displacement(at).reshape(3, *nodes)
        origin = (self.origin + (stage.block - 1) / 2).astype(np.float32)
        block = np.float32(stage.block)
        sums = np.empty((9, *nodes), np.float32)

        def pull(planes: slice) -> None:
            sums[:, planes] = 0
            kernels.pulls(
                image, weights, template, variance, field, origin, block,
                planes.start, planes.stop, sums,
            )  # fmt: skip

        for _ in range(stage.steps):
            parallel_map(pull, chunks(nodes[0], _PLANES_PER_TASK))
            pooled = blurred(sums, stage.window).reshape(9, -1)
            kernels.displace(pooled, np.float32(stage.damping), block, field.reshape(3, -1))
            field = blurred(field, stage.stiffness)
        return Warp(self.origin, pitch, field)
