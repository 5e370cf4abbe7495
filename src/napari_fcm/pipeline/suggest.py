"""Choosing the number of classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.analysis.validity import Validity, validity
from napari_fcm.core import starts
from napari_fcm.core.probes import Probes, resample
from napari_fcm.core.settings import Settings
from napari_fcm.core.solver import iterate, weighted_means
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.types import Job, Progress, finish
from napari_fcm.pipeline.frames import pooled_volume
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import loaded
from napari_fcm.pipeline.model import fit_model
from napari_fcm.pipeline.segment import split_arguments

COUNTS = range(2, 11)
_VOXELS = 1 << 23
_SAMPLE = 8192


@dataclass(frozen=True)
class Suggestion:
    """The best count, by the Xie-Beni index, and every index at each count."""

    n_classes: int
    sweep: tuple[Validity, ...]


def suggest_job(inputs: Inputs, settings: Settings) -> Job[Suggestion]:
    inputs = yield from loaded(inputs, settings.replace(atlas="off"))
    # Noise, bias and mixed voxels all blur the classes, so judge on what `adaptive` would see.
    denoising = settings.replace(method="adaptive", n_classes=2, init="auto", mixed=False, n_init=1)
    if inputs.frame_axes:
        volume = pooled_volume(inputs, None)[0]
    else:
        volume = inputs.volume().sampled(_VOXELS, 32)
    cache = (yield from fit_model(volume, denoising))[1]
    probes = Probes(cache.where.holding(cache.terms[0][1]), 4 * _SAMPLE)
    points = np.ascontiguousarray(probes.values[:, resample(probes.flatness(), _SAMPLE)])
    distinct = np.unique(points, axis=1).shape[1]
    sweep = []
    for count in COUNTS[: max(distinct - 1, 1)]:
        yield Progress("Trying class counts", count - COUNTS.start, len(COUNTS))
        plain = Settings(method="fcm", n_classes=count, m=settings.m, tol=1e-3)
        sweeper = Sweeper([(1, points)], plain)
        start = Classes(starts.automatic(points, plain))
        centres = finish(iterate(sweeper, start, plain, weighted_means, ""))[0].centres
        sweep.append(validity(points, sweeper.take_memberships(), centres, settings.m))
    return Suggestion(min(sweep, key=lambda each: each.xie_beni).n_classes, tuple(sweep))


def suggest_classes(image: Any, **keywords: Any) -> Suggestion:
    """Try 2 to 10 classes on a sample of the image. Takes the layout and settings of `segment`."""
    return finish(suggest_job(*split_arguments(image, keywords)))
