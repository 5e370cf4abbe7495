"""An opened image with its geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError
from napari_fcm.core.memory import require_memory
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.inputs import Inputs

_DEFLATE_LIMIT = 1100  # no deflate stream expands by more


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
        frames = [axis + 1 for axis in grid.time_axes]
        inputs = Inputs.of(
            channels, mask=mask, spacing=grid.spacing, channel_axis=0, frame_axes=frames
        )
        return replace(inputs, unit=grid.unit, oriented=grid.oriented)

    def as_labels(self) -> Any:
        """The first channel; or for a picture in colour, a number per colour, with black as 0."""
        channels = self.inputs().channels
        if not self.rgb or len(channels) == 1:
            return channels[0]
        colours, numbers = np.unique(
            np.einsum("c...,c->...", channels, [65536, 256, 1]), return_inverse=True
        )
        return numbers + bool(colours[0])

    def aligned(self, other: "Scan", name: str) -> Any:
        """A mask or reference, checked to lie on this scan's grid."""
        return self.grid.adopt(other.grid, other.as_labels(), name)

    def with_channels(self, others: Sequence["Scan"]) -> "Scan":
        if not others:
            return self
        more = [
            self.grid.adopt(other.grid, channel, "extra channel")[None]
            for other in others
            for channel in other.inputs().channels
        ]
        channels = np.concatenate([self.inputs().channels, *more])
        return replace(self, channels=channels, rgb=False, coarser=())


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
