"""From packed voxels to a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core import bias, noise, starts
from napari_fcm.core.errors import InputError
from napari_fcm.core.guide import Guide
from napari_fcm.core.layout import Voxels, sample_ranks
from napari_fcm.core.methods import METHODS, Terms, blend
from napari_fcm.core.model import Conditioning, Model
from napari_fcm.core.polynomial import Positions
from napari_fcm.core.probes import Probes
from napari_fcm.core.purity import PureSample
from napari_fcm.core.scaling import FARTHEST, Scaling
from napari_fcm.core.settings import Settings
from napari_fcm.core.solver import Outcome, Update, iterate, weighted_means
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.types import Array, Job, Progress, finish

SAMPLE = 1 << 15
_PROBES = 1 << 16


@dataclass(frozen=True)
class Fit:
    model: Model
    terms: Terms
    where: Voxels  # holds no values
    sampled: Array  # the packed positions of the model's sample
    objectives: tuple[float, ...]  # one per iteration, in the image's units
    converged: bool
    memberships: Array | None  # packed, if the last iteration left them for every voxel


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
) -> Job[tuple[Outcome, Sweeper]]:
    best: tuple[Outcome, Sweeper] | None = None
    for classes in candidates:
        sweeper = new_sweeper()
        outcome = yield from iterate(sweeper, classes, settings, update, stage)
        if best is None or outcome.objectives[-1] < best[0].objectives[-1]:
            best = outcome, sweeper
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
    outcome = finish(
        iterate(sample, replace(start, centres=start.centres + pull), finer, pulled, "")
    )
    return outcome.classes if outcome.converged else replace(start, centres=start.centres + pull)


def fit(raw: Voxels, positions: Positions, settings: Settings, guide: Guide | None) -> Job[Fit]:
    """Fit the classes. A large image converges on a sample first, and then needs few passes."""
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
        model = Model(conditioning, classes, sample)
        return Fit(model, terms, where, ranks, (objective,), True, None)
    if settings.uses("mixed") or settings.order == "csf-first":
        probes = Probes(where.holding(terms[0][1]), _PROBES)
        settings = starts.oriented(settings, probes)
        update = PureSample.of(probes).update if settings.uses("mixed") else update
        del probes
    candidates = _starts(sample, conditioning.scaling, settings)
    sampled_first = count > SAMPLE and isinstance(settings.init, str)
    if method.sample_only or sampled_first:
        outcome, sample_sweeper = yield from _best(
            lambda: conditioning.sweeper(few), candidates, settings, update, "Fitting a sample"
        )
    u = None
    if not method.sample_only:
        if not sampled_first:
            outcome, sweeper = yield from _best(
                lambda: conditioning.sweeper(terms, where), candidates, settings, update, "Fitting"
            )
        else:
            sweeper, start = conditioning.sweeper(terms, where), outcome.classes
            if method.coupling is None and outcome.converged:
                start = _without_sampling_error(start, sweeper, sample_sweeper, settings)
            outcome = yield from iterate(sweeper, start, settings, update, "Fitting")
        u, factor = sweeper.take_memberships(), 1

    order = starts.label_order(outcome.classes.centres, settings)
    if u is not None:
        _reorder_rows(u, order)
    return Fit(
        Model(conditioning, outcome.classes.reordered(order), sample),
        terms,
        where,
        ranks,
        tuple(objective * (factor * unit) for objective in outcome.objectives),
        outcome.converged,
        None if u is None else conditioning.finished(u, where),
    )


def _reorder_rows(rows: Array, order: Array) -> None:
    moved = np.flatnonzero(order != np.arange(len(order)))
    rows[moved] = rows[order[moved]]
