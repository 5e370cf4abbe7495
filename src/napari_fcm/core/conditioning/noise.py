"""How noisy an image is, and the smoothing that `adaptive` chooses for that noise."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from napari_fcm.core import filters
from napari_fcm.core.coupling import Coupling
from napari_fcm.core.distances import centre_gaps
from napari_fcm.core.kernels import sweep
from napari_fcm.core.probes import Probes
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import Neighbourhood, Voxels

_PROBES = 8192
_MEDIAN_OF_ABS_NORMAL = 0.6745
_IMPULSE_JUMP = 0.15  # of the range
_CLEAR_JUMP = 0.3  # what it takes to show that an image has impulses at all
_FEWEST_IMPULSES = 0.003  # line ends and specks look like impulses too, but are rarer
_CROWDED = 0.015
_NEGLIGIBLE = 0.003
_HEAVY = 0.1
_STRENGTH = 0.6
_SEARCH = {3: 2.3, 2: 3.2, 1: 3.2}  # by dimensions: 56, 36 and 6 voxels
_VOTE_RADIUS = 2


@dataclass(frozen=True)
class Noise:
    sigma: Array  # per channel, in scaled units, without the impulses
    impulses: float  # the share of voxels
    # (channels, 1) each: impulses lie at or beyond these, if they are salt and pepper.
    extremes: tuple[Array, Array] | None = None

    @property
    def variance(self) -> float:
        return float(np.square(self.sigma).sum())

    @property
    def level(self) -> float:
        return float(self.sigma.max())


def _impulse_jump(sigma: Array) -> Array:
    jump: Array = np.maximum(_IMPULSE_JUMP, 4 * sigma)[:, None]
    return jump


def measure(voxels: Voxels) -> Noise:
    """Estimate from the second differences in the two finest axes, which cancel smooth signal."""
    probes = Probes(voxels, _PROBES)
    axes = [axis for axis in probes.axes if voxels.mask.shape[axis] > 2][:2]
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(axes))), np.intp)
    around, whole = probes.around(axes, steps)
    whole = probes.textured(around, whole)
    if not axes or whole.sum() < 16:
        return Noise(np.zeros(len(voxels.values)), 0)
    around, middle = around.compress(whole, axis=2), len(steps) // 2
    median = filters.median_of_rows(list(around.swapaxes(0, 1)))[:, None]
    departure = np.abs(around[:, middle] - median[:, 0])
    rough = np.median(departure, axis=1) / _MEDIAN_OF_ABS_NORMAL
    jump, beside = _impulse_jump(1.5 * rough), around
    for axis in set(probes.axes) - set(axes):
        across = probes.around([axis], np.array([[-1], [1]]))[0].compress(whole, axis=2)
        beside = np.concatenate([beside, across], axis=1)
    # Lines, corners and spots depart from the median too, but with two neighbours or more.
    direction = np.sign(around[:, middle, None] - median)
    alike = ((beside - median) * direction > departure[:, None] / 3).sum(axis=1) - 1
    # Fine anatomy has lone voxels too, but not amid uniform surroundings.
    uniform = (np.abs(beside - median) < jump[:, None] / 2).mean(axis=1) > 0.6
    lone = (departure > np.maximum(jump, _CLEAR_JUMP)) & (alike < 2) & uniform
    impulses = float(lone.any(axis=0).mean())
    if impulses >= _FEWEST_IMPULSES:
        # Most windows may hold an impulse, which spoils their second differences.
        low, high = probes.values.min(axis=1)[:, None], probes.values.max(axis=1)[:, None]
        saturated = (around[:, middle] <= low) | (around[:, middle] >= high)
        return Noise(
            rough.astype(np.float64),
            impulses,
            (low, high) if saturated[lone].mean() > 0.8 else None,
        )
    taps = np.where(steps == 0, -2, 1).prod(axis=1)
    residual = np.abs(np.einsum("ctn,t->cn", around, taps / np.linalg.norm(taps)))
    return Noise(np.median(residual, axis=1) / _MEDIAN_OF_ABS_NORMAL, 0)


def _dimensions(neighbourhood: Neighbourhood) -> int:
    return max(1, sum(neighbourhood.radii(1)))


def _passes(noise: Noise) -> int:
    return 0 if noise.level < _NEGLIGIBLE else 1 if noise.level < _HEAVY else 2


def denoise(voxels: Voxels, noise: Noise, smoothing: float) -> Job[Voxels]:
    """Replace impulses by the local median, then take the non-local mean."""
    if smoothing == 0:
        return voxels
    for _ in range(2 if noise.impulses else 0):
        yield Progress("Removing impulse noise")
        median = filters.local_median(voxels, 1)
        struck = np.abs(voxels.values - median) > _impulse_jump(noise.sigma)
        if noise.extremes is not None:
            struck &= (voxels.values <= noise.extremes[0]) | (voxels.values >= noise.extremes[1])
        if noise.impulses < _CROWDED:  # Impulses are still rare enough to lie alone.
            company = filters.local_mean(voxels.holding(struck.astype(np.float32)), 1)
            struck &= company * len(voxels.neighbourhood.window(1, centre=True)) < 2.5
        voxels = voxels.holding(np.where(struck, median, voxels.values))
    variance = noise.variance
    search = _SEARCH[_dimensions(voxels.neighbourhood)]
    for _ in range(_passes(noise)):
        yield Progress("Removing noise")
        strength = _STRENGTH * smoothing
        voxels = voxels.holding(filters.non_local_mean(voxels, variance, strength, search))
        variance /= 10
    return voxels


def denoising_reach(neighbourhood: Neighbourhood, noise: Noise) -> int:
    return (4 if noise.impulses else 0) + _passes(noise) * (
        int(_SEARCH[_dimensions(neighbourhood)]) + 1
    )


def vote_rounds(vote: Coupling) -> int:
    return math.ceil(2 * vote.powers[1])


def vote(
    neighbourhood: Neighbourhood, noise: Noise, centres: Array, smoothing: float
) -> tuple[Coupling | None, float]:
    """The neighbours' vote for noise that the non-local mean cannot master, and a cost floor.

    Smoothing values leaves a band of the middle class between a dark and a bright one; a vote
    on memberships does not.
    """
    gap = float(centre_gaps(centres).min())
    window = len(neighbourhood.window(1, centre=True))
    excess = np.sqrt(9 / window) * noise.level / np.sqrt(gap) + 4 * noise.impulses - 0.2
    power = min(smoothing * 20 * excess, 5)
    if power < 0.5:
        return None, 0
    shifts = neighbourhood.window(_VOTE_RADIUS if window <= 9 else 1, centre=True)
    return Coupling(sweep.MEMBERSHIP, shifts, averaged=True, powers=(1, power)), 0.1 * gap
