"""The layers that belong to one image's result."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import Colormap, DirectLabelColormap

from napari_fcm.core.settings import MAX_CLASSES, Settings
from napari_fcm.core.types import Array
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.structures import as_classes
from napari_fcm.viewer.origin import SETTINGS
from napari_fcm.viewer.source import Source

LABELS, MASK, EXAMPLES, FIXES, PREVIEW = "labels", "mask", "examples", "fixes", "preview"
STRUCTURES = "structures"
_MEMBERSHIP = "membership"


def prepare_labels_layers() -> None:
    """Do, on any thread, what napari's first coloured Labels layer would stall the window with."""
    import pandas  # noqa: F401
    from numba import typed, uint8

    colours = typed.Dict.empty(uint8, uint8)
    colours[np.uint8(1)] = np.uint8(1)


def _lock(event: Any) -> None:
    """napari makes a layer editable again whenever the view changes between 2D and 3D."""
    if event.source.editable:
        event.source.editable = False


class Outputs:
    """Layers by role. They are held as objects, so renaming one changes nothing."""

    def __init__(self, viewer: Any, source: Source) -> None:
        self.viewer, self.source = viewer, source
        self.hidden_classes: set[int] = set()
        self._layers: dict[str, Any] = {}
        self._membership_styles: dict[str, tuple[str, str]] = {}

    def get(self, role: str) -> Any | None:
        """The layer of a role, unless the user has deleted it."""
        layer = self._layers.get(role)
        return layer if layer is not None and layer in self.viewer.layers else None

    def all(self) -> list[Any]:
        return [layer for role in self._layers if (layer := self.get(role)) is not None]

    def forget_deleted(self) -> None:
        self._layers = {
            role: layer for role, layer in self._layers.items() if self.get(role) is not None
        }

    def release(self, role: str) -> None:
        """Leave a layer in the viewer, as the user's own."""
        del self._layers[role]

    def remove(self, role: str) -> None:
        if (layer := self.get(role)) is not None:
            self.viewer.layers.remove(layer)

    def _add(self, role: str, layer: Any, *, on_top: bool) -> Any:
        layers, selected = self.viewer.layers, self.viewer.layers.selection.active
        labels = self.get(LABELS)
        self._layers[role] = layer
        layers.insert(len(layers) if on_top or labels is None else layers.index(labels), layer)
        if selected is not None and role != LABELS:
            layers.selection.active = selected
        return layer

    def _shaped(self, data: Any) -> Any:
        return data if data.shape == self.source.shape else data.reshape(self.source.shape)

    def add_labels(self, role: str, data: Any, **options: Any) -> Any:
        self.remove(role)
        options = {**self.source.output_options(role), "opacity": 0.5, **options}
        layer = Labels(self._shaped(data), **options)
        layer.brush_size = 4
        return self._add(role, layer, on_top=role not in (MASK, STRUCTURES))

    def show_image(self, role: str, data: Any, **options: Any) -> Any:
        """Add an image layer, or give the one that is there new data."""
        if (layer := self.get(role)) is not None:
            if isinstance(data, np.ndarray) and np.may_share_memory(layer.data, data):
                layer.refresh()
            else:
                layer.data = self._shaped(data)
            return layer
        options = {**self.source.output_options(role), "rgb": False, **options}
        return self._add(role, Image(self._shaped(data), **options), on_top=False)

    def membership(self, label: int) -> Any | None:
        return self.get(f"{_MEMBERSHIP} {label}")

    def show_memberships(
        self, memberships: Any, settings: Settings, *, add: bool
    ) -> Iterator[None]:
        """Update the membership layers. Adding one takes a while, so this yields after each."""
        for role in [role for role in self._layers if role.startswith(_MEMBERSHIP)]:
            if int(role.split()[1]) > len(memberships):
                self.remove(role)
        for label in range(1, len(memberships) + 1):
            role = f"{_MEMBERSHIP} {label}"
            style = (settings.name(label), settings.color_of(label))
            is_new = self.get(role) is None
            if is_new and (not add or label > settings.n_classes):
                continue
            looks: dict[str, Any] = {
                "name": f"{self.source.layer.name} {style[0]}",
                "colormap": Colormap(["#000000", style[1]], name=f"black to {style[1]}"),
            }
            hidden = {"visible": False, "blending": "additive", "contrast_limits": (0, 1)}
            layer = self.show_image(role, memberships[label - 1], **looks, **hidden)
            if not is_new and self._membership_styles[role] != style:
                layer.name, layer.colormap = looks.values()
            self._membership_styles[role] = style
            if is_new:
                yield

    def paint_classes(self, role: str, settings: Settings, labels: Sequence[int]) -> None:
        """Give a Labels layer the classes' colours and names."""
        layer = self.get(role)
        hidden = self.hidden_classes if role in (LABELS, PREVIEW) else set()
        looks = (settings.class_names, settings.class_colors, tuple(labels), frozenset(hidden))
        if layer is None or layer.metadata.get("napari-fcm looks") == looks:
            return
        layer.metadata.update({"napari-fcm looks": looks, SETTINGS: settings})
        # The next label has its colour too, so that a new class shows while it is being painted.
        coloured = [label for label in {*labels, max(labels) + 1} if label <= MAX_CLASSES]
        colours: dict[int | None, Any] = {label: settings.color_of(label) for label in coloured}
        colours.update(dict.fromkeys([0, *hidden], "transparent"))
        for source, target in reversed(settings.merges):  # A merged label can still be painted.
            colours[source] = colours.get(target, "white")
        colours[None] = "white"
        layer.colormap = DirectLabelColormap(color_dict=colours)
        layer.features = {
            "index": np.array(labels),
            "name": [settings.name(each) for each in labels],
        }

    def show_structures(self, structures: Array | None, inputs: Inputs, *, add: bool) -> None:
        """They follow the labels, and so cannot be painted."""
        if structures is None:
            return self.remove(STRUCTURES)
        if (layer := self.get(STRUCTURES)) is not None:
            layer.data = self._shaped(structures)
        elif add:
            layer = self.add_labels(STRUCTURES, structures, visible=False)
            layer.events.editable.connect(_lock)
        else:
            return None
        layer.editable = False
        return self.paint_classes(STRUCTURES, *as_classes(inputs))

    def follow_source(self) -> None:
        """Move the layers after the image's scale or position has changed."""
        placement = self.source.placement()
        for layer in self.all():
            for name, value in placement.items():
                now = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
                if not np.array_equal(now, value):
                    setattr(layer, name, value)
