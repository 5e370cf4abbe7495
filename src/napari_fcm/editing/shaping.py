"""Tools that reshape a class. Each gives the fixes to make in one box, of labels or of a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import ndimage

from napari_fcm.analysis.interpolation import interpolate
from napari_fcm.analysis.smoothing import blurred
from napari_fcm.core.edits import ERASED, flat_indices
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Block, Box
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import bounding_box
from napari_fcm.editing.overlay import as_fixes, take
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.pipeline.inputs import Inputs

type Change = tuple[Array, Array]  # flat indices, and the fix for each; 0 unpins
type Reshaping = Literal["grow", "shrink", "smooth"]


@dataclass(frozen=True)
class Limits:
    """Which voxels a tool may change."""

    values: tuple[float, float] | None = None  # in the image's first channel
    over: int | None = None  # the one label that may be replaced
    preserve: bool = False  # napari's: a label is given only to what has none

    def allow(self, labels: Segmentation, image: Any, where: Array, new: Array) -> Array:
        """Which of some voxels may get their `new` labels."""
        allowed = np.ones(len(where), bool)
        if self == Limits():
            return allowed
        now = labels.at(where)
        if self.values:
            values = take(image, where)
            allowed &= (values >= self.values[0]) & (values <= self.values[1])
        if self.over is not None:
            allowed &= (now == self.over) | (now == new)
        if self.preserve:
            allowed &= (now == 0) | (now == new) | (new <= 0)
        return allowed


@dataclass(frozen=True)
class Scene:
    """What a tool works on: one class in a box, within one time point.

    Class 0 is the eraser. It takes away from all classes what another would be given or lose.
    """

    segmentation: Segmentation
    inputs: Inputs
    box: Box
    label: int

    @cached_property
    def labels(self) -> Array:
        return self.segmentation.within(self.box)

    @cached_property
    def shape(self) -> Array:
        """The class's voxels, of which there must be some."""
        shape = self.labels == self.label if self.label else self.labels > 0
        if not shape.any():
            raise InputError("The chosen class has no voxels here. Choose another in the list.")
        return np.asarray(shape)

    @property
    def start(self) -> Array:
        return np.array([at.start for at in self.box])

    def flat(self, chosen: Array) -> Array:
        return flat_indices(chosen, self.box, self.segmentation.shape)

    def giving(self, chosen: Array) -> Change:
        where = self.flat(chosen)
        return where, as_fixes(np.full(len(where), self.label))

    def taking(self, chosen: Array) -> Change:
        """What lies beneath shows again. A fit's own voxels go to the nearest other class."""
        where, base = self.flat(chosen), self.segmentation.base
        fixes = np.full(len(where), ERASED)
        if not (self.label and len(where)):
            return where, fixes
        if base.recipe:
            near = Block.around(bounding_box(chosen), [2] * chosen.ndim).with_halo
            labels, own = self.labels[near], chosen[near]
            if (donors := (labels > 0) & (labels != self.label)).any():
                nearest = ndimage.distance_transform_edt(
                    ~donors, self.inputs.spacing, return_distances=False, return_indices=True
                )
                fixes = labels[*nearest[:, own]].astype(np.int64)
        return where, np.where(take(base.readable, where) == self.label, fixes, 0)

    def becoming(self, shape: Array) -> Change:
        gained, lost = shape & ~self.shape, self.shape & ~shape
        if not self.label:
            return self.taking(lost)
        where, fixes = zip(self.giving(gained), self.taking(lost), strict=True)
        return np.concatenate(where), np.concatenate(fixes)


def thresholded(scene: Scene, low: float, high: float) -> Change:
    """Give the class to all that lies between two values, in the first channel."""
    values = np.asarray(scene.inputs.channels[0][scene.box])
    return scene.giving((values >= low) & (values <= high) & (scene.labels != scene.label))


