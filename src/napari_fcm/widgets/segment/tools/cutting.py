"""The Cut tool: scissors, islands, and a box that limits a run."""

from dataclasses import replace
from functools import partial

import numpy as np
from magicgui.widgets import CheckBox, ComboBox

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import as_job
from napari_fcm.editing import shaping, tools
from napari_fcm.editing.state import mask_of
from napari_fcm.viewer.outputs import MASK
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.shared.parts import Text, column, narrow, row

NAME = "Cut"
INSIDE, OUTSIDE, REMOVE, KEEP, BOX = (
    "Cut out a loop", "Keep only a loop", "Remove an island", "Keep only an island", "Box for runs",
)  # fmt: skip
_HINTS = {
    INSIDE: "Drag a loop in any view. The chosen class goes inside it; with the eraser, all do.",
    OUTSIDE: "Drag a loop in any view. The chosen class goes outside it; with the eraser, all do.",
    REMOVE: "Click a connected part of the chosen class to remove it.",
    KEEP: "Click a connected part of the chosen class to remove all others.",
    BOX: "Drag a box, and another in a second plane. The mask, and so the next run, ends there.",
}


class Cutting:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller = controller
        self.button = brushes.add_tool(
            NAME, "Scissors, islands, and a box.", self._dragged, in_3d=True
        )
        self.action = narrow(ComboBox(choices=list(_HINTS)))
        self.through = CheckBox(text="All slices", tooltip="Cut through the whole volume.")
        hint = Text(_HINTS[INSIDE])
        self.action.changed.connect(lambda action: hint.say(_HINTS[action]))
        self.action.changed.connect(
            lambda action: self.through.native.setEnabled(action in (INSIDE, OUTSIDE))
        )
        self.native = column(row(self.action, self.through), hint)

    def _dragged(self, drag: Drag) -> None:
        controller, action = self._controller, self.action.value
        if action not in (INSIDE, OUTSIDE) and not drag.flat:
            raise InputError("In 3D, only loops are cut. Do this in a plane.")
        if action == BOX:
            return self._box(drag)
        scene = controller.scene()
        if action in (REMOVE, KEEP):
            work = partial(shaping.island, scene, drag.points, keep=action == KEEP)
        else:
            if drag.flat and not self.through.value:
                at = np.rint(drag.places[0]).astype(int).tolist()
                box = (
                    own if a in drag.axes else slice(at[a], at[a] + 1)
                    for a, own in enumerate(scene.box)
                )
                scene = replace(scene, box=tuple(box))
            corners = drag.places @ drag.sight.T
            work = partial(shaping.cut, scene, corners, drag.sight, inside=action == INSIDE)
        return controller.edit(as_job(work, "Cutting"))

    def _box(self, drag: Drag) -> None:
        controller, document = self._controller, self._controller.document
        document.sync()
        mask = controller.asked()[1].mask
        if mask is None and controller.form.settings.auto_mask != "none":
            raise InputError(
                "Press Segment once first, so that the box cuts the brain that is found."
            )
        like = document.state.examples.base.labels
        document.edit(MASK, mask_of(tools.boxed(like, mask, drag.places[[0, -1]], drag.axes)))
        controller.sources.mask.layer = layer = document.layer_for(MASK)
        layer.visible = True
        controller.status.say("The mask now ends at the box. Press Segment; Ctrl+Z takes it back.")
