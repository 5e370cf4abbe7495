"""Several methods on one image."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.analysis.scores import Scores, score
from napari_fcm.core.checks import as_whole_numbers, check_shape
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress, finish
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.labelling import loaded
from napari_fcm.pipeline.segment import segment_job, split_arguments, warm_up


@dataclass(frozen=True)
class Comparison:
    """One method's labels, its time once compiled, and its scores if there was a reference."""

    method: str
    labels: Array = field(repr=False)
    seconds: float
    n_iter: int
    converged: bool
    scores: Scores | None

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"method": self.method}
        if (scores := self.scores) is not None:
            row |= {name: getattr(scores, name) for name in ("accuracy", "mean_dice", "mean_iou")}
            row |= {f"dice_{each.reference}": each.dice for each in scores.classes}
        return row | {
            "seconds": self.seconds,
            "iterations": self.n_iter,
            "converged": self.converged,
        }


def class_count(reference: ArrayLike, mask: ArrayLike | None) -> int:
    """The classes that a reference asks for. Without a mask, its background takes one too."""
    values = np.unique(as_whole_numbers(reference, "reference"))
    count = len(values) if mask is None else np.count_nonzero(values)
    return int(np.clip(count, 2, MAX_CLASSES))


def compare_job(
    inputs: Inputs, settings: Settings, methods: Sequence[str], reference: ArrayLike | None
) -> Job[list[Comparison]]:
    if reference is not None:
        check_shape(reference, inputs.shape, "reference")
        if "n_classes" not in settings.model_fields_set:  # neither by the user nor by a preset
            settings = settings.replace(n_classes=class_count(reference, inputs.mask))
    each_settings = [settings.replace(method=method) for method in methods]
    inputs = yield from loaded(inputs, settings)
    found = []
    for done, own in enumerate(each_settings):
        yield Progress(f"Running {own.method}", done, len(methods))
        warm_up(own)
        start = time.perf_counter()
        result = finish(segment_job(inputs, own))
        seconds = time.perf_counter() - start
        scores = None if reference is None else score(result.labels, reference)
        found.append(
            Comparison(own.method, result.labels, seconds, result.n_iter, result.converged, scores)
        )
    return found


def compare(
    image: Any, methods: Sequence[str], reference: ArrayLike | None = None, **keywords: Any
) -> list[Comparison]:
    """Run each method on one image. Takes the layout and settings of `segment`.

    Unless it is given or preset, the class count is the reference's.
    """
    return finish(compare_job(*split_arguments(image, keywords), methods, reference))
