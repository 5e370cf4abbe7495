"""The user's tools: the Fix brush, smart fix, examples, and changes to the classes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.analysis.lookalike import similar_region
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import MAX_CLASSES
from napari_fcm.core.types import Array
from napari_fcm.io.work import Work
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.history import under_brush
from napari_fcm.viewer.lesson import Lesson
from napari_fcm.viewer.outputs import EXAMPLES, FIXES, MASK

_LEFT_BUTTON = 1


def fix_brush(document: Document, layer: Any, event: Any) -> Iterator[None]:
    """A drag callback that runs beside napari's brush, and pins what that leaves unchanged."""
    painting = layer.mode == "paint" and layer.cursor != "circle_frozen"
    if not painting or event.button != _LEFT_BUTTON or len(event.dims_displayed) != 2:
        return
    assert document.history is not None
    document.history.ensure_stroke_counts()
    last = None
    while event.type != "mouse_release":
        point = np.array(layer.world_to_data(event.position))
        covered = under_brush(layer, [point if last is None else last, point])
        document.confirmed = np.union1d(document.confirmed, covered)
        last = point
        yield


def smart_fix(
    document: Document, points: list[tuple[float, ...]], label: int, radius: float
) -> int:
    """Give `label` to the look-alike region around points in the world. Returns its size."""
    source, run = document.source, document.current
    inputs = run.result.inputs
    seeds = np.unique([source.index_at(point) for point in points], axis=0)[:, source.grid_axes]
    frame = tuple(
        slice(seeds[0, axis], seeds[0, axis] + 1)
        if axis in source.grid.time_axes
        else slice(0, None)
        for axis in range(len(inputs.shape))
    )
    start = np.array([part.start for part in frame])
    found = similar_region(
        inputs.channels[:, *frame], seeds - start, radius, inputs.spacing, channel_axis=0
    )
    where = np.ravel_multi_index(
        [axis + at for axis, at in zip(found, start, strict=True)], inputs.shape
    )
    if run.labels[tuple(seeds.T)].all():  # A click inside the mask does not spill out of it.
        where = where[run.labels.reshape(-1)[where] > 0]
    document.fix(where, label or -1)
    return len(where)


def examples_layer(document: Document, data: Array | None = None) -> Any:
    outputs = document.outputs
    if (layer := outputs.get(EXAMPLES)) is None or data is not None:
        blank = np.zeros(document.source.shape, np.uint8)
        layer = outputs.add_labels(
            EXAMPLES, blank if data is None else data.astype(np.uint8), opacity=0.9, visible=False
        )
        layer.events.paint.connect(lambda event: document.edited.emit())
        if document.run is not None and document.layer is not None:
            document.restyle()
    return layer


def mask_layer(document: Document, mask: Array) -> Any:
    if document.mask_is_painted and (painted_on := document.outputs.get(MASK)) is not None:
        painted_on.name += " (painted)"
        document.outputs.release(MASK)
    document.mask_is_painted = False
    layer = document.outputs.add_labels(MASK, mask.astype(np.uint8), visible=False, opacity=0.3)

    def painted(event: Any) -> None:
        document.mask_is_painted = True
        document.edited.emit()

    layer.events.paint.connect(painted)
    return layer


def examples_of(document: Document) -> Array | None:
    layer = document.outputs.get(EXAMPLES)
    if layer is None or not layer.data.any():
        return None
    return np.array(layer.data, np.uint8).reshape(document.fixes.shape)


def lesson_in_view(document: Document, dims: Any) -> Lesson:
    """The slice in view, corrections included, as examples."""
    document.sync()
    settings, only = document.current.settings, document.source.slice_in_view(dims)
    examples = examples_layer(document).data.reshape(document.fixes.shape)
    return Lesson.of(document.labels, only, examples, settings)


def show_fixes(document: Document, shown: bool) -> None:
    document.outputs.remove(FIXES)
    if shown:
        document.sync()
        document.outputs.add_labels(FIXES, document.fixes, opacity=1).editable = False
        document.restyle()


def set_class(
    document: Document, label: int, *, name: str | None = None, color: str | None = None
) -> None:
    settings = document.current.settings
    labels = range(1, max(label, *document.classes, settings.n_classes) + 1)
    names, colors = list(map(settings.name, labels)), list(map(settings.color_of, labels))
    names[label - 1], colors[label - 1] = name or names[label - 1], color or colors[label - 1]
    document.restyle(class_names=tuple(names), class_colors=tuple(colors))


def add_class(document: Document) -> int:
    """Add a hand-drawn class, such as a lesion, and return its label."""
    label = max(*document.classes, document.current.settings.n_classes) + 1
    if label > MAX_CLASSES:
        raise InputError(f"There can be at most {MAX_CLASSES} classes.")
    set_class(document, label)
    return label


def revised(work: Work, **changes: Any) -> Work:
    """Work with settings changed that act after the fit, in all its passes."""
    passes = (
        each.model_copy(update={"settings": each.settings.replace(**changes)})
        for each in work.passes
    )
    return replace(work, passes=tuple(passes))


def merge_drawn(document: Document, source: int, target: int) -> bool:
    """Merge a hand-drawn class at once. A fitted one needs a run with `merges`, and gives False."""
    settings = document.current.settings
    if source == target:
        raise InputError("Choose two different classes to merge.")
    if source > settings.n_classes:
        document.sync()
        document.fix(np.flatnonzero(document.fixes == source), target)
        return True
    if target > settings.n_classes:
        raise InputError("A fitted class cannot join a hand-drawn one. Merge the other way round.")
    return False
