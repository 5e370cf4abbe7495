"""Three linked planes and a 3D view, in the place of napari's canvas."""

from typing import Any

from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QVBoxLayout

from napari_fcm.viewer import navigation
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes
from napari_fcm.widgets.segment.views.plane import Plane
from napari_fcm.widgets.segment.views.solid import Solid
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.parts import Tiles, one_shot

_LOOKS = "visible", "opacity", "colormap", "contrast_limits", "contour", "data"
_STEPS = {Qt.Key.Key_Up: -1, Qt.Key.Key_Down: 1}


class FourUp(Tiles):
    def __init__(self, controller: Controller, brushes: Brushes, canvas: Any) -> None:
        self.planes = [Plane(controller, brushes, normal) for normal in range(3)]
        self.solid = Solid(controller, brushes)
        super().__init__(2, [self.planes[0], self.planes[2], self.solid, self.planes[1]])
        self._controller, self._brushes = controller, brushes
        self._watched, self._layers = Connections(), Connections()
        self._timer, self._is_stale = one_shot(self, controller.status.guarded(self._draw)), True
        self._covered = canvas
        while not isinstance((layout := self._covered.parent().layout()), QVBoxLayout):
            self._covered = self._covered.parent()
        self.hide()
        layout.insertWidget(layout.indexOf(self._covered), self, 1)

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self.solid.busy

    def open(self) -> None:
        viewer = self._controller.viewer
        viewer.dims.ndisplay = 2
        self._covered.hide()
        self.show()
        self._watched.add(viewer.dims.events.point, self._moved)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            self._watched.add(event, self._watch_layers)
        self._watched.add(self._controller.changed, self._changed)
        self._watched.add(self._controller.redrawn, self._changed)
        self._watch_layers()
        self.planes[0].setFocus()

    def shut(self) -> None:
        self._watched.close()
        self._layers.close()
        self._timer.stop()
        for view in (*self.planes, self.solid):
            view.follow(None, [], changed=True)
        self.hide()
        self._covered.show()

    def _watch_layers(self, *_: Any) -> None:
        self._layers.close()
        for layer in self._controller.viewer.layers:
            for name in _LOOKS:
                if hasattr(layer.events, name):
                    self._layers.add(getattr(layer.events, name), self._changed)
        self._changed()

    def _changed(self, *_: Any) -> None:
        self._is_stale = True
        self._timer.start(0)

    def _moved(self, *_: Any) -> None:
        self._timer.start(0)

    def _draw(self) -> None:
        document = self._controller.chosen
        if document is None or len(document.work.grid.steps) < 3:
            return self.shut()
        index = navigation.index_in_view(self._controller.viewer, document.source)
        changed, self._is_stale = self._is_stale, False
        for view in (*self.planes, self.solid):
            view.follow(document, index, changed=changed)
        return None

    def event(self, event: Any) -> bool:
        """The keys are those of the labels on napari's canvas, and go before its menus'."""
        if event.type() in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress) and (
            action := self._action(event)
        ):
            if event.type() == QEvent.Type.KeyPress:
                self._controller.status.guarded(action)()
            event.accept()
            return True
        return super().event(event)

    def _action(self, event: Any) -> Any:
        document, focus = self._controller.chosen, self.focusWidget()
        if document and event.matches(QKeySequence.StandardKey.Undo):
            return document.undo
        if document and event.matches(QKeySequence.StandardKey.Redo):
            return document.redo
        if event.key() in _STEPS and isinstance(focus, Plane):
            return lambda: focus.step(_STEPS[event.key()])
        if event.modifiers() & ~Qt.KeyboardModifier.KeypadModifier:
            return None
        return self._brushes.keys.get(
            QKeySequence(event.key()).toString().replace("Return", "Enter")
        )
