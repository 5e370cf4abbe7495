"""The model: fitting one to a frame, and labelling any box with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_fcm.analysis import cleanup
from napari_fcm.analysis.preparation import Preparation, keeps_units
from napari_fcm.core import fitting
from napari_fcm.core.checks import check_channels
from napari_fcm.core.conditioning import exposure
from napari_fcm.core.distances import centre_gaps
from napari_fcm.core.errors import InputError
from napari_fcm.core.fit import Fit
from napari_fcm.core.fitting import Cache
from napari_fcm.core.lessons import Borders, Lesson
from napari_fcm.core.methods import Terms, blend
from napari_fcm.core.settings import Settings
from napari_fcm.core.teaching import borders_of, teach, with_borders
from napari_fcm.core.threads import voxel_by_voxel
from napari_fcm.core.tiling import Block, Box
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import Voxels, pack, sample_ranks
from napari_fcm.pipeline.corrections import clean, dense
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.samples import NOTHING_TO_SEGMENT, TYPICAL, typical_of
from napari_fcm.pipeline.volume import Volume

# The scaled values of some voxels, their labels, and their costs if the atlas guides the fit.
Examples = tuple[Array, Array, Array | None]
_MERGED = 0.01  # of the image's range


def _cached(volume: Volume, terms: Terms, where: Voxels, fit: Fit) -> Cache:
    if volume.guide is None:
        return Cache(terms, where)
    costs = volume.guide.costs(
        where.holding(blend(terms)), volume.positions, fit.conditioning.scaling
    )
    return Cache(terms, where, costs)


def _follows_exposure(settings: Settings) -> bool:
    """CT values are calibrated, and local contrast scales each image by itself."""
    return settings.preset != "ct" and not settings.local_contrast


def _centres(borders: Borders, fit: Fit, typical: Array) -> Array:
    """The taught centres, at this image's exposure."""
    centres, settings = np.array(borders.centres), fit.settings
    check_channels(len(borders.histogram), len(typical))
    if centres.shape != fit.classes.centres.shape:
        raise InputError("The borders were taught with another preparation. Teach them again.")
    if not (_follows_exposure(settings) and keeps_units(settings)):
        return centres
    gain, offset = exposure.matched(borders.histogram, typical)
    return np.asarray(gain * centres + offset)


