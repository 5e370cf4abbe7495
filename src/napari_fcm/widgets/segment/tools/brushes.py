"""The tool in hand, the drags that it gets from any view, and the keys that pick a class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from psygnal import Signal

from napari_fcm.core.types import Array
from napari_fcm.editing import tools
from napari_fcm.editing.state import Role
from napari_fcm.viewer.outputs import EXAMPLES, LABELS, MASK
from napari_fcm.viewer.strokes import Strokes
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.previewing import Previewer
from napari_fcm.widgets.shared.connections import Connections

FIX, EXAMPLE = "Fix brush", "Examples"
_HINT = "<1> to <9> pick a class, <0> the eraser, <H> hides the labels, <O> outlines them"


@dataclass(frozen=True)
class Drag:
    """The pointer's way over a view, as indices with fractions that may lie outside the image."""

    places: Array  # (count, axes)
    shape: tuple[int, ...]
    sight: Array  # (2, axes): from an index to its place in the view
    flat: bool = True  # whether the view is one slice
    shift: bool = False

    @classmethod
    def in_slice(cls, places: Any, shape: tuple[int, ...], axes: list[int], *, shift: bool) -> Drag:
        return cls(np.array(places), shape, np.eye(len(shape))[axes], shift=shift)

    @property
    def axes(self) -> list[int]:
        """Those that a slice shows."""
        return list(self.sight.argmax(axis=1).tolist())

    @property
    def points(self) -> Array:
        """Every voxel on the way, (count, axes)."""
        way = tools.path(list(np.rint(self.places).astype(np.intp)))
        return np.asarray(way[((way >= 0) & (way < self.shape)).all(axis=1)])


class Brushes:
    label_changed = Signal(int)
    tool_changed = Signal()
    traced = Signal(list)  # the pixels of a drag on napari's canvas so far

    def __init__(self, controller: Controller, previewer: Previewer) -> None:
        self._previewer = previewer
        self._controller, self._guarded = controller, controller.status.guarded
        self.tool = ""
        self.keys: dict[str, Any] = {str(n): partial(self.pick, n) for n in range(10)}
        self.buttons: dict[str, Any] = {}
        self._drags: dict[str, Callable[[Drag], object]] = {}
        self._solid_tools: set[str] = set()
        self._bound: dict[Role, Strokes] = {}
        self._held: Strokes | None = None  # whose layer the tool is on
        self._watched = Connections()
        controller.changed.connect(self._follow_layers)
        previewer.checkbox.native.toggled.connect(self._preview_toggled)
        controller.panel.at_end(self._let_go)

    def add_tool(
        self,
        name: str,
        tooltip: str,
        dragged: Callable[[Drag], object] | None = None,
        *,
        in_3d: bool = False,
    ) -> Any:
        """A tool's button. The two brushes are napari's own, and get no drags from its canvas."""
        if dragged:
            self._drags[name] = dragged
        if in_3d:
            self._solid_tools.add(name)
        toggle = partial(self._toggle, name)
        self.buttons[name] = self._controller.status.button(name, tooltip, toggle, toggle=True)
        return self.buttons[name]

    @property
    def label(self) -> int:
        document = self._controller.document
        return document.chosen[document.target]

    @property
    def is_painting(self) -> bool:
        return self.tool in (FIX, EXAMPLE)

    @property
    def size(self) -> int:
        """The brush's, in the finest voxels."""
        return int(self._held.layer.brush_size) if self._held and self.is_painting else 1

    def takes_drags(self, *, flat: bool) -> bool:
        return (
            self.is_painting or self.tool in self._drags if flat else self.tool in self._solid_tools
        )

    def perform(self, drag: Drag) -> None:
        """Give a drag to the tool in hand."""
        if not self.is_painting:
            self._drags[self.tool](drag)
        elif len(points := drag.points):
            document = self._controller.document
            where = tools.brushed(
                points, self.size, document.work.grid.spacing, drag.axes, drag.shape
            )
            document.paint(EXAMPLES if self.tool == EXAMPLE else document.target, where, self.label)

    def pick(self, label: int) -> None:
        """Choose the class to paint, or with 0 the eraser."""
        document = self._controller.document
        if label == 0 or label in document.edited.listed:
            document.chosen[document.target] = label
            self._follow_layers()
            self.label_changed.emit(label)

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
        if on and self.tool and self._held is self._bound.get(LABELS):
            self._toggle(self.tool)

    def _picked_in_napari(self, role: Role, event: Any) -> None:
        chosen, label = self._controller.document.chosen, int(event.source.selected_label)
        if chosen[role] != label:
            chosen[role] = label
            self.label_changed.emit(self.label)

    def _mode_changed(self, event: Any) -> None:
        # Holding Space pans for a moment, and that must not put a brush down.
        event.source.help = _HINT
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
                self._watched.add(layer.events.mode, self._mode_changed, position="last")
                layer.help = _HINT  # napari's own names keys that pick a class here.
                for key, action in self.keys.items():
                    layer.bind_key(
                        key, lambda layer, action=action: self._guarded(action)(), overwrite=True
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
        self.tool_changed.emit()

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
        layer.visible, layer.mode = True, "paint" if name in (FIX, EXAMPLE) else "pan_zoom"
        self._held, self.tool = document.strokes[role], name
        layer.mouse_pan, self._held.brush_pins = not self.takes_drags(flat=True), name == FIX
        if name in self._drags:
            layer.mouse_drag_callbacks.append(self._drag)
        self._show_tool()

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        flat, source = len(event.dims_displayed) == 2, self._controller.document.source
        if event.button != 1 or layer.mode != "pan_zoom" or not self.takes_drags(flat=flat):
            return
        offset, axes = len(event.position) - layer.ndim, source.grid_axes
        shown = [axes.index(a - offset) for a in event.dims_displayed if a - offset in axes]
        sight, shift = np.eye(len(axes))[shown], "Shift" in event.modifiers
        if not flat:
            ahead, up = (
                np.take(each, event.dims_displayed)
                for each in (event.view_direction, event.up_direction)
            )
            sight = np.array([up, np.cross(ahead, up)]) @ sight * source.grid.spacing
        places, pixels = [], []
        while event.type != "mouse_release":
            places.append(np.take(layer.world_to_data(event.position), axes))
            pixels.append(tuple(event.pos))
            self.traced.emit(pixels)
            yield
        self.traced.emit([])
        if len(sight) == 2 and self.tool in self._drags:
            self._guarded(self.perform)(
                Drag(np.array(places), source.grid.shape, sight, flat, shift)
            )
