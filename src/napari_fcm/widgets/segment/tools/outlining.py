"""The Outline tool: strokes give an object, which is shown until it is accepted."""

import numpy as np
from magicgui.widgets import RadioButtons

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Array, as_job
from napari_fcm.editing.shaping import Scene
from napari_fcm.pipeline.outlining import outline_in
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import OUTLINE
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.shared.parts import Text, column, row

NAME, INSIDE, OUTSIDE = "Outline", "Inside", "Outside"
_LOOKS = ClassTable.of_looks(
    {1: (NAME, "#f0e442"), 2: (INSIDE, "#00d000"), 3: (OUTSIDE, "#ff2020")}
)


class Outlining:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller, self._brushes = controller, brushes
        self._document: Document | None = None
        self._strokes: list[tuple[Array, bool]] = []  # each with whether it lies outside
        self._found: tuple[Box, Array] | None = None
        button = controller.status.button
        self.button = brushes.add_tool(
            NAME, "Stroke inside an object to get all of it.", self._stroke
        )
        self.side = RadioButtons(choices=(INSIDE, OUTSIDE), orientation="horizontal")
        self.native = column(
            Text("Drag inside the object. Where it spills, drag with Shift. Enter accepts it."),
            row(
                self.side,
                button("Accept", "Give the outline to the chosen class.", self.accept),
                button("Discard", "Forget the outline and its strokes.", self.discard),
            ),
        )
        self.side.value = INSIDE
        brushes.keys["Enter"] = self.accept
        controller.changed.connect(self._follow)
        controller.panel.at_end(self.discard)

    def _follow(self) -> None:
        if self._document and self._document is not self._controller.chosen:
            self.discard()
            self._controller.status.warn("The outline was not accepted, and is discarded.")

    def discard(self) -> None:
        document, self._document, self._strokes, self._found = self._document, None, [], None
        self.side.value = INSIDE
        if document:
            document.undo_first = None
            document.outputs.remove(OUTLINE)

    def _stroke(self, drag: Drag) -> None:
        outside, points = drag.shift or self.side.value == OUTSIDE, drag.points
        if outside and not self._strokes:
            raise InputError("Start with a stroke inside the object.")
        if len(points):
            self._document = document = self._controller.document
            times = document.work.grid.time_axes
            if self._strokes and any(points[0, a] != self._strokes[0][0][0, a] for a in times):
                raise InputError(
                    "The outline is on another time point. Accept or discard it first."
                )
            document.undo_first = self._take_back, document.state
            self._strokes.append((points, outside))
            self._find(document)

    def _take_back(self) -> None:
        self._strokes.pop()
        if self._strokes and self._document:
            self._find(self._document)
        else:
            self.discard()

    def _find(self, document: Document) -> None:
        controller, strokes, inputs = (
            self._controller,
            list(self._strokes),
            document.source.scan().inputs(),
        )
        inside, outside = (
            np.vstack([strokes[0][0][:0], *(own for own, is_out in strokes if is_out == side)])
            for side in (False, True)
        )

        def show(found: tuple[Box, Array]) -> None:
            if not self._strokes:
                return
            self._found = box, shape = found
            marks, start = shape.astype(np.uint8), [at.start for at in box]
            for label, points in enumerate((inside - start, outside - start), 2):
                marks[*points[((points >= 0) & (points < shape.shape)).all(axis=1)].T] = label
            document.outputs.show_part(OUTLINE, marks, box, document.segmentation.base.labels)
            document.outputs.paint_classes(OUTLINE, _LOOKS)
            controller.status.say(
                f"The outline has {document.work.grid.size_text(int(shape.sum()))}."
            )

        self._found = None
        controller.start_tool(
            as_job(lambda: outline_in(inputs, inside, outside), "Outlining"), show
        )

    def accept(self) -> None:
        if self._found is None:
            raise InputError("There is no outline yet. With Outline, drag inside an object.")
        (box, shape), document = self._found, self._controller.document
        scene = Scene(document.edited, document.work.scan.inputs(), box, self._brushes.label)
        self._controller.edit(as_job(lambda: scene.giving(shape)))
        self.discard()
