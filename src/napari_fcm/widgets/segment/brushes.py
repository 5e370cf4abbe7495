"""The three ways of painting, and the keys that pick a class."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import FloatSpinBox
from psygnal import Signal

from napari_fcm.core.types import Array
from napari_fcm.editing import tools
from napari_fcm.editing.state import Role
from napari_fcm.io.units import unit_named
from napari_fcm.viewer.outputs import EXAMPLES, LABELS, MASK
from napari_fcm.viewer.strokes import Strokes
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.previewing import Previewer
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.parts import form, row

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
        self.tool = ""
        self.keys: dict[str, Any] = {str(n): partial(self.pick, n) for n in range(1, 10)}
        self._bound: dict[Role, Strokes] = {}
        self._held: Strokes | None = None  # whose layer the tool is on
        self._watched = Connections()
        self.buttons = {
            name: controller.status.button(name, tooltip, partial(self._toggle, name), toggle=True)
            for name, tooltip in _TOOLTIPS.items()
        }
        self._drags: dict[str, Callable[[Array], object]] = {SMART: self.smart_fix}
        self.radius = FloatSpinBox(
            min=0.001, max=1e6, value=10, label="Radius", tooltip="How far a smart fix may reach."
        )
        self._radius_form = form(self.radius)
        self._radius_form.native.hide()
        self.widgets = row(*self.buttons.values()), self._radius_form
        controller.changed.connect(self._follow_layers)
        previewer.checkbox.native.toggled.connect(self._preview_toggled)
        controller.panel.at_end(self._let_go)

    @property
    def label(self) -> int:
        document = self._controller.document
        return document.chosen[document.target]

    def pick(self, label: int) -> None:
        """Choose the class to paint."""
        document = self._controller.document
        if label in document.edited.listed or (label, document.target) == (0, MASK):
            document.chosen[document.target] = label
            self._follow_layers()
            self.label_changed.emit(label)

    def add_drag_tool(self, name: str, tooltip: str, action: Callable[[Array], object]) -> Any:
        """A button for a tool whose `action` gets the indices along each drag, (count, axes)."""
        self._drags[name], toggle = action, partial(self._toggle, name)
        self.buttons[name] = self._controller.status.button(name, tooltip, toggle, toggle=True)
        return self.buttons[name]

    def take_up(self, tool: str) -> None:
        if self.tool != tool:
            self._toggle(tool)

    def take_up_again(self) -> None:
        """Move the tool to what is edited now."""
        if tool := self.tool:
            self._toggle(tool)
            self._toggle(FIX if tool == EXAMPLE else tool)

    def _preview_toggled(self, on: bool) -> None:
        # The preview hides the layer that they paint on.
        if on and self.tool in (FIX, SMART) and self._held is self._bound.get(LABELS):
            self._toggle(self.tool)

    def _picked_in_napari(self, role: Role, event: Any) -> None:
        chosen, label = self._controller.document.chosen, int(event.source.selected_label)
        if chosen[role] != label:
            chosen[role] = label
            self.label_changed.emit(self.label)

    def _mode_changed(self, event: Any) -> None:
        # Holding Space pans for a moment, and that must not put a brush down.
        if self.tool and str(event.mode) not in ("paint", "pan_zoom"):
            self._put_down()

    def _follow_layers(self) -> None:
        document = self._controller.chosen
        bound = dict(document.strokes) if document else {}
        if bound != self._bound:
            self._unbind()
            self._bound = bound
            if self._held not in bound.values():
                self._put_down()
            for role, layer in ((role, each.layer) for role, each in bound.items()):
                self._watched.add(
                    layer.events.selected_label,
                    partial(self._picked_in_napari, MASK if role == MASK else LABELS),
                )
                self._watched.add(layer.events.mode, self._mode_changed)
                for key, action in self.keys.items():
                    layer.bind_key(
                        key, lambda layer, action=action: self._guarded(action)(), overwrite=True
                    )
            if document is not None and not self.tool:
                self.radius.value = float(
                    f"{_SMART_RADIUS_VOXELS * min(document.source.steps[-2:]):.2g}"
                )
                self.radius.native.setSuffix(
                    f" {unit_named(document.source.layer.units[-1]) or 'pixels'}"
                )
        for role, each in bound.items():
            label = document.chosen[MASK if role == MASK else LABELS] if document else 1
            each.layer.selected_label = min(label, np.iinfo(each.layer.data.dtype).max)

    def _unbind(self) -> None:
        self._watched.close()
        for each in self._bound.values():
            for key in self.keys:
                each.layer.bind_key(key, None, overwrite=True)
        self._bound = {}

    def _let_go(self) -> None:
        self._unbind()
        self._put_down()

    def _put_down(self) -> None:
        if (held := self._held) is not None:
            held.brush_pins = False
            if self.tool in self._drags:
                held.layer.mouse_drag_callbacks.remove(self._drag)
            held.layer.mouse_pan = held.layer.mode == "pan_zoom"
        self._held, self.tool = None, ""
        self._show_tool()

    def _show_tool(self) -> None:
        for name, each in self.buttons.items():
            each.native.setChecked(name == self.tool)
        self._radius_form.native.setVisible(self.tool == SMART)

    def _toggle(self, name: str) -> None:
        was = self.tool
        self._put_down()
        for each in self._bound.values():
            each.layer.mode = "pan_zoom"
        if EXAMPLES in self._bound:
            self._bound[EXAMPLES].layer.visible = False
        if name == was:
            return
        document = self._controller.document
        role = EXAMPLES if name == EXAMPLE else document.target
        document.layer_for(LABELS)
        layer = self._controller.viewer.layers.selection.active = document.layer_for(role)
        if role == LABELS:
            self._previewer.stop()
        layer.visible, layer.mode = True, "pan_zoom" if name in self._drags else "paint"
        self._held, self.tool, layer.mouse_pan = document.strokes[role], name, False
        self._held.brush_pins = name == FIX
        if name in self._drags:
            layer.mouse_drag_callbacks.append(self._drag)
        self._show_tool()

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        if event.button != 1 or layer.mode != "pan_zoom" or len(event.dims_displayed) != 2:
            return
        points, source = [], self._controller.document.source
        while event.type != "mouse_release":
            if layer.get_value(event.position, world=True) is not None:
                points.append(np.take(source.index_at(event.position), source.grid_axes))
            yield
        if points and self.tool in self._drags:
            self._guarded(self._drags[self.tool])(tools.path(points))

    def smart_fix(self, seeds: Array) -> None:
        document = self._controller.document
        source = document.source
        label = min(self.label, 1) if document.target == MASK else self.label
        fixed, count = tools.smart_fix(
            document.edited, source.scan().inputs(), seeds, label, self.radius.value
        )
        document.edit(document.target, fixed)
        self._controller.status.say(f"Smart fix: {count:,} voxels. Ctrl+Z takes it back.")
