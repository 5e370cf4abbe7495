"""The registered heads of an image, and where each of its frames lies in one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from napari_fcm.priors.anatomy import Anatomy
from napari_fcm.priors.guidance import AtlasGuide, Site


@dataclass(frozen=True)
class Heads:
    axes: tuple[int, ...]  # the three axes of the image that a head fills
    time_axes: tuple[int, ...]
    anatomies: Mapping[tuple[int, ...], Anatomy]  # by time point
    origin: tuple[int, ...]  # where the image starts, if it is a part of the registered one

    def guide(self, space_axes: Sequence[int], at: Mapping[int, int]) -> AtlasGuide:
        """For the frame that fills `space_axes`, and lies `at` an index of other axes."""
        start = [first + at.get(axis, 0) for axis, first in enumerate(self.origin)]
        anatomy = self.anatomies[tuple(start[axis] for axis in self.time_axes)]
        axes = sorted(self.axes, key=lambda axis: axis in space_axes)
        order = tuple(map(self.axes.index, axes))
        return AtlasGuide((Site(anatomy, order, tuple(start[axis] for axis in axes)),))

    def part(self, key: Sequence[slice]) -> Heads:
        shifted = (first + (at.start or 0) for first, at in zip(self.origin, key, strict=True))
        return replace(self, origin=tuple(shifted))

    @property
    def fit(self) -> float:
        return min(anatomy.fit for anatomy in self.anatomies.values())
