"""Fitting one frame, and labelling it or any other volume with that fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.analysis.preparation import Preparation, keeps_units
from napari_fcm.core import fitting
from napari_fcm.core.errors import InputError
from napari_fcm.core.layout import Voxels, pack
from napari_fcm.core.methods import Terms, blend
from napari_fcm.core.model import Model
from napari_fcm.core.settings import Settings
from napari_fcm.core.teaching import teach
from napari_fcm.core.tiling import Block
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.pipeline.volume import Volume


def _costs(volume: Volume, terms: Terms, where: Voxels, model: Model) -> Array | None:
    if volume.guide is None:
        return None
    scaling = model.conditioning.scaling
    return volume.guide.costs(where.holding(blend(terms)), volume.positions, scaling)


@dataclass(frozen=True)
class Labelled:
    """Packed memberships, the 3D mask that says where they lie, and the fit that gave them."""

    segmenter: "Segmenter"
    u: Array
    mask: Array


@dataclass(frozen=True)
class Segmenter:
    """A whole fit, small enough to keep or to send to a worker."""

    preparation: Preparation
    model: Model
    objectives: tuple[float, ...]
    converged: bool
    source_sample: Array  # the image's own values at the model's sample, if they differ

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def with_settings(self, settings: Settings) -> "Segmenter":
        return replace(self, model=self.model.with_settings(settings))

    @property
    def prepared_centres(self) -> Array:
        return self.model.conditioning.scaling.to_image(self.model.classes.centres)

    @property
    def centres(self) -> Array:
        """In the image's units. Where preparation changed those, each class's weighted mean."""
        if keeps_units(self.settings):
            return self.prepared_centres
        weights = self.model.pointwise(self.model.sample).astype(float) ** 2 + 1e-30
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("kn,cn->kc", shares, self.source_sample))

    def with_halo(
        self, volume: Volume, box: Sequence[slice], most: int = 1000
    ) -> tuple[Volume, tuple[slice, ...]]:
        """The part of a volume that a box's memberships depend on, and the box within that part.

        `most` trades exactness for speed, for methods that reach far.
        """
        grid = volume.neighbourhood
        halo = np.add(
            np.minimum(self.model.halo(grid), most),
            (self.preparation.reach + (volume.guide.reach if volume.guide else 0))
            * np.isfinite(grid.steps),
        )
        block = Block.around(box, halo.tolist())
        return volume.part(block.with_halo), block.within

    def label(self, volume: Volume, *, another_image: bool = False) -> Job[Labelled]:
        """Label a part of the fitted image, or another image, whose noise and bias are its own."""
        raw, model = volume.voxels(), self.model
        if not raw.count:
            return Labelled(self, np.empty((self.settings.n_classes, 0), np.float32), raw.mask)
        if len(raw.values) != len(self.source_sample):
            raise InputError(
                f"The fit has {len(self.source_sample)} channel(s), and the image "
                f"{len(raw.values)}."
            )
        preparation = replace(self.preparation, contrasts=()) if another_image else self.preparation
        raw = preparation.run(raw, volume.positions)[1]
        guide, scaling = volume.guide, model.conditioning.scaling
        if guide is not None:  # Each head has centres of its own.
            centres = scaling.to_scaled(guide.centres)
            model = replace(model, classes=replace(model.classes, centres=centres, metric=None))
        if another_image:
            conditioning, terms = yield from fitting.condition(
                raw, volume.positions, self.settings, guide, scaling
            )
            model = replace(model, conditioning=conditioning)
        else:
            terms = yield from model.conditioning.terms(raw, volume.positions, guide)
        u = yield from model.memberships(terms, raw, _costs(volume, terms, raw, model))
        return Labelled(replace(self, model=model), u, raw.mask)


@dataclass(frozen=True)
class Fitted:
    """A fit that still holds its filtered image, so that teaching and labelling are quick."""

    segmenter: Segmenter
    fit: fitting.Fit
    costs: Array | None  # of each class at each voxel, if the atlas guides the fit

    def taught(self, examples: Array | None) -> Segmenter:
        """Learn from 3D `examples`. Labels above the class count are hand-drawn: no teaching."""
        if examples is None:
            return self.segmenter
        marks = pack([examples], self.fit.where.mask)[0]
        marked = np.flatnonzero((marks > 0) & (marks <= self.segmenter.settings.n_classes))
        values = blend([(weight, term[:, marked]) for weight, term in self.fit.terms])
        costs = None if self.costs is None else self.costs[:, marked]
        model = teach(self.segmenter.model, values, marks[marked].astype(np.intp), costs)
        return replace(self.segmenter, model=model)

    def label(self, segmenter: Segmenter) -> Job[Labelled]:
        fit, u = self.fit, self.fit.memberships
        if u is None or segmenter.model.balanced is not fit.model.classes:
            u = yield from segmenter.model.memberships(fit.terms, fit.where, self.costs)
        return Labelled(segmenter, u, fit.where.mask)


def fit_volume(volume: Volume, settings: Settings) -> Job[Fitted]:
    yield Progress("Reading the image")
    raw = volume.voxels()
    if not raw.count:
        raise InputError(
            "There is nothing to segment: the mask is empty, or no voxel in it is finite. "
            "Paint a mask, or choose none."
        )
    preparation, prepared = Preparation(settings).run(raw, volume.positions)
    job = fitting.fit(prepared, volume.positions, settings, volume.guide)
    # Only a change of units needs the image's own values again; otherwise free them early.
    source = np.empty((len(raw.values), 0)) if keeps_units(settings) else raw.values
    del raw, prepared
    fit = yield from job
    source = source[:, fit.sampled] if source.size else source
    segmenter = Segmenter(preparation, fit.model, fit.objectives, fit.converged, source)
    return Fitted(segmenter, fit, _costs(volume, fit.terms, fit.where, fit.model))
