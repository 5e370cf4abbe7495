"""An image layer as a scan, and where the layers of its results go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.utils.transforms import Affine

from napari_fcm.core.checks import as_whole_numbers
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Choices, Scan
from napari_fcm.io.units import unit_named
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.viewer.origin import ORIGIN, OWNER, ROLE, Origin, origin_of, same_file, shape_of

_RESAMPLED: WeakKeyDictionary[Origin, dict[Any, Scan]] = WeakKeyDictionary()


def plain_grid(
    shape: Sequence[int], steps: Sequence[float], units: Sequence[Any], time: int | None = None
) -> Grid:
    """A grid for an array that no file describes. Axes of length 1 go if there are too many."""
    space = [axis for axis in range(len(shape)) if axis != time]
    for axis in [axis for axis in space if shape[axis] == 1][: max(len(space) - 3, 0)]:
        space.remove(axis)
    if time is None and len(space) == 4:
        time = space.pop(0)
    if not 2 <= len(space) <= 3:
        raise InputError(
            f"The layer has {len(space)} axes of space, where two or three are needed. Say which "
            "axes are time and channel."
        )
    stored = space if time is None else [time, *space]
    named = {unit_named(units[axis]) for axis in space}
    return Grid(
        "T" * (time is not None) + "ZYX"[-len(space) :],
        tuple(shape[axis] for axis in stored),
        tuple(1.0 if axis == time else abs(float(steps[axis])) for axis in stored),
        named.pop() if len(named) == 1 else None,
        turn=tuple(np.argsort(stored).tolist()),
    )


def guess_axes(layer: Any) -> tuple[int | None, int | None]:
    """The axes of time and of channels, from their labels or else from their number."""
    labels = [str(label).lower() for label in layer.axis_labels]
    time, channel = (
        next((axis for axis, label in enumerate(labels) if label in names), None)
        for names in (("t", "time"), ("c", "ch", "channel", "channels"))
    )
    free = [a for a in range(layer.ndim) if layer.data.shape[a] > 1 and a not in (time, channel)]
    if len(free) > 3 and time is None:
        time = free.pop(0)
    if len(free) > 3 and channel is None and not layer.rgb:
        channel = free[0]
    return time, channel


def _corners(layer: Any, shape: Sequence[int]) -> Array:
    """The world positions of the first voxel, and of the last along each axis."""
    points = np.vstack([np.zeros(len(shape)), np.diag(np.maximum(np.subtract(shape, 1), 1))])
    return np.array([layer.data_to_world(point) for point in points])


@dataclass(frozen=True, eq=False)
class Source:
    """What the user chose to segment."""

    layer: Any
    time_axis: int | None = None
    channel_axis: int | None = None
    level: int = 0
    extras: tuple[Any, ...] = ()
    align: bool = False  # whether those are moved to fit

    @classmethod
    def of(cls, layer: Any) -> Source:
        return cls(layer, *guess_axes(layer))

    def _array(self, layer: Any) -> Any:
        return sliceable(layer.data[self.level] if layer.multiscale else layer.data)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of result layers. A channel axis keeps length 1."""
        data = self.layer.data[self.level] if self.layer.multiscale else self.layer.data
        sizes = enumerate(data.shape[: self.layer.ndim])
        return tuple(1 if axis == self.channel_axis else int(size) for axis, size in sizes)

    @property
    def _factors(self) -> Array:
        """How many of the layer's voxels one voxel of a result spans."""
        return np.asarray(np.divide(shape_of(self.layer), self.shape))

    def placement(self) -> dict[str, Any]:
        """The options that make a result layer overlay the image exactly."""
        layer, factors = self.layer, self._factors
        linear = Affine(scale=layer.scale, rotate=layer.rotate, shear=layer.shear).linear_matrix
        return {
            "scale": layer.scale * factors,
            "translate": layer.translate + linear @ ((factors - 1) / 2),
            "rotate": layer.rotate,
            "shear": layer.shear,
            "affine": layer.affine.affine_matrix,
            "units": layer.units,
            "axis_labels": layer.axis_labels,
        }

    @property
    def steps(self) -> Array:
        """The size in the world of a result's voxel, along each of the layer's axes."""
        corners = _corners(self.layer, [2] * self.layer.ndim)
        return np.asarray(np.linalg.norm(corners[1:] - corners[0], axis=1) * self._factors)

    @property
    def _origin(self) -> Origin | None:
        """The file's description, if it still describes what is to be segmented."""
        origin = origin_of(self.layer)
        if origin is None or self.level or self.channel_axis is not None:
            return None
        return origin if self.time_axis in (origin.grid.time_axes or (None,)) else None

    @property
    def grid_axes(self) -> list[int]:
        """The layer's axis for each axis of the grid."""
        axes = [axis for axis in range(self.layer.ndim) if axis != self.channel_axis]
        spare = [axis for axis in axes if self.shape[axis] == 1 and axis != self.time_axis]
        return sorted(set(axes) - set(spare[: len(axes) - len(self.grid.shape)]))

    @property
    def grid(self) -> Grid:
        if origin := self._origin:
            return origin.grid
        if self.channel_axis is not None and self.channel_axis == self.time_axis:
            raise InputError("One axis cannot be both time and channel. Change one of the two.")
        axes = [axis for axis in range(self.layer.ndim) if axis != self.channel_axis]
        time = None if self.time_axis is None else axes.index(self.time_axis)
        units = [self.layer.units[axis] for axis in axes]
        return plain_grid(
            np.take(self.shape, axes).tolist(), self.steps[axes].tolist(), units, time
        )

    def _channels(self, layer: Any) -> Any:
        array = self._array(layer)
        axes = ([] if self.channel_axis is None else [self.channel_axis]) + [-1] * layer.rgb
        return np.moveaxis(array, axes, range(len(axes))).reshape(-1, *self.grid.shape)

    def own_channels(self) -> Any:
        return self._channels(self.layer)

    def first_channel(self) -> Any:
        return self.own_channels()[0]

    def movable(self, other: Any) -> Scan | None:
        """Another file's layer as a scan, if both headers say where the two lie."""
        origins = self._origin, origin_of(other)
        if not all(each and each.grid.oriented and not each.grid.time_axes for each in origins):
            return None
        assert origins[1] is not None
        if other.multiscale or (same_file(self.layer, other) and ROLE not in other.metadata):
            return None
        return Scan(sliceable(other.data)[None], origins[1].grid, origins[1].path)

    def is_apart(self, other: Any) -> bool:
        """Whether a layer has to be resampled onto the image."""
        return (scan := self.movable(other)) is not None and not self.grid.is_like(scan.grid)

    def _resampled(self, other: Any) -> Scan:
        """A further channel on the image's grid. It is kept, since every run asks for it."""
        scan, known = self.movable(other), _RESAMPLED.setdefault(other.metadata[ORIGIN], {})
        assert scan is not None
        key = self.grid, self.align, id(other.data)
        if key not in known:
            known.clear()
            image = Scan(self.own_channels(), self.grid)
            known[key] = scan.resampled_to(image, "extra channel", align=self.align)
        return known[key]

    def holds(self, point: Sequence[float]) -> bool:
        index = np.rint(self.layer.world_to_data(point))
        return bool(((index >= 0) & (index < shape_of(self.layer))).all())

    def check_overlays(self, other: Any, name: str) -> None:
        """Refuse a layer that does not lie voxel for voxel on the image."""
        ours, theirs = origin_of(self.layer), origin_of(other)
        if (
            ours
            and theirs
            and ours.grid is not theirs.grid
            and ours.grid.shape[-3:] == theirs.grid.shape
        ):
            ours.grid.adopt(theirs.grid, np.broadcast_to(0, theirs.grid.shape), name)
        shape = shape_of(other)
        whole = shape_of(self.layer)
        if shape not in (whole[-len(shape) :], self.shape[-len(shape) :]):
            raise InputError(
                f"The {name} has shape {shape}, but the image has shape {self.shape}. Resample the "
                f"{name} onto the image's grid."
            )
        if shape == whole[-len(shape) :]:
            mine = _corners(self.layer, whole)[[0, *range(-len(shape), 0)], -len(shape) :]
            shift = np.abs(mine - _corners(other, shape)).max()
            if shift > 0.05 * self.steps.min():
                raise InputError(
                    f"The {name} has the image's shape, but its scale or position shifts it by up "
                    f"to {shift:.3g}. Give both layers the same scale and translation."
                )

    def lend_size(self, other: Any) -> None:
        """Lay a file of the image's shape that has no voxel size onto the image, and likewise an
        array that was given the image's scale but no place."""
        ours, theirs = origin_of(self.layer), origin_of(other)
        if ours and not theirs and shape_of(other) == shape_of(self.layer):
            if np.allclose(other.scale, self.layer.scale) and not other.translate.any():
                other.translate = self.layer.translate
            return
        if not (ours and theirs) or ours.grid.affine is not None or theirs.grid.unit:
            return
        unmoved = (other.scale == 1).all() and not other.translate.any()
        if unmoved and ours.grid.shape == theirs.grid.shape:
            for name in ("scale", "translate", "units"):
                setattr(other, name, getattr(self.layer, name))

    def marks(self, other: Any, name: str) -> Any:
        """A copy of a mask, examples or a reference, in the grid's shape."""
        if self.is_apart(other) and (scan := self.movable(other)):
            whole = replace(scan, channels=as_whole_numbers(scan.channels, name))
            return Scan(self.own_channels(), self.grid).placed(whole, name)[0]
        self.lend_size(other)
        self.check_overlays(other, name)
        array = sliceable(
            other.data[min(self.level, len(other.data) - 1)] if other.multiscale else other.data
        )
        if getattr(other, "rgb", False):
            array = array[..., 0]
        for axis, size in enumerate(self.shape[-array.ndim :]):
            if size != array.shape[axis]:  # A coarser level, or one of several channels.
                at = ((np.arange(size) + 0.5) * array.shape[axis] / size).astype(int)
                array = array[*(slice(None),) * axis, at]
        if isinstance(array, np.ndarray):
            array = as_whole_numbers(array, name).copy()
        return np.broadcast_to(array, self.shape).reshape(self.grid.shape)

    def scan(self) -> Scan:
        """What is chosen, described so that it can be found again in the files."""
        origin, grid = self._origin, self.grid
        own, others = [self.layer], []
        for extra in self.extras:
            if self.is_apart(extra) or (self.align and self.movable(extra)):
                others.append(self._resampled(extra))
                continue
            self.check_overlays(extra, "extra channel")
            theirs = origin_of(extra)
            if origin and same_file(self.layer, extra):
                own.append(extra)
            else:
                path = theirs.path if theirs and theirs.n_channels == 1 else None
                others.append(Scan(self._channels(extra), grid, path, extra.rgb))
        chosen: dict[str, Any] = {"align": self.align}
        if origin and origin.n_channels > 1:
            chosen["channels"] = tuple(layer.metadata[ORIGIN].channel for layer in own)
        entered = (
            plain_grid(self.shape, self.steps.tolist(), self.layer.units, self.time_axis)
            if origin
            else grid
        )
        if (
            entered.unit != grid.unit
            or not np.allclose(entered.spacing, grid.spacing)
            or (origin is None and grid.unit)
        ):
            chosen |= {"voxel_size": entered.steps, "unit": entered.unit}
        stack = [self._channels(layer) for layer in own]
        channels = stack[0] if len(stack) == 1 else np.concatenate(stack)
        scan = Scan(channels, grid, origin.path if origin else None, self.layer.rgb)
        return scan.with_channels(others).sized(Choices(**chosen))

    def output_options(self, role: str) -> dict[str, Any]:
        origin = self._origin
        metadata: dict[str, Any] = {ROLE: role, OWNER: self.layer.unique_id}
        if origin:
            metadata[ORIGIN] = replace(origin, channel=0, n_channels=1)
        return {**self.placement(), "name": f"{self.layer.name} {role}", "metadata": metadata}

    def index_at(self, point: Sequence[float]) -> tuple[int, ...]:
        """The index in a result layer that is nearest to a point in the world."""
        index = (np.array(self.layer.world_to_data(point)) + 0.5) / self._factors - 0.5
        return tuple(np.clip(np.round(index), 0, np.subtract(self.shape, 1)).astype(int).tolist())

    def point_at(self, index: Sequence[float]) -> tuple[float, ...]:
        return tuple(self.layer.data_to_world((np.add(index, 0.5)) * self._factors - 0.5))

    def slice_in_view(self, dims: Any) -> tuple[int | None, ...]:
        """For each axis of the grid, the index in view, or None if the axis is on screen."""
        offset = dims.ndim - self.layer.ndim
        shown = [axis - offset for axis in dims.order if axis >= offset][-2:]
        index = self.index_at(dims.point)
        return tuple(None if axis in shown else index[axis] for axis in self.grid_axes)
