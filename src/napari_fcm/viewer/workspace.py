"""A viewer's documents. They outlive any panel, so closing one loses no fix."""

from dataclasses import replace
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, proxy

import numpy as np

from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.io.saving import Destination
from napari_fcm.io.work import Work, same_marks
from napari_fcm.pipeline.result import Result
from napari_fcm.viewer import tools
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.large import LargeRun
from napari_fcm.viewer.outputs import MASK
from napari_fcm.viewer.recovery import Recovery
from napari_fcm.viewer.source import Source

_MOVES = ("scale", "translate", "rotate", "shear", "affine", "units")


class Project:
    """A document, and what is known of its saving."""

    def __init__(self, viewer: Any, source: Source) -> None:
        self.document = Document(viewer, source)
        self.large: LargeRun | None = None
        self.saved_as: Destination | None = None  # where this work came from or went to
        self.recovery = Recovery()
        self._saved: tuple[Array | None, ...] = (None, None, None)
        self._saved_passes: Any = None
        self.document.edited.connect(self._keep_copy)
        for move in _MOVES:
            getattr(source.layer.events, move).connect(self._follow)

    def _follow(self, event: Any) -> None:
        self.document.follow_source()

    def hand_made(self) -> tuple[Array | None, ...]:
        """Copies of the mask, examples and fixes, where the user has painted any."""
        document, mask = self.document, self.document.outputs.get(MASK)
        painted = mask is not None and document.mask_is_painted
        return (
            mask.data.reshape(document.fixes.shape) != 0 if painted and mask is not None else None,
            tools.examples_of(document),
            document.fixes.copy() if document.fixes.any() else None,
        )

    def _differs(self, marks: tuple[Array | None, ...]) -> bool:
        return not all(map(same_marks, marks, self._saved))

    @property
    def unsaved(self) -> bool:
        """Whether anything, a new run included, has changed since the work was saved or opened."""
        self.document.sync()
        run = self.document.run
        return self._differs(self.hand_made()) or (run and run.work.passes) != self._saved_passes

    def snapshot(self) -> tuple[Work, Result]:
        """A copy for saving, with examples and a mask that were painted after the last run too."""
        work, result = self.document.snapshot()
        mask, examples, _ = self.hand_made()
        drafts = {"draft_mask": mask, "draft_examples": examples}
        for name, draft in drafts.items():
            if draft is not None and not np.array_equal(
                draft, getattr(work, name.removeprefix("draft_"))
            ):
                work = replace(work, **{name: draft})  # type: ignore[arg-type]
        return work, replace(result, memberships=result.memberships.copy())

    def mark_saved(self, marks: tuple[Array | None, ...]) -> None:
        run = self.document.run
        self._saved, self._saved_passes = marks, run and run.work.passes
        self._keep_copy()

    def _keep_copy(self) -> None:
        if self.document.run is None:
            return
        work: Work = self.document.run.work
        mask, examples, fixes = marks = self.hand_made()
        copy = replace(
            work, mask=work.mask if mask is None else mask, examples=examples, fixes=fixes
        )
        self.recovery.keep(copy if self._differs(marks) else None)

    def close(self) -> None:
        self.document.sync()
        for move in _MOVES:
            getattr(self.document.source.layer.events, move).disconnect(self._follow)


class Workspace:
    _all: ClassVar["WeakKeyDictionary[Any, Workspace]"] = WeakKeyDictionary()

    def __init__(self, viewer: Any) -> None:
        self._viewer = proxy(viewer)
        self.settings = Settings()  # of the last run, for panels that open later
        self.choices: dict[str, Any] = {}  # what the Segment panel had chosen with each image
        self._projects: dict[tuple[Any, ...], Project] = {}
        viewer.layers.events.removing.connect(self._before_removal)
        viewer.layers.events.removed.connect(self._after_removal)

    @classmethod
    def of(cls, viewer: Any) -> "Workspace":
        if viewer not in cls._all:
            cls._all[viewer] = cls(viewer)
        return cls._all[viewer]

    @staticmethod
    def _key(source: Source) -> tuple[Any, ...]:
        # Another level or channel axis gives labels of another shape, and so other layers.
        return source.layer.unique_id, source.shape, source.grid.shape

    def find(self, source: Source) -> Project | None:
        return self._projects.get(self._key(source))

    def project(self, source: Source) -> Project:
        if (found := self.find(source)) is None:
            found = self._projects[self._key(source)] = Project(self._viewer, source)
        found.document.outputs.source = source
        return found

    def _before_removal(self, event: Any) -> None:
        for project in self._projects.values():
            project.document.sync()

    def _after_removal(self, event: Any) -> None:
        self.choices.pop(str(event.value.unique_id), None)
        for key, project in list(self._projects.items()):
            project.document.outputs.forget_deleted()
            if project.document.source.layer is event.value:
                self._projects.pop(key).close()
