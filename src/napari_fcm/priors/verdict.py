"""Whether a registration shows a whole human head on MRI."""

import math

import numpy as np

from napari_fcm.core.types import Array
from napari_fcm.priors.alignment import DEEP, zone
from napari_fcm.priors.appearance import Appearance
from napari_fcm.priors.head import Ranges
from napari_fcm.priors.maps import blurred
from napari_fcm.priors.placement import nearest_rotation
from napari_fcm.priors.structures import GREY, MAIN, ROW_OF, WHITE

# Real heads score 0.43 to 0.7, or from 0.3 with huge ventricles. What is no head scores up to
# 0.27, and has no two tissues either.
_LEAST_FIT, _LEAST_FIT_IF_FAINT = 0.25, 0.35
_DETAIL = 1.2  # What a blur by so many atlas voxels takes away is detail.
_STRIDE = 5
_LEAST_COVERED = 0.8  # Clinical scans of 12 cm cover nine tenths of a brain and more.
_SIZES = (0.62, 1.5)  # against the atlas, along any axis; a newborn's head is about 0.65
_BRIGHT_BONE = 1.1  # times the brightest tissue
_CT_AIR, _CT_TISSUE = -800, 300  # In Hounsfield units, air and soft tissue lie below these.
LIKE_CT = "the skull would be bright, as on CT"
_UPRIGHT = math.radians(50)
_FAINT = 1.2  # the gap between grey and white, in their own standard deviations


def _correlations(seen: Array, predicted: Array) -> Array:
    """For each channel."""
    if seen.shape[1] < 2:
        return np.zeros(len(seen))
    seen, predicted = (each - each.mean(1, float, keepdims=True) for each in (seen, predicted))
    spread = np.sqrt(np.square(seen).sum(axis=1) * np.square(predicted).sum(axis=1))
    return np.asarray(((seen * predicted).sum(axis=1) / (spread + 1e-30)).clip(0, 1))


def fit_of(seen: Array, predicted: Array, known: Array) -> float:
    """How the best channel's detail correlates with the atlas's, given both over the zone.

    It is the geometric mean of that in the brain, and that out to the scalp. Broad shapes do not
    count, since a warp and a gain can fit those in any image.
    """
    # Values beyond all predictions, such as vessels', count as the nearest.
    seen = seen.clip(predicted.min(axis=1, keepdims=True), predicted.max(axis=1, keepdims=True))
    both, near = np.vstack([seen, predicted]), zone()
    sums = blurred(near.in_box(np.vstack([both * known, known])), _DETAIL)
    used = np.flatnonzero(known)[::_STRIDE]
    broad = sums.reshape(len(sums), -1)[:, near.flat[used]]
    seen, predicted = np.split(both[:, used] - broad[:-1] / broad[-1], 2)
    brain = near.nearness[used] > DEEP
    inner = _correlations(seen[:, brain], predicted[:, brain])
    return math.sqrt((inner * _correlations(seen, predicted)).max())


def flaw(
    fit: float, covered: float, linear: Array, looks: Appearance, ranges: Ranges
) -> str | None:
    """As a clause. `covered` is a share of the brain, and `linear` takes mm to the atlas's."""
    skull, sizes = ROW_OF["skull"], 1 / np.linalg.svd(linear, compute_uv=False)
    if fit < (least := _LEAST_FIT_IF_FAINT if is_faint(looks) else _LEAST_FIT):
        return f"the image does not look like a whole human brain (fit {fit:.3f}, below {least})"
    bright = looks.centres[0, skull] > _BRIGHT_BONE * looks.centres[0, MAIN].max()
    zero, brain = ranges.zero[0], ranges.zero[0] + ranges.unit[0] * looks.centres[0, MAIN[GREY]]
    if (bright and looks.filled[skull] < 0.5) or (zero < _CT_AIR and brain < _CT_TISSUE):
        return LIKE_CT
    if covered < _LEAST_COVERED:
        return f"the image covers only {covered:.0%} of a brain"
    if not (_SIZES[0] < sizes.min() and sizes.max() < _SIZES[1]):
        odd = max(sizes, key=lambda size: abs(math.log(size)))
        return f"the brain would be {odd:.1f} times the human size"
    return None


def is_upright(linear: Array) -> bool:
    return bool(np.trace(nearest_rotation(linear)) > 1 + 2 * math.cos(_UPRIGHT))


def is_faint(looks: Appearance) -> bool:
    """Whether grey and white matter hardly differ."""
    gaps = looks.centres[:, MAIN[GREY]] - looks.centres[:, MAIN[WHITE]]
    return bool((gaps**2 / looks.variances[:, MAIN[WHITE]]).sum() < _FAINT**2)
