"""The Shape tool: what acts on a whole class at the press of a button."""

from collections.abc import Callable
from functools import partial

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, SpinBox

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Cleanup
from napari_fcm.core.types import as_job
from napari_fcm.editing import shaping, tools
from napari_fcm.editing.shaping import Change, Reshaping, Scene
from napari_fcm.viewer.outputs import MASK
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes
from napari_fcm.widgets.segment.tools.fixing import ValueRange
from napari_fcm.widgets.shared.parts import column, narrow, row

NAME = "Shape"
# Each action's name for the user, and its usual size.
_CLEANUPS = {
    "remove-islands": ("Remove islands", 20),
    "fill-holes": ("Fill holes", 20),
    "open": ("Opening", 1),
    "close": ("Closing", 1),
}


class Shaping:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller, self._brushes, button = controller, brushes, controller.status.button
        self._unit: tuple[float, str | None] | None = None
        self.button = brushes.add_tool(
            NAME, "Fill between slices, grow, shrink, threshold, clean up."
        )
        self.all_classes = CheckBox(text="All classes", tooltip="Fill and clean up every class.")
        self.distance = FloatSpinBox(min=0.001, max=1e6, step=0.5, tooltip="How far.")
        self.values = ValueRange("The values that Threshold takes.")
        self.cleanup = narrow(
            ComboBox(choices=[(name, action) for action, (name, _) in _CLEANUPS.items()])
        )
        self.cleanup_size = SpinBox(
            min=1,
            max=10**7,
            value=20,
            tooltip="The largest island or hole in voxels, or the radius of an opening or closing.",
        )
        self.cleanup.changed.connect(
            lambda action: setattr(self.cleanup_size, "value", _CLEANUPS[action][1])
        )
        for field in (self.distance, self.cleanup_size):
            field.native.setFixedWidth(125)
        self.native = column(
            row(
                button(
                    "Fill between slices",
                    "Paint or erase every few slices, and this does those between.",
                    self.fill,
                ),
                self.all_classes,
            ),
            row(
                button("Grow", "Widen the chosen class.", partial(self.reshape, "grow")),
                button("Shrink", "Narrow the chosen class.", partial(self.reshape, "shrink")),
                button("Smooth", "Round the chosen class off.", partial(self.reshape, "smooth")),
                self.distance,
            ),
            row(
                button("Threshold", "Give the chosen class to a range of values.", self.threshold),
                self.values.low,
                self.values.high,
            ),
            row(
                button(
                    "Clean up",
                    "Of a fitted class, this is repeated on every run, and changes no fix.",
                    lambda: self.clean(None if self.all_classes.value else brushes.label),
                ),
                self.cleanup,
                self.cleanup_size,
            ),
        )
        controller.changed.connect(self._show_unit)

    def _show_unit(self) -> None:
        if document := self._controller.chosen:
            grid = document.work.grid
            if self._unit != (unit := (min(grid.steps), grid.unit)):
                self._unit, self.distance.value = unit, float(f"{1.04 * unit[0]:.2g}")
                self.distance.native.setSuffix(f" {grid.unit or 'px'}")

    def _edit(self, stage: str, tool: Callable[[Scene], Change]) -> None:
        self._controller.edit(as_job(partial(tool, self._controller.scene()), stage))

    def fill(self) -> None:
        self._edit("Filling", partial(shaping.filled, all_classes=self.all_classes.value))

    def reshape(self, action: Reshaping) -> None:
        self._edit(
            "Reshaping", partial(shaping.reshaped, action=action, distance=self.distance.value)
        )

    def threshold(self) -> None:
        if (ends := self.values.value) is None:
            raise InputError("Type the lowest value, the highest, or both.")
        self._edit("Thresholding", partial(shaping.thresholded, low=ends[0], high=ends[1]))

    def clean(self, label: int | None) -> None:
        controller, document = self._controller, self._controller.document
        document.sync()
        label = None if document.target == MASK else label
        if label == 0:
            raise InputError("The eraser is chosen. Choose a class, or tick All classes.")
        step = Cleanup(action=self.cleanup.value, size=self.cleanup_size.value)
        if document.edited.is_refined(label):
            step = step.model_copy(update={"label": label})
            controller.revise(cleanup=(*controller.latest.recipe.settings.cleanup, step))
        else:
            inputs = document.work.scan.inputs()
            controller.edit(tools.cleaning(document.edited, inputs, step, label))
