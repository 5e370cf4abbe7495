"""What a user's edits lie over, and how it came about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import Tally
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.frozen import Frozen
from napari_fcm.core.lessons import Learned, Lesson
from napari_fcm.core.settings import Settings
from napari_fcm.core.tiling import chunk_shape
from napari_fcm.core.types import Array, Job, as_job, finish
from napari_fcm.editing.chunks import Chunks
from napari_fcm.editing.overlay import readable
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.pipeline.inputs import Opened, sliceable
from napari_fcm.pipeline.recipe import Recipe
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.structures import has_sides, structure_classes

VERSION = version("napari-fcm")
Rows = Sequence[Any] | Array  # memberships, with an array for each class
_SAMPLE = 100_000  # voxels; enough to tell which class became which


class Later[Out]:
    """A value that is made when it is first needed, unless it is `known`."""

    def __init__(self, make: Callable[[], Job[Out]], *known: Out) -> None:
        self._make, self._known = make, known

    @classmethod
    def of(cls, make: Callable[[], Out]) -> Later[Out]:
        return cls(partial(as_job, make))

    @property
    def known(self) -> Out | None:
        return next(iter(self._known), None)

    def job(self) -> Job[Out]:
        self._known = known = self._known or ((yield from self._make()),)
        return known[0]

    def get(self) -> Out:
        return finish(self.job())

    def forget(self) -> None:
        self._known = ()


class Facts(Frozen):
    """What is saved of a fit."""

    package_version: str = VERSION  # that made the labels
    centers: tuple[tuple[float, ...], ...] = ()
    n_iter: int = 0
    converged: bool = True
    warnings: tuple[str, ...] = ()
    atlas_fit: float | None = None
    lesson: Lesson | None = None  # what its examples taught
    image_changed: bool = False  # since they were made


@dataclass(frozen=True, eq=False)
class Structures:
    """The structures that go with a base, under the `fixes` that they include."""

    base: Base
    classes: ClassTable
    fixes: Edits = field(default_factory=Edits)


@dataclass(frozen=True, eq=False)
class Base:
    """Labels from a run, from a file or from nowhere. They never change, and may be lazy."""

    labels: Any
    recipe: Recipe | None = None
    image: Any = None  # that the recipe ran on
    facts: Facts = field(default_factory=Facts)
    result: Later[Result] | None = None  # Of stored labels, this is a replay: it only serves tools.
    stored_memberships: Later[Rows] | None = None
    structures: Later[Structures | None] | None = None
    imported: str | None = None  # the name of another tool's file or layer
    offered: Settings | None = None  # whose classes are there to paint with, before any run
    # The last count, if any: each time point's tally, and the fixes that it includes.
    counted: list[tuple[list[Tally], Edits]] = field(default_factory=list)

    @classmethod
    def blank(cls, like: Any, offered: Settings | None = None) -> Base:
        if not is_large(like):
            return cls(np.zeros(like.shape, np.uint8), offered=offered)
        import dask.array

        return cls(
            dask.array.zeros(like.shape, dtype=np.uint8, chunks=chunk_shape(like.shape)),
            offered=offered,
        )

    @classmethod
    def of(cls, result: Result, recipe: Recipe, image: Opened) -> Base:
        """The result of a recipe on an image."""
        sized = {"spacing": result.inputs.spacing}  # The user may enter another voxel size later.
        passes = (each if each.spacing else each.model_copy(update=sized) for each in recipe.passes)
        recipe = replace(recipe, passes=tuple(passes))
        facts = Facts(
            centers=result.centers.tolist(), n_iter=result.n_iter, converged=result.converged,
            warnings=result.warnings, atlas_fit=result.atlas_fit,
            lesson=result.model.lesson if recipe.examples and not result.settings.model else None,
        )  # fmt: skip
        structures = None
        if result.structures is not None:
            classes = structure_classes(sided=has_sides(result.inputs))
            structures = Later.of(partial(Structures, Base(result.structures), classes))
        replay = Later(partial(recipe.run, image), result)
        return cls(result.labels, recipe, image, facts, replay, structures=structures)  # type: ignore[arg-type]

    @property
    def settings(self) -> Settings | None:
        return self.recipe.settings if self.recipe else self.offered

    @property
    def stale(self) -> str | None:
        """Why the recipe may no longer give these labels."""
        renew = " Segment renews them; your fixes stay." * (self.recipe is not None)
        if self.facts.image_changed:
            return "The image has changed since these labels were made." + renew
        version = self.facts.package_version
        return None if version == VERSION else f"These labels are from napari-fcm {version}.{renew}"

    @property
    def learned(self) -> Learned | None:
        """The model that gave these labels, if any did."""
        if lesson := self.facts.lesson:
            return lesson.model
        return self.recipe.settings.model if self.recipe else None

    @property
    def is_blank(self) -> bool:
        return self.recipe is None and self.imported is None

    @property
    def is_lazy(self) -> bool:
        return not isinstance(self.labels, np.ndarray)

    @cached_property
    def readable(self) -> Array | Chunks:
        return readable(self.labels)

    @cached_property
    def sample(self) -> Array:
        shape = np.array(self.labels.shape)
        step = max(round((shape.prod() / _SAMPLE) ** (1 / max(int((shape > 1).sum()), 1))), 1)
        return np.asarray(sliceable(self.labels)[(slice(None, None, step),) * len(shape)]).ravel()

    def memberships(self) -> Job[Rows]:
        """A row for each fitted class; none if there was no fit, or they were not saved."""
        if self.stored_memberships:
            return (yield from self.stored_memberships.job())
        return (yield from self.result.job()).memberships if self.result else []

    @property
    def known_memberships(self) -> Rows | None:
        """The memberships, if they are at hand."""
        later = self.stored_memberships or self.result
        return finish(self.memberships()) if later is None or later.known is not None else None

    def release(self) -> None:
        """Free a result deep in the history. It is computed again if it is needed."""
        if self.result:
            self.result.forget()
