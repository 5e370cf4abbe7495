"""Finding the brain in an MRI of the head, by morphology on a coarse grid.

Lengths are millimetres of an adult head, scaled to the head in the image, so that neither the
unit of the spacing nor the species' size matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_fcm.core.checks import as_numbers, as_spacing
from napari_fcm.core.errors import InputError
from napari_fcm.core.layout import bounding_box
from napari_fcm.core.types import Array

_HEAD_WIDTH = 180
# Tissue, as shares of the brightness at the head's middle: above CSF, and below fat, on T1.
_TISSUE, _FAT = 0.52, 1.45
# Thresholds and erosions that are tried in turn, until the brain's core lets go of the scalp.
_ATTEMPTS = ((_TISSUE, 4), (_TISSUE, 5.5), (0.65, 5.5), (0.65, 8), (0.75, 8), (0.75, 12))
_FAINT_SKULL, _CLEAR_SKULL = 0.05, 0.2
_SCALP = 10
_SULCI = 10
_RIM = 1.35
_MARGIN = 14


def _largest(parts: Array) -> Array:
    labels, count = ndimage.label(parts)
    return np.asarray(labels == np.bincount(labels.ravel())[1:].argmax() + 1) if count else parts


@dataclass(frozen=True)
class _Coarse:
    image: Array  # block means, with an empty margin
    spacing: Array  # in mm of an adult head
    factors: Array
    margin: Array

    @classmethod
    @np.errstate(over="ignore")  # What float32 cannot hold counts as no value.
    def of(cls, image: Array, spacing: Array, voxel: float) -> "_Coarse":
        sparse = image[(slice(None, None, 2),) * image.ndim].astype(np.float32)
        floor, top = np.quantile(
            np.nan_to_num(sparse, copy=False, posinf=0, neginf=0), [0.02, 0.99]
        )
        if top <= floor:
            raise InputError("No head was found: the image is almost blank. Give a mask.")
        occupied = np.nonzero(sparse > floor + 0.25 * (top - floor))
        extents = [2 * np.ptp(np.quantile(axis[::7], [0.002, 0.998])) + 1 for axis in occupied]
        millimetres = spacing * _HEAD_WIDTH / np.sort(extents * spacing)[-2]
        factors = np.clip(np.round(voxel / millimetres), 1, image.shape).astype(int)
        means = np.nan_to_num(image.astype(np.float32), copy=False, nan=floor, posinf=0, neginf=0)
        for axis, factor in enumerate(factors):  # Axis by axis is faster than `block_reduce`.
            along = np.moveaxis(means, axis, 0)
            whole = len(along) // factor * factor
            total = sum(along[start:whole:factor] for start in range(factor))
            means = np.moveaxis(np.asarray(total) / np.float32(factor), 0, axis)
        steps = millimetres * factors
        margin = np.minimum(np.ceil(_MARGIN / steps), 16).astype(int)
        return cls(np.ascontiguousarray(means) - np.float32(floor), steps, factors, margin)

    def depth(self, region: Array) -> Array:
        return np.asarray(ndimage.distance_transform_edt(region, self.spacing))

    @cached_property
    def head_depth(self) -> Array:
        """The distance from the air around the head."""
        bright = self.image > 0.2 * np.quantile(self.image, 0.99)
        head = bright.copy()
        for axis in range(bright.ndim):  # Between bright voxels along any line is inside.
            after = np.maximum.accumulate(bright, axis)
            head |= after & np.flip(np.maximum.accumulate(np.flip(bright, axis), axis), axis)
        return np.asarray(self.depth(np.pad(head, 1))[(slice(1, -1),) * head.ndim])

    @cached_property
    def brightness(self) -> float:
        middle = self.head_depth > 0.45 * self.head_depth.max()
        return float(np.quantile(self.image[middle], 0.75)) if middle.any() else 0

    def skull(self, depth: Array) -> float:
        """How much darker a shell is than one further out. A bare brain only brightens inwards."""
        shells = (depth / 3).astype(int).ravel()
        near = (depth.ravel() > 0) & (shells < 8)
        counts = np.bincount(shells[near], minlength=1)
        dark = np.bincount(shells[near], self.image.ravel()[near] < _TISSUE * self.brightness, 1)
        shares = (dark / np.maximum(counts, 1))[counts > 0.4 * counts.max()]
        return float((shares - np.minimum.accumulate(shares)).max(initial=0))

    def brain(self) -> Array | None:
        """The tissue that stays in one piece with the head's core when thin bridges are cut."""
        scalp = (self.head_depth < _SCALP) & (self.skull(self.head_depth) > _FAINT_SKULL)
        image, brightness = self.image, self.brightness
        for threshold, erosion in _ATTEMPTS:
            tissue = (image > threshold * brightness) & (image < _FAT * brightness)
            # Thick slices count as thin ones here, or no erosion would cut across them.
            steps = np.minimum(self.spacing, 0.99 * erosion)
            core = _largest(ndimage.distance_transform_edt(tissue, steps) > erosion)
            if np.count_nonzero(core & scalp) < 0.005 * np.count_nonzero(core):
                near = (image > _TISSUE * brightness) & (self.depth(~core) <= erosion + 3)
                growth = max(1, round((erosion + 5) / self.spacing.min()))
                return np.asarray(ndimage.binary_dilation(core, iterations=growth, mask=near))
        return None


