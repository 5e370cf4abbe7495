"""The three ways of painting, and the keys that pick a class."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from magicgui.widgets import FloatSpinBox
from psygnal import Signal

from napari_fcm.io.units import unit_named
from napari_fcm.viewer import tools
from napari_fcm.viewer.outputs import EXAMPLES
from napari_fcm.widgets.connections import Connections
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.parts import form, row
from napari_fcm.widgets.previewing import Previewer

FIX, SMART, EXAMPLE = "Fix brush", "Smart fix", "Examples"
_TOOLTIPS = {
    FIX: "Paint the chosen class. Every voxel that you cover stays so through every later run.",
    SMART: "Click or drag to relabel the connected region that looks the same, in 3D.",
    EXAMPLE: "Paint a few typical voxels of each class, and the whole image learns from them.",
}
_SMART_RADIUS_VOXELS = 10


class Brushes:
    label_changed = Signal(int)

    def __init__(self, controller: Controller, previewer: Previewer) -> None:
        self._previewer = previewer
        self._controller, self._guarded = controller, controller.status.guarded
        self.label, self.tool = 1, ""
        self.keys: dict[str, Any] = {str(n): partial(self.pick, n) for n in range(1, 10)}
        self._bound: list[Any] = []
        self._dragging: tuple[Any, Any] | None = None
        self._watched = Connections()
        self.buttons = {
            name: controller.status.button(name, tooltip, partial(self._toggle, name), toggle=True)
            for name, tooltip in _TOOLTIPS.items()
        }
        self.radius = FloatSpinBox(
            min=0.001, max=1e6, value=10, label="Radius", tooltip="How far a smart fix may reach."
        )
        self._radius_form = form(self.radius)
        self._radius_form.native.hide()
        self.widgets = row(*self.buttons.values()), self._radius_form
        controller.changed.connect(self._follow_layers)
        controller.committed.connect(self._return_to_labels)
        previewer.checkbox.native.toggled.connect(self._preview_toggled)
        controller.panel.at_end(self._let_go)

    def pick(self, label: int) -> None:
        """Choose the class to paint."""
        document = self._controller.shown
        if document is not None and label in document.classes:
            for layer in self._bound:
                layer.selected_label = label

    def _return_to_labels(self) -> None:
        """A run is undone on the labels layer, so that is where Ctrl+Z must go next."""
        if self.tool == EXAMPLE:
            self._toggle(EXAMPLE)
        selection = self._controller.viewer.layers.selection
        if selection.active in self._bound[1:]:
            selection.active = self._bound[0]

    def _preview_toggled(self, on: bool) -> None:
        if on and self.tool in (FIX, SMART):  # The preview hides the layer that they paint on.
            self._toggle(self.tool)

    def _picked_in_napari(self, event: Any) -> None:
        self.label = int(event.source.selected_label)
        self.label_changed.emit(self.label)

    def _mode_changed(self, event: Any) -> None:
        # Holding Space pans for a moment, and that must not put a brush down.
        if self.tool and str(event.mode) not in ("paint", "pan_zoom"):
            self._put_down()

    def _follow_layers(self) -> None:
        document = self._controller.shown
        layers: list[Any] = (
            []
            if document is None
            else [document.layer, *filter(None, [document.outputs.get(EXAMPLES)])]
        )
        if layers == self._bound:
            return
        self._let_go()
        self._bound = layers
        for layer in layers:
            layer.selected_label = self.label
            self._watched.add(layer.events.selected_label, self._picked_in_napari)
            self._watched.add(layer.events.mode, self._mode_changed)
            for key, action in self.keys.items():
                layer.bind_key(
                    key, lambda layer, action=action: self._guarded(action)(), overwrite=True
                )
        if document is not None:
            self.radius.value = float(
                f"{_SMART_RADIUS_VOXELS * min(document.source.steps[-2:]):.2g}"
            )
            self.radius.native.setSuffix(f" {unit_named(layers[0].units[-1]) or 'pixels'}")

    def _let_go(self) -> None:
        self._watched.close()
        for layer in self._bound:
            for key in self.keys:
                layer.bind_key(key, None, overwrite=True)
        self._bound = []
        self._put_down()

    def _put_down(self) -> None:
        if self._dragging is not None:
            layer, callback = self._dragging
            layer.mouse_drag_callbacks.remove(callback)
            layer.mouse_pan = layer.mode == "pan_zoom"
        self._dragging, self.tool = None, ""
        self._show_tool()

    def _show_tool(self) -> None:
        for name, each in self.buttons.items():
            each.native.setChecked(name == self.tool)
        self._radius_form.native.setVisible(self.tool == SMART)

    def _toggle(self, name: str) -> None:
        was = self.tool
        self._put_down()
        for layer in self._bound:
            layer.mode = "pan_zoom"
        for examples in self._bound[1:]:
            examples.visible = False
        if name == was:
            return
        document = self._controller.document
        document.current  # noqa: B018 - refuses if there is no result
        layer = tools.examples_layer(document) if name == EXAMPLE else document.layer
        assert layer is not None
        self._controller.viewer.layers.selection.active = layer
        layer.visible = True
        layer.mode = "pan_zoom" if name == SMART else "paint"
        if name != EXAMPLE:
            self._previewer.stop()
            self._dragging = (
                layer,
                partial(tools.fix_brush, document) if name == FIX else self._smart_drag,
            )
            layer.mouse_drag_callbacks.append(self._dragging[1])
            layer.mouse_pan = False
        self.tool = name
        self._show_tool()

    def _smart_drag(self, layer: Any, event: Any) -> Iterator[None]:
        if event.button != 1 or layer.mode != "pan_zoom" or len(event.dims_displayed) != 2:
            return
        points = []
        while event.type != "mouse_release":
            if layer.get_value(event.position, world=True) is not None:
                points.append(tuple(event.position))
            yield
        if points:
            self._guarded(self._smart_fix)(points)

    def _smart_fix(self, points: list[tuple[float, ...]]) -> None:
        count = tools.smart_fix(self._controller.document, points, self.label, self.radius.value)
        self._controller.status.say(f"Smart fix: {count:,} voxels. Ctrl+Z takes it back.")
