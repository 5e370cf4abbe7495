"""Teaching by painting: a result after each stroke, several images, and the model's file."""

import math
from pathlib import Path

from qtpy.QtWidgets import QFileDialog
from superqt.utils import signals_blocked

from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.editing import tools
from napari_fcm.editing.state import refinements
from napari_fcm.io.models import MODEL_SUFFIX, load_model
from napari_fcm.pipeline.learning import teaches_looks
from napari_fcm.pipeline.recipe import key_of
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.previewing import Previewer
from napari_fcm.widgets.segment.tools.brushes import EXAMPLE, Brushes
from napari_fcm.widgets.shared.parts import checkbox, column, row
from napari_fcm.widgets.shared.source_form import VOLUME

_MOST_LIVE = 1 << 22  # voxels; of a larger image, only the slice in view follows each stroke
_FILES = f"Models (*{MODEL_SUFFIX} *.json)"


class Teaching:
    def __init__(self, controller: Controller, brushes: Brushes, previewer: Previewer) -> None:
        self._controller, self._brushes, self._previewer = controller, brushes, previewer
        guarded, button = controller.status.guarded, controller.status.button
        self._followed: Edits | None = None  # the examples that the view has, or is getting
        self.button = brushes.add_tool(
            EXAMPLE, "Paint a little of each class, and the whole image learns."
        )
        self.pooled = checkbox(
            "Learn from all open images",
            "The examples on every open image teach one model. Class numbers are shared.",
            guarded(self._pool),
        )
        self.doubt = checkbox("Show doubt", "Bright where more examples help most.", lambda _: None)
        self._drop = button("Drop model", "Go back to the method, or to examples.", self.drop)
        self.native = column(
            row(self.pooled, self.doubt),
            row(
                button("Learn from examples", "Segment again, as the examples teach.", self.learn),
                button(
                    "Learn from this slice",
                    "Take this corrected slice as the example for all others.",
                    self.learn_slice,
                ),
            ),
            row(
                button("Save model", "Keep what was learned, for other images.", self._ask_to_save),
                button("Load model", "Segment with a model that was saved.", self._ask_to_load),
                self._drop,
            ),
        )
        controller.changed.connect(guarded(self._follow))
        controller.form.changed.connect(self._show_model)
        self._show_model()

    def _show_model(self) -> None:
        self._drop.enabled = taught = self._controller.form.is_taught
        given = taught and not self.pooled.value
        self._controller.in_use.say("What was taught on other images gives the classes." * given)

    def _follow(self) -> None:
        """With the brush in hand, the result follows each change of the examples."""
        controller, document = self._controller, self._controller.chosen
        marks = document.state.example_marks if document else None
        before, self._followed = self._followed, marks
        if document is None or marks is None or marks is before or self._brushes.tool != EXAMPLE:
            return
        recipe = document.segmentation.base.recipe
        if recipe and not len(recipe.examples.differences(marks)):
            controller.stop_following()
            return
        if before is None or not len(before.differences(marks)):
            return
        painted = {
            *marks.values(),
            *(k for _, own in controller.classmates() for k in own.values()),
        }
        if not teaches_looks(controller.form.settings, painted):
            controller.stop_following()
            if controller.form.settings.teaching == "looks":
                controller.status.say("Now choose another class, and paint that too.")
        elif math.prod(document.source.shape) <= _MOST_LIVE:
            controller.segment(live=True)
        else:
            self._previewer.checkbox.value = True
            controller.status.say("This is a preview. Press Segment to label the whole image.")

    def _pool(self, on: bool) -> None:
        self._controller.pooled = on
        self.drop()

    def drop(self) -> None:
        form = self._controller.form
        form.show(form.settings.replace(model=None, borders=None))

    def learn(self) -> None:
        controller = self._controller
        controller.document.sync()
        if not (controller.document.next_state.example_marks or controller.classmates()):
            raise InputError(
                "There are no examples yet. Press Examples, choose a class, and paint."
            )
        painted = controller.document.next_state.example_marks.values()
        if controller.form.settings.model and len(painted) < 2 and not controller.classmates():
            raise InputError("To replace the model, paint examples of every class.")
        self.drop()
        # The examples place the borders; an earlier balance would move them a second time.
        controller.segment(balance=())

    def learn_slice(self) -> None:
        controller, document = self._controller, self._controller.document
        in_view = key_of(document.source.slice_in_view(controller.viewer.dims))
        lesson = tools.lesson(document.require_labels(), in_view)
        controller.sources.scope.value = VOLUME
        self.drop()
        controller.segment(lesson, balance=())

    def load(self, path: Path) -> None:
        controller, model = self._controller, load_model(path)
        with signals_blocked(self.pooled.native):
            self.pooled.value = controller.pooled = False
        controller.form.show(controller.form.settings.replace(model=model))
        controller.status.say(f"Loaded {path.name}. Press Segment.")

    def save(self, path: Path) -> None:
        labels = self._controller.document.segmentation
        model = labels.base.learned
        if model is None:
            raise InputError(
                "There is no model yet. With the general preset, paint examples of two classes."
            )
        labels.classes.naming(model).save(path)
        left_out = " It holds no balance, merge or clean-up; a settings file does."
        refined = bool(refinements(labels.base.settings))
        self._controller.status.say(f"Saved the model as {path}.{left_out * refined}")

    def _ask_to_load(self) -> None:
        if path := QFileDialog.getOpenFileName(self.native, "Load a model", "", _FILES)[0]:
            self.load(Path(path))

    def _ask_to_save(self) -> None:
        name = f"model{MODEL_SUFFIX}"
        if path := QFileDialog.getSaveFileName(self.native, "Save the model", name, _FILES)[0]:
            self.save(Path(path))
