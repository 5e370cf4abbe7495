"""A combo box of layers that follows renaming, and holds no layer alive."""

from collections.abc import Callable
from typing import Any

from napari.layers import Image, Labels

from napari_fcm.viewer.origin import ROLE
from napari_fcm.viewer.outputs import MASK
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import chooser, offer

_NONE = ""


def is_image(layer: Any) -> bool:
    return isinstance(layer, Image) and ROLE not in layer.metadata


def is_labels(layer: Any) -> bool:
    return isinstance(layer, Labels) and layer.metadata.get(ROLE, MASK) == MASK


def is_marks(layer: Any) -> bool:
    """Masks and references often open as images."""
    return is_labels(layer) or is_image(layer)


class LayerBox:
    def __init__(
        self,
        panel: Panel,
        label: str,
        tooltip: str,
        accepts: Callable[[Any], bool],
        changed: Callable[[], object] = lambda: None,
        *,
        optional: bool = True,
    ) -> None:
        self.box = chooser(label, tooltip)
        self._layers = panel.viewer.layers
        self._accepts = accepts
        self._optional = optional
        self._changed, self._last = changed, None
        self.refresh(quietly=True)
        self.box.native.currentIndexChanged.connect(lambda _: self._announce())
        for event in ("inserted", "removed", "renamed"):
            panel.connections.add(getattr(self._layers.events, event), self._layers_changed)

    def _layers_changed(self, event: Any) -> None:
        self.refresh()

    def refresh(self, *, quietly: bool = False) -> None:
        found = [
            (each.name, str(each.unique_id))
            for each in list(self._layers)[::-1]
            if self._accepts(each)
        ]
        offer(self.box, [("none", _NONE)] * self._optional + found)
        if quietly:
            self._last = self.box.native.currentData()
        self._announce()

    def _announce(self) -> None:
        if self._last != (now := self.box.native.currentData()):
            self._last = now
            self._changed()

    @property
    def layer(self) -> Any | None:
        chosen = self.box.native.currentData()
        return next((each for each in self._layers if str(each.unique_id) == chosen), None)

    @layer.setter
    def layer(self, layer: Any | None) -> None:
        self.refresh()
        self.box.native.setCurrentIndex(
            max(self.box.native.findData(_NONE if layer is None else str(layer.unique_id)), 0)
        )
