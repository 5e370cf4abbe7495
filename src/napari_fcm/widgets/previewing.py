"""The live preview: the slice in view follows every change, and stale work is dropped."""

from collections.abc import Callable
from typing import Any

import numpy as np
from psygnal import Signal

from napari_fcm.core.types import Array, Job
from napari_fcm.io.work import Work
from napari_fcm.pipeline.corrections import overruled
from napari_fcm.pipeline.passes import key_of
from napari_fcm.pipeline.run import announced
from napari_fcm.viewer import tools
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import PREVIEW
from napari_fcm.viewer.preview import Known, full_fit, label_slice, quick_fit
from napari_fcm.widgets.connections import Connections
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.parts import checkbox

# A repaint holds the interpreter's lock, and would keep the slice's job waiting.
_PATIENCE = 0.03
_SHOWN_SLICE = "napari-fcm slice"
Only = tuple[int | None, ...]


def _slice_job(work: Work, fits: list[Known], only: Only) -> Job[tuple[Known, Array]]:
    serving = (fit.serving(work) for fit in fits)
    known = next(filter(None, serving), None)
    if known is None:
        known = yield from announced(quick_fit(work, fits[0] if fits else None))
    return known, (yield from label_slice(known, only))


class Previewer:
    shown = Signal()

    def __init__(self, controller: Controller) -> None:
        self._controller, panel = controller, controller.panel
        self._slicer, self._refitter = panel.new_worker(), panel.new_worker()
        self._refresh: Callable[..., None] = panel.status.guarded(self._update)
        self._document: Document | None = None
        self._work: Work | None = None
        self._known: Known | None = None
        self._refitting: Work | None = None
        self._balance: tuple[float, ...] | None = None
        self._overtaken = False
        self._watched = Connections()
        self.checkbox = checkbox(
            "Preview", "Show the slice in view as you change settings.", self._toggled
        )
        for changed in (controller.form.changed, controller.sources.changed, controller.changed):
            changed.connect(self.invalidate)
        controller.sources.image_changed.connect(self.stop)
        controller.committed.connect(self.stop)
        controller.abandoned.connect(self.end_drag)
        panel.at_end(self.stop)

    @property
    def busy(self) -> bool:
        return self._slicer.busy or self._refitter.busy

    def _toggled(self, on: bool) -> None:
        if on:
            self.invalidate()
        else:
            self.stop()

    def balance(self, balance: tuple[float, ...]) -> None:
        """Show the result with another balance, while the user drags."""
        self._balance = balance
        self.invalidate()

    def end_drag(self) -> None:
        if self._balance is not None:
            self.stop()

    def invalidate(self, *_: Any) -> None:
        self._work = self._refitting = None
        self._refitter.cancel()
        self._refresh()

    def stop(self) -> None:
        self._slicer.cancel()
        self._refitter.cancel()
        self._watched.close()
        document, self._document = self._document, None
        self._work = self._known = self._refitting = self._balance = None
        if self.checkbox.value:
            self.checkbox.value = False
        if document is not None:
            if (layer := document.outputs.get(PREVIEW)) is not None:
                layer.visible = False  # Removing and adding a layer would each stall the window.
            if document.layer is not None:
                document.layer.visible = True

    def _begin(self, document: Document) -> None:
        self._document, viewer = document, self._controller.viewer
        for event in (viewer.dims.events.point, viewer.dims.events.order):
            self._watched.add(event, self._scrolled)
        self._watched.add(document.edited, self.invalidate)

    def _scrolled(self, event: Any) -> None:
        self._refresh()

    def _fits(self, document: Document) -> list[Known]:
        fits = [] if self._known is None else [self._known]
        if document.run is not None and not (run := document.run).work.passes[-1].only:
            fits.append(Known(run.work, run.result.inputs, run.segmenter, exact=True))
        return fits

    def _update(self) -> None:
        if not self.checkbox.value and self._balance is None:
            return
        if self._document is None:
            self._begin(self._controller.document)
        document = self._document
        assert document is not None
        if self._slicer.busy:  # Cancelling would starve the view during a drag.
            self._overtaken = True
            return
        if self._work is None:
            dragged = self._balance is not None
            self._work = (
                tools.revised(self._controller.latest, balance=self._balance)
                if dragged
                else self._controller.asked()
            )
        work = self._work
        only = document.source.slice_in_view(self._controller.viewer.dims)
        self._overtaken = False
        self._slicer.start(
            _slice_job(work, self._fits(document), only),
            lambda found: self._show(work, only, *found),
            patience=_PATIENCE,
        )

    def _show(self, work: Work, only: Only, known: Known, labels: Array) -> None:
        document, key = self._document, key_of(only)
        assert document is not None
        self._known, outputs = known, document.outputs
        if (layer := outputs.get(PREVIEW)) is None:
            layer = outputs.add_labels(PREVIEW, np.zeros(document.source.shape, np.uint8))
            layer.editable = False
        data = layer.data.reshape(document.fixes.shape)
        data[layer.metadata.get(_SHOWN_SLICE, key)] = 0
        fixes, settings = document.fixes[key], work.settings
        same_classes = (
            document.run is not None and document.run.settings.n_classes == settings.n_classes
        )
        data[key] = overruled(labels, fixes, settings) if same_classes else labels
        layer.metadata[_SHOWN_SLICE] = key
        outputs.paint_classes(
            PREVIEW, settings, range(1, max(settings.n_classes, len(settings.class_names)) + 1)
        )
        layer.refresh()
        if not layer.visible:
            layer.visible = True
        if document.layer is not None and document.layer.visible:
            document.layer.visible = False
        self.shown.emit()
        if self._overtaken:
            self._update()
        elif not known.exact and self._refitting is not work and not work.passes[-1].only:
            self._refitting = work
            self._refitter.start(full_fit(work, known), self._refitted)

    def _refitted(self, known: Known) -> None:
        self._known = known
        self._update()
