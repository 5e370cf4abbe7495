"""What nibabel leaves out of FreeSurfer's MGH and MGZ files: the tags after the voxels."""

import io
import struct
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.classes import Looks
from napari_fcm.core.types import Array
from napari_fcm.io.grid import Grid

_SCAN_PARAMETERS = 20  # bytes between the voxels and the tags
_COLOUR_TABLE, _OLD_TRANSFORM = 1, 30  # The one has no length, the other a short one.
_TABLE_VERSION = -2


def tags_of(path: Path, header: Any) -> bytes:
    with ImageOpener(str(path)) as file:
        file.seek(header.get_footer_offset() + _SCAN_PARAMETERS)
        return bytes(file.read())


def colour_table(tags: bytes) -> dict[int, Looks]:
    """The table among the tags, if there is one in today's layout."""
    file = io.BytesIO(tags)

    def numbers(kinds: str) -> tuple[int, ...]:
        return struct.unpack(">" + kinds, file.read(struct.calcsize(">" + kinds)))

    def text() -> str:
        return file.read(numbers("i")[0]).rstrip(b"\0").decode(errors="replace")

    try:
        while (tag := numbers("i")[0]) != _COLOUR_TABLE:
            file.read(numbers("i" if tag == _OLD_TRANSFORM else "q")[0])
        if numbers("ii")[0] != _TABLE_VERSION:
            return {}
        text()
        rows = [(numbers("i")[0], text(), numbers("iiii")) for _ in range(numbers("i")[0])]
        return {label: (name, "#" + bytes(colour[:3]).hex()) for label, name, colour in rows}
    except struct.error, ValueError, OverflowError:
        return {}


def write(path: Path, array: Array, grid: Grid) -> None:
    assert grid.affine is not None
    header, tags = grid.kept if isinstance(grid.kept, tuple) else (None, b"")
    if array.dtype.name not in ("uint8", "int16", "int32"):
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    affine = np.diag([*[MILLIMETRES[grid.unit or "mm"]] * 3, 1]) @ grid.affine
    image: Any = nib.MGHImage(array, affine, header)
    image.set_data_dtype(array.dtype)
    with ImageOpener(str(path), "wb") as file:
        file.write(image.to_bytes() + tags)
