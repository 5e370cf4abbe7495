"""From packed voxels to a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core import starts
from napari_fcm.core.conditioning import bias, noise
from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.conditioning.scaling import FARTHEST, Scaling
from napari_fcm.core.errors import InputError
from napari_fcm.core.fit import Conditioning, Fit
from napari_fcm.core.guide import Guide
from napari_fcm.core.methods import METHODS, Terms, blend
from napari_fcm.core.probes import Probes
from napari_fcm.core.purity import PureSample
from napari_fcm.core.settings import Settings
from napari_fcm.core.solver import Update, iterate, weighted_means
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.core.voxels import Voxels, sample_ranks

SAMPLE = 1 << 15
_PROBES = 1 << 16


@dataclass
class Cache:
    """What was computed on one volume, kept only so that the next step need not do it again."""

    terms: Terms
    where: Voxels  # only its mask counts
    costs: Array | None = None  # of each class at each voxel, if there is a guide
    memberships: Array | None = None  # packed

    def clear(self) -> None:
        self.terms, self.costs, self.memberships = [], None, None


def _sample_ranks(values: Array, n_classes: int) -> Array:
    """A sample with at least as many distinct values as classes."""
    ranks = sample_ranks(values.shape[1], SAMPLE)
    if len(np.unique(values[0, ranks])) >= n_classes:
        return ranks
    if len(values) > 1 and np.unique(values[:, ranks], axis=1).shape[1] >= n_classes:
        return ranks
    codes = np.zeros(values.shape[1], np.int64)
    for channel in values:
        levels, level = np.unique(channel, return_inverse=True)
        _, firsts, codes = np.unique(
            codes * len(levels) + level, return_index=True, return_inverse=True
        )
    if len(firsts) == 1:
        raise InputError(
            f"The image is constant ({values[0, 0]:g}) inside the mask, so it has no classes. "
            "Choose another image or mask."
        )
    if len(firsts) < n_classes:
        raise InputError(
            f"The image has only {len(firsts)} distinct values inside the mask, too few for "
            f"{n_classes} classes. Ask for {len(firsts)} or fewer."
        )
    return np.union1d(ranks, firsts[sample_ranks(len(firsts), SAMPLE)])


def condition(
    raw: Voxels,
    positions: Positions,
    settings: Settings,
    guide: Guide | None,
    scaling: Scaling | None = None,
) -> Job[tuple[Conditioning, Terms]]:
    """Measure the scale, noise and bias field, and compute the method's terms."""
    method, rescale = METHODS[settings.method], False
    if scaling is None:
        scaling = Scaling.measure(raw.values)
        extra_features = settings.edges or settings.texture != "none"
        rescale = len(raw.values) > 1 and (settings.scale_channels or extra_features)
    if rescale:
        scaling = scaling.equalised(np.zeros(len(raw.values)))
    voxels = raw.holding(scaling.scaled(raw.values))
    found = noise.Noise(np.zeros(len(raw.values)), 0)
    if rescale or settings.bias or method.denoise or method.coupling:
        found = noise.measure(voxels)
    if rescale:
        plain, scaling = scaling, scaling.equalised(found.sigma)
        voxels = raw.holding(scaling.scaled(raw.values))
        again = noise.measure(voxels) if found.impulses else found
        found = replace(again, sigma=found.sigma * plain.scale / scaling.scale)
    conditioning = Conditioning(settings, scaling, found)
    if method.denoise:
        voxels = yield from method.denoise(voxels, found, settings.smoothing)
    if settings.bias and guide is None:
        clean = voxels if method.denoise else (yield from noise.denoise(voxels, found, 1))
        field = yield from bias.fit(
            Probes(clean, _PROBES), raw.mask, positions, scaling.zero, settings
        )
        conditioning = replace(conditioning, field=field)
    yield Progress("Filtering")
    return conditioning, conditioning.corrected_terms(voxels, positions, guide)


def _starts(sample: Array, scaling: Scaling, settings: Settings) -> list[Classes]:
    channels = len(sample)
    if isinstance(settings.init, str):
        centres = starts.searched(sample, settings)
    elif any(len(centre) != channels for centre in settings.init):
        raise InputError(f"Each centre in init needs {channels} values, one per channel.")
    else:
        centres = [scaling.to_scaled(np.array(settings.init)).clip(-FARTHEST, FARTHEST)]
    metric = None
    if settings.distance == "mahalanobis" and channels > 1:
        metric = np.tile(np.eye(channels), (settings.n_classes, 1, 1))
    return [Classes(each, metric) for each in centres]


