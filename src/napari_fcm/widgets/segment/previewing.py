"""The live preview: the slice in view follows every change, and stale work is dropped."""

from collections.abc import Callable
from typing import Any

from psygnal import Signal

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.types import Array
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.corrections import merged
from napari_fcm.pipeline.recipe import Only, Recipe, key_of
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import LABELS, PREVIEW
from napari_fcm.viewer.preview import Preview
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.parts import checkbox

# A repaint holds the interpreter's lock, and would keep the slice's job waiting.
_PATIENCE = 0.03


class Previewer:
    shown = Signal()

    def __init__(self, controller: Controller) -> None:
        self._controller, panel = controller, controller.panel
        self._slicer, self._refitter = panel.new_worker(), panel.new_worker()
        self._refresh: Callable[..., None] = panel.status.guarded(self._update)
        self._document: Document | None = None
        self._preview = Preview()
        self._asked: tuple[Scan, Recipe] | None = None
        self._refitting: tuple[Scan, Recipe] | None = None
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
        self._asked = self._refitting = None
        self._refitter.cancel()
        self._refresh()

    def stop(self) -> None:
        self._slicer.cancel()
        self._refitter.cancel()
        self._watched.close()
        document, self._document = self._document, None
        self._asked = self._refitting = self._balance = None
        self._preview = Preview()
        if self.checkbox.value:
            self.checkbox.value = False
        if document is not None:
            if (layer := document.outputs.get(PREVIEW)) is not None:
                layer.visible = False  # Removing and adding a layer would each stall the window.
            if document.layer is not None:
                document.layer.visible = document.target == LABELS

    def _begin(self, document: Document) -> None:
        self._document, viewer = document, self._controller.viewer
        for event in (viewer.dims.events.point, viewer.dims.events.order):
            self._watched.add(event, self._scrolled)

    def _scrolled(self, event: Any) -> None:
        self._refresh()

    def _update(self) -> None:
        if not self.checkbox.value and self._balance is None:
            return
        if self._document is None:
            self._begin(self._controller.document)
        document, controller = self._document, self._controller
        assert document is not None
        if self._slicer.busy:  # Cancelling would starve the view during a drag.
            self._overtaken = True
            return
        if self._asked is None and self._balance is None:
            self._asked = controller.asked()
        elif self._asked is None:
            self._asked = (
                controller.latest.scan,
                controller.latest.recipe.revised(balance=self._balance),
            )
        asked, self._overtaken = self._asked, False
        only = document.source.slice_in_view(controller.viewer.dims)
        self._slicer.start(
            self._preview.labels(*asked, document.segmentation.base, only),
            lambda found: self._show(asked, only, *found),
            patience=_PATIENCE,
        )

    def _show(self, asked: tuple[Scan, Recipe], only: Only, labels: Array, rough: bool) -> None:
        document, key, settings = self._document, key_of(only), asked[1].settings
        assert document is not None
        outputs, shown, classes = document.outputs, document.segmentation, ClassTable.of(settings)
        if settings.numbers_like(shown.base.settings):
            (index, fixes), classes = shown.fixes.within(key, shown.shape), shown.classes
            labels[index] = merged(fixes.clip(0, MAX_CLASSES), settings)
        outputs.show_part(PREVIEW, labels, key, shown.base.labels)
        outputs.paint_classes(PREVIEW, classes)
        if document.layer is not None and document.layer.visible:
            document.layer.visible = False
        self.shown.emit()
        if self._overtaken:
            self._update()
        elif rough and self._refitting is not asked:
            self._refitting = asked
            self._refitter.start(self._preview.refit(*asked), lambda _: self._update())