def reshaped(scene: Scene, action: Reshaping, distance: float) -> Change:
    """`distance` is in the spacing's unit. For smoothing it is a Gaussian's sigma."""
    steps = np.array(scene.inputs.spacing)
    reach = np.ceil(3 * distance / steps).astype(int) + 1
    near = Block.around(bounding_box(scene.shape), reach.tolist()).with_halo
    own, shape = scene.shape[near], scene.shape.copy()
    within = distance * (1 + 1e-4)  # A header's 1 mm may be 1.00001.
    if action == "smooth":
        sigma = distance / steps * (np.array(own.shape) > 1)
        shape[near] = blurred(own.astype(np.float32), sigma) > 0.5
    elif action == "grow":
        shape[near] = ndimage.distance_transform_edt(~own, steps) <= within
    elif not own.all():
        shape[near] = ndimage.distance_transform_edt(own, steps) > within
    return scene.becoming(shape)


def island(scene: Scene, points: Array, *, keep: bool) -> Change:
    """Keep only, or remove, the connected parts of the class under some indices."""
    parts = ndimage.label(scene.shape)[0]
    inside = ((points >= scene.start) & (points < scene.start + parts.shape)).all(axis=1)
    met = np.setdiff1d(parts[*(points[inside] - scene.start).T], 0)
    if not len(met):
        raise InputError("Click on the chosen class.")
    return scene.taking(scene.shape & (np.isin(parts, met) != keep))


def cut(scene: Scene, corners: Array, sight: Array, *, inside: bool = True) -> Change:
    """Take away what lies inside or outside a loop, as it is seen.

    `sight`, (2, axes), takes an index to its place in the view, where the `corners` lie.
    """
    from skimage.measure import points_in_poly

    if len(np.unique(corners, axis=0)) < 3:
        raise InputError("Drag a loop around what is to be cut.")
    places = (np.argwhere(scene.shape) + scene.start) @ sight.T
    within = ((places >= corners.min(axis=0)) & (places <= corners.max(axis=0))).all(axis=1)
    within[within] = points_in_poly(places[within], corners)
    chosen = np.zeros(scene.shape.shape, bool)
    chosen[scene.shape] = within == inside
    return scene.taking(chosen)


def _drawn_across(parts: Array, axes: Sequence[int]) -> int:
    """The axis along which the most parts are one slice thick; or else the slices are sparsest."""
    boxes = ndimage.find_objects(parts)

    def rank(axis: int) -> tuple[int, float]:
        used = np.flatnonzero(parts.any(axis=tuple(set(range(parts.ndim)) - {axis})))
        flat = sum(box[axis].stop - box[axis].start == 1 for box in boxes)
        return -flat, len(used) / (np.ptp(used) + 1)

    return min(axes, key=rank)


def _bystanders(parts: Array, axis: int) -> Array:
    """The solid parts that have no other before or behind them. They were finished earlier."""
    farthest = parts.max(axis=axis, keepdims=True)
    shared = ((parts > 0) & (parts != farthest)).any(axis=axis, keepdims=True)
    solid = [
        k
        for k, box in enumerate(ndimage.find_objects(parts), 1)
        if box[axis].stop - box[axis].start > 2
    ]
    return np.isin(parts, np.setdiff1d(solid, parts[shared & (parts > 0)]))


def filled(scene: Scene, axis: int | None = None, *, all_classes: bool = False) -> Change:
    """Fill between the slices on which the class was painted, or with the eraser erased.

    Without an `axis`, it is the one across which they were painted.
    """
    fixes = scene.segmentation.fixes.dense(scene.segmentation.shape, scene.box)
    drawn = fixes if all_classes else fixes * (fixes == as_fixes(scene.label))
    space = scene.inputs.space_axes
    if not drawn.any():
        raise InputError("Paint the chosen class on two or more slices first.")
    parts = ndimage.label(drawn)[0]
    axis = _drawn_across(parts, space) if axis is None else axis
    drawn = drawn * ~_bystanders(parts, axis)
    steps = np.take(scene.inputs.spacing, space)
    flat = drawn.reshape(np.take(drawn.shape, space))
    whole = interpolate(flat, space.index(axis), steps.tolist()).reshape(drawn.shape)
    new = (whole != drawn) & (fixes == 0)
    if not new.any():
        raise InputError("There is no gap between painted slices. Paint another slice further on.")
    return scene.flat(new), whole[new]