def _checked(image: ArrayLike, spacing: float | Sequence[float] | None) -> tuple[Array, Array]:
    array = as_numbers(image, "image")
    steps = np.array(as_spacing(spacing, array.ndim))[np.array(array.shape) > 1]
    if len(steps) not in (2, 3):
        raise InputError(f"A brain mask needs a 2D or 3D image, but its shape is {array.shape}.")
    return array.squeeze(), steps


def brain_mask(image: ArrayLike, spacing: float | Sequence[float] | None = None) -> Array:
    """Find the brain, with the CSF around it, in a T1 image of a whole head.

    Parameters
    ----------
    image : array of 2 or 3 dimensions
    spacing : float or sequence of float, optional
        The voxel's size along each axis, in any unit.

    Returns
    -------
    mask : bool array of the image's shape
    """
    array, steps = _checked(image, spacing)
    coarse = _Coarse.of(array, steps, 2)
    brain = coarse.brain()
    if brain is None:
        raise InputError(
            "No brain could be told from the scalp. Give a mask, or use another preset."
        )
    box = bounding_box(brain)
    padded = np.pad(brain[box], coarse.margin[:, None])
    # One closing bridges the sulci; stopping it short leaves a rim of CSF.
    inside = coarse.depth(ndimage.binary_fill_holes(coarse.depth(~padded) <= _SULCI))
    inside = ndimage.gaussian_filter(inside.astype(np.float32), 1.5 / coarse.spacing)
    # Back onto the fine grid. Axis by axis is faster than `ndimage.zoom`.
    for axis, (part, factor) in enumerate(zip(box, coarse.factors, strict=True)):
        at = (np.arange(array.shape[axis]) + 0.5) / factor - 0.5 - part.start + coarse.margin[axis]
        at = np.clip(at, 0, inside.shape[axis] - 1.001)
        below = at.astype(int)
        share = np.expand_dims((at - below).astype(np.float32), tuple(range(1, array.ndim - axis)))
        inside = inside.take(below, axis) * (1 - share) + inside.take(below + 1, axis) * share
    # A coarser grid places the edge less well.
    rim = _RIM + 0.9 * max(coarse.spacing.mean() - 2, 0)
    return np.asarray(inside > _SULCI - rim).reshape(np.shape(image))


def _is_stripped(image: Array, spacing: Array) -> bool:
    strides = np.maximum(np.array(image.shape) // 56, 1)
    sparse = np.nan_to_num(image[tuple(slice(None, None, step) for step in strides)])
    if np.mean(sparse == 0) < 0.02:
        return False
    if np.mean(sparse < 0) > 0.2 * np.mean(sparse != 0):  # Only stripped scans get z-scored so.
        return True
    coarse = _Coarse.of(sparse, spacing * strides, 2)
    region = coarse.image > 0
    for axis in range(region.ndim if region.ndim == 3 else 0):  # A skull may be zero, too.
        in_plane = ndimage.generate_binary_structure(3, 1)
        np.moveaxis(in_plane, axis, 0)[::2] = False
        region = region | ndimage.binary_fill_holes(coarse.image > 0, in_plane)
    return coarse.skull(coarse.depth(ndimage.binary_fill_holes(region))) < _CLEAR_SKULL


def automatic_mask(image: Array, spacing: Sequence[float]) -> Array:
    """A stripped scan's non-zero voxels, or else the brain within a whole head."""
    if _is_stripped(*_checked(image, spacing)):
        return np.asarray(image != 0)
    return brain_mask(image, spacing)
