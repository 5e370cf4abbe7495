"""The controls that say what to segment: image, mask, scope, axes, channels and voxel size."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from magicgui.widgets import ComboBox, LineEdit
from psygnal import Signal

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.checks import as_spacing
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.io.units import unit_named
from napari_fcm.pipeline.recipe import Pass
from napari_fcm.viewer.origin import ROLE, origin_of, same_file, shape_of
from napari_fcm.viewer.source import Source, guess_axes
from napari_fcm.widgets.shared.channel_list import ChannelList
from napari_fcm.widgets.shared.layer_box import LayerBox, is_image, is_marks
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import chooser, fold, form, narrow, offer, row

VOLUME, EVERY_SLICE, THIS_SLICE = "Volume", "Every slice", "This slice"
_NO_AXIS = -1


class SourceForm:
    changed = Signal()
    image_changed = Signal()

    def __init__(self, panel: Panel, remembered: dict[str, Any]) -> None:
        """`remembered` keeps the choices that go with each image, by its layer's id."""
        self._viewer = panel.viewer
        self._remembered = remembered
        self._adopting = False
        self.image = LayerBox(
            panel, "Image", "The layer to segment.", is_image, self._adopt_image, optional=False
        )
        self.mask = LayerBox(
            panel, "Mask", "Only the voxels that this layer marks are segmented.",
            lambda layer: is_marks(layer) and layer is not self.image.layer, self.changed.emit,
        )  # fmt: skip
        self.scope = narrow(ComboBox(
            label="Scope", choices=(VOLUME, EVERY_SLICE, THIS_SLICE),
            tooltip="Segment in 3D, each slice on its own, or only the slice in view.",
        ))  # fmt: skip
        self.time = chooser("Time axis", "Each time point is segmented on its own.")
        self.channel = chooser("Channel axis", "The axis that holds colours or contrasts.")
        self.level = chooser("Level", "The resolution of a multiscale image. 0 is the finest.")
        self.size = LineEdit(
            tooltip="The voxel's size along each axis of space, such as 2 0.5 0.5."
        )
        self.unit = ComboBox(
            choices=("pixel", *MILLIMETRES), tooltip="With pixel, sizes are in voxels."
        )
        self.extras = ChannelList(self._viewer.layers, self.changed.emit)
        details = form(
            self.time, self.channel, self.level, row(self.size, self.unit, label="Voxel size")
        )
        self.fold = fold("Axes and voxel size", details)
        for control in (self.scope, self.time, self.channel, self.level):
            control.native.currentIndexChanged.connect(lambda _: self._edited())
        set_size = panel.status.guarded(self._set_size)
        self.size.native.editingFinished.connect(set_size)
        self.unit.native.activated.connect(lambda _: set_size())
        events = self._viewer.layers.events
        # First, or napari would warn that the units differ.
        panel.connections.add(events.inserted, self._lend_size, position="first")
        panel.connections.add(events.inserted, self._inserted)
        for event in (events.removed, events.renamed):
            panel.connections.add(event, self._list_extras)
        self.changed.connect(self._remember)
        self._adopt_image()

    def _boxes(self) -> list[Any]:
        return [
            box.native for box in (self.scope, self.time, self.channel, self.level, self.mask.box)
        ]

    def _remember(self) -> None:
        if not self._adopting and (layer := self.image.layer) is not None:
            chosen = [box.currentData() for box in self._boxes()]
            self._remembered[str(layer.unique_id)] = chosen, self.extras.ticked_ids

    def _lend_size(self, event: Any) -> None:
        if self.image.layer is not None and not is_image(event.value):
            self.source.lend_size(event.value)

    def _inserted(self, event: Any) -> None:
        """A new image is what the user means to segment, unless it joins the chosen one."""
        layer, chosen = event.value, self.image.layer
        joins = chosen is not None and layer is not chosen and ROLE not in layer.metadata
        if joins and is_image(layer) and not same_file(chosen, layer):
            self.image.layer = layer
        elif joins and origin_of(layer) and "mask" in layer.name.lower():
            with suppress(InputError):  # It may be another image's.
                self.source.check_overlays(layer, "mask")
                self.mask.layer = layer
        self._list_extras()

    def _list_extras(self, event: Any = None) -> None:
        self.extras.offer(self.image.layer)

    def _adopt_image(self) -> None:
        layer, self._adopting = self.image.layer, True
        shape = shape_of(layer) if layer else ()
        axes = [(f"{axis} (length {size})", axis) for axis, size in enumerate(shape)]
        for box, guess in zip(
            (self.time, self.channel), guess_axes(layer) if layer else (None, None), strict=True
        ):
            offer(box, [])
            offer(box, [("none", _NO_AXIS), *axes])
            box.native.setCurrentIndex(0 if guess is None else guess + 1)
            box.visible = len(shape) > 2
        levels = layer.level_shapes if layer else ()
        offer(self.level, [])
        offer(
            self.level, [(f"{i}: {' × '.join(map(str, each))}", i) for i, each in enumerate(levels)]
        )
        self.level.visible = len(levels) > 1
        self.extras.list.clear()
        self._list_extras()
        self.mask.layer, self.scope.value = None, VOLUME
        if layer is not None and (earlier := self._remembered.get(str(layer.unique_id))):
            for box, chosen in zip(self._boxes(), earlier[0], strict=True):
                box.setCurrentIndex(max(box.findData(chosen), 0))
            self.extras.ticked_ids = earlier[1]
        self._adopting = False
        self._edited()

    def _space_axes(self) -> list[int]:
        source = self.source
        return [
            axis
            for axis in range(source.layer.ndim)
            if axis not in (source.time_axis, source.channel_axis)
        ]

    def _edited(self) -> None:
        if self._adopting:
            return
        layer = self.image.layer
        space = self._space_axes() if layer else []
        self._sliceable = sum(self.source.shape[axis] > 1 for axis in space) > 2
        self.show_scope()
        self._show_size()
        self.image_changed.emit()
        self.changed.emit()

    def _show_size(self) -> None:
        layer = self.image.layer
        self.size.value = (
            " ".join(f"{abs(layer.scale[a]):.6g}" for a in self._space_axes()) if layer else ""
        )
        self.unit.value = (layer and unit_named(layer.units[-1])) or "pixel"

    def show_scope(self) -> None:
        if self.scope.native.parent() is not None:  # Without a parent it would open as a window.
            self.scope.visible = self._sliceable

    def _set_size(self) -> None:
        try:
            typed = [
                float(word.removesuffix(",")) for word in self.size.value.replace("×", " ").split()
            ]
        except ValueError:
            raise InputError(
                "Type the voxel size as numbers with spaces between, such as 2 0.5 0.5."
            ) from None
        self.resize(
            as_spacing(typed[0] if len(typed) == 1 else typed, len(self._space_axes())),
            self.unit.value,
        )

    def resize(self, steps: Sequence[float], unit: str | None) -> None:
        source, space = self.source, self._space_axes()[-len(steps) :]
        for layer in (source.layer, *source.extras, *filter(None, [self.mask.layer])):
            scale, units = list(source.layer.scale), list(source.layer.units)
            for axis, step in zip(space, steps, strict=True):
                if f"{step:.6g}" != f"{abs(scale[axis]):.6g}":  # The field shows rounded sizes.
                    scale[axis] = step if scale[axis] > 0 else -step
                units[axis] = unit or "pixel"
            layer.scale, layer.units = scale[-layer.ndim :], units[-layer.ndim :]
        self._show_size()
        self.changed.emit()

    @property
    def source(self) -> Source:
        if (layer := self.image.layer) is None:
            raise InputError("There is no image. Press Open, or choose File > Open Sample > FCM.")
        time, channel = (
            None if (axis := box.native.currentData()) == _NO_AXIS else axis
            for box in (self.time, self.channel)
        )
        return Source(
            layer,
            time,
            channel,
            self.level.native.currentData() or 0,
            self.extras.ticked,
            self.extras.align.value,
        )

    def step(self, settings: Settings) -> Pass:
        source = self.source
        if self.scope.value == VOLUME or not self._sliceable:
            return Pass(settings=settings)
        only = source.slice_in_view(self._viewer.dims)
        if self.scope.value == THIS_SLICE:
            return Pass(settings=settings, only=only)
        return Pass(
            settings=settings,
            slice_axes=tuple(a - len(only) for a, at in enumerate(only) if at is not None),
        )

    def mask_array(self) -> Any | None:
        layer = self.mask.layer
        return None if layer is None else self.source.marks(layer, "mask") != 0
