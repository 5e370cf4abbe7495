"""Brains for tests. The ICBM152 average, from nilearn, owes nothing to our atlas."""

from importlib.resources import files

import nibabel as nib
import numpy as np
from scans import write_nifti
from scipy import ndimage

LEFT, RIGHT = (2, 3, 4, 10, 11, 12, 13, 17), (41, 42, 43, 49, 50, 51, 52, 53)
TISSUE_OF = {
    1: (4, 43, 14, 15, 24),
    2: (3, 42, 8, 47, 10, 49, 11, 50, 12, 51, 13, 52, 17, 53, 18, 54, 26, 58, 16, 28, 60),
    3: (2, 41, 7, 46, 16, 28, 60),
}


def icbm(kind):
    name = f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    return nib.load(files("nilearn") / "datasets" / "data" / name)


def icbm_tissues():
    grey, white = (icbm(kind).get_fdata(dtype="f4") for kind in ("gm", "wm"))
    grey, white = grey / grey.max(), white / white.max()
    inside = np.asarray(icbm("t1").dataobj) > 0
    return (np.argmax([1 - grey - white, grey, white], axis=0) + 1) * inside


def in_contrast(head, levels, seed=0):
    """The brain of a phantom, with the given values of CSF, grey and white matter."""
    clean = ndimage.gaussian_filter(np.array([levels[0], *levels], "f4")[head.truth], 0.45)
    noise = np.random.default_rng(seed).normal(0, 0.1 * abs(levels[1] - levels[2]), clean.shape)
    return (clean + noise) * (head.truth > 0)


def write_head(path, head, image=None):
    """On axes R, A, S."""
    image = head.image if image is None else image
    return write_nifti(path, image.T[::-1, ::-1, ::-1], np.diag([*head.spacing[::-1], 1]))


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def assert_agree(structures, labels):
    for tissue, values in TISSUE_OF.items():
        assert np.isin(structures[labels == tissue], values).all()
    assert not structures[(labels == 0) | (labels > 3)].any()
