"""What is painted on a Labels layer, with undo and redo taken over.

napari announces no undo, and no stroke that changes nothing. So the layer's public methods are
wrapped, and its own history is never used.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from napari_fcm.core.edits import NOWHERE, flat_indices, united
from napari_fcm.core.types import Array
from napari_fcm.editing import tools
from napari_fcm.editing.overlay import take

_PAINTERS = ("paint", "fill", "paint_polygon", "data_setitem")
_RIGHT = 2  # the mouse button that encircles


class Strokes:
    """`report` gets the voxels that a stroke may have changed, and those that it pins anyway."""

    def __init__(
        self,
        layer: Any,
        dims: Any,
        report: Callable[[Array, Array], None],
        undo: Callable[[], None],
        redo: Callable[[], None],
    ) -> None:
        self.layer, self._dims, self._report = layer, dims, report
        self.brush_pins = False  # whether the brush also pins what it leaves as it is
        self.dragging = self._painting = False
        self._touched: list[Array] = []
        self._dabs: list[Any] = []
        self._polygons: list[Any] = []
        self._label = 0  # that they were painted with
        for name in _PAINTERS:
            setattr(layer, name, partial(self._paint, name, getattr(layer, name)))
        layer.undo, layer.redo = undo, redo
        layer.events.paint.connect(self._announced)
        layer.mouse_drag_callbacks.append(self._drag)

    def let_go(self) -> None:
        """Leave the layer as any other, with an empty history."""
        layer = self.layer
        for name in (*_PAINTERS, "undo", "redo"):
            delattr(layer, name)
        layer.events.paint.disconnect(self._announced)
        layer.mouse_drag_callbacks.remove(self._drag)
        layer.editable = False
        layer.editable = True

    @property
    def _is_pinning(self) -> bool:
        layer = self.layer  # A frozen cursor is being resized.
        return self.brush_pins and layer.mode == "paint" and layer.cursor != "circle_frozen"

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        self.dragging, last = True, None
        try:
            while event.type != "mouse_release":
                if self._is_pinning and event.button != _RIGHT and self._dims.ndisplay == 2:
                    now = np.array(layer.world_to_data(event.position))
                    last = now if last is None else last
                    self._dabs.extend(np.linspace(last, now, 2 + int(2 * abs(now - last).max())))
                    last, self._label = now, layer.selected_label
                yield
        finally:
            self.dragging = False
        self._finish()

    def _paint(
        self, name: str, painter: Callable[..., None], *arguments: Any, **options: Any
    ) -> None:
        self._painting = True  # Outside a drag, napari announces an edit before it writes it.
        try:
            painter(*arguments, **options)
        finally:
            self._painting = False
        pinning = name == "paint" and self._is_pinning
        if pinning or name == "paint_polygon":
            given = dict(zip(("coord", "new_label"), arguments, strict=False)) | options
            place, self._label = given.get("coord", given.get("points")), given["new_label"]
            (self._dabs if pinning else self._polygons).append(place)
        if not self.dragging:
            self._finish()

    def _covered(self) -> Array:
        layer, offset = self.layer, self._dims.ndim - self.layer.ndim
        shown = [axis - offset for axis in self._dims.order if axis >= offset]
        axes, shape = sorted(shown[-layer.n_edit_dimensions :]), layer.data.shape
        found = [tools.polygon(corners, axes, shape) for corners in self._polygons]
        if self._dabs:
            found.append(tools.brushed(self._dabs, layer.brush_size, layer.scale, axes, shape))
        where = np.concatenate([NOWHERE, *found])
        return np.asarray(where[take(layer.data, where) == self._label])

    def _announced(self, event: Any) -> None:
        shape = self.layer.data.shape
        for key, *_ in event.value:
            if isinstance(key[0], slice):
                box = np.broadcast_to(True, [at.stop - at.start for at in key])
                self._touched.append(flat_indices(box, key, shape))
            else:
                self._touched.append(np.ravel_multi_index(key, shape, "wrap").ravel())
        if not self._painting and not self.dragging:
            self._finish()

    def _finish(self) -> None:
        touched, covered = united(*self._touched), self._covered()
        self._touched, self._dabs, self._polygons = [], [], []
        if len(touched) or len(covered):
            self._report(touched, covered)
