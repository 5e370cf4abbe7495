"""What the Segment panel does: it starts jobs, and puts their results into the viewer."""

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from psygnal import Signal

from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.lessons import Lesson
from napari_fcm.core.types import Array, Job
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.shaping import Change, Scene
from napari_fcm.editing.state import mask_of
from napari_fcm.io.scan import Scan, resampled_note
from napari_fcm.pipeline.recipe import Recipe, followed_by
from napari_fcm.viewer import navigation
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.origin import ORIGIN, PRESET, ROLE
from napari_fcm.viewer.outputs import LABELS, MASK, STRUCTURES
from napari_fcm.viewer.workspace import Workspace
from napari_fcm.widgets.segment.runs import Run, lesson_job, rest_job, run_job
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import Text, one_shot
from napari_fcm.widgets.shared.settings_form import SettingsForm
from napari_fcm.widgets.shared.source_form import SourceForm

_STROKE_POLL_MS = 30
_LIVE_PATIENCE = 0.15  # seconds; a repaint holds the interpreter's lock, and would slow the run


class Controller:
    changed = Signal()  # another document is chosen, or the chosen one has changed
    redrawn = Signal()  # a preview has changed
    committed = Signal()
    abandoned = Signal()  # a job was cancelled, or failed

    def __init__(self, panel: Panel, sources: SourceForm, form: SettingsForm) -> None:
        self.panel, self.sources, self.form = panel, sources, form
        self.viewer, self.status, self.worker = panel.viewer, panel.status, panel.worker
        self.workspace = Workspace.of(self.viewer)
        self._watched, self._watched_mask = Connections(), Connections()
        self._loader = panel.new_worker()
        self._pending: Run | None = None
        self.in_use = Text("")
        self._tool_job: Job[Any] | None = None
        self.pooled = False  # whether the examples of all open images teach
        self._followed: weakref.ref[Base] | None = None
        self._steps: list[Iterator[None]] = []
        self._timer = one_shot(panel.native, self.status.guarded(self._next_step))
        self._mask_timer = one_shot(panel.native, self.status.guarded(self._take_users_mask))
        sources.image_changed.connect(self.choose)
        sources.changed.connect(self._watch_mask)
        form.changed.connect(self._offer_classes)
        sources.image.box.native.activated.connect(
            self.status.guarded(lambda _: self.bring_forward())
        )
        self.worker.failed.connect(lambda _: self.abandoned.emit())
        self.status.cancel.native.clicked.connect(lambda: self.abandoned.emit())
        self.abandoned.connect(self.changed.emit)
        panel.connections.add(self.viewer.layers.events.removed, self._layer_removed)
        for ending in (self._watched.close, self._watched_mask.close, self._steps.clear):
            panel.at_end(ending)

    @property
    def busy(self) -> bool:
        return self.worker.busy or self._loader.busy or bool(self._steps)

    @property
    def document(self) -> Document:
        return self.workspace.document(self.sources.source)

    @property
    def chosen(self) -> Document | None:
        """None without an image, or with axes that make no sense; Segment reports those."""
        with suppress(InputError):
            return self.document
        return None

    @property
    def shown(self) -> Document | None:
        """The chosen image's document, if its labels are in the viewer."""
        return document if (document := self.chosen) and document.layer is not None else None

    @property
    def latest(self) -> Run:
        """The run under way, or else the result's. Refinements build on this."""
        document, pending = self.document, self._pending
        if pending and pending.document is document and self.busy:
            return pending
        if (base := document.segmentation.base).recipe is None:
            raise InputError("These labels are not from a run. Press Segment first.")
        return Run(document, base.image, base.recipe)

    def choose(self) -> None:
        """Follow the image that is now chosen."""
        self._watched.close()
        self._followed = None
        if document := self.chosen:
            self._watched.add(document.changed, self._document_changed)
            self._watched.add(document.outputs.redrawn, self.redrawn.emit)
            if document.layer is None and (preset := document.source.layer.metadata.get(PRESET)):
                self.form.show(self.form.settings.replace(preset=preset))
        self._document_changed()
        self._offer_classes()

    def _offer_classes(self) -> None:
        with suppress(InputError):  # A setting is half typed.
            self.document.offer_classes(self.form.settings)

    def _document_changed(self) -> None:
        """After an undo, or on another image, the form shows the run that is on screen."""
        document = self.shown
        if document and self._followed != (now := weakref.ref(base := document.segmentation.base)):
            self._followed = now
            if base.settings and not self.busy:
                self.form.show(base.settings)
                self.status.say("")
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

    @property
    def users_mask(self) -> Any | None:
        """The chosen mask, unless it is the document's own."""
        layer, document = self.sources.mask.layer, self.chosen
        return None if document is None or layer is document.outputs.get(MASK) else layer

    def _watch_mask(self) -> None:
        self._watched_mask.close()
        if (layer := self.users_mask) is not None and hasattr(layer.events, "paint"):
            self._watched_mask.add(layer.events.paint, self._mask_painted)

    def _mask_painted(self, event: Any) -> None:
        self._mask_timer.start(0)  # The stroke is written by then.

    def _take_users_mask(self) -> None:
        """Strokes on a layer of the user's own are saved and recovered too."""
        if (layer := self.users_mask) is not None:
            document = self.document
            document.sync()
            document.work.history.amend(
                document.state.edited(MASK, mask_of(document.source.marks(layer, "mask")))
            )
            document.show()

    def asked(self) -> tuple[Scan, Recipe]:
        """The run that the controls describe now."""
        document, layer = self.document, self.sources.mask.layer
        document.sync()
        state = document.next_state
        step = self.sources.step(state.carried(self.form.settings))
        is_own = layer is not None and self.users_mask is None
        mask = document.mask_array if is_own else self.sources.mask_array()
        scan = document.source.scan()
        if layer is not None and document.source.is_apart(layer):
            scan = replace(scan, notes=(*scan.notes, resampled_note("mask")))
        return scan, Recipe((step,), mask, state.examples_for(step.settings))

    def classmates(self) -> list[tuple[Document, Edits]]:
        """The other images whose examples teach too."""
        if not self.pooled or self.form.settings.teaching != "looks":
            return []
        others = (each for each in self.workspace.documents if each is not self.chosen)
        return [(each, marks) for each in others if (marks := each.next_state.example_marks)]

    def stop_following(self) -> None:
        """Drop the run that a stroke began."""
        if self._pending and self._pending.live and self.worker.busy:
            self.worker.cancel()

    def _wanted(self, lesson: Edits | None = None, **changes: Any) -> Run:
        document, (scan, recipe) = self.document, self.asked()
        recipe, base = recipe.revised(**changes), document.segmentation.base
        mates = self.classmates()
        # Images that teach together share their class numbers, so none is moved.
        examples = document.next_state.example_marks if mates else recipe.examples
        examples = examples.changed(*lesson.items()) if lesson else examples
        earlier = base.recipe.passes if base.recipe and document.layer is not None else ()
        recipe = Recipe(followed_by(earlier, recipe.passes[-1]), recipe.mask, examples)
        own_mask = self.sources.mask.layer is not None and self.users_mask is None
        pooled = [(each.source.scan().inputs(each.mask_array), marks) for each, marks in mates]
        if pooled and examples:
            pooled.append((recipe.passes[-1].framed(scan.inputs(recipe.mask)), examples))
        classes = document.segmentation.classes.completed_by(
            each.segmentation.classes for each, _ in mates
        )
        return Run(document, scan, recipe, lesson, own_mask, pooled=pooled, classes=classes)

    def segment(self, lesson: Edits | None = None, *, live: bool = False, **changes: Any) -> None:
        asked = self._wanted(lesson, **changes)._replace(live=live)
        under = asked.document.segmentation.base if len(asked.recipe.passes) > 1 else None
        self._run(asked, under)

    def lesson(self) -> Job[Lesson | None]:
        """A job that gives what the examples teach as they are now, if there are any."""
        asked = self._wanted() if self.chosen else None
        if (
            asked
            and asked.document.segmentation.base.is_blank
            and not (asked.recipe.examples or asked.pooled or self.form.is_taught)
        ):
            for other in self.workspace.documents:
                if other.next_state.example_marks:
                    raise InputError(
                        f"The examples are on {other.source.layer.name}. Choose that image in the "
                        "Segment panel to apply them, or close it."
                    )
        return lesson_job(asked)

    def revise(self, **changes: Any) -> None:
        """Run the same fit again, with a change to what acts after it."""
        self._run(
            self.latest._replace(recipe=self.latest.recipe.revised(**changes), live=False), None
        )

    def _run(self, asked: Run, under: Base | None) -> None:
        document, start, self._pending = asked.document, time.perf_counter(), asked
        layer = None if asked.keep_mask else self.users_mask
        drawn = layer is not None and not {ORIGIN, ROLE} & set(layer.metadata)

        def done(base: Base) -> None:
            channels = len(base.facts.centers[0])
            origin = f" from {channels} channels" if channels > 1 else ""
            count = len(base.learned.labels if base.learned else base.facts.centers)
            summary = f"{count} classes{origin} in {time.perf_counter() - start:.2f} s."
            if base.facts.atlas_fit is not None:
                summary += f" Atlas fit {base.facts.atlas_fit:.2f}."
            commit = partial(
                document.commit,
                base,
                asked.lesson,
                keep_mask=asked.keep_mask,
                by_hand=drawn,
                live=asked.live,
            )
            if asked.pooled and base.settings and document is self.chosen:
                self.form.show(base.settings)  # They have the model, and perhaps more classes.
            self.present(document, commit, summary, base.facts.warnings)

        self.worker.start(
            run_job(asked, document.next_state, under), done, patience=_LIVE_PATIENCE * asked.live
        )

    def scene(self) -> Scene:
        """The chosen class in the time point in view; or of a large image, around the view."""
        document = self.document
        document.sync()
        shown = document.edited
        box = navigation.box_in_view(self.viewer, document.source, whole=not shown.base.is_lazy)
        return Scene(shown, document.work.scan.inputs(), box, document.chosen[document.target])

    def start_tool[Out](self, job: Job[Out], done: Callable[[Out], object]) -> None:
        """A tool's job may replace its own earlier one, but no other."""
        if self.worker.busy and self._tool_job is not self.worker.job:
            raise InputError("Wait for the running job, or cancel it.")
        self._tool_job = job
        self.worker.start(job, done)

    def edit(
        self, job: Job[Change], then: Callable[[Segmentation], Segmentation] = lambda each: each
    ) -> None:
        """Give the fixes that a job finds to what the tools edit, as one undo step."""
        if self.worker.busy:
            raise InputError("Wait for the running job, or cancel it.")
        document, role = self.document, self.document.target

        def apply(where: Array, fixes: Array) -> None:
            document.sync()
            kept = document.permitted(role, where, fixes)
            if not kept.any() and then(part := document.part(role)) is part:
                self.status.say("Nothing changed.")
                return
            document.edit(role, then(document.part(role).fixed(where[kept], fixes[kept])))
            size = document.work.grid.size_text(int(kept.sum()))
            self.status.say(f"{size} changed. Ctrl+Z takes it back.")

        self.worker.start(
            job, lambda change: self._queue(self._when_free(document, partial(apply, *change)))
        )

    def _is_open(self, document: Document) -> bool:
        if document.source.layer in self.viewer.layers:
            return True
        self.status.warn("The image was closed, so its result was dropped.")
        return False

    def _when_free(self, document: Document, change: Callable[[], object]) -> Iterator[None]:
        while document.busy:
            self._timer.setInterval(_STROKE_POLL_MS)
            yield
        if self._is_open(document):
            change()

    def present(
        self,
        document: Document,
        change: Callable[[], object],
        summary: str,
        warnings: Sequence[str],
    ) -> None:
        """Make a change that brings other labels. They show first, and the other layers follow."""

        def steps() -> Iterator[None]:
            yield from self._when_free(document, change)
            if not self._is_open(document):
                return
            document.layer_for(LABELS)
            shown, time_axes = document.segmentation, document.work.grid.time_axes
            self._pending = self._pending if self.worker.busy else None
            self.workspace.settings = shown.base.settings or self.workspace.settings
            self.committed.emit()
            self.status.text.say(" ".join([summary, *warnings]), warning=bool(warnings))
            add = partial(self._add_layers, document, shown.base)
            self._loader.start(rest_job(shown, time_axes), lambda found: self._queue(add(found)))

        self._queue(steps())

    def _add_layers(
        self, document: Document, base: Base, structures: Segmentation | None
    ) -> Iterator[None]:
        """One to a step, for as long as these labels are the ones shown."""

        def steps() -> Iterator[None]:
            yield from document.add_layers()
            if structures:
                document.outputs.show_locked(STRUCTURES, structures, visible=False)
                yield
            if document.state.mask and document is self.chosen and self.sources.mask.layer is None:
                layer = document.layer_for(MASK)
                self.sources.mask.layer = None if document.state.mask_is_off else layer

        remaining = steps()
        while document.layer is not None and document.source.layer in self.viewer.layers:
            if document.segmentation.base is not base or next(remaining, True):
                return
            yield

    def _queue(self, steps: Iterator[None]) -> None:
        """Steps run one to a turn of the event loop, which keeps the window alive."""
        self._steps.append(steps)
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
