"""Where an image's voxels lie, and how its file's voxel order turns into the viewer's.

*Stored* arrays are in the file's voxel order, slowest axis first: (T, Z, Y, X). *Shown* arrays
of scans with an anatomical affine are permuted and flipped, never resampled, to run along I, P, L.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import MILLIMETRES, millilitres_of
from napari_fcm.core.checks import as_spacing
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array

SHOWN_DIRECTIONS, _OPPOSITE = "IPL", "SAR"
RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_SAME_PLACE = 0.05  # of a voxel


@dataclass(frozen=True, eq=False)
class Grid:
    axes: str  # letters of TZYX, in that order
    stored_shape: tuple[int, ...]
    stored_spacing: tuple[float, ...]  # 1 along time
    unit: str | None = None  # None: the voxel size is unknown
    affine: Array | None = None  # from stored (x, y, z) indices to RAS, in `unit`
    origin: tuple[float, ...] | None = None  # for grids without an affine
    suffix: str = ".tif"  # of the files that results are saved in
    header: Any = field(default=None, repr=False)  # the source's NIfTI header, or NRRD fields
    turn: tuple[int, ...] | None = None  # each shown axis's stored axis, for a layer's own order
    kept: Any = field(
        default=None, repr=False
    )  # of a label file: what its format writes back as is
    guessed: bool = False  # whether the file names no orientation, and the affine is a convention

    @classmethod
    def anatomical(cls, shape: tuple[int, ...], affine: Array, unit: str, **rest: Any) -> Grid:
        if not np.isfinite(affine).all() or not np.linalg.det(affine[:3, :3]):
            raise InputError("its header gives a voxel size of 0. Correct the header.")
        spacing = (1.0, *np.linalg.norm(affine[:3, 2::-1], axis=0).tolist())[-len(shape) :]
        return cls("TZYX"[-len(shape) :], shape, spacing, unit, affine, **rest)

    @property
    def oriented(self) -> bool:
        return self.affine is not None and not self.guessed

    @cached_property
    def _turn(self) -> tuple[list[int], list[int]]:
        """For each shown axis, its stored axis; and the shown axes that are reversed."""
        order = list(range(len(self.axes)))
        if self.affine is None:
            return list(self.turn or order), []
        from nibabel.orientations import io_orientation

        first, world = len(order) - 3, io_orientation(self.affine)[::-1]
        by_world = np.argsort(-world[:, 0]).tolist()
        flipped = [first + shown for shown, stored in enumerate(by_world) if world[stored, 1] > 0]
        return [*order[:first], *(first + stored for stored in by_world)], flipped

    @property
    def order(self) -> str:
        """The shown axes: directions if there is an affine, and else the stored axes."""
        if self.affine is not None:
            return self.axes[:-3] + SHOWN_DIRECTIONS
        return "".join(self.axes[axis] for axis in self._turn[0])

    def _flipped(self, shown: Any) -> Any:
        steps = (
            slice(None, None, -1 if axis in self._turn[1] else 1) for axis in range(len(self.axes))
        )
        return shown[..., *steps]

    def _transposed(self, array: Any, order: Any) -> Any:
        extra = array.ndim - len(self.axes)
        return array.transpose([*range(extra), *(extra + int(axis) for axis in order)])

    def show(self, stored: Any) -> Any:
        """A view in the viewer's order. Extra leading axes, such as channels, stay."""
        return self._flipped(self._transposed(stored, self._turn[0]))

    def store(self, shown: Any) -> Any:
        return self._transposed(self._flipped(shown), np.argsort(self._turn[0]))

    def shown_key(self, stored_key: Sequence[slice]) -> tuple[slice, ...]:
        """The same box, as an index into shown arrays."""
        turned = [stored_key[axis] for axis in self._turn[0]]
        return tuple(
            slice(size - at.stop, size - at.start) if axis in self._turn[1] else at
            for axis, (at, size) in enumerate(zip(turned, self.shape, strict=True))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored_shape[axis] for axis in self._turn[0])

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(self.stored_spacing[axis] for axis in self._turn[0])

    @property
    def time_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, stored in enumerate(self._turn[0]) if self.axes[stored] == "T")

    @property
    def space_axes(self) -> list[int]:
        return [axis for axis in range(len(self.axes)) if axis not in self.time_axes]

    def size_text(self, voxels: int) -> str:
        """So many voxels, with their volume if that is known."""
        millilitres = millilitres_of(self.voxel_size, self.unit) if self.unit == "mm" else None
        return f"{voxels:,} voxels" + (f" ({voxels * millilitres:,.2f} mL)" if millilitres else "")

    @property
    def steps(self) -> tuple[float, ...]:
        """The spacing along the axes of space."""
        return tuple(step for axis, step in enumerate(self.spacing) if axis not in self.time_axes)

    @property
    def voxel_size(self) -> list[float]:
        """The steps of space. With shear one is shortened, so their product is the volume."""
        steps = list(self.steps)
        if self.affine is not None:
            steps[0] *= abs(float(np.linalg.det(self.affine[:3, :3]))) / math.prod(
                np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
            )
        return steps

    def sized(self, voxel_size: list[float], unit: str | None) -> Grid:
        """The grid with a voxel size that the user gave, in the viewer's order."""
        steps = list(as_spacing(voxel_size, len(self.voxel_size)))
        for axis in self.time_axes:
            steps.insert(axis, 1)
        stored = tuple(steps[axis] for axis in np.argsort(self._turn[0]))
        return replace(self, stored_spacing=stored, unit=unit)

    def in_3d(self) -> Grid:
        """The grid with an affine, for formats that need one; its shown order is not the same."""
        if self.affine is not None:
            return self
        lps = np.eye(4)
        for axis, letter in enumerate(self.axes):
            if (row := "XYZ".find(letter)) >= 0:
                lps[row, row] = self.stored_spacing[axis]
                lps[row, 3] = self.origin[axis] if self.origin else 0
        lengths = {"Z": 1, **dict(zip(self.axes, self.stored_shape, strict=True))}
        shape = tuple(lengths[letter] for letter in "TZYX" if letter in lengths)
        return replace(Grid.anatomical(shape, RAS_TO_LPS @ lps, "mm"), unit=self.unit)

    @property
    def to_scanner(self) -> Array:
        """From the shown index along three axes of space to RAS, in mm if the unit is known."""
        if self.affine is None:
            stored = (
                np.eye(4)[[*np.argsort(self._turn[0][-3:]), 3]]
                if len(self.steps) == 3
                else np.eye(4)
            )
            affine = np.asarray(self.in_3d().affine)
        else:
            stored, affine, first = np.diag([0.0, 0, 0, 1]), self.affine, len(self.time_axes)
            for shown, axis in enumerate(self._turn[0][first:]):
                flipped = shown + first in self._turn[1]
                stored[axis - first, [shown, 3]] = (
                    (-1, self.stored_shape[axis] - 1) if flipped else (1, 0)
                )
        return np.asarray(
            np.diag([MILLIMETRES[self.unit or "mm"]] * 3 + [1]) @ affine[:, [2, 1, 0, 3]] @ stored
        )

    @property
    def translation(self) -> tuple[float, ...] | None:
        """Where the first shown voxel lies in a viewer whose axes run along I, P and L.

        A tilt is not shown, so the middle of an oblique scan is what lies where its header says.
        """
        if self.affine is None:
            return self.origin
        middle = (np.array(self.shape[-3:]) - 1) / 2
        world = -(self.to_scanner @ [*middle, 1])[2::-1] / MILLIMETRES[self.unit or "mm"]
        return (*[0.0] * len(self.time_axes), *(world - middle * self.steps).tolist())

    def sides(self, rows: int, columns: int) -> tuple[str, ...]:
        """The directions at a plane's top, bottom, left and right, given its axes of space."""
        if not self.oriented:
            return ()
        return (
            _OPPOSITE[rows],
            SHOWN_DIRECTIONS[rows],
            _OPPOSITE[columns],
            SHOWN_DIRECTIONS[columns],
        )

    def _corners(self) -> Array:
        """The world positions, in mm, of the corners in shown order."""
        assert self.affine is not None
        ends = np.array(
            np.meshgrid(*([0, size - 1] for size in self.stored_shape[-3:]), indexing="ij")
        )
        ends = self.show(ends[:, None] if len(self.axes) == 4 else ends).reshape(3, -1)
        world = self.affine[:3] @ np.vstack([ends[::-1], np.ones(8)])
        return np.asarray(world * MILLIMETRES[self.unit or "mm"])

    def _shift(self, other: Grid) -> float:
        """How many mm two grids' corners lie apart at most, or 0 if that is negligible."""
        corners = self._corners()
        shift = float(np.linalg.norm(corners - other._corners(), axis=0).max())
        voxel = np.linalg.norm(corners[:, 0] - corners[:, -1]) / np.linalg.norm(self.shape[-3:])
        return shift * bool(shift > _SAME_PLACE * voxel)

    def is_like(self, other: Grid) -> bool:
        """Whether two grids with an affine have the same voxels, in whichever order."""
        return self.shape == other.shape and not self._shift(other)

    def overlap(self, other: Grid) -> float:
        """The share of the smaller of two 3D grids with an affine that lies within the other."""
        shares, places = [], (np.indices((9, 9, 9)).reshape(3, -1).T + 0.5) / 9
        for ours, theirs in ((self, other), (other, self)):
            matrix = ours.onto(theirs)
            index = (places * theirs.stored_shape - 0.5) @ matrix[:3, :3].T + matrix[:3, 3] + 0.5
            shares.append(((index >= 0) & (index < ours.stored_shape)).all(axis=1).mean())
        return float(max(shares))

    def adopt(self, other: Grid, shown: Any, name: str) -> Any:
        """An array of another grid in this grid's shown order, if the two are the same grid."""
        anatomical = self.affine is not None and other.affine is not None
        theirs = shown if anatomical else other.store(shown)
        ours = self.shape if anatomical else self.stored_shape
        space = ours[len(self.time_axes) :]
        if tuple(theirs.shape) != ours:
            if [n for n in theirs.shape if n > 1] != [n for n in space if n > 1]:
                raise InputError(
                    f"The {name} has shape {other.stored_shape[::-1]}, but the image has shape "
                    f"{self.stored_shape[::-1]}. Resample the {name} onto the image's grid."
                )
            theirs = np.broadcast_to(theirs.reshape(space), ours)
        if not anatomical:
            return self.show(theirs)
        if shift := self._shift(other):
            raise InputError(
                f"The {name} has the image's shape but lies on another grid: its origin, "
                f"orientation or voxel size shifts it by up to {shift:.3g} mm. Resample it onto "
                "the image's grid."
            )
        return theirs

    def onto(self, other: Grid) -> Array:
        """The matrix from the other grid's stored indices to this one's. Both need an affine."""
        assert self.affine is not None and other.affine is not None
        ratio = MILLIMETRES[other.unit or "mm"] / MILLIMETRES[self.unit or "mm"]
        matrix = np.linalg.inv(self.affine) @ np.diag([ratio] * 3 + [1]) @ other.affine
        return np.asarray(matrix[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])])
