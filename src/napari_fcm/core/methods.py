"""The methods. Each is a declaration of its parts; the one solver runs them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from napari_fcm.core import filters
from napari_fcm.core.conditioning import noise
from napari_fcm.core.coupling import Coupling
from napari_fcm.core.kernels import sweep
from napari_fcm.core.types import Array, Job
from napari_fcm.core.voxels import Neighbourhood, Voxels

# Packed images, each with its weight in the cost.
Terms = list[tuple[float, Array]]


class Parameters(Protocol):
    """The settings that the parts of methods read. `Settings` declares them."""

    @property
    def alpha(self) -> float: ...
    @property
    def radius(self) -> int: ...
    @property
    def p(self) -> float: ...
    @property
    def q(self) -> float: ...
    @property
    def bright_rim(self) -> bool: ...


def _raw(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, voxels.values)]


@dataclass(frozen=True)
class Method:
    source: str
    parameters: tuple[str, ...] = ()
    terms: Callable[[Voxels, Parameters], Terms] = _raw
    # The last argument is the noise's variance.
    coupling: Callable[[Neighbourhood, Parameters, float], Coupling] | None = None
    finish: Callable[[Voxels, Parameters], Array] | None = None
    # Runs before the bias field is removed. The last argument is the `smoothing` setting.
    denoise: Callable[[Voxels, noise.Noise, float], Job[Voxels]] | None = None
    # A coupling for labelling only, with a cost floor. It is chosen once the centres are known.
    vote: (
        Callable[[Neighbourhood, noise.Noise, Array, float], tuple[Coupling | None, float]] | None
    ) = None
    sample_only: bool = False  # The centres come from a sample, with no pass over the image.
    bounded: bool = False  # A voxel beyond the outermost centre is sure, where FCM would doubt it.
    summary: str = ""  # for a paper, where no source describes the method
    # How far, in window radii, a voxel can measurably affect another: the halo of a block.
    reach: int = 1
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def gaussian_kernel(self) -> bool:
        return "sigma" in self.parameters


def _rim_lifted(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, filters.with_lifted_rim(voxels) if settings.bright_rim else voxels.values)]


def _with_mean(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, voxels.values), (settings.alpha, filters.local_mean(voxels, settings.radius))]


def _with_median(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, voxels.values), (settings.alpha, filters.local_median(voxels, settings.radius))]


def blend(terms: Terms) -> Array:
    """The one image whose nearest centre has the lowest Euclidean cost."""
    if len(terms) == 1:
        return terms[0][1]
    total = sum(weight for weight, _ in terms)
    return np.asarray(sum(np.float32(weight / total) * values for weight, values in terms))


def _blended_with_mean(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, blend(_with_mean(voxels, settings)))]


def _similarity_mean(voxels: Voxels, settings: Parameters) -> Terms:
    return [(1, filters.similarity_mean(voxels, settings.radius))]


def _reconstructed(voxels: Voxels, settings: Parameters) -> Terms:
    opened = filters.open_by_reconstruction(voxels, settings.radius)
    return [(1, -filters.open_by_reconstruction(voxels.holding(-opened), settings.radius))]


def _median_memberships(memberships: Voxels, settings: Parameters) -> Array:
    medians = filters.local_median(memberships, settings.radius)
    # Where no class holds half the window, every median can be 0.
    undecided = medians.sum(axis=0) < 1e-20
    medians[:, undecided] = memberships.values[:, undecided]
    medians /= medians.sum(axis=0)
    return medians


def _mean_cost(neighbourhood: Neighbourhood, settings: Parameters, variance: float) -> Coupling:
    shifts = neighbourhood.window(settings.radius, centre=False)
    return Coupling(sweep.COST, shifts, settings.alpha, averaged=True)


def _doubted_cost(neighbourhood: Neighbourhood, settings: Parameters, variance: float) -> Coupling:
    shifts = neighbourhood.window(settings.radius, centre=False)
    return Coupling(sweep.DOUBTED_COST, shifts, 1 / (1 + neighbourhood.lengths(shifts)))


def _window_vote(neighbourhood: Neighbourhood, settings: Parameters, variance: float) -> Coupling:
    shifts = neighbourhood.window(settings.radius, centre=True)
    return Coupling(sweep.OWN_MEMBERSHIP, shifts, averaged=True, powers=(settings.p, settings.q))


def _rivals_penalty(
    neighbourhood: Neighbourhood, settings: Parameters, variance: float
) -> Coupling:
    shifts = neighbourhood.window(1, centre=False)
    faces = shifts[np.abs(shifts).sum(axis=1) == 1]
    return Coupling(sweep.RIVAL_WEIGHT, faces, settings.alpha * variance, in_turns=True)


_CHEN = "Chen and Zhang 2004"
_WINDOW = ("alpha", "radius")
_KERNEL = (*_WINDOW, "sigma")
# Memberships that depend on each other creep on in a few voxels long after the labels settle.
_LOOSE = {"tol": 1e-3}

METHODS: dict[str, Method] = {
    "adaptive": Method(
        "napari-fcm",
        ("smoothing", "mixed", "bright_rim"),
        _rim_lifted,
        denoise=noise.denoise,
        vote=noise.vote,
        sample_only=True,
        bounded=True,
        summary=(
            "The method estimates the noise and removes it with a non-local mean (Buades et al. "
            "2005) before fuzzy c-means (Bezdek 1981)."
        ),
        reach=0,
        defaults={"scale_channels": True},
    ),
    "fcm": Method("Bezdek 1981", reach=0),
    "fcm_s": Method("Ahmed et al. 2002", _WINDOW, coupling=_mean_cost, defaults=_LOOSE),
    "fcm_s1": Method(_CHEN, _WINDOW, _with_mean),
    "fcm_s2": Method(_CHEN, _WINDOW, _with_median),
    "lfcm": Method(_CHEN, _WINDOW, _with_mean, defaults={"alpha": 0.6, "max_iter": 100}),
    "kfcm": Method(_CHEN, ("sigma",), reach=0),
    "kfcm_s": Method(_CHEN, _KERNEL, coupling=_mean_cost, defaults=_LOOSE),
    "kfcm_s1": Method(_CHEN, _KERNEL, _with_mean),
    "kfcm_s2": Method(_CHEN, _KERNEL, _with_median),
    "flicm": Method(
        "Krinidis and Chatzis 2010", ("radius",), coupling=_doubted_cost, reach=12, defaults=_LOOSE
    ),
    "sfcm": Method(
        "Chuang et al. 2006",
        ("radius", "p", "q"),
        coupling=_window_vote,
        defaults={"radius": 2, **_LOOSE},
    ),
    "rfcm": Method("Pham 2001", ("alpha",), coupling=_rivals_penalty, reach=12, defaults=_LOOSE),
    "enfcm": Method("Szilágyi et al. 2003", _WINDOW, _blended_with_mean),
    "fgfcm": Method("Cai et al. 2007", ("radius",), _similarity_mean),
    "frfcm": Method(
        "Lei et al. 2018", ("radius",), _reconstructed, finish=_median_memberships, reach=24
    ),
}