def _best(
    new_sweeper: Callable[[], Sweeper],
    candidates: list[Classes],
    settings: Settings,
    update: Update,
    stage: str,
) -> Job[tuple[Classes, tuple[float, ...], bool, Sweeper]]:
    """What `iterate` gives for the start that ends lowest, and its sweeper."""
    best: tuple[Classes, tuple[float, ...], bool, Sweeper] | None = None
    for start in candidates:
        sweeper = new_sweeper()
        classes, objectives, converged = yield from iterate(sweeper, start, settings, update, stage)
        if best is None or objectives[-1] < best[1][-1]:
            best = classes, objectives, converged, sweeper
    assert best is not None
    return best


def _without_sampling_error(
    start: Classes, whole: Sweeper, sample: Sweeper, settings: Settings
) -> Classes:
    """Measure in one pass how the whole image pulls away from the sample's centres, and converge
    on the sample again with that pull added. It saves most of the passes that would follow."""
    pull = weighted_means(start, whole.step(start)[2]).centres - start.centres

    def pulled(classes: Classes, sums: Array) -> Classes:
        moved = weighted_means(classes, sums)
        return replace(moved, centres=moved.centres + pull)

    finer = settings.model_copy(update={"tol": settings.tol / 2})
    start = replace(start, centres=start.centres + pull)
    classes, _, converged = finish(iterate(sample, start, finer, pulled, ""))
    return classes if converged else start


def fit(
    raw: Voxels, positions: Positions, settings: Settings, guide: Guide | None
) -> Job[tuple[Fit, Cache, Array]]:
    """Fit the classes. A large image converges on a sample first, and then needs few passes.

    The array gives the packed positions of the fit's sample.
    """
    ranks = _sample_ranks(raw.values, settings.n_classes)
    conditioning, terms = yield from condition(raw, positions, settings, guide)
    count, where = raw.count, raw.holding(np.empty((0, 0), np.float32))
    del raw
    method = conditioning.method
    update: Update = weighted_means
    few: Terms = [(weight, values.take(ranks, axis=1)) for weight, values in terms]
    sample, factor = blend(few), count / len(ranks)
    unit = 1 if method.gaussian_kernel else float(conditioning.scaling.scale[0]) ** 2
    if guide is not None:
        classes = Classes(conditioning.scaling.to_scaled(guide.centres))
        objective = conditioning.sweeper(few).step(classes)[1] * factor * unit
        return Fit(conditioning, classes, sample, (objective,), True), Cache(terms, where), ranks
    if settings.uses("mixed") or settings.order == "csf-first":
        probes = Probes(where.holding(terms[0][1]), _PROBES)
        settings = starts.oriented(settings, probes)
        update = PureSample.of(probes).update if settings.uses("mixed") else update
        del probes
    candidates = _starts(sample, conditioning.scaling, settings)
    sampled_first = count > SAMPLE and isinstance(settings.init, str)
    if method.sample_only or sampled_first:
        classes, objectives, converged, sample_sweeper = yield from _best(
            lambda: conditioning.sweeper(few), candidates, settings, update, "Fitting a sample"
        )
    u = None
    if not method.sample_only:
        if not sampled_first:
            classes, objectives, converged, sweeper = yield from _best(
                lambda: conditioning.sweeper(terms, where), candidates, settings, update, "Fitting"
            )
        else:
            sweeper, start = conditioning.sweeper(terms, where), classes
            if method.coupling is None and converged:
                start = _without_sampling_error(start, sweeper, sample_sweeper, settings)
            classes, objectives, converged = yield from iterate(
                sweeper, start, settings, update, "Fitting"
            )
        u, factor = sweeper.take_memberships(), 1

    order = starts.label_order(classes.centres, settings)
    if u is not None:
        _reorder_rows(u, order)
    objectives = tuple(objective * (factor * unit) for objective in objectives)
    cache = Cache(terms, where, None, None if u is None else conditioning.finished(u, where))
    return Fit(conditioning, classes.reordered(order), sample, objectives, converged), cache, ranks


def _reorder_rows(rows: Array, order: Array) -> None:
    moved = np.flatnonzero(order != np.arange(len(order)))
    rows[moved] = rows[order[moved]]
