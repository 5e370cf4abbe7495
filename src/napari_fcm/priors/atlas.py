"""The probabilistic atlas of a head, which `scripts/build_atlas.py` makes.

Its axes run inferior, posterior and left. It is symmetric, so it holds the left half only, and a
point with a negative x is on the right.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np

from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.priors import kernels
from napari_fcm.priors.maps import blurred, sample
from napari_fcm.priors.structures import BY_GROUP, BY_TISSUE, GREY, OTHER, VENTRICLES

DATA = files(__package__) / "data"
VOXEL_MM = 2.0
SHAPE = (104, 120, 49)
CENTRE = np.array([46.0, 62.0, 0.0])  # of the brain
# The box around the skull, both halves of it, in which an image is warped.
BOX_ORIGIN, BOX_SHAPE = np.array([2.0, 12.0, -43.5]), (92, 104, 88)
LEVELS = 31  # The file holds the square roots of probabilities, in this many steps.
_FULL = 255
_NEARNESS_BLUR = 4
_PLANES_PER_TASK = 13


def folded(points: Array) -> Array:
    return np.array([points[0], points[1], np.abs(points[2])])


@dataclass(frozen=True)
class Atlas:
    maps: Array  # uint8, (structures, *SHAPE)
    nearest: Array  # (tissues, *SHAPE): the row of each tissue's structure that lies nearest

    def at(self, points: Array) -> Array:
        """Each structure's probability, (structures, count)."""
        return sample(self.maps, folded(points)) * np.float32(1 / _FULL)

    @cached_property
    def _present(self) -> Array:
        return np.asarray(self.maps.any(axis=(2, 3)))

    def mixed(self, table: Array) -> Array:
        """The expected value of each row of a table, which has a column per structure."""
        out = np.empty((len(table), *SHAPE), np.float32)
        factors, present = np.ascontiguousarray(table / _FULL, np.float32), self._present
        parallel_map(
            lambda z: kernels.mix(self.maps, present, factors, z.start, z.stop, out),
            chunks(SHAPE[0], _PLANES_PER_TASK),
        )
        return out

    @cached_property
    def groups(self) -> Array:
        return self.mixed(BY_GROUP)

    @cached_property
    def tissue(self) -> Array:
        """One map: the prior of grey or white matter."""
        return self.mixed(BY_TISSUE[GREY:OTHER].sum(axis=0)[None])

    @cached_property
    def nearness(self) -> Array:
        """One map: `tissue`, blurred so that it is 0.05 at about the scalp."""
        return blurred(self.tissue, _NEARNESS_BLUR)

    @cached_property
    def near_ventricles(self) -> Array:
        """One map: the lateral ventricle, blurred as `nearness` is."""
        return blurred(self.maps[VENTRICLES[:1]] / np.float32(_FULL), _NEARNESS_BLUR)

    @cached_property
    def coarse_groups(self) -> Array:
        """`groups` at every second voxel."""
        return np.ascontiguousarray(blurred(self.groups, 1)[:, ::2, ::2, ::2])


@cache
def load() -> Atlas:
    with (DATA / "atlas.npz").open("rb") as file, np.load(file) as stored:
        probability = np.rint(np.linspace(0, 1, LEVELS + 1) ** 2 * _FULL).astype(np.uint8)
        return Atlas(probability[stored["roots"]], stored["nearest"])
