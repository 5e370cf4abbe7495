"""OME-Zarr, through ngff-zarr, and plain Zarr arrays. Both are read lazily."""

from pathlib import Path
from typing import Any

import dask.array as da
import ngff_zarr
import numpy as np
import zarr
from zarr.codecs import BloscCodec

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import chunk_shape
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan, from_stored, grid_axes
from napari_fcm.io.units import long_name, unit_named

_PLAIN_AXES = {2: "YX", 3: "ZYX", 4: "TZYX", 5: "TCZYX"}
_LEVEL = "scale0/image"


def read(path: Path) -> Scan:
    suffix = ".ome.zarr" if path.name.lower().endswith(".ome.zarr") else ".zarr"
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        if node.ndim not in _PLAIN_AXES:
            raise InputError(f"it has {node.ndim} axes, where two to five are understood.")
        axes = _PLAIN_AXES[node.ndim]
        own, shape = grid_axes(axes, node.shape)
        grid = Grid(own, shape, (1.0,) * len(shape), suffix=suffix)
        return from_stored(da.from_zarr(node), axes, grid)
    images: Any = ngff_zarr.from_ome_zarr(path, kind="multiscales").images
    image, axes = images[0], "".join(images[0].dims).upper()
    if set(axes) - set("TCZYX"):
        raise InputError(f"its axes, {list(image.dims)}, are not among t, c, z, y and x.")
    own, shape = grid_axes(axes, image.data.shape)
    units = {a.upper(): unit_named(name) for a, name in (image.axes_units or {}).items()}
    unit = units.get("X")

    def along(values: Any, default: float) -> tuple[float, ...]:
        factors = {a: MILLIMETRES[u] / MILLIMETRES[unit] for a, u in units.items() if u and unit}
        return tuple(
            default if a == "T" else float(values.get(a.lower(), default)) * factors.get(a, 1)
            for a in own
        )

    grid = Grid(own, shape, along(image.scale, 1), unit, None, along(image.translation, 0), suffix)
    levels = [from_stored(each.data, axes, grid).channels for each in images]
    return Scan(levels[0], grid, coarser=tuple(levels[1:]))


def create(path: Path, grid: Grid, dtype: Any, stack: int | None = None) -> None:
    """An empty image of one level. A `stack` of memberships lies along the channel axis."""
    dims: Any = list(grid.axes.lower())
    shape, chunks = (
        list(grid.stored_shape),
        list(chunk_shape(grid.stored_shape, range(len(grid.time_axes)))),
    )
    scale = dict(zip(dims, grid.stored_spacing, strict=True))
    translation = dict(zip(dims, grid.origin or (0.0,) * len(dims), strict=True))
    units: Any = grid.unit and {dim: long_name(grid.unit) for dim in dims if dim != "t"}
    if stack is not None:
        after_time = len(grid.time_axes)
        dims.insert(after_time, "c")
        shape.insert(after_time, stack)
        chunks.insert(after_time, 1)
    blank = da.zeros(shape, dtype=dtype, chunks=tuple(chunks))
    image = ngff_zarr.to_ngff_image(blank, dims, scale, translation, axes_units=units)
    levels = ngff_zarr.to_multiscales(image, scale_factors=[], chunks=tuple(chunks), cache=False)
    fast = BloscCodec(cname="lz4", shuffle="shuffle")
    ngff_zarr.to_ome_zarr(path, levels, metadata_only=True, compressors=[fast])


def open_for_writing(path: Path) -> Any:
    return zarr.open_array(path / _LEVEL, mode="r+")


def fill(path: Path, grid: Grid, key: tuple[Any, ...], stored: Any) -> None:
    """Write into a created image. `key` indexes the grid, and `stored` may lead with a stack."""
    times = len(grid.time_axes)
    if stored.ndim > len(grid.axes):
        key = (*key[:times], slice(None), *key[times:])
        stored = np.moveaxis(stored, 0, times)
    open_for_writing(path)[key] = stored


def write(path: Path, stored: Any, grid: Grid, classes: ClassTable | None) -> None:
    stacked = stored.ndim > len(grid.axes)
    create(path, grid, stored.dtype, len(stored) if stacked else None)
    if stacked:
        stored = np.moveaxis(stored, 0, len(grid.time_axes))
    target = open_for_writing(path)
    da.store(
        da.asarray(stored, name=False).rechunk(target.chunks),
        target,
        lock=False,
        scheduler="threads",
    )
