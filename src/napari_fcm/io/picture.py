"""PNG, JPEG and BMP, through imageio."""

from pathlib import Path

import imageio.v3 as iio

from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan, from_stored


def read(path: Path) -> Scan:
    cmyk = iio.immeta(path, plugin="pillow")["mode"] == "CMYK"
    array = iio.imread(path, plugin="pillow", index=0, mode="RGB" if cmyk else None)
    if array.ndim == 3 and array.shape[2] == 2:  # grey and alpha
        array = array[..., [0, 0, 0, 1]]
    grid = Grid("YX", array.shape[:2], (1.0, 1.0))
    return from_stored(array, "YXC"[: array.ndim], grid, rgb=array.ndim == 3)
