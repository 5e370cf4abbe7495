"""The layers that belong to one image's result."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Final

import dask.array as da
import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import Colormap, DirectLabelColormap
from psygnal import Signal

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import NOWHERE
from napari_fcm.core.tiling import Box, chunk_shape
from napari_fcm.core.types import Array, finish
from napari_fcm.editing.overlay import Overlay, take, values_at
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.viewer.origin import CLASSES
from napari_fcm.viewer.source import Source

LABELS: Final = "labels"
MASK: Final = "mask"
EXAMPLES: Final = "examples"
FIXES, OBJECTS, OUTLINE = "fixes", "objects", "outline"
PREVIEW, STRUCTURES = "preview", "structures"
_MEMBERSHIP, _LOOKS = "membership", "napari-fcm looks"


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

    redrawn = Signal()  # a layer was written in place, outside any change of the work

    def __init__(self, viewer: Any, source: Source) -> None:
        self.viewer, self.source = viewer, source
        self.hidden_classes: set[int] = set()
        self._layers: dict[str, Any] = {}
        self._shown: dict[str, Segmentation] = {}
        self._parts: dict[str, Box] = {}
        self._styles: dict[str, tuple[str, str]] = {}

    def shown(self, role: str) -> Segmentation | None:
        return self._shown.get(role)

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
        self._shown = {role: each for role, each in self._shown.items() if role in self._layers}

    def release(self, role: str) -> None:
        """Leave a layer in the viewer, as the user's own."""
        del self._layers[role]

    def remove(self, role: str) -> None:
        if (layer := self.get(role)) is not None:
            self.viewer.layers.remove(layer)

    def _add(self, role: str, layer: Any, *, on_top: bool) -> Any:
        layers, selected = self.viewer.layers, self.viewer.layers.selection.active
        above = self.get(EXAMPLES if on_top else LABELS)
        self._layers[role] = layer
        layers.insert(len(layers) if above is None else layers.index(above), layer)
        if selected is not None and role != LABELS:
            layers.selection.active = selected
        return layer

    def _shaped(self, data: Any) -> Any:
        return data if data.shape == self.source.shape else data.reshape(self.source.shape)

    def add_labels(self, role: str, data: Any, **options: Any) -> Any:
        self.remove(role)
        options = {**self.source.output_options(role), "opacity": 0.5, **options}
        # A lazy layer that is visible would read its first slice, and not the one in view.
        late = not isinstance(data, np.ndarray) and options.pop("visible", True)
        layer = Labels(self._shaped(data), **{"visible": isinstance(data, np.ndarray), **options})
        layer.brush_size = 4
        self._add(role, layer, on_top=role not in (MASK, STRUCTURES))
        if late:
            layer.visible = True
        return layer

    def show_image(self, role: str, data: Any, **options: Any) -> Any:
        """Add an image layer, or give the one that is there new data."""
        if (layer := self.get(role)) is not None:
            layer.data = self._shaped(data)
            return layer
        options = {**self.source.output_options(role), "rgb": False, **options}
        return self._add(role, Image(self._shaped(data), **options), on_top=False)

    def show_part(self, role: str, labels: Array, key: Box, like: Any) -> None:
        """A locked layer, as lazy as `like`, that is empty but for one box."""
        layer = self.get(role)
        if layer is not None and isinstance(layer.data, np.ndarray):
            data = layer.data.reshape(like.shape)
            data[self._parts[role]] = 0
        else:
            lazily = (
                {}
                if isinstance(like, np.ndarray)
                else {"chunks": labels.shape if role == PREVIEW else chunk_shape(like.shape)}
            )
            data = (da if lazily else np).zeros(like.shape, dtype=np.uint8, **lazily)
        data[key], self._parts[role] = labels, key
        if layer is None:
            layer = self.add_labels(role, data)
            layer.editable = False
        elif not isinstance(data, np.ndarray):
            layer.data = self._shaped(data)
        layer.refresh()
        if not layer.visible:
            layer.visible = True
        self.redrawn.emit()

    def show_numbered(self, role: str, numbered: Array) -> None:
        """A locked layer in napari's own colours, for numbers that are no classes."""
        if (layer := self.get(role)) is None:
            layer = self.add_labels(role, numbered, opacity=0.7)
            layer.events.editable.connect(_lock)
        else:
            layer.data = self._shaped(numbered)
        layer.editable = False

    def membership(self, label: int) -> Any | None:
        return self.get(f"{_MEMBERSHIP} {label}")

    def repaint(
        self,
        role: str,
        now: Segmentation,
        whole: Callable[[], Any],
        at: Callable[[Array], Array],
        also: Array = NOWHERE,
    ) -> None:
        """Make a layer follow a segmentation, given its `whole` data and its values `at` voxels.

        Over the same base, only voxels whose fixes changed are looked at, and those in `also`.
        """
        layer, shown = self.get(role), self._shown.get(role)
        if layer is None:
            return
        data, self._shown[role] = layer.data, now
        if shown is None or shown.base is not now.base or shown.dtype != now.dtype:
            new = self._shaped(whole())
            if type(data) is type(new) is np.ndarray and data.dtype == new.dtype:
                data[...] = new
                layer.refresh()
            else:
                layer.data = new
            return
        where = np.concatenate([also, shown.fixes.differences(now.fixes)])
        is_lazy = isinstance(data, Overlay)
        values = at(where) if layer.visible or not is_lazy else None
        stale = values is not None and (take(data, where) != values).any()
        if is_lazy:
            data.edits = now.fixes
        else:
            data[np.unravel_index(where, data.shape)] = values
        if stale:
            layer.refresh()

    def show_labels(
        self, role: str, now: Segmentation, also: Array = NOWHERE, **new: Any
    ) -> Any | None:
        """Update a Labels layer. With options for a `new` one, add it if it is missing."""
        if new and self.get(role) is None:
            self.add_labels(role, now.labels(), **new)
            self._shown[role] = now
        self.repaint(role, now, now.labels, now.at, also)
        self.paint_classes(
            role, now.classes, now.base.recipe.settings.merges if now.base.recipe else ()
        )
        return self.get(role)

    def show_locked(self, role: str, now: Segmentation | None, **new: Any) -> None:
        """For labels that follow from others, and so cannot be painted."""
        if now is None:
            self.remove(role)
        elif (layer := self.show_labels(role, now, **new)) is not None:
            layer.events.editable.connect(_lock)
            layer.editable = False

    def show_memberships(self, now: Segmentation, *, add: bool) -> Iterator[None]:
        """Update the membership layers. Adding one takes a while, so this yields after each."""
        shown = [int(role.split()[1]) for role in self._layers if role.startswith(_MEMBERSHIP)]
        rows = finish(now.base.memberships())[: len(now.base.facts.centers)] if add or shown else []
        for label in (label for label in shown if label > len(rows)):
            self.remove(f"{_MEMBERSHIP} {label}")
        for label, row in enumerate(rows, 1):
            role = f"{_MEMBERSHIP} {label}"
            style = now.classes.name(label), now.classes.color_of(label)
            whole = partial(now.membership, row, label)
            if is_new := add and self.get(role) is None:
                self.show_image(
                    role, whole(), visible=False, blending="additive", contrast_limits=(0, 1)
                )
                self._shown[role], self._styles[role] = now, ("", "")
            if (layer := self.get(role)) is not None:
                self.repaint(
                    role, now, whole, partial(values_at, row, now.fixes, now.share_of(label))
                )
                if self._styles[role] != style:
                    self._styles[role], layer.name = style, f"{self.source.layer.name} {style[0]}"
                    layer.colormap = Colormap(["#000000", style[1]], name=f"black to {style[1]}")
            if is_new:
                yield

    def paint_classes(
        self, role: str, classes: ClassTable, merges: Sequence[tuple[int, int]] = ()
    ) -> None:
        """Give a Labels layer the classes' colours and names."""
        layer, labels = self.get(role), classes.labels
        hidden = self.hidden_classes if role in (LABELS, PREVIEW) else set()
        looks = classes, merges, frozenset(hidden)
        if layer is None or layer.metadata.get(_LOOKS) == looks:
            return
        layer.metadata.update({_LOOKS: looks, CLASSES: classes})
        # The next label has its colour too, so that a new class shows while it is being painted.
        following = min(max(labels) + 1, np.iinfo(layer.data.dtype).max)
        colours: dict[int | None, Any] = {k: classes.color_of(k) for k in (*labels, following)}
        colours.update(dict.fromkeys([0, *(hidden & set(labels))], "transparent"))
        for source, target in reversed(merges):  # A merged label can still be painted.
            colours[source] = colours.get(target, "white")
        layer.colormap = DirectLabelColormap(color_dict=colours | {None: "white"})
        layer.features = {"index": np.array(labels), "name": list(map(classes.name, labels))}

    def follow_source(self) -> None:
        """Move the layers after the image's scale or position has changed."""
        placement = self.source.placement()
        for layer in self.all():
            for name, value in placement.items():
                now = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
                if not np.array_equal(now, value):
                    setattr(layer, name, value)
