"""Generated images with known truth, for the sample data, the docs and the tests."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_fcm.core.conditioning.polynomial import combine
from napari_fcm.core.types import Array
from napari_fcm.priors.atlas import DATA
from napari_fcm.priors.structures import CSF, GREY, OTHER, STRUCTURES, TISSUE_OF, WHITE

FIELD_OF_VIEW_MM = (160, 202, 166)
# Brightness on T1, by structure or else by tissue.
_T1: dict[str | int, float] = {
    CSF: 0.22, GREY: 0.64, WHITE: 1, OTHER: 0.25,
    "air": 0, "skull": 0.1, "marrow": 0.6, "skin": 1.1, "soft tissue": 0.62, "vein": 0.45,
    "choroid plexus": 0.4, "caudate": 0.68, "putamen": 0.73, "thalamus": 0.76, "pallidum": 0.82,
    "brainstem": 0.93, "ventral diencephalon": 0.92,
}  # fmt: skip
_POINT_SPREAD = 0.33  # in voxels of the scan
_SMOOTHEST = 0.35  # in voxels of the anatomy, whose steps would otherwise show


@dataclass(frozen=True)
class Phantom:
    image: Array
    truth: Array  # labels from 1; 0 is outside the region of interest
    spacing: tuple[float, ...]


def head(
    shape: tuple[int, int, int] = (80, 176, 144),
    *,
    noise: float = 0.04,
    bias: float = 0.3,
    seed: int = 0,
) -> Phantom:
    """A simulated T1 scan of a head without a face, on axes I, P, L.

    The field of view is always 160 × 202 × 166 mm. `noise` is Rician, as a share of white matter's
    brightness, and `bias` is the range of a smooth gain. The truth is 1 CSF, 2 grey, 3 white.
    Its anatomy is among those that the atlas was built from, so it is no evidence of accuracy.
    """
    rng = np.random.default_rng(seed)
    spacing = tuple(round(mm / size, 2) for mm, size in zip(FIELD_OF_VIEW_MM, shape, strict=True))
    with (DATA / "sample.npz").open("rb") as file, np.load(file) as stored:
        rows = stored["rows"]
    clean = np.array([_T1.get(each.name, _T1[each.tissue]) for each in STRUCTURES], np.float32)[
        rows
    ]
    nearest = []
    for axis, size in enumerate(shape):  # Each voxel is the mean over what it covers.
        edges = np.linspace(0, rows.shape[axis], size + 1)
        at = (edges[1:] + edges[:-1]) / 2
        sigma = np.hypot(_POINT_SPREAD * edges[1], _SMOOTHEST)
        weights = np.exp(-0.5 * ((np.arange(rows.shape[axis]) + 0.5 - at[:, None]) / sigma) ** 2)
        along = np.moveaxis(clean, axis, 0)
        means = combine(weights / weights.sum(axis=1)[:, None], along.reshape(len(along), -1))
        clean = np.moveaxis(means.reshape(size, *along.shape[1:]), 0, axis)
        nearest.append(at.astype(int))
    truth = ((TISSUE_OF + 1) % (OTHER + 1)).astype(np.uint8)[rows[np.ix_(*nearest)]]
    z, y, x = np.ix_(*(np.linspace(-1.3, 1.3, size, dtype=np.float32) for size in shape))
    gain = 1 + bias * (0.3 * x + 0.35 * y + 0.2 * z**2 - 0.05)
    real, imaginary = noise * rng.standard_normal((2, *shape), np.float32)
    image = np.hypot(clean * gain + real, imaginary, order="C") * np.float32(1000)
    return Phantom(image, truth, spacing)


def patches(
    shape: tuple[int, ...] = (256, 256), n_classes: int = 3, *, noise: float = 0.12, seed: int = 0
) -> Phantom:
    """Rounded patches of evenly spaced values from 0 to 1, with Gaussian noise."""
    rng = np.random.default_rng(seed)
    coarse = [min(size, 6) for size in shape]
    fields = [
        ndimage.zoom(rng.standard_normal(coarse, np.float32), np.divide(shape, coarse), order=2)
        for _ in range(n_classes)
    ]
    truth = (np.argmax(fields, axis=0) + 1).astype(np.uint8)
    image = (truth - 1) / np.float32(n_classes - 1) + noise * rng.standard_normal(shape, np.float32)
    return Phantom(image.astype(np.float32), truth, (1.0,) * len(shape))
