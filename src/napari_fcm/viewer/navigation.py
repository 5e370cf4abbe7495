"""Moving the view: anatomical planes, a given voxel, and a class in 3D."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.io.grid import SHOWN_DIRECTIONS
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.source import Source

PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}
_OPPOSITE = dict(zip("IPL", "SAR", strict=True))


def is_anatomical(layer: Any) -> bool:
    return "".join(layer.axis_labels[-3:]) == SHOWN_DIRECTIONS


def edge_letters(layer: Any, rows: int, columns: int) -> tuple[str, str, str, str] | None:
    """The directions at the top, bottom, left and right, given two of the last three axes."""
    if not is_anatomical(layer) or min(rows, columns) < 0:
        return None
    down, right = SHOWN_DIRECTIONS[rows], SHOWN_DIRECTIONS[columns]
    return _OPPOSITE[down], down, _OPPOSITE[right], right


def orientation_text(viewer: Any, layer: Any) -> str:
    dims = viewer.dims
    if dims.ndisplay != 2 or dims.ndim < 3:
        return ""
    letters = edge_letters(layer, *(axis - (dims.ndim - 3) for axis in dims.displayed))
    if letters is None:
        return ""
    _, vertical, horizontal = (str(each) for each in viewer.scene.camera.orientation)
    top, bottom = letters[:2] if vertical == "down" else letters[1::-1]
    left, right = letters[2:] if horizontal == "right" else letters[:1:-1]
    return f"top {top}   bottom {bottom}   left {left}   right {right}"


def show_plane(viewer: Any, name: str) -> None:
    first = viewer.dims.ndim - 3
    viewer.dims.ndisplay = 2
    viewer.dims.order = (*range(first), *(first + axis for axis in PLANES[name]))
    viewer.reset_view()


def go_to(viewer: Any, source: Source, index: Sequence[float], *, centre: bool) -> None:
    """Show the voxel at an index on the source's grid."""
    in_layer = np.zeros(len(source.shape))
    in_layer[source.grid_axes] = index
    dims, point = viewer.dims, source.point_at(in_layer.tolist())
    offset = dims.ndim - len(point)
    axes = [axis for axis in range(len(point)) if axis != source.channel_axis]
    dims.set_point([offset + axis for axis in axes], [point[axis] for axis in axes])
    if centre:
        viewer.scene.camera.center = tuple(np.take(dims.point, dims.displayed))


def box_in_view(viewer: Any, source: Source, voxels: int) -> Box:
    """About so many voxels of the grid, within one time point, around the middle of the view."""
    point, grid = np.array(viewer.dims.point), source.grid
    point[list(viewer.dims.displayed)] = viewer.scene.camera.center[-viewer.dims.ndisplay :]
    index, edge = (
        np.take(source.index_at(point.tolist()), source.grid_axes),
        round(voxels ** (1 / len(grid.steps))),
    )
    sizes = np.minimum(
        [1 if axis in grid.time_axes else edge for axis in range(len(index))], grid.shape
    )
    starts = np.clip(index - sizes // 2, 0, grid.shape - sizes)
    return tuple(map(slice, starts.tolist(), (starts + sizes).tolist(), strict=True))


class SolidView:
    """One class as a surface in 3D. `close` puts back what was shown before."""

    def __init__(self, document: Document, label: int) -> None:
        self._viewer = document.outputs.viewer
        self._layer = document.outputs.membership(label)
        if len(document.source.grid.steps) < 3:
            raise InputError("A 2D image has no 3D view.")
        if document.segmentation.base.is_lazy:
            raise InputError("This image is too large for a 3D view. Choose a coarser level.")
        self._shown = [(layer, layer.visible) for layer in self._viewer.layers]
        self._labels = document.layer
        assert self._labels is not None
        solid = self._labels if self._layer is None else self._layer
        for layer, _ in self._shown:
            layer.visible = layer is solid
        if self._layer is None:  # a hand-drawn class, or a deleted layer
            self._labels.selected_label = label
            self._labels.show_selected_label = True
        else:
            self._layer.rendering, self._layer.iso_threshold = "iso", 0.5
            self._layer.blending = "translucent"
        self._viewer.dims.ndisplay = 3
        self._viewer.reset_view()

    def close(self) -> None:
        self._viewer.dims.ndisplay = 2
        assert self._labels is not None
        self._labels.show_selected_label = False
        if self._layer is not None:
            self._layer.blending = "additive"
        for layer, visible in self._shown:
            layer.visible = visible
        self._viewer.reset_view()
