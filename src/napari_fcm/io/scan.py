"""An opened image with its geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import Frozen
from napari_fcm.core.memory import require_memory
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.io.alignment import rigid
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.inputs import Inputs

_DEFLATE_LIMIT = 1100  # no deflate stream expands by more
_LEAST_OVERLAP = 0.3  # of the smaller of two scans; with less, one is probably the wrong file
_SLAB = 32  # planes that one task resamples


def resampled_note(name: str) -> str:
    return f"The {name} was resampled onto the image's grid."


class Choices(Frozen):
    """What the user chose in place of what a file says."""

    channels: tuple[int, ...] | None = None  # None for all
    voxel_size: tuple[PositiveFloat, ...] | None = None
    unit: Literal["nm", "µm", "mm", "cm", "m"] | None = None
    align: bool = False  # whether further channels are moved to fit the image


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
    notes: tuple[str, ...] = ()  # on what was resampled onto it

    @property
    def file_grid(self) -> Grid:
        return self.unsized or self.grid

    def inputs(self, mask: Any | None = None) -> Inputs:
        """What to segment. Transparent pixels are outside, and colourless RGB is grey."""
        channels, grid, notes = self.channels, self.grid, self.notes
        if isinstance(mask, Scan):
            mask, said = self.placed(mask, "mask")
            notes += said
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
        return replace(inputs, unit=grid.unit, sized=sized, oriented=grid.oriented, remarks=notes)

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
        """Labels, checked to lie on this scan's grid."""
        return self.file_grid.adopt(other.grid, other.as_labels(), name)

    def placed(self, other: Scan, name: str) -> tuple[Any, tuple[str, ...]]:
        """A mask or reference on this scan's grid, and a note if it was resampled for that."""
        other = other.resampled_to(self, name, labels=True)
        return self.aligned(other, name), other.notes

    def with_channels(self, others: Sequence[Scan], *, align: bool | None = None) -> Scan:
        """With other scans as further channels. Those on another grid are resampled.

        `align` first moves each rigidly, to fit this scan. Where one does not reach, nothing is
        segmented.
        """
        align = self.choices.align if align is None else align
        grid, extras, notes = self.file_grid, [], list[str]()
        for other in (each.resampled_to(self, "extra channel", align=align) for each in others):
            channels = [
                grid.adopt(other.grid, each, "extra channel") for each in other.inputs().channels
            ]
            stack = channels[0][None] if len(channels) == 1 else np.stack(channels)
            extras.append(Scan(stack, grid, other.path))
            notes += other.notes
        choices = self.choices.model_copy(update={"align": align})
        return replace(self, extras=tuple(extras), notes=tuple(notes), choices=choices)

    def resampled_to(
        self, image: Scan, name: str = "scan", *, labels: bool = False, align: bool = False
    ) -> Scan:
        """On an image's grid, where the two headers put it; or with `align`, where it fits best.

        `labels` takes the nearest voxel, with 0 beyond this scan. Other values are interpolated,
        and are NaN there. The result's `notes` say what was done.
        """
        grid = image.file_grid
        movable = all(each.oriented and not each.time_axes for each in (grid, self.grid))
        if align and not movable:
            raise InputError("Alignment needs two 3D scans whose headers give their orientation.")
        if not movable or (not align and grid.is_like(self.grid)):
            return self
        require_memory(
            4 * len(self.channels) * (math.prod(grid.shape) + math.prod(self.grid.shape)),
            f"Resampling the {name}",
            "Resample it beforehand.",
        )
        moved, note = self, resampled_note(name)
        if align:
            pairs = (
                (np.asarray(each.channels[0]), each.file_grid.to_scanner) for each in (image, self)
            )
            matrix = rigid(*next(pairs), *next(pairs))
            middle = grid.to_scanner @ [*np.divide(grid.shape, 2), 1]
            turn = np.degrees(np.arccos(min((np.trace(matrix[:3, :3]) - 1) / 2, 1)))
            shift = np.linalg.norm(matrix @ middle - middle)
            note = f"The {name} was aligned by {shift:.1f} mm and {turn:.1f}°, and resampled."
            mm = np.diag([MILLIMETRES[self.grid.unit or "mm"]] * 3 + [1])
            affine = np.linalg.inv(matrix @ mm) @ mm @ np.asarray(self.grid.affine)
            moved = from_stored(
                self.grid.store(self.channels),
                "CZYX",
                replace(self.grid, affine=affine),
                path=self.path,
            )
        if moved.grid.overlap(grid) < _LEAST_OVERLAP:
            raise InputError(
                f"By their headers, the {name} and the image hardly overlap. Check that they are "
                "of one subject and one session."
            )
        return replace(
            moved.resampled(grid, int(not labels), 0 if labels else np.nan), notes=(note,)
        )

    def chosen(self, choices: Choices) -> Scan:
        """Of a scan as it was read."""
        scan = self.sized(choices) if choices != Choices() else self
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

    def resampled(self, grid: Grid, order: int, beyond: float = 0) -> Scan:
        """On another 3D grid with an affine: by the nearest voxel with order 0, linearly with 1."""
        from scipy import ndimage

        matrix = self.grid.onto(grid)
        dtype = np.float32 if np.isnan(beyond) else self.channels.dtype
        stored = np.zeros((len(self.channels), *grid.stored_shape), dtype)

        def fill(slab: slice) -> None:
            shifted = matrix @ np.c_[np.eye(4)[:, :3], [slab.start, 0, 0, 1]]
            for source, target in zip(sources, stored[:, slab], strict=True):
                ndimage.affine_transform(source, shifted, 0, target.shape, target, order, "nearest")
            within = ndimage.affine_transform(
                whole, shifted, 0, stored[0, slab].shape, order=0, mode="grid-constant"
            )
            stored[:, slab][:, ~within] = beyond

        sources = np.asarray(self.grid.store(self.channels))
        whole = np.ones(sources.shape[1:], bool)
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
