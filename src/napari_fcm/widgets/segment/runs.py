"""A run that the Segment panel asks for, and the jobs that carry it out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.lessons import Lesson
from napari_fcm.core.types import Job
from napari_fcm.editing import measures
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.state import State
from napari_fcm.io.saved.recovery import state_folder
from napari_fcm.io.saved.stores import base_job
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.learning import learn_job
from napari_fcm.pipeline.recipe import Recipe
from napari_fcm.pipeline.segment import announced
from napari_fcm.viewer.document import Document


class Run(NamedTuple):
    document: Document
    scan: Scan
    recipe: Recipe
    lesson: Edits | None = None
    keep_mask: bool = True
    live: bool = False
    pooled: Sequence[tuple[Inputs, Edits]] = ()  # the images that teach its model
    classes: ClassTable = ClassTable()  # of those images together


def run_job(asked: Run, state: State, under: Base | None) -> Job[Base]:
    recipe = asked.recipe
    if asked.pooled:
        lesson = yield from announced(lesson_job(asked))
        settings = recipe.settings.replace(model=None).taught(lesson)
        recipe = replace(recipe, passes=(*recipe.passes[:-1], recipe.passes[-1].using(settings)))
    base = yield from announced(base_job(asked.scan, recipe, under, state_folder()))
    state.rebased(base)  # Whatever this has to read is then not read on the window's thread.
    return base


def lesson_job(asked: Run | None) -> Job[Lesson | None]:
    if asked and asked.pooled:
        return Lesson(model=asked.classes.naming((yield from learn_job(asked.pooled))))
    return (yield from asked.recipe.lesson(asked.scan)) if asked else None


def rest_job(segmentation: Segmentation, time_axes: tuple[int, ...]) -> Job[Segmentation | None]:
    yield from segmentation.base.memberships()
    return (yield from measures.structures(segmentation, time_axes))
