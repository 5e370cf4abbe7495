"""One image's result and the user's fixes, under one undo history.

The labels on screen are always the run's labels, overruled by the fixes. Whatever differs from that
was painted by the user, and becomes a fix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from psygnal import Signal

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import AFTER_FIT, MAX_CLASSES, Settings
from napari_fcm.core.types import Array
from napari_fcm.io.work import Work
from napari_fcm.pipeline.corrections import ERASED, merged, overruled
from napari_fcm.pipeline.result import Result
from napari_fcm.viewer.history import History
from napari_fcm.viewer.outputs import EXAMPLES, FIXES, LABELS, Outputs
from napari_fcm.viewer.run import Run
from napari_fcm.viewer.source import Source

_RUNS_IN_MEMORY = 3
_NOWHERE = np.empty(0, np.intp)


@dataclass(frozen=True)
class _Step:
    where: Array  # flat indices of the fixes that change
    fixes: tuple[Array, Array]  # before and after
    runs: tuple[Run, Run]


class Document:
    changed = Signal()  # the run, the fixes or the classes' looks
    edited = Signal()  # anything that the user made by hand

    def __init__(self, viewer: Any, source: Source) -> None:
        self.outputs = Outputs(viewer, source)
        self.run: Run | None = None
        self.fixes: Array = np.zeros(source.grid.shape, np.int16)
        self.confirmed: Array = _NOWHERE  # what the Fix brush covers in the stroke under way
        self.history: History[_Step] | None = None
        self.mask_is_painted = False
        self._highest_fix = 0
        self._expected: Array = np.empty(0, np.uint8)
        self._recent: list[Run] = []
        self._syncing = False

    @property
    def source(self) -> Source:
        return self.outputs.source

    @property
    def layer(self) -> Any | None:
        return self.outputs.get(LABELS)

    @property
    def busy(self) -> bool:
        """Whether the user is in the middle of a stroke, which nothing else may join."""
        return self.layer is not None and self.history is not None and self.history.in_stroke

    @property
    def current(self) -> Run:
        if self.run is None or self.layer is None:
            raise InputError("There is no result yet. Press Segment first.")
        return self.run

    @property
    def classes(self) -> list[int]:
        """The labels that can be painted: fitted, then hand-drawn."""
        settings = self.current.settings
        highest = max(len(settings.class_names), self._highest_fix)
        return [*settings.fitted_labels, *range(settings.n_classes + 1, highest + 1)]

    @property
    def labels(self) -> Array:
        return self._expected.reshape(self.fixes.shape)

    def memberships_at(self, point: Sequence[float]) -> list[tuple[int, float]]:
        """The labels with a share of the voxel at a point in the world, the largest share first."""
        if self.layer is None or len(point) < self.layer.ndim:
            return []
        index = np.round(self.layer.world_to_data(point)).astype(int)
        if ((index < 0) | (index >= self.source.shape)).any():
            return []
        shares = self.current.result.memberships[:, *index[self.source.grid_axes]]
        return [(int(k) + 1, float(shares[k])) for k in np.argsort(-shares) if shares[k] > 0]

    def snapshot(self) -> tuple[Work, Result]:
        """The work and its result as they are now. Only the memberships change with later edits."""
        self.sync()
        run, fixes = self.current, self.fixes.copy()
        work = replace(run.work, fixes=fixes if fixes.any() else None)
        return work, replace(run.result, labels=self.labels, fixes=work.fixes)

    def _apply(self, step: _Step, forward: bool) -> None:
        run, left = step.runs[forward], self.run
        self.fixes.reshape(-1)[step.where] = step.fixes[forward]
        self.run = run
        self._expected = overruled(run.labels, self.fixes, run.settings).reshape(-1)
        if left is not None and run is not left and self._same_classes(left, run):
            # Names and colours belong to no one run, and stay through new runs and their undoing.
            run.restyle(
                class_names=left.settings.class_names, class_colors=left.settings.class_colors
            )
        lesson, examples = step.runs[1].lesson, self.outputs.get(EXAMPLES)
        if lesson and step.runs[0] is not step.runs[1] and examples is not None:
            lesson.apply(examples.data.reshape(self.fixes.shape), forward=forward)
            examples.refresh()
        self._recent = [*(each for each in self._recent if each is not run), run]
        for old in self._recent[:-_RUNS_IN_MEMORY]:
            old.release()
        self._recent = self._recent[-_RUNS_IN_MEMORY:]

    @staticmethod
    def _same_classes(first: Run, second: Run) -> bool:
        one, other = first.settings, second.settings
        return (one.preset, one.n_classes) == (other.preset, other.n_classes)

    def _step(self, where: Array, fixes: Any, run: Run | None = None) -> _Step:
        assert self.run is not None
        before = self.fixes.reshape(-1)[where]
        after = np.broadcast_to(fixes, before.shape).astype(np.int16)
        return _Step(where, (before, after), (self.run, run or self.run))

    def _perform(self, step: _Step) -> None:
        """Make a change of ours, as one undo item."""
        assert self.history is not None
        before = self._expected
        self._apply(step, True)
        shape = self.source.shape
        if step.runs[0] is step.runs[1] and len(step.where) < before.size // 16:
            where: Any = np.unravel_index(step.where, shape)
        else:
            where = tuple(slice(0, size) for size in shape)
        old, new = (labels.reshape(shape)[where] for labels in (before, self._expected))
        self._syncing = True
        try:
            self.history.record(step, where, old, new)
        finally:
            self._syncing = False
        self._show()

    def _follow_history(self, event: Any = None) -> None:
        if self.layer is None or self.history is None or self._syncing:
            return
        moves = self.history.travel()
        for step, forward in moves:
            self._apply(step, forward)
        if moves:
            self._show()

    def _painted(self, event: Any) -> None:
        if self.history is not None and event.source is self.layer and not self._syncing:
            self.history.finish_edit(event.value)
            self.sync()

    def sync(self, event: Any = None) -> None:
        """Catch up with undo, redo and painting."""
        layer = self.layer
        if layer is None or self.history is None or self._syncing or self.busy:
            return
        self._follow_history()
        if layer.data.shape != self.source.shape:
            self.outputs.release(LABELS)  # A script gave it other data: it is no longer our result.
            return
        shown = merged(np.asarray(layer.data).reshape(-1), self.current.settings)
        where = np.flatnonzero(shown != self._expected)
        confirmed, self.confirmed = self.confirmed, _NOWHERE
        if len(confirmed):
            where = np.union1d(where, confirmed[shown[confirmed] == layer.selected_label])
        is_stroke = self.history.has_unclaimed_edit
        if not is_stroke and not len(where):
            return
        values = np.clip(shown[where], 0, MAX_CLASSES).astype(np.int16)
        step = self._step(where, np.where(values > 0, values, ERASED))
        if is_stroke:
            self.history.claim(step)
            self._apply(step, True)
            self._show()
        else:
            self._perform(step)

    def _show(self) -> None:
        run, self._highest_fix = self.current, int(self.fixes.max())
        run.show_fixes(self.fixes)
        for _ in self.outputs.show_memberships(run.result.memberships, run.settings, add=False):
            pass
        if (marks := self.outputs.get(FIXES)) is not None:
            marks.data = self.fixes.reshape(self.source.shape)
        self.restyle()
        self.edited.emit()

    def restyle(self, **styles: Any) -> None:
        """Set `class_names` or `class_colors`, and repaint the layers."""
        run = self.current
        if styles:
            run.restyle(**styles)
            return self._show()
        for role in (LABELS, EXAMPLES, FIXES):
            self.outputs.paint_classes(role, run.settings, self.classes)
        return self.changed.emit()

    def _followed_fixes(self, run: Run) -> tuple[Array, Array]:
        """The fixes' labels under another class count. Drawn classes keep their looks."""
        assert self.run is not None
        old, where = self.run.settings, np.flatnonzero(self.fixes > 0)
        values = self.fixes.reshape(-1)[where]
        named = range(1, len(old.class_names) + 1)
        drawn = sorted(
            label for label in {*named, *np.unique(values).tolist()} if label > old.n_classes
        )
        successors = run.successors(self.run, drawn)
        if drawn:
            run.restyle(**run.settings.looks(old, drawn))
        # Fixes are followed from the run that they were made on, so that 3 → 2 → 3 loses nothing.
        flat, followed = self.fixes.reshape(-1), successors[values]
        own = values <= old.n_classes
        for origin, at, first, latest in self.run.inherited:
            untouched = flat[at] == latest
            places = np.searchsorted(where, at[untouched])
            followed[places] = run.successors(origin, [])[first[untouched]]
            own[places] = False
            run.inherited.append((origin, at[untouched], first[untouched], followed[places]))
        run.inherited.append((self.run, where[own], values[own], followed[own]))
        return where, followed

    def commit(self, run: Run, saved_fixes: Array | None = None) -> Iterator[None]:
        """Show a new run as one undo step. This yields between layers, to keep a window alive."""
        self.sync()
        where, fixes = _NOWHERE, _NOWHERE
        self.run = self.run or run
        if saved_fixes is not None:
            where = np.flatnonzero(saved_fixes)
            fixes = saved_fixes.reshape(-1)[where]
        elif run.settings.n_classes != self.run.settings.n_classes:
            where, fixes = self._followed_fixes(run)
        else:
            run.inherited = self.run.inherited
        step = self._step(where, fixes, run)
        if self.layer is not None:
            self._perform(step)
        else:
            self._apply(step, True)
            layer = self.outputs.add_labels(LABELS, self._expected.copy())
            self.history = History(layer)
            layer.events.paint.connect(self._painted)
            layer.events.data.connect(self.sync)
            layer.events.set_data.connect(self._follow_history)
            yield
            if self.layer is None:
                return
            self._show()
        yield
        if self.run is run:
            yield from self.outputs.show_memberships(run.result.memberships, run.settings, add=True)
        if self.run is run:
            self.outputs.show_structures(run.structures(self.labels), run.result.inputs, add=True)

    def fix(self, where: Array, labels: Any) -> None:
        """Pin voxels, given by flat index, as one undo step. Label 0 unpins them."""
        self.sync()
        self._perform(self._step(where, labels, self.current))

    def clear_fixes(self) -> None:
        self.sync()
        self.fix(np.flatnonzero(self.fixes), 0)

    def follow_source(self) -> None:
        """Follow the image layer after its scale, units or position have changed."""
        self.outputs.follow_source()
        if self.run is None or self.history is None:
            return
        now = replace(self.source, extras=()).work(self.run.work.passes)
        sizes = [(each.source.grid.spacing, each.source.grid.unit) for each in (now, self.run.work)]
        if sizes[0] != sizes[1]:
            for run in {self.run, *(run for step in self.history.steps for run in step.runs)}:
                run.resize(now)
            self.changed.emit()

    def carried(self, settings: Settings) -> Settings:
        """A form's settings, with what the user has done to this result's classes."""
        if self.run is None or (old := self.run.settings).n_classes != settings.n_classes:
            return settings
        if old.preset == settings.preset:
            return settings.replace(**{name: getattr(old, name) for name in AFTER_FIT})
        drawn = range(old.n_classes + 1, len(old.class_names) + 1)
        return settings.replace(**settings.looks(old, drawn))
