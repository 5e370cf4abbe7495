"""PNG, JPEG and BMP, through imageio."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from PIL import Image

from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan, from_stored

_PALETTE = "palette"


def read(path: Path) -> Scan:
    cmyk = iio.immeta(path, plugin="pillow")["mode"] == "CMYK"
    array = iio.imread(path, plugin="pillow", index=0, mode="RGB" if cmyk else None)
    if array.ndim == 3 and array.shape[2] == 2:  # grey and alpha
        array = array[..., [0, 0, 0, 1]]
    grid = Grid("YX", array.shape[:2], (1.0, 1.0))
    return from_stored(array, "YXC"[: array.ndim], grid, rgb=array.ndim == 3)


def read_labels(path: Path) -> tuple[Scan, dict[int, Looks]]:
    """A palette's indices are the labels. In other colour pictures, each colour is one."""
    scan = read(path)
    grid, labels = replace(scan.grid, suffix=".png"), scan.as_labels()
    if iio.immeta(path, plugin="pillow")["mode"] == "P":
        labels = iio.imread(path, plugin="pillow", index=0, mode="P")
    elif len(scan.inputs().channels) == 1:
        return Scan(labels[None], grid), {}
    used, first = np.unique(labels, return_index=True)
    colours = scan.channels[:3].reshape(3, -1)[:, first].T.tolist()
    looks = {
        label: ("", "#" + bytes(rgb).hex())
        for label, rgb in zip(used.tolist(), colours, strict=True)
    }
    return Scan(labels[None], replace(grid, kept=_PALETTE)), looks


def write(path: Path, stored: Any, grid: Grid, classes: ClassTable | None) -> None:
    array = np.asarray(stored)
    if classes is None or array.ndim != 2 or array.min() < 0 or array.max() >= 1 << 16:
        raise InputError(f"Cannot write {path.name}: a PNG holds 2D labels up to 65,535. Use TIFF.")
    is_small = array.max() < 256 and (array.itemsize == 1 or grid.kept == _PALETTE)
    picture = Image.fromarray(array.astype(np.uint8 if is_small else np.uint16))
    if is_small and grid.kept == _PALETTE:
        picture.putpalette(classes.rgb(np.arange(256)).tobytes())
    picture.save(path, "PNG")
