"""Pictures of a document's layers, for views that napari does not draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Labels

from napari_fcm.analysis.surfaces import surface
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import bounding_box
from napari_fcm.editing.shaping import Scene
from napari_fcm.io.thumbnail import greyed, rims
from napari_fcm.viewer.document import Document

_LARGEST_PLANE = 1024  # pixels along an edge
_MOST_CELLS = 150**3  # of the labels in 3D, which are thinned to that
_MOST_SOLIDS = 60
_AMBIENT = 0.25


def plane_picture(document: Document, key: tuple[Any, ...]) -> Array:
    """The image and its visible labels on one plane of the grid, as RGB."""
    source, shape = document.source, document.work.grid.shape
    key = tuple(
        slice(None, None, (size - 1) // _LARGEST_PLANE + 1) if isinstance(at, slice) else at
        for at, size in zip(key, shape, strict=True)
    )
    channels = np.asarray(source.own_channels()[: 3 if source.layer.rgb else 1, *key])
    plane = np.moveaxis(channels, 0, -1) if source.layer.rgb else channels[0]
    picture, own = greyed(plane, source.layer.contrast_limits), document.outputs.all()
    for layer in document.outputs.viewer.layers:
        if layer.visible and isinstance(layer, Labels) and layer in own:
            labels = np.asarray(layer.data.reshape(shape)[key])
            drawn = (labels != 0) & rims(labels, 1) if layer.contour else labels != 0
            used, places = np.unique(labels[drawn], return_inverse=True)
            colours = np.asarray(layer.colormap.map(used), np.float32).reshape(-1, 4)[places]
            tint = colours[:, 3:] * (1 if layer.contour else layer.opacity)
            picture[drawn] = picture[drawn] * (1 - tint) + 255 * colours[:, :3] * tint
    return picture


@dataclass(frozen=True)
class Solids:
    """Points that lie closely on some surfaces. Lengths are in the image's unit."""

    points: Array  # (3, count), from the `middle`
    normals: Array
    colours: Array  # (count, 3)
    middle: Array
    width: float  # of a ball around them
    pixel: float  # about the points' distance

    def picture(self, turn: Array) -> Array:
        """As seen along the last row of a rotation, and lit from there."""
        turn, size = turn.astype(np.float32), math.ceil(self.width / self.pixel) + 1
        down, right, depth = np.einsum("ij,jn->in", turn / self.pixel, self.points)
        rows, columns = (
            (each + size / 2 - 0.5).astype(np.intp).clip(0, size - 2) for each in (down, right)
        )
        # The nearest point wins. Each also fills holes in three more pixels, a little behind.
        count, nearest = len(depth), np.full(size * size, np.iinfo(np.int64).max)
        ranked = ((depth + size) * 8).astype(np.int64) * count + np.arange(count)
        for shift in (0, 1, size, size + 1):
            np.minimum.at(nearest, rows * size + columns + shift, ranked + 16 * count * bool(shift))
        covered = nearest < np.iinfo(np.int64).max
        seen, picture = nearest[covered] % count, np.zeros((size * size, 3), np.uint8)
        light = np.abs(np.einsum("j,jn->n", turn[2], self.normals[:, seen]))
        picture[covered] = self.colours[seen] * (_AMBIENT + (1 - _AMBIENT) * light)[:, None]
        return picture.reshape(size, size, 3)


def solids_job(scene: Scene, shown: Sequence[int]) -> Job[Solids | None]:
    """The surfaces of some classes, on cubic cells so that their points lie evenly."""
    yield Progress("Making surfaces")
    axes = scene.inputs.space_axes
    labels, steps = (
        scene.labels.reshape(np.take(scene.labels.shape, axes)),
        np.take(scene.inputs.spacing, axes),
    )
    if not (wanted := np.isin(labels, shown)).any():
        return None
    box = bounding_box(wanted)
    start, counts = np.array([(at.start, at.stop - at.start) for at in box]).T
    cell = max(
        (math.prod(counts * steps) / _MOST_CELLS) ** (1 / 3),
        steps.min() / 2,
        (counts * steps).max() / 400,
    )
    places = [
        first
        + ((np.arange(math.ceil(n * step / cell)) + 0.5) * cell / step).astype(int).clip(0, n - 1)
        for first, n, step in zip(start, counts, steps, strict=True)
    ]
    cells, found = labels[np.ix_(*places)], []
    for label in np.intersect1d(cells, shown)[:_MOST_SOLIDS].tolist():
        yield Progress("Making surfaces")
        smoothing = max(steps.min() / cell, 1)
        vertices, _, normals = surface(cells == label, (1, 1, 1), smoothing)
        colour = np.array(scene.segmentation.classes.rgb_of(label), np.uint8)
        found.append((vertices, normals, np.tile(colour, (len(vertices), 1))))
    if not found:
        return None
    vertices, normals, colours = map(np.vstack, zip(*found, strict=True))
    points = (vertices + 0.5) * cell + (scene.start[axes] + start - 0.5) * steps
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    points = (points - middle).T.astype(np.float32)
    width = 2 * float(np.linalg.norm(points, axis=0).max()) + 4 * cell
    return Solids(points, normals.T.astype(np.float32), colours, middle, width, cell)
