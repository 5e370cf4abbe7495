"""An opened image with its geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import Frozen
from napari_fcm.core.memory import require_memory
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.inputs import Inputs

_DEFLATE_LIMIT = 1100  # no deflate stream expands by more
_SLAB = 32  # planes that one task resamples


class Choices(Frozen):
    """What the user chose in place of what a file says."""

    channels: tuple[int, ...] | None = None  # None for all
    voxel_size: tuple[PositiveFloat, ...] | None = None
    unit: Literal["nm", "µm", "mm", "cm", "m"] | None = None


@dataclass(frozen=True, eq=False)
class Scan:
    """An image as the viewer shows it.

    Attributes
    ----------
    channels : array of shape (channels, *grid.shape)
        Lazy for large images.
    grid : Grid
        Has `spacing`, `unit`, `axes`, and `store`, which restores the file's voxel order.
    """

    channels: Any
    grid: Grid
    path: Path | None = None
    rgb: bool = False
    coarser: tuple[Any, ...] = ()  # the further levels of a multiscale image
    extras: tuple[Scan, ...] = ()  # other files on its grid, as further channels
    choices: Choices = field(default_factory=Choices)
    unsized: Grid | None = None  # the grid before a voxel size was chosen

    @property
    def file_grid(self) -> Grid:
        return self.unsized or self.grid

    def inputs(self, mask: Any | None = None) -> Inputs:
        """What to segment. Transparent pixels are outside, and colourless RGB is grey."""
        channels, grid = self.channels, self.grid
        if isinstance(mask, Scan):
            mask = self.aligned(mask, "mask")
        if self.rgb:
            channels, alpha = channels[:3], channels[3:]
            in_memory = isinstance(channels, np.ndarray)
            if len(alpha) and in_memory and not alpha.all() and alpha.any():
                mask = alpha[0] > 0 if mask is None else (alpha[0] > 0) & as_mask(mask)
            if in_memory and all(np.array_equal(channels[0], other) for other in channels[1:]):
                channels = channels[:1]
        if self.extras:
            channels = np.concatenate([channels, *(each.channels for each in self.extras)])
        frames = [axis + 1 for axis in grid.time_axes]
        inputs = Inputs.of(
            channels, mask=mask, spacing=grid.spacing, channel_axis=0, frame_axes=frames
        )
        sized = grid.unit is not None or set(grid.spacing) != {1}
        return replace(inputs, unit=grid.unit, sized=sized, oriented=grid.oriented)

    def as_labels(self) -> Any:
        """The first channel; or for a picture in colour, a number per colour, with black as 0."""
        channels = self.inputs().channels
        if not self.rgb or len(channels) == 1:
            return channels[0]
        colours, numbers = np.unique(
            np.einsum("c...,c->...", channels, [65536, 256, 1]), return_inverse=True
        )
        return numbers + bool(colours[0])

    def aligned(self, other: Scan, name: str) -> Any:
        """A mask or reference, checked to lie on this scan's grid."""
        return self.file_grid.adopt(other.grid, other.as_labels(), name)

    def with_channels(self, others: Sequence[Scan]) -> Scan:
        grid, extras = self.file_grid, []
        for other in others:
            channels = [
                grid.adopt(other.grid, each, "extra channel") for each in other.inputs().channels
            ]
            extras.append(
                Scan(
                    channels[0][None] if len(channels) == 1 else np.stack(channels),
                    grid,
                    other.path,
                )
            )
        return replace(self, extras=tuple(extras))

    def chosen(self, choices: Choices) -> Scan:
        """Of a scan as it was read."""
        scan = self.sized(choices) if choices.voxel_size or choices.channels else self
        if choices.channels is None:
            return scan
        if not all(0 <= channel < len(self.channels) for channel in choices.channels):
            raise InputError(
                f"The settings choose channels that the image lacks: it has {len(self.channels)}."
            )
        return replace(scan, channels=self.channels[list(choices.channels)], rgb=False, coarser=())

    def sized(self, choices: Choices) -> Scan:
        """Of a scan that has only the chosen channels."""
        grid, size = self.file_grid, choices.voxel_size
        sized = grid if size is None else grid.sized(list(size), choices.unit)
        return replace(self, grid=sized, unsized=grid, choices=choices)

    def resampled(self, grid: Grid, order: int) -> Scan:
        """On another 3D grid with an affine: by the nearest voxel with order 0, linearly with 1."""
        from scipy import ndimage

        matrix = self.grid.onto(grid)
        stored = np.zeros((len(self.channels), *grid.stored_shape), self.channels.dtype)

        def fill(slab: slice) -> None:
            shifted = matrix @ np.c_[np.eye(4)[:, :3], [slab.start, 0, 0, 1]]
            for source, target in zip(sources, stored[:, slab], strict=True):
                ndimage.affine_transform(
                    source, shifted, 0, target.shape, target, order, "grid-constant"
                )

        sources = np.asarray(self.grid.store(self.channels))
        parallel_map(fill, chunks(stored.shape[1], _SLAB))
        return from_stored(stored, "CZYX", grid, path=self.path, rgb=self.rgb)


def grid_axes(axes: str, shape: Sequence[int]) -> tuple[str, tuple[int, ...]]:
    """The letters and lengths of an array's axes of time and space, in a grid's order."""
    own = "".join(letter for letter in "TZYX" if letter in axes)
    return own, tuple(shape[axes.index(letter)] for letter in own)


def from_stored(array: Any, axes: str, grid: Grid, **rest: Any) -> Scan:
    """A scan from an array whose `axes` are the grid's and perhaps C, in any order."""
    if "C" not in axes:
        array, axes = array[None], "C" + axes
    shown = grid.show(array.transpose([axes.index(letter) for letter in "C" + grid.axes]))
    if type(shown) is np.ndarray:
        shown = np.ascontiguousarray(shown, shown.dtype.newbyteorder("="))
    return Scan(shown, grid, **rest)


def check_claim(shape: Sequence[int], itemsize: int, path: Path, *, compressed: bool) -> int:
    """Refuse, before reading, a header that claims more bytes than its file can hold."""
    claimed = math.prod(map(int, shape)) * itemsize
    held = path.stat().st_size
    if claimed > held * (_DEFLATE_LIMIT if compressed else 1):
        raise InputError(
            f"it is truncated or damaged: its header claims {claimed:,} bytes of voxels, but the "
            f"file has {held:,}. Copy or export it again."
        )
    return claimed


def require_room(n_bytes: int) -> None:
    require_memory(2 * n_bytes, "reading it", "Convert it to OME-Zarr, which is read in blocks.")
