"""From the atlas's structures to a cost for each of the three tissues.

At each place a tissue has a prior p, and a centre that is its structures' mean there. Against a
rival, it is behind by its squared distance less the rival's, less λ log(p / the rival's p). Its
cost rises by half its worst such margin, so that two rivals' costs differ by theirs.
"""

import itertools

import numpy as np

from napari_fcm.core.conditioning.polynomial import combine
from napari_fcm.core.filters import local_mean
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Voxels
from napari_fcm.priors.appearance import Appearance, main_centres
from napari_fcm.priors.structures import (
    BY_TISSUE,
    CSF,
    GREY,
    MAIN,
    MIXED,
    OTHER,
    TISSUES,
    VENTRICLES,
    WHITE,
    rows_of,
)

# A structure's say in its tissue's prior, where that is not 1. The maps that the atlas was built
# from draw the thalamus smaller than manual protocols do, and the hippocampus larger.
_SAY = {"thalamus": 8, "hippocampus": 0.6, "amygdala": 0.6, "cerebellar cortex": 0.65}
_SAY |= {"putamen": 0.6, "pallidum": 1.3}
_VENTRICLES_SAY = 2.5
# No atlas predicts folds, so a tissue may lie where these structures are expected.
_FOLDS = (
    (WHITE, "cerebral cortex", 0.12),
    (CSF, "cerebral cortex", 1.5),
    (CSF, "cerebellar cortex", 1.0),
    (GREY, "outer CSF", 1.0),
)
# Each tissue's prior anywhere. CSF has most: ventricles and cavities can be of any size.
_ANYWHERE = np.array([[8e-2], [7e-4], [4e-4]], np.float32)
_VENTRICLE_MIX = 0.17  # A ventricle ends where a voxel is mostly tissue, not at half.
# λ is twice the sum of two variances. One is the tissues' own, and at least that of this share
# of the gap between grey and white:
_LEAST_SPREAD = 0.22
# The other is that of mixed voxels, as a share of the gap between the two rivals:
_MIXING = {(CSF, GREY): 0.2, (CSF, WHITE): 0.29, (GREY, WHITE): 0}
# A smooth 1 mm scan stays as it is. The slope undoes what a blur does to the tissues' volumes.
_USUAL_SHARPNESS, _SHARPENING, _MOST_SHARPENING = 0.83, 0.6, 0.22
_DOUBT = 2  # A misfit counts this much, since the priors widen every margin.
_USUAL, _EXCESS_SAY = 0.75, 16  # in spreads, what white matter may exceed; and how more counts
_FLUID = 0.1  # of the way from grey to CSF, beyond white: such a voxel holds CSF
_VEINS_SAY = 8  # The sinuses look like cortex on T1, so only their prior keeps them out of it.
_NOT_BRAIN = 3  # From these odds on a voxel is vein, dura or bone, and goes with CSF.


def tissue_table(looks: Appearance) -> Array:
    """Rows for `Atlas.mixed`: the tissues' priors, and those times each channel's centres.

    The last two rows are the priors of the `MIXED` structures, and of what is no brain.
    """
    main, centres = main_centres(looks.centres), looks.centres.copy()
    centres[:, (BY_TISSUE[CSF] + BY_TISSUE[OTHER]) > 0] = main[:, CSF, None]
    centres[:, VENTRICLES] += _VENTRICLE_MIX * (main[:, GREY] - main[:, CSF])[:, None]
    centres[:, rows_of("choroid plexus")] = main[:, GREY, None]
    centres[:, MIXED] = main[:, WHITE, None]
    own, borrowed = BY_TISSUE[:TISSUES].copy(), np.zeros_like(BY_TISSUE[:TISSUES]) + _ANYWHERE
    own[CSF] += BY_TISSUE[OTHER]
    own[:, [*VENTRICLES, *rows_of("choroid plexus")]] *= _VENTRICLES_SAY
    own[:, rows_of(*_SAY)] *= list(_SAY.values())
    for tissue, name, share in _FOLDS:
        borrowed[tissue, rows_of(name)] += share
    borrowed[GREY, MIXED] += 1
    sums = own * centres[:, None] + borrowed * main[:, :, None]
    mixed, other = np.zeros(len(own.T)), BY_TISSUE[OTHER].copy()
    mixed[MIXED], other[rows_of("vein")] = 1, _VEINS_SAY
    return np.vstack([own + borrowed, *sums, mixed, other])


