"""What a user passes in, checked and seen as 3D frames with channels first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from napari_fcm.core import tiling
from napari_fcm.core.checks import as_marks, as_mask, as_spacing, check_numbers, check_shape
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.methods import METHODS
from napari_fcm.core.settings import Settings
from napari_fcm.core.voxels import Neighbourhood
from napari_fcm.pipeline.heads import Heads
from napari_fcm.pipeline.volume import Volume

MAX_CHANNELS = 256
Index = tuple[int, ...]


def _axis(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        raise InputError(f"{name} is {axis}, but there are only {ndim} axes.")
    return axis % ndim


@runtime_checkable
class Opened(Protocol):
    """An image that knows its own layout, as what `read` returns does."""

    def inputs(self, mask: Any | None = None) -> Inputs: ...


@dataclass(frozen=True)
class Inputs:
    """An image with its channels first. Other arrays have its `shape`, which has no channels."""

    channels: Any
    mask: Any | None
    spacing: tuple[float, ...]
    frame_axes: tuple[int, ...]
    unit: str | None = None  # of the spacing
    sized: bool = False  # whether the spacing was given, and is not just 1 for lack of it
    oriented: bool = False  # whether a file says that the last axes run along I, P and L
    heads: Heads | None = None  # once the atlas is registered, and is to give priors
    notes: tuple[str, ...] = ()  # what the user should know of that
    remarks: tuple[str, ...] = ()  # and of what was resampled

    @classmethod
    def of(
        cls,
        image: Any,
        *,
        mask: Any | None = None,
        spacing: float | Sequence[float] | None = None,
        channel_axis: int | None = None,
        frame_axes: int | Sequence[int] = (),
    ) -> Inputs:
        """Check the shapes without reading a lazy image."""
        if isinstance(image, Opened):
            if channel_axis is not None:
                raise InputError("An opened file knows its channels. Leave channel_axis out.")
            return image.inputs(mask)._with_layout(spacing, frame_axes)
        image = sliceable(image)
        check_numbers(image, "image")
        frames = {_axis(int(axis), image.ndim, "A frame axis") for axis in np.ravel(frame_axes)}
        if channel_axis is None:
            channels = image[None]
        else:
            channel_axis = _axis(channel_axis, image.ndim, "channel_axis")
            if channel_axis in frames or image.ndim == 1:
                raise InputError(
                    f"Axis {channel_axis} cannot hold the channels: it is needed as is."
                )
            frames = {axis - (axis > channel_axis) for axis in frames}
            channels = np.moveaxis(image, channel_axis, 0)
        if len(channels) > MAX_CHANNELS:
            raise InputError(
                f"The image has {len(channels)} channels, and the limit is {MAX_CHANNELS}. "
                "Check which axis holds them."
            )
        shape = tuple(channels.shape[1:])
        if mask is not None:
            mask = sliceable(mask)
            check_shape(mask, shape, "mask")
        within = [axis for axis in range(len(shape)) if axis not in frames]
        steps = np.ones(len(shape))
        given = slice(None) if np.size(spacing) == len(shape) else within  # type: ignore[arg-type]
        steps[given] = as_spacing(spacing, len(steps[given]))
        inputs = cls(
            channels, mask, tuple(steps.tolist()), tuple(sorted(frames)), sized=spacing is not None
        )
        if len(inputs.space_axes) > 3:
            raise InputError(
                f"An image of shape {shape} has more than three axes of space. Say which axis "
                "holds channels (channel_axis) or time (frame_axes)."
            )
        return inputs

    def _with_layout(
        self, spacing: float | Sequence[float] | None, frame_axes: int | Sequence[int]
    ) -> Inputs:
        """With further frame axes, and perhaps another spacing, whose unit is not known."""
        frames = [*self.frame_axes, *np.ravel(frame_axes)]
        layout = self.of(
            np.broadcast_to(0, self.shape),
            spacing=self.spacing if spacing is None else spacing,
            frame_axes=frames,
        )
        unit = self.unit if spacing is None else None
        return replace(
            self,
            spacing=layout.spacing,
            frame_axes=layout.frame_axes,
            unit=unit,
            sized=self.sized or spacing is not None,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.channels.shape[1:])

    @property
    def space_axes(self) -> list[int]:
        return [a for a, size in enumerate(self.shape) if size > 1 and a not in self.frame_axes]

    @property
    def frame_spacing(self) -> list[float]:
        """The spacing along the three axes of a frame."""
        return [1.0, 1.0, 1.0, *(self.spacing[axis] for axis in self.space_axes)][-3:]

    @property
    def block_shape(self) -> tuple[int, ...]:
        return tiling.block_shape(self.shape, self.frame_axes)

    def frames(self) -> Iterator[Index]:
        return np.ndindex(*(self.shape[axis] for axis in self.frame_axes))

    def _key(self, frame: Index) -> tuple[int | slice, ...]:
        at = dict(zip(self.frame_axes, frame, strict=True))
        space = self.space_axes
        return tuple(slice(None) if a in space else at.get(a, 0) for a in range(len(self.shape)))

    def box(self, key: Sequence[slice]) -> list[slice]:
        """The 3D box of a frame that an index into an array of this shape selects."""
        parts = [slice(*key[axis].indices(self.shape[axis])[:2]) for axis in self.space_axes]
        return [slice(0, 1)] * (3 - len(parts)) + parts

    def view(self, array: Any, frame: Index) -> Any:
        """One frame of an array, as 3D. Extra leading axes stay."""
        return array[(..., *(None,) * (3 - len(self.space_axes)), *self._key(frame))]

    def volume(self, frame: Index = ()) -> Volume:
        channels = self.view(self.channels, frame)
        at = dict(zip(self.frame_axes, frame, strict=True))
        return Volume(
            channels,
            None if self.mask is None else self.view(self.mask, frame),
            Neighbourhood.of(channels.shape[1:], self.frame_spacing),
            [np.arange(size) for size in channels.shape[1:]],
            self.heads.guide(self.space_axes, at) if self.heads else None,
        )

    def volume_at(self, key: Sequence[slice]) -> Volume:
        """The frame in which a box lies."""
        return self.volume(tuple(key[axis].start or 0 for axis in self.frame_axes))

    def part(self, key: Sequence[slice]) -> Inputs:
        """A box within one frame, as an image of its own."""
        mask = None if self.mask is None else self.mask[*key]
        heads = self.heads and self.heads.part(key)
        return replace(self, channels=self.channels[:, *key], mask=mask, frame_axes=(), heads=heads)

    def loaded(self) -> Inputs:
        mask = None if self.mask is None else as_mask(self.mask)
        return replace(self, channels=np.asarray(self.channels), mask=mask)

    def bytes_needed(self, settings: Settings) -> int:
        """A generous estimate of the memory that segmenting in one piece takes."""
        method, channels = METHODS[settings.method], len(self.channels)
        channels += 5 * (settings.texture != "none") + settings.edges
        per_class = 12 if method.finish or settings.merges else 8
        per_voxel = per_class * settings.n_classes + 8
        per_voxel += channels * (24 + self.channels.dtype.itemsize)
        padding = 1.0
        if method.coupling and len(self.space_axes) == 3:  # Neighbours need empty planes around.
            padding += 2 * settings.radius / self.shape[self.space_axes[0]]
        return int(math.prod(self.shape) * per_voxel * padding)


def sliceable(data: Any) -> Any:
    """A NumPy array, or a Dask array for what is lazy, since both slice and transpose alike."""
    if not hasattr(data, "chunks") or not data.chunks:
        return np.asarray(data)
    import dask.array

    if isinstance(data, dask.array.Array):
        return data
    if hasattr(data, "as_dask"):
        return data.as_dask()
    return dask.array.from_array(data, data.chunks)


def as_edits(marks: Any | None, shape: tuple[int, ...], name: str, lowest: int) -> Edits:
    """A user's examples or fixes, which may be lazy."""
    if marks is None:
        return Edits()
    check_numbers(marks := sliceable(marks), name)
    check_shape(marks, shape, f"{name} array")
    if marks.dtype.kind == "f":
        marks = np.where(np.isfinite(marks), marks.round(), 0)
    edits = Edits.of(marks)
    used = [0, *edits.values()]
    as_marks(used, (len(used),), name, lowest)
    return edits
