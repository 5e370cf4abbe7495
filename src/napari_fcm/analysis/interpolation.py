"""Filling the slices between those that were drawn, by their signed distances."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_fcm.core.checks import as_spacing, as_whole_numbers
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box

# Outlines bulge between slices, as a spline through four of them does. More would overshoot.
_BULGE = 0.75


def _signed(shape: Array, steps: Sequence[float]) -> Array:
    """The distance to the outline, above 0 inside."""
    if not shape.any() or shape.all():
        return np.full(
            shape.shape, np.hypot.reduce(np.multiply(shape.shape, steps)) * (2 * shape.any() - 1)
        )
    inner, outer = (ndimage.distance_transform_edt(each, steps) for each in (shape, ~shape))
    return np.asarray(np.where(shape, inner - min(steps) / 2, min(steps) / 2 - outer))


def _between(planes: Array, keys: list[int], at: int, steps: Sequence[float]) -> list[Array]:
    """The signed distance on each slice after `keys[at]`, for one class's drawn `planes`."""
    first, last = planes[at], planes[at + 1]
    gap = keys[at + 1] - keys[at]
    shares = np.arange(1, gap) / gap
    if not (first.any() and last.any()):  # It ends on the way, as a dome does.
        whole = _signed(first | last, steps)
        return [whole - whole.max() * (2 * (t if first.any() else 1 - t)) ** 2 for t in shares]
    start, stop = _signed(first, steps), _signed(last, steps)
    if not (first & last).any():  # It moves further than it is wide.
        shift = np.subtract(ndimage.center_of_mass(last), ndimage.center_of_mass(first))
        return [
            (1 - t) * ndimage.shift(start, t * shift, order=1, mode="nearest")
            + t * ndimage.shift(stop, (t - 1) * shift, order=1, mode="nearest")
            for t in shares
        ]
    bends = []
    for own, other, beyond in ((at, at + 1, at - 1), (at + 1, at, at + 2)):
        if 0 <= beyond < len(keys) and (planes[beyond] & planes[own]).any():
            near, far = (start, stop) if own == at else (stop, start)
            apart = abs(keys[beyond] - keys[own])
            slope = (near - _signed(planes[beyond], steps)) / apart
            bends.append(
                (slope - (far - near) / gap) * gap**2 / (apart + abs(keys[other] - keys[own]))
            )
    bend = _BULGE * np.mean(bends, axis=0) if bends else 0
    return [(1 - t) * start + t * stop + t * (1 - t) * bend for t in shares]


def interpolate(
    labels: ArrayLike, axis: int = 0, spacing: float | Sequence[float] | None = None
) -> Array:
    """Fill each slice that has no label from the drawn slices on both sides of it.

    Parameters
    ----------
    labels : 2D or 3D array of whole numbers
        0 is no label. There may be any number of classes, and shapes may branch or end.
    axis : int
        The axis across the slices.
    spacing : float or sequence of float, optional

    Returns
    -------
    filled : array like `labels`
        The drawn slices stay as they are, and so do those before the first and after the last.
    """
    given = as_whole_numbers(labels, "labels")
    if given.ndim not in (2, 3) or not -given.ndim <= axis < given.ndim:
        raise InputError(
            f"Filling needs 2D or 3D labels and one of their axes, but the shape is {given.shape} "
            f"and the axis {axis}."
        )
    steps = np.delete(as_spacing(spacing, given.ndim), axis).tolist()
    filled = given.copy()
    stack = np.moveaxis(filled, axis, 0)
    keys = np.flatnonzero(stack.any(axis=tuple(range(1, stack.ndim)))).tolist()
    for at, (first, last) in enumerate(itertools.pairwise(keys)):
        if last - first == 1:
            continue
        near = keys[max(at - 1, 0) : at + 3]
        drawn, best = stack[near], np.zeros(stack[first + 1 : last].shape)
        for label in np.setdiff1d(stack[[first, last]], 0):
            box = tuple(
                slice(max(each.start - 3, 0), each.stop + 3)
                for each in bounding_box((drawn == label).any(axis=0))
            )
            depth = np.array(_between(drawn[:, *box] == label, near, near.index(first), steps))
            deeper = depth > best[:, *box]
            best[:, *box][deeper] = depth[deeper]
            stack[first + 1 : last, *box][deeper] = label
        # Where classes meet, each may have drawn back. What both ends label stays labelled.
        holes = (stack[first + 1 : last] == 0) & (stack[first] != 0) & (stack[last] != 0)
        nearer = np.where(np.arange(first + 1, last) - first <= (last - first) / 2, first, last)
        stack[first + 1 : last][holes] = stack[nearer][holes]
    return filled.astype(np.asarray(labels).dtype, copy=False)
