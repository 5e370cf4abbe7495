"""ImageJ, OME and plain TIFF, through tifffile."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan, check_claim, from_stored, grid_axes, require_room
from napari_fcm.io.units import unit_named

_TRUNCATED = "it is truncated: slices are missing. Copy or export it again."
_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_FINEST_PRINT = 1000  # pixels per cm: a coarser resolution is a printer's, and no calibration


def _voxel_size(file: Any) -> tuple[dict[str, float], str | None]:
    """The step along each axis that the file calibrates, and their unit."""
    page = file.pages[0]
    steps = dict(zip("XY", (1 / (count or 1) for count in page.resolution), strict=True))
    units: dict[str, str | None] = {}
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        steps = {
            a: float(pixels[f"PhysicalSize{a}"]) for a in "XYZ" if f"PhysicalSize{a}" in pixels
        }
        units = {a: unit_named(pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in steps}
    elif file.is_imagej:
        about = file.imagej_metadata
        steps["Z"] = abs(float(about.get("spacing", 1)))  # ImageJ leaves out a spacing of 1.
        units = {a: unit_named(about.get(f"{a.lower()}unit", about.get("unit"))) for a in steps}
    elif page.resolutionunit == tifffile.RESUNIT.CENTIMETER and steps["X"] < 1 / _FINEST_PRINT:
        steps = {a: 1e4 * step for a, step in steps.items()}
        units = dict.fromkeys("XY", "µm")
    else:
        return {}, None
    unit = units.get("X")
    if unit is None:
        return steps, None
    return {a: steps[a] * MILLIMETRES[units[a] or unit] / MILLIMETRES[unit] for a in steps}, unit


def read(path: Path) -> Scan:
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError("it is truncated, or holds no image. Copy or export it again.")
        series, page = file.series[0], file.pages.first
        declared = (file.imagej_metadata or {}).get("images", 0) * page.size
        if page.compression == tifffile.COMPRESSION.NONE and not series.is_multifile:
            count = max(series.size, declared)
            check_claim([count // 8], page.bitspersample, path, compressed=False)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize)):  # The last page points to a lost one.
            raise InputError(_TRUNCATED)
        require_room(series.nbytes)
        # A stack that was written slice by slice has a series for each.
        sliced = len(file.series) == len(file.pages) > 1 and not file.is_ome
        if sliced and len({each.shape for each in file.series}) == 1:
            array, axes = file.asarray(key=slice(None)), "Z" + series.axes
        else:
            array, axes = series.asarray(), series.axes
        if array.size < declared:
            raise InputError(_TRUNCATED)
        steps, unit = _voxel_size(file)
        rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and axes.endswith("S")
        ome = file.is_ome
    kept = [size > 1 or letter in "YX" for size, letter in zip(array.shape, axes, strict=True)]
    array = array.reshape(np.compress(kept, array.shape))
    axes = "".join(np.compress(kept, list(axes)))
    # Writers store any array of three or four planes as planar colour, unless told otherwise.
    axes = axes.replace("S", "C" if axes.endswith("S") else "Q")
    for letter in reversed([letter for letter in axes if letter not in "TZCYX"]):
        free = [each for each in "ZTC" if each not in axes] or [letter]
        axes = free[0].join(axes.rsplit(letter, 1))
    if len(set(axes) & set("TZCYX")) < len(axes):
        raise InputError(f"its axes, {axes}, are more than time, channels and space.")
    own, shape = grid_axes(axes, array.shape)
    calibrated = all(steps.get(letter, 0) > 0 for letter in own.replace("T", ""))
    grid = Grid(
        own,
        shape,
        tuple(steps.get(letter, 1.0) if calibrated else 1.0 for letter in own),
        unit if calibrated else None,
        suffix=(".ome" if ome and ".ome." in path.name.lower() else "") + path.suffix.lower(),
    )
    return from_stored(array, axes, grid, rgb=rgb)


def write(path: Path, stored: Any, grid: Grid, classes: ClassTable | None) -> None:
    array, axes = np.asarray(stored), grid.axes
    if array.ndim > len(axes):
        array, axes = np.moveaxis(array, 0, -3), axes.replace("YX", "CYX")
    steps = {a: step for a, step in zip(grid.axes, grid.stored_spacing, strict=True) if a != "T"}
    metadata: dict[str, Any] = {"axes": axes}
    ome = (
        ".ome." in path.name.lower()
        or array.nbytes > 2**31
        or array.dtype.name not in _IMAGEJ_TYPES
    )
    if ome and grid.unit:
        metadata |= {f"PhysicalSize{a}": step for a, step in steps.items()}
        metadata |= {f"PhysicalSize{a}Unit": grid.unit for a in steps}
    elif not ome:
        metadata |= {"unit": grid.unit.replace("µ", "u")} if grid.unit else {}
        metadata |= {"spacing": steps["Z"]} if "Z" in steps else {}
    tifffile.imwrite(
        path,
        array,
        ome=ome,
        imagej=not ome,
        bigtiff=array.nbytes > 2**31,
        photometric="minisblack",
        resolution=(1 / steps["X"], 1 / steps["Y"]),
        compression=None if classes is None else "zlib",
        metadata=metadata,
    )
