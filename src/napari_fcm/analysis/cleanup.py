"""Clean-up of labels. Voxels with label 0 are outside the mask, and never change."""

import numpy as np
from scipy import ndimage

from napari_fcm.core.settings import Cleanup
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood, bounding_box

_LONGEST_PART = 40  # voxels; in a box of an image, an island or hole that runs further is left


def reach(step: Cleanup) -> int:
    """How many voxels around a box its clean-up depends on."""
    return (
        3 * step.size + 1 if step.action in ("open", "close") else min(step.size + 2, _LONGEST_PART)
    )


def _cut_faces(shape: tuple[int, ...], box: Box, halo: int) -> Array:
    """The outer faces of a box's halo, beyond which a region may go on."""
    cut = np.zeros(shape, bool)
    for axis, (at, size) in enumerate(zip(box, shape, strict=True)):
        faces = np.moveaxis(cut, axis, 0)
        faces[0] |= at.start >= halo
        faces[-1] |= size - at.stop >= halo
    return cut


def _ball(radius: int, neighbourhood: Neighbourhood) -> Array:
    shifts = neighbourhood.window(radius, centre=True)
    shape = [2 * r + 1 for r in neighbourhood.radii(radius)]
    return np.asarray(neighbourhood.lengths(shifts) <= radius + 0.42).reshape(shape)


def _small_parts(region: Array, most: int, excluded: Array | None = None) -> Array:
    parts = ndimage.label(region)[0]
    owners = parts[region]
    small = np.bincount(owners) <= most
    if excluded is not None:
        small[parts[excluded & region]] = False
    found = np.zeros(region.shape, bool)
    found[region] = small[owners]
    return found


def _border(shape: tuple[int, ...]) -> Array:
    border = np.ones(shape, bool)
    border[tuple(slice(1, -1) if size > 1 else slice(None) for size in shape)] = False
    return border


def _give_to_neighbours(
    labels: Array, removed: Array, donors: Array, neighbourhood: Neighbourhood
) -> None:
    if removed.any() and donors.any():
        nearest = ndimage.distance_transform_edt(
            ~donors,
            np.nan_to_num(neighbourhood.steps, posinf=1),
            return_distances=False,
            return_indices=True,
        )
        labels[removed] = labels[tuple(nearest[:, removed])]


def cleaned(
    labels: Array,
    step: Cleanup,
    neighbourhood: Neighbourhood,
    box: Box | None = None,
    spared: int = 0,
) -> Array:
    """Apply one step to 3D labels. Removed voxels take the nearest label that remains.

    With a `box`, the labels around it are its halo in a larger image. A step for all classes
    passes over the one that is `spared`.
    """
    result = labels.copy()
    if not result.any():
        return result
    used = bounding_box(result > 0)
    view = result[used]
    cut = None if box is None else _cut_faces(labels.shape, box, reach(step))[used]
    inside, removed = view > 0, np.zeros(view.shape, bool)
    for label in [step.label] if step.label else np.setdiff1d(view[inside], spared):
        region = view == label
        if step.action == "remove-islands":
            removed |= _small_parts(region, step.size, cut)
        elif step.action == "fill-holes":
            view[_small_parts(~region, step.size, _border(view.shape) | ~inside)] = label
        else:
            # Closing a class is opening all the others. Neither erodes from the mask's edge.
            ball = _ball(step.size, neighbourhood)
            opened = region ^ (inside & (step.action == "close"))
            core = ndimage.binary_erosion(opened | ~inside, ball, border_value=1) & inside
            thin = opened & ~ndimage.binary_dilation(core, ball)
            if step.action == "close":
                view[thin] = label
            else:
                removed |= thin
    _give_to_neighbours(
        view, removed, inside & ~removed & (view != (step.label or 0)), neighbourhood
    )
    return result
