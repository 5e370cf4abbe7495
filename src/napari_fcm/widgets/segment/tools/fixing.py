"""The Fix brush's options: where it may paint."""

from magicgui.widgets import LineEdit, SpinBox

from napari_fcm.core.errors import InputError
from napari_fcm.editing.shaping import Limits
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import FIX, Brushes
from napari_fcm.widgets.shared.parts import chooser, form, offer, row
from napari_fcm.widgets.shared.settings_form import number

_ANY = -1
_MOST_CLASSES, _LARGEST_BRUSH = 300, 200


class ValueRange:
    """Two typed values. An empty field has no limit."""

    def __init__(self, tooltip: str) -> None:
        self.low, self.high = LineEdit(tooltip=tooltip), LineEdit(tooltip=tooltip)
        self.low.native.setPlaceholderText("from")
        self.high.native.setPlaceholderText("to")

    @property
    def value(self) -> tuple[float, float] | None:
        low, high = self.low.value.strip(), self.high.value.strip()
        ends = number(low or "-inf", "The lowest value"), number(high or "inf", "The highest value")
        if not ends[0] <= ends[1]:
            raise InputError(f"The range runs from {low} down to {high}. Swap the two.")
        return ends if low or high else None


class Fixing:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller = controller
        self.button = brushes.add_tool(FIX, "Paint the chosen class. It stays through every run.")
        self.size = SpinBox(
            label="Size", min=1, max=_LARGEST_BRUSH, value=4, tooltip="The brush's width in voxels."
        )
        self.values = ValueRange("The brush only paints voxels whose value lies in this range.")
        self.over = chooser("Only over", "The brush only replaces this class.")
        self.native = form(
            self.size, row(self.values.low, self.values.high, label="Values"), self.over
        ).native
        limit = controller.status.guarded(self._limit)
        for field in (self.values.low, self.values.high):
            field.native.editingFinished.connect(limit)
        self.over.native.currentIndexChanged.connect(lambda _: limit())
        self.size.changed.connect(self._resize)
        controller.changed.connect(limit)
        brushes.tool_changed.connect(self._show_size)

    def _resize(self, size: int) -> None:
        for each in document.strokes.values() if (document := self._controller.chosen) else ():
            each.layer.brush_size = size

    def _show_size(self) -> None:
        if (document := self._controller.chosen) and document.target in document.strokes:
            self.size.value = min(
                round(document.strokes[document.target].layer.brush_size), _LARGEST_BRUSH
            )

    def _limit(self) -> None:
        if (document := self._controller.chosen) is not None:
            shown = document.edited
            classes = [(shown.classes.name(k), k) for k in shown.listed[:_MOST_CLASSES]]
            offer(self.over, [("anything", _ANY), ("no label", 0), *classes])
            over = self.over.native.currentData()
            document.limits = Limits(self.values.value, None if over == _ANY else over)
