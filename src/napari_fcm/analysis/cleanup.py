"""Clean-up of labels. Voxels with label 0 are outside the mask, and never change."""

import numpy as np
from scipy import ndimage

from napari_fcm.core.layout import Neighbourhood, bounding_box
from napari_fcm.core.settings import Cleanup
from napari_fcm.core.types import Array


def _ball(radius: int, grid: Neighbourhood) -> Array:
    shifts = grid.window(radius, centre=True)
    shape = [2 * r + 1 for r in grid.radii(radius)]
    return np.asarray(grid.lengths(shifts) <= radius + 0.42).reshape(shape)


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


def _give_to_neighbours(labels: Array, removed: Array, donors: Array, grid: Neighbourhood) -> None:
    if removed.any() and donors.any():
        nearest = ndimage.distance_transform_edt(
            ~donors,
            np.nan_to_num(grid.steps, posinf=1),
            return_distances=False,
            return_indices=True,
        )
        labels[removed] = labels[tuple(nearest[:, removed])]


def cleaned(labels: Array, step: Cleanup, grid: Neighbourhood) -> Array:
    """Apply one step to 3D labels. Removed voxels take the nearest label that remains."""
    result = labels.copy()
    if not result.any():
        return result
    view = result[bounding_box(result > 0)]
    inside, removed = view > 0, np.zeros(view.shape, bool)
    for label in [step.label] if step.label else np.flatnonzero(np.bincount(view.ravel())[1:]) + 1:
        region = view == label
        if step.action == "remove-islands":
            removed |= _small_parts(region, step.size)
        elif step.action == "fill-holes":
            view[_small_parts(~region, step.size, _border(view.shape) | ~inside)] = label
        else:
            # Closing a class is opening all the others. Neither erodes from the mask's edge.
            ball = _ball(step.size, grid)
            opened = region ^ (inside & (step.action == "close"))
            core = ndimage.binary_erosion(opened | ~inside, ball, border_value=1) & inside
            thin = opened & ~ndimage.binary_dilation(core, ball)
            if step.action == "close":
                view[thin] = label
            else:
                removed |= thin
    _give_to_neighbours(view, removed, inside & ~removed & (view != (step.label or 0)), grid)
    return result
