"""One automatic result, and its memberships with the fixes shown in them."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.layout import sample_ranks
from napari_fcm.core.settings import MAX_CLASSES, Settings
from napari_fcm.core.types import Array, finish
from napari_fcm.io.work import Work
from napari_fcm.pipeline.corrections import merged, with_room_for
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.structures import structures_of
from napari_fcm.viewer.lesson import Lesson

_MATCHING_SAMPLE = 100_000


class Run:
    """Its labels never change. Its memberships are pinned in place, and can be unpinned again."""

    def __init__(self, work: Work, result: Result, lesson: Lesson | None = None) -> None:
        if work.mask is None and work.settings.auto_mask != "none":
            work = replace(work, mask=result.mask)
        self.work = replace(work, fixes=None, draft_mask=None, draft_examples=None)
        self.labels = result.labels
        self._structures = result.structures
        self.segmenter = result.segmenter
        self.warnings = result.warnings
        self.lesson = lesson
        # Fixes made under other class counts: that run, where, and their labels then and now.
        self.inherited: list[tuple[Run, Array, Array, Array]] = []
        self._result: Result | None = result
        self._displaced: tuple[Array, Array] | None = None

    @property
    def settings(self) -> Settings:
        return self.work.settings

    def restyle(self, **styles: Any) -> None:
        """Change class names or colours, which no voxel depends on."""
        *earlier, last = self.work.passes
        last = last.model_copy(update={"settings": last.settings.replace(**styles)})
        self.work = replace(self.work, passes=(*earlier, last))

    def resize(self, now: Work) -> None:
        """Take a voxel size that was entered after the run. The labels stay as they are."""
        work = self.work
        fitted = {"spacing": work.source.grid.spacing}
        self.work = replace(
            work,
            passes=tuple(
                each if each.spacing else each.model_copy(update=fitted) for each in work.passes
            ),
            scan=replace(work.scan, grid=now.scan.grid),
            layout=now.layout.model_copy(update={"channels": work.layout.channels}),
        )

    @property
    def result(self) -> Result:
        if self._result is None:
            self._result = finish(self.work.automatic())
        return self._result

    def release(self) -> None:
        """Free the memberships of a run deep in the history. They are computed again if needed."""
        self._result = self._displaced = None

    def _unpin(self, memberships: Array) -> Array:
        flat = memberships.reshape(len(memberships), -1)
        if self._displaced is not None:
            where, original = self._displaced
            flat[:, where] = 0
            flat[: len(original), where] = original
        return flat

    def unpinned(self) -> Result:
        """A copy of the result without fixes."""
        result = replace(self.result, memberships=self.result.memberships.copy())
        self._unpin(result.memberships)
        return result

    def show_fixes(self, fixes: Array) -> None:
        where = np.flatnonzero(fixes != 0)
        values = merged(fixes.reshape(-1)[where], self.settings)
        memberships = with_room_for(self.result.memberships, int(values.max(initial=0)))
        if memberships is not self.result.memberships:
            self._result = replace(self.result, memberships=memberships)
        flat = self._unpin(memberships)
        self._displaced = where, flat[:, where]
        for label, row in enumerate(flat, 1):
            row[where] = values == label

    def structures(self, labels: Array) -> Array | None:
        """For labels that are this run's but for some fixes."""
        if self._structures is None or not (changed := labels != self.labels).any():
            return self._structures
        fixed = structures_of(self.result.inputs, labels * changed)
        assert fixed is not None
        return np.where(changed, fixed, self._structures)

    def successors(self, earlier: "Run", drawn: list[int]) -> Array:
        """For each label of an earlier run with another class count, its label in this one.

        A fitted class goes to the class that took most of its voxels. `drawn` are the hand-drawn
        labels, which stay clear of the fitted ones.
        """
        before, now = earlier.settings.n_classes, self.settings.n_classes
        ranks = sample_ranks(self.labels.size, _MATCHING_SAMPLE)
        overlap = np.zeros((MAX_CLASSES + 1,) * 2)
        np.add.at(overlap, (earlier.labels.reshape(-1)[ranks], self.labels.reshape(-1)[ranks]), 1)
        shared = overlap[1 : before + 1, 1 : now + 1]
        # Where no voxels are shared, as between two slices, the nearest centre decides.
        gaps = np.abs(earlier.segmenter.centres[:, :1] - self.segmenter.centres[:, 0])
        labels = np.arange(MAX_CLASSES + 1)
        labels[1 : before + 1] = (
            np.where(shared.any(axis=1), shared.argmax(axis=1), gaps.argmin(axis=1)) + 1
        )
        labels[drawn] = np.arange(len(drawn)) + now + 1
        if labels.max() > MAX_CLASSES:
            raise InputError(
                "There is no label left for the hand-drawn classes. Use fewer classes."
            )
        return labels
