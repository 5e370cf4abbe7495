"""What a registered atlas says of each voxel: its gain, its classes' costs, and its structure."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.threads import parallel_map
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Voxels, pack, packed_slabs
from napari_fcm.priors import atlas as atlases
from napari_fcm.priors import kernels
from napari_fcm.priors.anatomy import Anatomy
from napari_fcm.priors.appearance import LOG_GAIN_LIMIT, main_centres
from napari_fcm.priors.atlas import folded
from napari_fcm.priors.maps import sample, stretch
from napari_fcm.priors.structures import STRUCTURES
from napari_fcm.priors.tissues import (
    at_usual_sharpness,
    mixed_like_white,
    tissue_costs,
    tissue_table,
)

_VOXELS_PER_TASK = 1 << 17
_VALUES = np.array([(each.left, each.right or each.left) for each in STRUCTURES], np.uint8)


@lru_cache(maxsize=1)
def _tissue_maps(anatomy: Anatomy) -> Array:
    return atlases.load().mixed(tissue_table(anatomy.looks))


@dataclass(frozen=True)
class Site:
    """Where a 3D frame lies in a head."""

    anatomy: Anatomy
    axes: tuple[int, ...]  # the head's axis for each of the frame's
    start: tuple[int, ...]  # the head's index at the frame's position 0

    def log_gain(self, positions: Positions) -> list[Array]:
        in_head = [positions[a] + self.start[a] for a in np.argsort(self.axes)]
        return [field.transpose(self.axes) for field in self.anatomy.log_gain(in_head)]

    def points(self, mask: Array, positions: Positions, count: int) -> Array:
        """Where in the atlas the `count` masked voxels lie."""
        affine = self.anatomy.affine[:, [*self.axes, 3]] @ stretch(1, np.array(self.start))
        warp, points = self.anatomy.warp, np.empty((3, count), np.float32)
        z, y, x = (axis.astype(np.float32) for axis in positions)
        to_nodes = warp.to_nodes.astype(np.float32)
        kernels.warped(mask, z, y, x, affine.astype(np.float32), to_nodes, warp.field, points)
        return points


@dataclass(frozen=True)
class AtlasGuide:
    """The `Guide` of one frame, or of several that are stacked along z."""

    sites: tuple[Site, ...]
    reach: ClassVar[int] = 1

    @classmethod
    def stacked(cls, guides: Sequence[AtlasGuide]) -> AtlasGuide:
        return cls(tuple(itertools.chain(*(guide.sites for guide in guides))))

    @property
    def centres(self) -> Array:
        anatomy = self.sites[0].anatomy
        return np.asarray(main_centres(anatomy.looks.centres).T * anatomy.ranges.unit + self.zero)

    @property
    def zero(self) -> Array:
        return self.sites[0].anatomy.ranges.zero

    def _over_slabs(
        self,
        mask: Array,
        positions: Positions,
        work: Callable[[Site, slice, Positions, slice], None],
    ) -> None:
        """`work` takes a site, planes of the mask, their positions and their packed range."""
        depth, done = len(mask) // len(self.sites), 0
        for first, site in zip(range(0, len(mask), depth), self.sites, strict=True):
            slabs, tasks = packed_slabs(mask[first : first + depth], _VOXELS_PER_TASK), []
            for planes, span in slabs:
                at = slice(first + planes.start, first + planes.stop)
                if span.stop > span.start:
                    packed = slice(done + span.start, done + span.stop)
                    tasks.append((site, at, [positions[0][at], *positions[1:]], packed))
            parallel_map(lambda task: work(*task), tasks)
            done += slabs[-1][1].stop

    def field(self, positions: Positions) -> Array:
        """The gain over one whole frame, with the channels first."""
        return _exponential(np.array(self.sites[0].log_gain(positions)))

    def gain(self, mask: Array, positions: Positions) -> Array:
        out = np.empty((len(self.zero), np.count_nonzero(mask)), np.float32)

        def work(site: Site, planes: slice, at: Positions, span: slice) -> None:
            out[:, span] = _exponential(pack(site.log_gain(at), mask[planes]))

        self._over_slabs(mask, positions, work)
        return out

    def costs(self, voxels: Voxels, positions: Positions, scaling: Scaling) -> Array:
        mask, out = voxels.mask, np.empty((len(self.centres), voxels.count), np.float32)
        _tissue_maps(self.sites[0].anatomy)  # Here, all cores can work on them.
        evened = at_usual_sharpness(voxels, self.sites[0].anatomy.sharpness)
        blind = mixed_like_white(voxels, scaling.to_scaled(self.centres))

        def work(site: Site, planes: slice, at: Positions, span: slice) -> None:
            anatomy, points = site.anatomy, site.points(mask[planes], at, span.stop - span.start)
            zero, units = (
                scaling.to_scaled(anatomy.ranges.zero),
                anatomy.ranges.unit / scaling.scale,
            )
            values = evened[:, span] - zero.astype(np.float32)[:, None]
            rows = sample(_tissue_maps(anatomy), folded(points))
            out[:, span] = tissue_costs(rows, values, blind[span], units, anatomy.looks)

        self._over_slabs(mask, positions, work)
        return out

    def structures(self, labels: Array, mask: Array, positions: Positions, *, sided: bool) -> Array:
        """The likeliest structure of each masked voxel's tissue, as one packed row of values."""
        atlas, out = atlases.load(), np.empty((1, np.count_nonzero(mask)), np.uint8)

        def work(site: Site, planes: slice, at: Positions, span: slice) -> None:
            points = site.points(mask[planes], at, span.stop - span.start)
            rows = np.asarray(labels[planes][mask[planes]] - 1, np.uint8)
            kernels.likeliest(atlas.maps, atlas.nearest, points, rows)
            out[0, span] = _VALUES.take(2 * rows + ((points[2] < 0) & sided))

        self._over_slabs(mask, positions, work)
        return out


def _exponential(log_gain: Array) -> Array:
    log_gain.clip(-LOG_GAIN_LIMIT, LOG_GAIN_LIMIT, out=log_gain)
    return np.asarray(np.exp(log_gain, out=log_gain))