@dataclass(frozen=True)
class Model:
    """A fit with the steps before it. It is small enough to keep, or to send to a worker."""

    preparation: Preparation
    fit: Fit
    source_sample: Array  # the image's own values at the fit's sample, if they differ
    typical: Array  # the image's own values at a few voxels, which tell its exposure

    @property
    def settings(self) -> Settings:
        return self.fit.settings

    def with_settings(self, settings: Settings) -> Model:
        return replace(self, fit=self.fit.with_settings(settings))

    @property
    def n_rows(self) -> int:
        return self.settings.n_classes

    @property
    def objectives(self) -> tuple[float, ...]:
        return self.fit.objectives

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def warnings(self) -> list[str]:
        gaps = centre_gaps(self.fit.classes.centres)
        close = (np.flatnonzero(gaps < min(_MERGED, 0.1 / len(gaps)) ** 2) + 1).tolist()
        listed = ", ".join(map(str, close))
        return [f"The centres of classes {listed} merged. Try fewer."] * bool(close)

    @property
    def lesson(self) -> Lesson:
        return Lesson(borders=borders_of(self.fit, exposure.histogram_of(self.typical)))

    def set_to(self, inputs: Inputs) -> Callable[[Volume], Job[tuple[Model, Cache]]]:
        """What gives the model for each frame of another image."""
        check_channels(len(self.typical), len(inputs.channels))
        found = exposure.SAME
        if inputs.heads is None and _follows_exposure(self.settings):
            histogram = exposure.histogram_of(self.typical)
            found = exposure.matched(histogram, typical_of(inputs).values)
        return partial(self.on, exposed=found)

    @property
    def prepared_centres(self) -> Array:
        return self.fit.conditioning.scaling.to_image(self.fit.classes.centres)

    @property
    def centres(self) -> Array:
        """In the image's units. Where preparation changed those, each class's weighted mean."""
        if keeps_units(self.settings):
            return self.prepared_centres
        weights = self.fit.pointwise(self.fit.sample).astype(float) ** 2 + 1e-30
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("kn,cn->kc", shares, self.source_sample))

    def with_halo(
        self, volume: Volume, box: Sequence[slice], most: int = 1000
    ) -> tuple[Volume, Box]:
        """The part of a volume that a box's labels depend on, and the box within that part.

        `most` trades exactness for speed, for methods that reach far.
        """
        neighbourhood = volume.neighbourhood
        reach = self.preparation.reach + (volume.guide.reach if volume.guide else 0)
        reach += sum(map(cleanup.reach, self.settings.cleanup))
        halo = np.minimum(self.fit.halo(neighbourhood), most) + reach * np.isfinite(
            neighbourhood.steps
        )
        block = Block.around(box, halo.tolist())
        return volume.part(block.with_halo), block.within

    def on(
        self, volume: Volume, *, exposed: tuple[Array, Array] | None = None
    ) -> Job[tuple[Model, Cache]]:
        """The model and its cache for a part of the fitted image, or for another image that is
        `exposed` by a gain and an offset, and whose noise and bias are its own."""
        raw, fit, another_image = volume.voxels(), self.fit, exposed is not None
        if not raw.count:
            return self, Cache(
                [], raw, memberships=np.empty((self.settings.n_classes, 0), np.float32)
            )
        if exposed is not None and (exposed[0] != 1).any():
            gain, offset = (each[:, None] for each in exposed)
            raw = raw.holding(voxel_by_voxel(lambda rows: (rows - offset) / gain, raw.values))
        preparation = replace(self.preparation, contrasts=()) if another_image else self.preparation
        raw = preparation.run(raw, volume.positions)[1]
        guide, scaling = volume.guide, fit.conditioning.scaling
        if guide is not None:  # Each head has centres of its own.
            centres = scaling.to_scaled(guide.centres)
            fit = replace(fit, classes=replace(fit.classes, centres=centres, metric=None))
        if another_image:
            conditioning, terms = yield from fitting.condition(
                raw, volume.positions, self.settings, guide, scaling
            )
            fit = replace(fit, conditioning=conditioning)
        else:
            terms = yield from fit.conditioning.terms(raw, volume.positions, guide)
        return replace(self, fit=fit), _cached(volume, terms, raw, fit)

    def packed_memberships(self, cache: Cache) -> Job[Array]:
        if cache.memberships is None:
            cache.memberships = yield from self.fit.memberships(
                cache.terms, cache.where, cache.costs
            )
        return cache.memberships

    def label(
        self, volume: Volume, box: Box | None = None, cache: Cache | None = None
    ) -> Job[tuple[Array, Array]]:
        """The labels and memberships of a volume, or of a box whose halo is the rest of it.

        A `cache` that came with this model for this volume saves time, and is used up.
        """
        model = self
        if cache is None:
            model, cache = yield from self.on(volume)
        u, mask = (yield from model.packed_memberships(cache)), cache.where.mask
        cache.clear()  # Its filtered images need not add to the peak memory.
        yield Progress("Cleaning up" if self.settings.cleanup else "Labelling")
        labels, memberships = dense(u, mask, self.settings)
        clean(labels, memberships, self.settings, volume.neighbourhood, box)
        return (labels, memberships) if box is None else (labels[box], memberships[:, *box])

    def examples_in(self, cache: Cache, examples: Array) -> list[Examples]:
        """What 3D `examples` mark. Hand-drawn classes, above the class count, teach nothing."""
        marks = pack([examples], cache.where.mask)[0]
        marked = np.flatnonzero((marks > 0) & (marks <= self.settings.n_classes))
        if not len(marked):
            return []
        values = blend([(weight, term[:, marked]) for weight, term in cache.terms])
        costs = None if cache.costs is None else cache.costs[:, marked]
        return [(values, marks[marked].astype(np.intp), costs)]

    def taught(self, examples: Sequence[Examples]) -> Model:
        if not examples:
            return self
        values, labels, costs = zip(*examples, strict=True)
        all_costs = None if costs[0] is None else np.hstack(costs)
        return replace(self, fit=teach(self.fit, np.hstack(values), np.hstack(labels), all_costs))


def fit_model(
    volume: Volume, settings: Settings, examples: Array | None = None
) -> Job[tuple[Model, Cache]]:
    """Fit one volume, and learn from its 3D `examples`."""
    yield Progress("Reading the image")
    raw = volume.voxels()
    if not raw.count:
        raise InputError(NOTHING_TO_SEGMENT)
    typical = raw.values[:, sample_ranks(raw.count, TYPICAL)]
    preparation, prepared = Preparation(settings).run(raw, volume.positions)
    if preparation.found_nothing:  # The classes stand where objects would have put them.
        levels = np.arange(raw.count) * settings.n_classes // raw.count / (settings.n_classes - 1)
        prepared = prepared.holding(np.tile(levels, (len(prepared.values), 1)))
    job = fitting.fit(prepared, volume.positions, settings, volume.guide)
    # Only a change of units needs the image's own values again; otherwise free them early.
    source = np.empty((len(raw.values), 0)) if keeps_units(settings) else raw.values
    del raw, prepared
    fit, plain, sampled = yield from job
    own = fit.classes
    if borders := settings.borders:
        fit = with_borders(fit, borders, None if volume.guide else _centres(borders, fit, typical))
    model = Model(preparation, fit, source[:, sampled] if source.size else source, typical)
    if preparation.found_nothing:
        return (yield from model.on(volume))
    cache = _cached(volume, plain.terms, plain.where, fit)
    if examples is not None:
        model = model.taught(model.examples_in(cache, examples))
    if model.fit.balanced is own:
        cache.memberships = plain.memberships
    return model, cache
