"""What a user passes in, checked and seen as 3D frames with channels first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_mask, as_spacing, check_numbers, check_shape
from napari_fcm.core.errors import InputError
from napari_fcm.core.layout import Neighbourhood, Voxels, contiguous, pack
from napari_fcm.core.polynomial import Positions
from napari_fcm.core.settings import Settings

MAX_CHANNELS = 256
Index = tuple[int, ...]


@dataclass(frozen=True)
class Volume:
    """One frame, or a part of one. Its arrays may be lazy until `voxels` reads them."""

    channels: Any  # (channels, z, y, x)
    mask: Any | None
    neighbourhood: Neighbourhood
    positions: Positions

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.channels.shape[1:])

    @classmethod
    def stacked(cls, frames: Sequence["Volume"]) -> "Volume":
        """Frames as one volume. They are no neighbours, so its windows lie within planes."""
        first = frames[0]
        if len(frames) == 1:
            return first
        masks = None if first.mask is None else np.concatenate([each.mask for each in frames])
        return cls(
            np.concatenate([each.channels for each in frames], axis=1),
            masks,
            Neighbourhood((math.inf, *first.neighbourhood.steps[1:])),
            [np.tile(first.positions[0], len(frames)), *first.positions[1:]],
        )

    def part(self, box: Sequence[slice]) -> "Volume":
        return Volume(
            self.channels[(slice(None), *box)],
            None if self.mask is None else self.mask[tuple(box)],
            self.neighbourhood,
            [axis[part] for axis, part in zip(self.positions, box, strict=True)],
        )

    def cropped(self) -> "Volume":
        """The mask's box. A lazy mask is read once per axis, and never whole."""
        if self.mask is None:
            return self
        marked = self.mask if self.mask.dtype == bool else abs(self.mask) > 0.5
        used = [
            np.flatnonzero(np.asarray(marked.any(axis=others)))
            for others in ((1, 2), (0, 2), (0, 1))
        ]
        return self.part([slice(axis[0], axis[-1] + 1) for axis in used]) if len(used[0]) else self

    def voxels(self) -> Voxels:
        """The finite voxels inside the mask, in the image's own type."""
        channels = np.asarray(self.channels)
        mask = np.ones(self.shape, bool) if self.mask is None else contiguous(as_mask(self.mask))
        values = pack(channels, mask)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values).all(axis=0)).all():
            mask = mask.copy()
            mask[mask.copy()] = finite
            values = values[:, finite]
        return Voxels(values, mask, self.neighbourhood)

    def sampled(self, budget: int, run: int) -> "Volume":
        """About `budget` voxels, as evenly spread patches `run` wide that keep their positions."""
        channels, mask, positions = self.channels, self.mask, list(self.positions)
        seams: list[tuple[Any, ...]] = []
        for done, axis in enumerate(np.argsort(self.shape, kind="stable").tolist()):
            size, runs = self.shape[axis], max(2, round(budget ** (1 / (3 - done)) / run))
            if math.prod(channels.shape[1:]) > budget and runs * run < size:
                before = (slice(None),) * axis
                starts = ((np.arange(runs) + 0.5) * size / runs - run / 2).astype(int).tolist()
                parts = [slice(start, start + run) for start in starts]
                channels = np.concatenate([channels[:, *before, at] for at in parts], axis + 1)
                if mask is not None:
                    mask = np.concatenate([mask[*before, at] for at in parts], axis)
                positions[axis] = np.concatenate([positions[axis][at] for at in parts])
                seams.append((*before, slice(run, None, run)))
            budget = max(budget // len(positions[axis]), 1)
        if not seams:
            return self
        inside = np.ones(channels.shape[1:], bool) if mask is None else as_mask(mask)
        for seam in seams:  # Patches that lie side by side here are not neighbours in the image.
            inside[seam] = False
        return Volume(np.asarray(channels), inside, self.neighbourhood, positions)


def _axis(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        raise InputError(f"{name} is {axis}, but there are only {ndim} axes.")
    return axis % ndim


@dataclass(frozen=True)
class Inputs:
    """An image with its channels first. Other arrays have its `shape`, which has no channels."""

    channels: Any
    mask: Any | None
    spacing: tuple[float, ...]
    frame_axes: tuple[int, ...]

    @classmethod
    def of(
        cls,
        image: Any,
        *,
        mask: Any | None = None,
        spacing: float | Sequence[float] | None = None,
        channel_axis: int | None = None,
        frame_axes: int | Sequence[int] = (),
    ) -> "Inputs":
        """Check the shapes without reading a lazy image."""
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
        inputs = cls(channels, mask, tuple(steps.tolist()), tuple(sorted(frames)))
        if len(inputs.space_axes) > 3:
            raise InputError(
                f"An image of shape {shape} has more than three axes of space. Say which axis "
                "holds channels (channel_axis) or time (frame_axes)."
            )
        return inputs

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

    def frames(self) -> Iterator[Index]:
        return np.ndindex(*(self.shape[axis] for axis in self.frame_axes))

    def key(self, frame: Index, box: Sequence[slice] = (slice(None),) * 3) -> tuple[Any, ...]:
        """The index of a box of a frame, in an array of this shape."""
        key: list[Any] = [0] * len(self.shape)
        for axis, index in zip(self.frame_axes, frame, strict=True):
            key[axis] = index
        for axis, part in zip(self.space_axes[::-1], box[::-1], strict=False):
            key[axis] = part
        return tuple(key)

    def view(self, array: Any, frame: Index) -> Any:
        """One frame of an array, as 3D. Extra leading axes stay."""
        return array[(..., *(None,) * (3 - len(self.space_axes)), *self.key(frame))]

    def volume(self, frame: Index = ()) -> Volume:
        channels = self.view(self.channels, frame)
        return Volume(
            channels,
            None if self.mask is None else self.view(self.mask, frame),
            Neighbourhood.of(channels.shape[1:], self.frame_spacing),
            [np.arange(size) for size in channels.shape[1:]],
        )

    def part(self, key: Sequence[slice]) -> "Inputs":
        """A box within one frame, as an image of its own."""
        mask = None if self.mask is None else self.mask[*key]
        return Inputs(self.channels[:, *key], mask, self.spacing, ())

    def loaded(self) -> "Inputs":
        mask = None if self.mask is None else as_mask(self.mask)
        return replace(self, channels=np.asarray(self.channels), mask=mask)

    def bytes_needed(self, settings: Settings) -> int:
        """A generous estimate of the memory that segmenting in one piece takes."""
        channels = len(self.channels) + 5 * (settings.texture != "none")
        per_voxel = 8 * settings.n_classes + 8 + channels * (24 + self.channels.dtype.itemsize)
        return int(math.prod(self.shape) * (per_voxel + 80 * (settings.method == "frfcm")))


def sliceable(data: Any) -> Any:
    """A NumPy array, or a Dask array for what is lazy, since both slice and transpose alike."""
    if not hasattr(data, "chunks") or not data.chunks:
        return np.asarray(data)
    import dask.array

    return data if isinstance(data, dask.array.Array) else dask.array.from_array(data, data.chunks)
