"""NIfTI and MGZ, through nibabel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from numpy.lib.recfunctions import structured_to_unstructured

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.core.memory import fits_in_memory
from napari_fcm.io.formats import mgh
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan, check_claim, from_stored, require_room

_UNITS = {1: "m", 3: "µm"}  # By convention, a scan that names no unit is in mm.
_GEOMETRY = (
    "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y",
    "qoffset_z", "srow_x", "srow_y", "srow_z", "xyzt_units", "dim_info", "toffset",
)  # fmt: skip


def read(path: Path) -> Scan:
    image: Any = nib.load(path, mmap=False)
    compressed = not path.name.lower().endswith((".nii", ".mgh"))
    size = check_claim(image.shape, image.get_data_dtype().itemsize, path, compressed=compressed)
    if len(image.shape) > 5:
        raise InputError(f"it has {len(image.shape)} axes, and at most five are understood.")
    is_nifti = isinstance(image, nib.Nifti1Image)
    x, y, z, t, c = (*map(int, image.shape), 1, 1, 1, 1)[:5]
    proxy = image.dataobj.reshape((x, y, z, t, c))
    if compressed:
        require_room(size)
        # ISA-L is several times faster than zlib, in both directions.
        with igzip.IGzipFile(path) as file:
            proxy.file_like = file
            array = np.asarray(proxy)
            file.read(1)  # Reaching the end checks the checksum.
    elif fits_in_memory(8 * size):
        array = np.asarray(proxy)
    else:
        import dask.array

        array = dask.array.from_array(proxy, (-1, -1, 16, 1, 1), name=False, meta=proxy[:1, :1, :1])
    rgb = array.dtype.names is not None
    if rgb:
        array = structured_to_unstructured(array[..., 0])
    grid = Grid.anatomical(
        (t, z, y, x) if t > 1 else (z, y, x),
        image.affine,
        _UNITS.get(int(image.header["xyzt_units"]) % 8, "mm") if is_nifti else "mm",
        suffix=".nii" if is_nifti and not compressed else ".nii.gz",
        header=image.header if is_nifti else None,
        guessed=is_nifti and not (image.header["qform_code"] or image.header["sform_code"]),
    )
    if t == 1:
        return from_stored(array[:, :, :, 0], "XYZC", grid, rgb=rgb)
    return from_stored(array, "XYZTC", grid, rgb=rgb)


def read_labels(path: Path) -> tuple[Scan, dict[int, Looks]]:
    """With the whole header, and the names that FreeSurfer stores after the voxels."""
    scan, image = read(path), nib.load(path)
    if not isinstance(image, nib.MGHImage):
        return replace(scan, grid=replace(scan.grid, kept=image.header)), {}
    tags = mgh.tags_of(path, image.header)
    grid = replace(scan.grid, kept=(image.header, tags), suffix=path.suffix.lower())
    return replace(scan, grid=grid), mgh.colour_table(tags)


def _header(grid: Grid) -> Any:
    """A header with the source's geometry, and but for a label file none of its free text."""
    source: Any = grid.header
    if isinstance(grid.kept, nib.Nifti1Header):
        return grid.kept.copy()
    if not isinstance(source, nib.Nifti1Header):
        header: Any = nib.Nifti1Header() if max(grid.stored_shape) < 2**15 else nib.Nifti2Header()
        assert grid.affine is not None
        scale = MILLIMETRES[grid.unit or "mm"] if grid.unit != "µm" else 1
        affine = np.diag([scale, scale, scale, 1]) @ grid.affine
        header.set_qform(affine, "scanner")
        header.set_sform(affine, "scanner")
        header.set_xyzt_units({None: "unknown", "µm": "micron"}.get(grid.unit, "mm"))
        return header
    header = type(source)()
    for name in (*_GEOMETRY, "pixdim"):
        header[name] = source[name]
    return header


def write(path: Path, stored: Any, grid: Grid, classes: ClassTable | None) -> None:
    """Write labels, or a stack of memberships, which becomes the last axis."""
    stack = stored.shape[: stored.ndim - len(grid.axes)]
    grid = grid.in_3d()
    array = np.asarray(stored).reshape(*stack, *grid.stored_shape).T
    if path.suffix.lower() in (".mgz", ".mgh"):
        return mgh.write(path, array, grid)
    if (
        not stack
        and isinstance(grid.header, nib.Nifti1Header)
        and np.prod(grid.header.get_data_shape()) == array.size
    ):
        array = array.reshape(grid.header.get_data_shape())
    header = _header(grid)
    steps = header["pixdim"].copy()
    kind: Any = nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image
    image: Any = kind(array, None, header, dtype=array.dtype)
    image.header["pixdim"][: len(grid.axes) + 1] = steps[: len(grid.axes) + 1]
    gzipped = path.name.lower().endswith(".gz")
    with igzip.IGzipFile(path, "wb", 1, mtime=0) if gzipped else path.open("wb") as file:
        image.to_stream(file)
    return None
