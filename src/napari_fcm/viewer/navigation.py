"""Moving the view: anatomical planes, a given voxel, and a class in 3D."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.io.grid import SHOWN_DIRECTIONS, Grid
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import STRUCTURES
from napari_fcm.viewer.source import Source

_MOST_VOXELS = 1 << 24  # of a large image, for what needs all its voxels at once
PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}


def is_anatomical(layer: Any) -> bool:
    return "".join(layer.axis_labels[-3:]) == SHOWN_DIRECTIONS


def sides(viewer: Any, grid: Grid) -> tuple[str, ...]:
    """The directions at the top, bottom, left and right of napari's canvas, if they are known."""
    rows, columns = (axis - (viewer.dims.ndim - 3) for axis in viewer.dims.displayed)
    if min(rows, columns) < 0 or not (letters := grid.sides(rows, columns)):
        return ()
    _, vertical, horizontal = (str(each) for each in viewer.scene.camera.orientation)
    return (
        *(letters[:2] if vertical == "down" else letters[1::-1]),
        *(letters[2:] if horizontal == "right" else letters[:1:-1]),
    )


def described(document: Document, point: Sequence[float]) -> str:
    """Where a point in the world lies in the scanner, its structure, and its memberships."""
    source, grid, parts = document.source, document.work.grid, []
    if len(point) < source.layer.ndim or not source.holds(point):
        return ""
    index = np.take(source.index_at(point), source.grid_axes)
    if grid.oriented:
        ras = (grid.to_scanner @ [*index[-3:], 1])[:3]
        ends = zip(ras, ("RL", "AP", "SI"), strict=True)
        parts.append(" ".join(f"{abs(at):.0f}{side[int(at < 0)]}" for at, side in ends) + " mm")
    if structures := document.outputs.shown(STRUCTURES):
        (label,) = structures.at(np.ravel_multi_index(index[:, None], grid.shape)).tolist()
        parts += [structures.classes.name(label)] * bool(label)
    name = document.segmentation.classes.name
    parts += [f"{name(label)} {share:.2f}" for label, share in document.memberships_at(point)[:3]]
    return " · ".join(parts)


def show_plane(viewer: Any, name: str) -> None:
    first = viewer.dims.ndim - 3
    viewer.dims.ndisplay = 2
    viewer.dims.order = (*range(first), *(first + axis for axis in PLANES[name]))
    viewer.reset_view()


def index_in_view(viewer: Any, source: Source) -> list[int]:
    """Where on the source's grid the sliders stand."""
    return list(np.take(source.index_at(viewer.dims.point), source.grid_axes).tolist())


def point_of(viewer: Any, source: Source, index: Sequence[float]) -> tuple[float, ...]:
    """The viewer's point for an index on the source's grid."""
    in_layer, point = np.zeros(len(source.shape)), list(viewer.dims.point)
    in_layer[source.grid_axes] = index
    own = source.point_at(in_layer.tolist())
    for axis in set(range(len(own))) - {source.channel_axis}:
        point[axis - len(own)] = own[axis]
    return tuple(point)


def go_to(viewer: Any, source: Source, index: Sequence[float], *, centre: bool) -> None:
    """Show the voxel at an index on the source's grid."""
    dims = viewer.dims
    dims.point = point_of(viewer, source, index)
    if centre:
        viewer.scene.camera.center = tuple(np.take(dims.point, dims.displayed))


def box_in_view(viewer: Any, source: Source, *, whole: bool = False) -> Box:
    """The `whole` time point in view, or the voxels of it around the middle of the view."""
    point, grid = np.array(viewer.dims.point), source.grid
    point[list(viewer.dims.displayed)] = viewer.scene.camera.center[-viewer.dims.ndisplay :]
    index, edge = (
        np.take(source.index_at(point.tolist()), source.grid_axes),
        max(grid.shape) if whole else round(_MOST_VOXELS ** (1 / len(grid.steps))),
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
