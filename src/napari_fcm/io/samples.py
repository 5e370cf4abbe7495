"""The sample data, as scans."""

import numpy as np

from napari_fcm.analysis import phantoms
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan


def head_scans() -> tuple[Scan, Scan]:
    """The head phantom and its truth."""
    phantom = phantoms.head()
    depth, height, width = phantom.spacing
    affine = np.diag([-width, -height, -depth, 1])
    grid = Grid.anatomical(phantom.image.shape, affine, "mm", suffix=".nii.gz")
    return Scan(phantom.image[None], grid), Scan(phantom.truth[None], grid)


def patches_scan() -> Scan:
    image = phantoms.patches(noise=0.2).image
    return Scan(image[None], Grid("YX", image.shape, (1.0, 1.0)))
