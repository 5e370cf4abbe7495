"""Objects: their layer and table, which follow the labels, and splitting and joining them."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.editing.counting import TOO_LARGE, Counted, counted
from napari_fcm.pipeline.objects import Counting, Regrouping, regrouped
from napari_fcm.viewer import navigation
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import OBJECTS
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.shared.parts import Text, chooser, fold, offer, one_shot, row
from napari_fcm.widgets.shared.table import Table

SPLIT, JOIN = "Split", "Join"
_SETTLE_MS = 200  # lets a run of strokes pass before the objects are found again
_MOST_CLASSES = 300
_COLUMNS = {"id": "ID", "y": "y", "x": "x", "size": "Size", "roundness": "Round", "mean_1": "Mean"}


class ObjectsFold:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller, self._worker = controller, controller.panel.new_worker()
        guarded, button = controller.status.guarded, controller.status.button
        self._known: tuple[Any, Counted] | None = None  # with what it follows from
        self.chosen = chooser("Class", "The class whose objects are counted.")
        self.summary, self.table = Text(), Table(8, guarded(self._visit))
        self.native = fold(
            "Objects",
            row(
                self.chosen,
                button("Count", "Number the objects, and part those that touch.", self.count),
                button("Export CSV", "Save the table, with all its columns.", self.export),
            ),
            row(
                brushes.add_tool(
                    SPLIT,
                    "Drag from one part of an object to the other, to make them two.",
                    partial(self.regroup, "split"),
                ),
                brushes.add_tool(
                    JOIN, "Drag across objects to make them one.", partial(self.regroup, "join")
                ),
                button("Stop counting", "Remove the objects. Ctrl+Z brings them back.", self.stop),
            ),
            self.summary,
            self.table,
        )
        self._timer = one_shot(self.native, guarded(self._recount))
        controller.changed.connect(self._changed)

    @property
    def busy(self) -> bool:
        return self._worker.busy or self._timer.isActive()

    @staticmethod
    def _origin(document: Document) -> tuple[Any, ...]:
        labels, grid = document.segmentation, document.work.grid
        return labels.base, labels.fixes, grid.spacing, grid.unit, document.state.counting

    def _changed(self) -> None:
        document = self._controller.shown
        if document:
            labels, first = document.segmentation, self.chosen.native.count() == 0
            offer(self.chosen, [(labels.classes.name(k), k) for k in labels.listed[:_MOST_CLASSES]])
            if first:  # The first class is mostly the background.
                self.chosen.native.setCurrentIndex(min(1, self.chosen.native.count() - 1))
        if document is None or document.state.counting is None:
            self._known = None
            self._worker.cancel()
            self.table.fill([])
            self.summary.say("")
            if document:
                document.outputs.remove(OBJECTS)
        elif self._known is None or self._known[0] != self._origin(document):
            self._timer.start(_SETTLE_MS if self._known else 0)

    def _recount(self, *then: Any) -> None:
        if (document := self._controller.shown) is None or not (
            counting := document.state.counting
        ):
            return
        origin, labels = self._origin(document), document.segmentation
        earlier = self._known[1] if self._known and self._known[0][:4] == origin[:4] else None

        def show(found: Counted) -> None:
            if document is not self._controller.shown:
                return
            self._known = origin, found
            document.outputs.show_numbered(OBJECTS, found.numbered)
            unit = found.rows[0]["size_unit"] if found.rows else None
            self.table.fill(found.rows, _COLUMNS | {"size": unit or "Voxels"})
            self.summary.say(
                f"{len(found.rows):,} objects of {labels.classes.name(counting.label)}."
            )
            for action in then:
                action()

        self._worker.start(counted(labels, counting, document.work.scan.inputs(), earlier), show)

    def _set(self, counting: Counting | None) -> None:
        document = self._controller.document
        document.do(replace(document.state, counting=counting, by_hand=True))

    def count(self) -> None:
        document, label = self._controller.document, self.chosen.native.currentData()
        if document.require_labels().base.is_lazy:
            raise InputError(TOO_LARGE)
        if (counting := document.state.counting) and counting.label == label:
            return self._recount()
        return self._set(Counting(label=label))

    def stop(self) -> None:
        if self._controller.document.state.counting:
            self._set(None)

    def export(self) -> None:
        """The objects as the labels are now."""
        if self._controller.document.state.counting is None:
            raise InputError("There are no objects yet. Choose their class, and press Count.")
        self._timer.stop()
        self._recount(lambda: self.table.export("objects.csv"))

    def regroup(self, action: Literal["join", "split"], drag: Drag) -> None:
        document, points = self._controller.document, drag.points
        if (counting := document.state.counting) is None or self._known is None:
            raise InputError("There are no objects yet. Choose their class, and press Count.")
        numbered = self._known[1].numbered
        met = numbered[*np.transpose(points)]
        # A place well inside each object still means it when its outline has moved a little.
        within = [points[met == each] for each in dict.fromkeys(met[met > 0].tolist())]
        kept = [own[len(own) // 2] for own in within]
        if action == "split" and within:
            kept = list(max(within, key=len)[[0, -1]])
        step = Regrouping(action=action, points=np.array(kept).tolist())
        if np.array_equal(regrouped(numbered, [step], document.work.scan.inputs()), numbered):
            raise InputError(
                "Drag across two or more objects."
                if action == "join"
                else "Drag within one object."
            )
        self._set(counting.model_copy(update={"regroupings": (*counting.regroupings, step)}))

    def _visit(self, place: int) -> None:
        assert self._known is not None
        controller, number = self._controller, self.table.records[place]["id"]
        voxels = np.argwhere(self._known[1].numbered == number)
        middle = voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
        navigation.go_to(
            controller.viewer, controller.document.source, middle.tolist(), centre=True
        )
        controller.status.say(f"Object {number} is at the view's centre.")
