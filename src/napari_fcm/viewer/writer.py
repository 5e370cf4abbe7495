"""napari's Save: a layer goes onto the grid of the file that it lies on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.io import files
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.viewer.origin import CLASSES, OPENED, ORIGIN, Origin
from napari_fcm.viewer.source import plain_grid


def _origin_under(shape: tuple[int, ...], meta: dict[str, Any]) -> Origin | None:
    """The opened image that a layer without an origin of its own lies on."""
    from napari import current_viewer

    viewer = current_viewer()
    layers = [] if viewer is None else list(viewer.layers)
    open_now = [layer.metadata.get(ORIGIN) for layer in layers]
    visible = [layer.metadata.get(ORIGIN) for layer in layers if layer.visible]
    for origins in (visible, open_now) if any(open_now) else (list(OPENED),):
        grids = {
            np.asarray(each.grid.in_3d().affine).tobytes(): each
            for each in origins
            if isinstance(each, Origin)
            and each.grid.shape == shape
            and np.allclose(each.grid.spacing, meta["scale"])
            and any(
                np.allclose(at or 0, meta["translate"])
                for at in (each.grid.translation, each.grid.origin)
            )
        }
        if len(grids) > 1:
            raise InputError(
                "Several open images could be this layer's. Hide all but the right one."
            )
        if grids:
            return next(iter(grids.values()))
    return None


def _write(path: str, data: Any, meta: dict[str, Any], classes: ClassTable | None) -> list[str]:
    data = data[0] if meta.get("multiscale") else data
    rgb = bool(meta.get("rgb"))
    shape = tuple(data.shape[: len(data.shape) - rgb])
    origin = meta["metadata"].get(ORIGIN)
    if not isinstance(origin, Origin) or origin.grid.shape != shape:
        origin = _origin_under(shape, meta)
    grid = origin.grid if origin else plain_grid(shape, meta["scale"], meta["units"])
    array = sliceable(data).reshape(*grid.shape, *data.shape[len(shape) :])
    array = np.moveaxis(array, -1, 0) if rgb else array
    like = Scan(None, grid, origin.path if origin else None)
    files.write(path, array, like, classes, inputs=[each.path for each in OPENED if each.path])
    return [path]


@contextmanager
def _refusals_shown() -> Iterator[None]:
    """napari takes a writer's ValueError to mean that there is no writer, and says nothing."""
    try:
        yield
    except InputError as error:
        raise OSError(str(error)) from None


@_refusals_shown()
def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return _write(path, data, meta, meta["metadata"].get(CLASSES))


@_refusals_shown()
def write_image(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return _write(path, data, meta, None)
