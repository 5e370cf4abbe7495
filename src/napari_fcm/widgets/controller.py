"""What the Segment panel does: it starts jobs, and puts their results into the viewer."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from psygnal import Signal

from napari_fcm.batch.blocks import is_oversized
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array, Job
from napari_fcm.io.work import Work
from napari_fcm.pipeline.passes import followed_by, run_passes
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.run import announced
from napari_fcm.viewer import tools
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.large import LargeRun
from napari_fcm.viewer.lesson import Lesson
from napari_fcm.viewer.origin import PRESET
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.viewer.run import Run
from napari_fcm.viewer.workspace import Project, Workspace
from napari_fcm.widgets.connections import Connections
from napari_fcm.widgets.panel import Panel
from napari_fcm.widgets.parts import one_shot
from napari_fcm.widgets.settings_form import SettingsForm
from napari_fcm.widgets.source_form import SourceForm

_STROKE_POLL_MS = 30


def _run_job(work: Work, base: Result | None, lesson: Lesson | None) -> Job[Run]:
    passes = work.passes if base is None else work.passes[-1:]
    result = yield from announced(run_passes(work.inputs(), passes, work.examples, base))
    return Run(work, result, lesson)


class _Pending(NamedTuple):
    document: Document
    work: Work
    lesson: Lesson | None


class Controller:
    changed = Signal()  # another document is chosen, or the chosen one has changed
    committed = Signal()
    abandoned = Signal()  # a job was cancelled, or failed

    def __init__(self, panel: Panel, sources: SourceForm, form: SettingsForm) -> None:
        self.panel, self.sources, self.form = panel, sources, form
        self.viewer, self.status, self.worker = panel.viewer, panel.status, panel.worker
        self.workspace = Workspace.of(self.viewer)
        self._watched = Connections()
        self._pending: _Pending | None = None
        self._followed: weakref.ref[Run] | None = None
        self._steps: list[Iterator[None]] = []
        self._timer = one_shot(panel.native, self.status.guarded(self._next_step))
        sources.image_changed.connect(self.choose)
        sources.image.box.native.activated.connect(
            self.status.guarded(lambda _: self.bring_forward())
        )
        self.worker.failed.connect(lambda _: self.abandoned.emit())
        self.status.cancel.native.clicked.connect(lambda: self.abandoned.emit())
        self.abandoned.connect(self.changed.emit)
        panel.connections.add(self.viewer.layers.events.removed, self._layer_removed)
        panel.at_end(self._watched.close)
        panel.at_end(self._steps.clear)

    @property
    def busy(self) -> bool:
        return self.worker.busy or bool(self._steps)

    @property
    def project(self) -> Project:
        return self.workspace.project(self.sources.source)

    @property
    def document(self) -> Document:
        return self.project.document

    def _with_result(self) -> Project | None:
        try:
            project = self.workspace.find(self.sources.source)
        except InputError:
            return None
        return project if project and project.document.layer is not None else None

    @property
    def shown(self) -> Document | None:
        """The chosen image's document, if it has a result in memory."""
        project = self._with_result()
        return project.document if project and not project.large else None

    @property
    def is_large(self) -> bool:
        return (project := self._with_result()) is not None and project.large is not None

    @property
    def _under_way(self) -> _Pending | None:
        pending = self._pending
        return pending if pending and pending.document is self.document and self.busy else None

    @property
    def latest(self) -> Work:
        """The work of the run under way, or else of the result. Corrections build on this."""
        return self._under_way.work if self._under_way else self.document.current.work

    def choose(self) -> None:
        """Follow the image that is now chosen."""
        self._watched.close()
        self._followed = None
        if (layer := self.sources.image.layer) is not None:
            with suppress(InputError):  # Axes that make no sense are reported on Segment.
                self._watched.add(self.document.changed, self._document_changed)
                if self.document.run is None and PRESET in layer.metadata:
                    self.form.show(self.form.settings.replace(preset=layer.metadata[PRESET]))
        self._document_changed()

    def _document_changed(self) -> None:
        """After an undo, or on another image, the form shows the run that is on screen."""
        document = self.shown
        if document is not None and self._followed != (run := weakref.ref(document.current)):
            if not self.busy:
                self.form.show(document.current.settings)
                self.status.say("")
            self._followed = run
        self.changed.emit()

    def bring_forward(self) -> None:
        """Put the chosen image and its results on top, so that nobody paints blind."""
        source, layers = self.sources.source, self.viewer.layers
        own = {source.layer, *source.extras, *self.document.outputs.all()}
        layers.move_multiple(
            [index for index, layer in enumerate(layers) if layer in own], len(layers)
        )
        layers.selection.active = self.document.layer or source.layer

    def _layer_removed(self, event: Any) -> None:
        self.changed.emit()

    def asked(self) -> Work:
        """The work that the controls describe now."""
        document = self.document
        settings = document.carried(self.form.settings)
        examples = tools.examples_of(document)
        fitted = document.run.settings.n_classes if document.run else 0
        if examples is not None and ((examples > settings.n_classes) & (examples <= fitted)).any():
            raise InputError(
                f"There are examples of classes above {settings.n_classes}. Erase them, or delete "
                "the examples layer, to use fewer classes."
            )
        return self.sources.work(settings, examples=examples)

    def segment(self, lesson: Lesson | None = None, **changes: Any) -> None:
        project, work = self.project, self.asked()
        if lesson:
            blank = np.zeros(project.document.fixes.shape, np.uint8)
            lesson.apply(examples := blank if work.examples is None else work.examples)
            work = replace(work, examples=examples)
        step = work.passes[-1].model_copy(update={"settings": work.settings.replace(**changes)})
        if is_oversized(step.framed(work.inputs()), step.settings):
            return self.run_large(project, work)
        document = project.document
        earlier = document.run.work.passes if document.run and document.layer is not None else ()
        passes = followed_by(earlier, step)
        base = document.current.unpinned() if len(passes) > 1 else None
        return self.run(replace(work, passes=passes), base, lesson)

    def run(self, work: Work, base: Result | None, lesson: Lesson | None) -> None:
        project, start = self.project, time.perf_counter()
        self._pending = _Pending(project.document, work, lesson)
        self.worker.start(
            _run_job(work, base, lesson),
            lambda run: self.commit(project, run, time.perf_counter() - start),
        )

    def revise(self, **changes: Any) -> None:
        """Run the same fit again, with a change to what acts after it."""
        lesson = self._under_way.lesson if self._under_way else None
        self.run(tools.revised(self.latest, **changes), None, lesson)

    def _is_open(self, project: Project) -> bool:
        if project.document.source.layer in self.viewer.layers:
            return True
        self.status.warn("The image was closed, so its result was dropped.")
        return False

    def commit(
        self,
        project: Project,
        run: Run,
        seconds: float,
        saved_fixes: Array | None = None,
        then: Callable[[Document], object] | None = None,
    ) -> None:
        def steps() -> Iterator[None]:
            document = project.document
            while document.busy:
                self._timer.setInterval(_STROKE_POLL_MS)
                yield
            if not self._is_open(project):
                return
            yield from document.commit(run, saved_fixes)
            if not self._is_open(project):
                return
            if then:
                then(document)
            chosen = self.sources.image.layer is document.source.layer
            if chosen and self.sources.mask.layer is None and run.work.mask is not None:
                yield
                self.sources.mask.layer = tools.mask_layer(document, run.work.mask)
            if self._pending is not None and not self.worker.busy:
                self._pending = None
            self.workspace.settings = run.settings
            self.committed.emit()
            channels = len(run.result.inputs.channels)
            origin = f" from {channels} channels" if channels > 1 else ""
            summary = f"{run.settings.n_classes} classes{origin} in {seconds:.2f} s."
            if (fit := run.result.atlas_fit) is not None:
                summary += f" Atlas fit {fit:.2f}."
            self.status.text.say(" ".join([summary, *run.warnings]), warning=bool(run.warnings))

        self._steps.append(steps())
        self._timer.start(0)

    def _next_step(self) -> None:
        if not self._steps:
            return
        self._timer.setInterval(0)
        ended = True
        try:
            ended = next(self._steps[0], True) is not None
        finally:
            del self._steps[:ended]
            if self._steps:
                self._timer.start()

    def run_large(self, project: Project, work: Work, saved: Any | None = None) -> None:
        outputs = project.document.outputs
        if outputs.source.shape != work.source.grid.shape:
            raise InputError("For an image this large, open its channels as separate layers.")
        large = LargeRun(work, project.large)

        def show(_: LargeRun) -> None:
            if not self._is_open(project):
                return
            project.large = large
            outputs.add_labels(LABELS, large.labels)
            outputs.paint_classes(LABELS, work.settings, range(1, work.settings.n_classes + 1))
            list(outputs.show_memberships(large.memberships, work.settings, add=True))
            self.changed.emit()
            self.committed.emit()
            summary = (
                f"Segmented in blocks. The labels, with what you paint, are in {large.painted}"
            )
            self.status.text.say(" ".join([*large.notes, summary]), warning=bool(large.notes))

        # A stroke made during the run would be missed.
        if (layer := outputs.get(LABELS)) is not None:
            layer.editable = False
        self.worker.start(announced(large.job(saved)), show)
        if layer is not None:
            self._unlock_when_idle(layer)

    def _unlock_when_idle(self, layer: Any) -> None:
        def unlock(busy: bool) -> None:
            self.worker.busy_changed.disconnect(unlock)
            layer.editable = True

        self.worker.busy_changed.connect(unlock)
