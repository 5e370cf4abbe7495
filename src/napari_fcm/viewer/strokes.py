"""What is painted on a Labels layer, with undo and redo taken over.

napari announces no undo, and no stroke that changes nothing. So the layer's public methods are
wrapped, and its own history is never used.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from napari_fcm.core.edits import NOWHERE, flat_indices
from napari_fcm.core.types import Array
from napari_fcm.editing import tools
from napari_fcm.editing.overlay import take

_PAINTERS = ("paint", "fill", "paint_polygon", "data_setitem")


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
        self._covered: list[Array] = []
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

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        self.dragging = True
        try:
            while event.type != "mouse_release":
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
        if name == "paint_polygon" or (
            name == "paint" and self.brush_pins and self.layer.mode == "paint"
        ):
            self._cover(name, *arguments, **options)
        if not self.dragging:
            self._finish()

    def _cover(
        self,
        name: str,
        coord: Any = None,
        new_label: int = 0,
        refresh: bool = True,
        points: Any = None,
    ) -> None:
        layer, place = self.layer, points if coord is None else coord
        offset, shape = self._dims.ndim - layer.ndim, layer.data.shape
        axes = sorted(
            [a - offset for a in self._dims.order if a >= offset][-layer.n_edit_dimensions :]
        )
        if name == "paint":
            where = tools.dab(place, layer.brush_size, layer.scale, axes, shape)
        else:
            where = tools.polygon(place, axes, shape)
        self._covered.append(where[take(layer.data, where) == new_label])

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
        touched, covered = (
            np.unique(np.concatenate([NOWHERE, *each])) for each in (self._touched, self._covered)
        )
        self._touched, self._covered = [], []
        if len(touched) or len(covered):
            self._report(touched, covered)
