"""The one reader and writer. Each format's library is imported only when it is needed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.atomic import staged
from napari_fcm.core.checks import as_whole_numbers, check_numbers, narrowed
from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan

# Longer suffixes first.
FORMATS = {
    ".nii.gz": "nifti", ".nii": "nifti", ".mgz": "nifti", ".mgh": "nifti",
    ".seg.nrrd": "nrrd", ".nrrd": "nrrd", ".nhdr": "nrrd",
    ".ome.tiff": "tiff", ".ome.tif": "tiff", ".tiff": "tiff", ".tif": "tiff",
    ".png": "picture", ".jpeg": "picture", ".jpg": "picture", ".bmp": "picture",
    ".ome.zarr": "omezarr", ".zarr": "omezarr", ".dcm": "dicom", ".ima": "dicom",
}  # fmt: skip
WRITABLE = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".zarr", ".mgz", ".mgh", ".png")


def _suffix(path: Path) -> str:
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 - a link keeps its own name
    return name[: len(name) - len(_suffix(path))] or "image"


def format_of(path: Path) -> str | None:
    """DICOM files often have no suffix, so any other folder or DICOM preamble counts as DICOM."""
    if suffix := _suffix(path):
        return FORMATS[suffix]
    if path.is_dir():
        return (
            "omezarr"
            if any((path / name).exists() for name in ("zarr.json", ".zattrs"))
            else "dicom"
        )
    from pydicom.misc import is_dicom

    return "dicom" if path.is_file() and is_dicom(path) else None


@contextmanager
def _reader(path: Path) -> Iterator[Any]:
    """The module for a file's format. Its failures become refusals that name the file."""
    try:
        if not path.exists():
            raise InputError("there is no such file or folder.")
        if (name := format_of(path)) is None:
            raise InputError(f"its format is unknown. These are read: {', '.join(FORMATS)}.")
        yield import_module(f"napari_fcm.io.formats.{name}")
    except (InputError, PermissionError) as error:
        raise InputError(f"Cannot open {path}: {error}") from None
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        raise InputError(
            f"Cannot open {path}: it is truncated or damaged ({type(error).__name__}: "
            f"{error!s:.200}). Copy or export it again."
        ) from error


def read(path: str | os.PathLike[str]) -> Scan:
    """Open NIfTI, MGZ, NRRD, TIFF, PNG, JPEG, BMP, OME-Zarr, or a DICOM file or folder.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or of another format.
    """
    with _reader(path := Path(path)) as module:
        scan: Scan = module.read(path)
        check_numbers(scan.channels, "image")
    return replace(scan, path=path.absolute())


def read_labels(path: Path) -> tuple[Scan, dict[int, Looks]]:
    """A label file, on a grid that writes it back as it was, and the classes that it names."""
    with _reader(path) as module:
        scan, looks = (
            module.read_labels(path) if hasattr(module, "read_labels") else (module.read(path), {})
        )
        check_numbers(scan.channels, "labels")
    return replace(scan, path=path.absolute()), looks


def write_in_place(path: Path, shown: Any, grid: Grid, classes: ClassTable | None = None) -> None:
    """Write an array in its source's voxel order. `classes` marks labels, and names them."""
    if not path.name.lower().endswith(WRITABLE):
        raise InputError(
            f"Cannot write {path.name}: end its name with one of {', '.join(WRITABLE)}."
        )
    if tuple(shown.shape[-len(grid.shape) :]) != grid.shape:
        raise InputError(f"The data has shape {shown.shape}, but its grid has shape {grid.shape}.")
    import_module(f"napari_fcm.io.formats.{FORMATS[_suffix(path)]}").write(
        path, grid.store(shown), grid, classes
    )


def write(
    path: str | os.PathLike[str],
    data: Any,
    like: Scan,
    settings: Settings | ClassTable | None = None,
    *,
    inputs: Iterable[Path] = (),
) -> None:
    """Save labels, an image or a stack of memberships atomically, on the grid of `like`.

    The format follows the name. `settings` gives the classes' names and colours. Neither `like`
    nor any of `inputs` is ever replaced.
    """
    path, is_labels = Path(path), data.dtype.kind in "bui"
    if is_labels and isinstance(data, np.ndarray):
        data = narrowed(as_whole_numbers(data, "labels"))
    classes = (
        ClassTable.of(settings) if isinstance(settings, Settings) else settings or ClassTable()
    )
    with staged(path.parent, [*inputs, *filter(None, [like.path])]) as place:
        write_in_place(place(path.name), data, like.grid, classes if is_labels else None)


def digest(path: Path) -> str:
    """The SHA-256 of a file, or of the contents of a folder's files."""
    if path.is_file():
        with path.open("rb") as file:
            hashed = hashlib.file_digest(file, "sha256")
        if _suffix(path) == ".nhdr":
            hashed.update(np.ascontiguousarray(read(path).channels).data)
        return hashed.hexdigest()
    files = sorted(each for each in path.rglob("*") if each.is_file())
    if format_of(path) == "dicom":  # Results may be saved beside the slices.
        files = [
            each
            for each in files
            if format_of(each) == "dicom" and not each.name.endswith("_seg.dcm")
        ]
    return hashlib.sha256("".join(map(digest, files)).encode()).hexdigest()
