"""An image of a head as the registration sees it: scaled, coarse, and with its fill set apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.priors.atlas import VOXEL_MM
from napari_fcm.priors.maps import block_means, from_blocks, stretch

_GLANCE = 100_000  # voxels that show an image's fill, range and size
_LEAST_FILL = 0.1  # of the voxels on an image's faces
_SCALED_RANGE = (-1, 3)  # Hot pixels stop here.
_SOLID = 0.2  # of the range: above air, and below any brain tissue
_HEAD_SPREAD_MM = 33  # the standard deviation of a head or a brain, across its narrowest axis
_ORDINARY_SIZES = (0.7, 1.48)  # from a head with its neck to a small bare brain
_VOXELS_PER_SLAB = 1 << 19


def glance(image: Array) -> tuple[Array, Array]:
    """Every few voxels of the last three axes, and how many."""
    shape = np.array(image.shape[-3:])
    real = max(int((shape > 1).sum()), 1)
    steps = np.ceil(shape / _GLANCE ** (1 / real)).astype(int)
    return image[..., :: steps[0], :: steps[1], :: steps[2]], steps


def fill_of(image: Array) -> float:
    """The value that stripping, padding or defacing has left around a 3D image, or NaN."""
    few = glance(image)[0]
    faces = [few.take([0, -1], axis).ravel() for axis in range(3) if few.shape[axis] > 1]
    values, counts = np.unique(np.concatenate(faces or [few.ravel()]), return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > _LEAST_FILL * counts.sum() else math.nan


def measured(channels: Array, fill: float) -> Array:
    """Where a scanner measured something: the first channel is no fill, and all are finite."""
    found: Array = channels[0] != fill
    if channels.dtype.kind == "f":
        for channel in channels:
            found &= np.isfinite(channel)
    return found


def _in_millimetres(spacing: Array, solid: Array, steps: Array) -> Array:
    """A spacing of any unit is put right by a power of ten, and one of all 1s may be no size."""
    places = np.array(np.nonzero(solid)) * (steps * spacing)[:, None]
    places = places - places.mean(axis=1, keepdims=True)
    narrowest = np.linalg.eigvalsh(np.einsum("in,jn->ij", places, places) / places.shape[1])[0]
    factor = _HEAD_SPREAD_MM / math.sqrt(max(narrowest, spacing.min() ** 2))
    if (spacing == 1).all() and not _ORDINARY_SIZES[0] < factor < _ORDINARY_SIZES[1]:
        return spacing * factor
    return np.asarray(spacing * 10.0 ** round(math.log10(factor)))


@dataclass(frozen=True)
class Ranges:
    """Takes each channel to 0 where there is no signal, and to 1 at its brightest."""

    zero: Array
    unit: Array

    @classmethod
    def of(cls, packed: Array, fill: float) -> Ranges:
        scaling = Scaling.measure(packed)
        # The darkest values are air, unless that is fill; below 0 the image has been shifted.
        zero = scaling.low if math.isnan(fill) else np.minimum(scaling.low, 0)
        return cls(zero, np.where(scaling.high > zero, scaling.high - zero, 1))

    @np.errstate(over="ignore", invalid="ignore")  # What is not finite is not measured.
    def scaled(self, channels: Array) -> Array:
        shape = (-1,) + (1,) * (channels.ndim - 1)
        kind = np.promote_types(channels.dtype, np.float32)
        values = np.subtract(channels, self.zero.reshape(shape), dtype=kind)
        values *= (1 / self.unit).reshape(shape).astype(kind)
        return np.asarray(np.clip(values, *_SCALED_RANGE, out=values), np.float32)


@dataclass(frozen=True)
class Head:
    channels: Array  # (channels, z, y, x), as given
    spacing: Array  # in mm
    fill: float
    ranges: Ranges
    factors: Array  # the voxels in a block, along each axis
    blocks: Array  # the share of each block that is measured, then each channel's mean times that

    @classmethod
    def of(cls, channels: Array, spacing: Sequence[float]) -> Head | None:
        """None if the image is all but blank."""
        fill, (few, steps) = fill_of(channels[0]), glance(channels)
        known = measured(few, fill)
        if np.count_nonzero(known) < _GLANCE // 1000:
            return None
        ranges = Ranges.of(few[:, known], fill)
        values = ranges.scaled(few[:, known])[0]
        known[known.copy()] = values > _SOLID * np.quantile(values, 0.98)
        if np.count_nonzero(known) < _GLANCE // 1000:
            return None
        millimetres = _in_millimetres(np.array(spacing, float), known, steps)
        factors = np.clip(np.round(VOXEL_MM / millimetres), 1, np.array(channels.shape[1:]) // 2)
        factors = factors.astype(int)
        axis = int(np.argmax(np.abs(channels.strides[1:])))  # Slabs across it lie together.

        def reduce(part: slice) -> Array:
            slab = channels[(slice(None),) * (axis + 1) + (part,)]
            inside, values = measured(slab, fill)[None], ranges.scaled(slab)
            np.copyto(values, 0, where=~inside)
            return np.vstack([block_means(each, factors.tolist()) for each in (inside, values)])

        size = channels.shape[axis + 1]
        thickness = factors[axis] * max(
            _VOXELS_PER_SLAB * size // channels.size // factors[axis], 1
        )
        slabs = parallel_map(reduce, chunks(size - size % factors[axis], thickness))
        return cls(channels, millimetres, fill, ranges, factors, np.concatenate(slabs, axis + 1))

    @property
    def from_blocks(self) -> Array:
        """The affine from the indices of blocks to those of voxels."""
        return from_blocks(self.factors)

    @property
    def to_millimetres(self) -> Array:
        return stretch(self.spacing)
