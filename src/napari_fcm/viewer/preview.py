"""Labels for the slice in view, from the best model at hand."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, Job
from napari_fcm.editing.base import Base
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import FIT_VOXELS, PATCH, fit_sample, is_oversized, ready
from napari_fcm.pipeline.corrections import keep_painted
from napari_fcm.pipeline.frames import fit_pooled, frame_model
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import AnyModel
from napari_fcm.pipeline.learning import teaches_looks
from napari_fcm.pipeline.model import Model
from napari_fcm.pipeline.recipe import Only, Recipe, key_of, slice_job
from napari_fcm.pipeline.segment import announced

_QUICK_VOXELS, _QUICK_PATCH = 100_000, 14
_HALO = 3
# What moves the centres only a little, so that the old ones serve until a refit is done.
_MILD = (
    "method", "m", "alpha", "radius", "sigma", "p", "q", "smoothing", "mixed", "bright_rim",
    "init", "n_init", "seed", "stop", "tol", "max_iter", "scale_channels", "examples",
)  # fmt: skip


def _same_mask(first: Any | None, second: Any | None) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first is second or np.array_equal(first, second)
    # Dask names an array after how it was made.
    return len({(type(each), getattr(each, "name", None)) for each in (first, second)}) == 1


def _is_learned(recipe: Recipe) -> bool:
    return teaches_looks(recipe.settings, recipe.examples.values())


@dataclass(frozen=True, eq=False)
class _Cached:
    scan: Scan
    recipe: Recipe
    inputs: Inputs
    model: AnyModel
    exact: bool

    def serves(self, scan: Scan, recipe: Recipe) -> bool:
        shapes = [
            (each.choices, each.channels.shape, len(each.extras)) for each in (scan, self.scan)
        ]
        masks = (_same_mask(each, recipe.mask) for each in (self.recipe.mask, self.inputs.mask))
        mild = () if _is_learned(recipe) or not isinstance(self.model, Model) else _MILD
        return shapes[0] == shapes[1] and self.recipe.fits_like(recipe, mild) and any(masks)


class Preview:
    def __init__(self) -> None:
        self._cached: _Cached | None = None
        self._served: tuple[Any, _Cached] | None = None  # Scrolling asks for the same again.

    def _inputs(self, scan: Scan, recipe: Recipe) -> Job[tuple[Inputs, bool]]:
        """And whether they are done in blocks."""
        inputs = recipe.passes[-1].framed(scan.inputs(recipe.mask))
        settings, old = recipe.settings, self._cached
        large = is_oversized(inputs, settings)
        if old and old.recipe.mask is None and recipe.mask is None:
            finders = {(each.auto_mask, each.atlas) for each in (settings, old.recipe.settings)}
            inputs = replace(inputs, mask=old.inputs.mask) if len(finders) == 1 else inputs
        return (yield from ready(inputs, settings, in_blocks=large)), large

    def refit(self, scan: Scan, recipe: Recipe) -> Job[None]:
        """Find the model that a run would."""
        (inputs, large), examples = (yield from self._inputs(scan, recipe)), recipe.examples
        if large or _is_learned(recipe):
            model = yield from fit_sample(
                inputs, recipe.settings, examples, FIT_VOXELS // len(inputs.channels), PATCH
            )
        else:
            model = yield from fit_pooled(
                inputs, recipe.settings, examples.dense(inputs.shape) if examples else None
            )
        self._cached = _Cached(scan, recipe, inputs, model, exact=True)

    def _serving(self, scan: Scan, recipe: Recipe, base: Base) -> Job[_Cached]:
        known = [self._cached] if self._cached else []
        if (
            base.recipe
            and base.result
            and (result := base.result.known)
            and not base.recipe.passes[-1].only
        ):
            known.append(_Cached(base.image, base.recipe, result.inputs, result.model, exact=True))
        if serving := [each for each in known if each.serves(scan, recipe)]:
            exact = [each for each in serving if each.exact and each.recipe.fits_like(recipe)]
            return exact[0] if exact else replace(serving[0], exact=False)
        if _is_learned(recipe) and not recipe.passes[-1].only:
            yield from announced(self.refit(scan, recipe))
            assert self._cached is not None
            return self._cached
        inputs, settings = (yield from self._inputs(scan, recipe))[0], recipe.settings
        loose = settings.model_copy(update={"tol": max(settings.tol, 3e-3), "max_iter": 20})
        model = yield from announced(
            fit_sample(inputs, loose, Edits(), _QUICK_VOXELS, _QUICK_PATCH)
        )
        self._cached = _Cached(scan, recipe, inputs, model, exact=False)
        return self._cached

    def labels(self, scan: Scan, recipe: Recipe, base: Base, only: Only) -> Job[tuple[Array, bool]]:
        """One slice, in the shape that its index selects; and whether a `refit` would change it."""
        if self._served is None or self._served[0] != (recipe, self._cached):
            known = yield from self._serving(scan, recipe, base)
            self._served = (recipe, self._cached), known
        known = self._served[1]
        step, key = recipe.passes[-1], key_of(only)
        inputs, model = known.inputs, known.model.with_settings(step.settings)
        if step.only:
            found = yield from slice_job(inputs, step.settings, only, recipe.examples)
            return found.labels, False
        if any(only[axis] is None for axis in inputs.frame_axes):
            raise InputError("A preview needs a view within one frame. Put time on a slider.")
        volume, box, cache = inputs.volume_at(key), None, None
        if step.slice_axes and known.exact and isinstance(model, Model):
            model, cache = yield from frame_model(model, bool(recipe.examples), volume)
        else:
            model = model.with_settings(step.settings.model_copy(update={"max_iter": 10}))
            volume, box = model.with_halo(volume, inputs.box(key), _HALO)
        labels = (yield from model.label(volume, box, cache))[0]
        labels = labels.reshape(np.broadcast_to(0, inputs.shape)[key].shape)
        keep_painted(labels, labels[:0], *recipe.examples.within(key, inputs.shape), step.settings)
        return labels, not known.exact