def at_usual_sharpness(voxels: Voxels, sharpness: float) -> Array:
    """Blur moves the borders of thin tissue, so a sharp scan is blurred, and the reverse."""
    amount = np.clip(
        _SHARPENING * (_USUAL_SHARPNESS - sharpness), -_MOST_SHARPENING, _MOST_SHARPENING
    )
    values = local_mean(voxels, 1)
    values -= voxels.values
    values *= np.float32(-amount)
    values += voxels.values
    return values


def mixed_like_white(voxels: Voxels, centres: Array) -> Array:
    """The voxels whose values cannot tell grey from white, given the tissues' scaled centres.

    Where white matter lies between CSF and grey, as on FLAIR, cortex beside CSF looks like it.
    """
    towards = centres[CSF] - centres[GREY]
    towards /= np.square(towards).sum() + 1e-30
    white = centres[WHITE] - centres[GREY]
    share = float(white @ towards)
    along = share**2 / (np.square(towards).sum() + 1e-30)
    if not 0 < share < 0.5 or along < np.square(white).sum() / 2:
        return np.zeros(voxels.count, bool)
    fluid = combine(towards[None], voxels.values) - float(centres[GREY] @ towards) > share + _FLUID
    return np.asarray(local_mean(voxels.holding(fluid.astype(np.float32)), 1)[0] > 0)


def tissue_costs(
    rows: Array, values: Array, blind: Array, units: Array, looks: Appearance
) -> Array:
    """Costs, (tissues, count), given the rows of `tissue_table` at each voxel.

    `values` are in `units` times those of `looks`. At `blind` voxels only the priors part grey
    from white.
    """
    priors, mixed, other = rows[:TISSUES], rows[-2], rows[-1]
    centres = rows[TISSUES:-2].reshape(len(values), TISSUES, -1) / priors
    centres *= units.astype(np.float32)[:, None, None]
    distances, logs = np.square(values[:, None] - centres).sum(axis=0), np.log(priors)
    main = main_centres(looks.centres) * units[:, None]
    gap = float(np.square(main[:, WHITE] - main[:, GREY]).sum())
    variance = max(
        _LEAST_SPREAD**2 * gap, float((looks.variances[:, MAIN[WHITE]] * units**2).mean())
    )
    costs = np.full(priors.shape, -np.inf, np.float32)
    for first, second in itertools.combinations(range(TISSUES), 2):
        apart = np.square(centres[:, first] - centres[:, second]).sum(axis=0)
        spread = variance + _MIXING[first, second] ** 2 * apart
        behind = (distances[first] - distances[second]) / 2
        if first == GREY:
            behind[blind] = 0
        half = behind - spread * (logs[first] - logs[second])
        np.maximum(costs[first], half, out=costs[first])
        np.maximum(costs[second], -half, out=costs[second])
    beyond = np.flatnonzero(
        other > _NOT_BRAIN * np.where(costs[GREY] < costs[WHITE], *priors[GREY:])
    )
    costs[CSF, beyond] = np.minimum(costs[CSF, beyond], costs[GREY:, beyond].min(axis=0) - gap)
    # The winner's own cost is its misfit, so that what suits no tissue is doubted, as a lesion is.
    within = values.clip(centres.min(axis=1), centres.max(axis=1))
    lowest = costs.min(axis=0)
    misfit = (np.square(within[:, None] - centres).sum(axis=0) * (costs == lowest)).max(axis=0)
    # White matter is uniform, so there a value beyond all centres is a misfit too.
    excess = np.sqrt(np.square(values - within).sum(axis=0)) - _USUAL * np.sqrt(variance)
    misfit += np.square(excess.clip(0)) * (costs[WHITE] == lowest) * _EXCESS_SAY
    misfit *= np.maximum(1 - mixed, 0)  # Any blend of grey and white suits the brainstem.
    misfit[beyond] = 0
    costs += _DOUBT * misfit - lowest
    return costs
