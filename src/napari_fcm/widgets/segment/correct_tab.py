"""The Correct tab: classes, balance, brushes, teaching and clean-up."""

import weakref
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from superqt.utils import signals_blocked

from napari_fcm.core import borders
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.editing import tools
from napari_fcm.editing.base import Base
from napari_fcm.editing.state import mask_of
from napari_fcm.pipeline.model import Model
from napari_fcm.pipeline.result import Result
from napari_fcm.viewer.outputs import FIXES, LABELS, MASK
from napari_fcm.widgets.segment.classes import ClassList
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.plots import Histogram
from napari_fcm.widgets.segment.previewing import Previewer
from napari_fcm.widgets.segment.tools.brushes import Brushes
from napari_fcm.widgets.segment.tools.cutting import Cutting
from napari_fcm.widgets.segment.tools.fixing import Fixing
from napari_fcm.widgets.segment.tools.outlining import Outlining
from napari_fcm.widgets.segment.tools.shaping import Shaping
from napari_fcm.widgets.segment.tools.teaching import Teaching
from napari_fcm.widgets.shared.parts import (
    checkbox,
    chooser,
    column,
    fold,
    offer,
    one_shot,
    row,
    scrolling,
)

_MOST_TARGETS = 2000  # of a merge; a longer list would slow each stroke
_SETTLED_MS = 1500  # Results that are only leafed through are never fitted.


class CorrectTab:
    def __init__(self, controller: Controller, previewer: Previewer) -> None:
        self._controller, self._previewer = controller, previewer
        self._balance: tuple[float, ...] | None = None
        guarded, button = controller.status.guarded, controller.status.button
        self.brushes = Brushes(controller, previewer)
        self.classes = ClassList(controller, self._drag_balance, guarded(self._commit_balance))
        self.histogram = Histogram(guarded(self._drag_border), guarded(self._commit_balance))
        self.classes.picked.connect(self.brushes.pick)
        self.brushes.label_changed.connect(self.classes.select)
        self.show_fixes = checkbox(
            "Show fixes", "Show the pinned voxels as a layer.", guarded(self._show_fixes)
        )
        self.merge_target = chooser("into", "The class that the chosen one joins.")
        self.edit_mask = checkbox(
            "Edit the mask",
            "The tools then edit the mask, and the next run uses that.",
            guarded(self._edit_mask),
        )
        self.teaching = Teaching(controller, self.brushes, previewer)
        classes = fold(
            "Add or merge classes",
            button(
                "Add a hand-drawn class",
                "A class, such as a lesion, that only you paint.",
                self.add_class,
            ),
            row(
                button("Merge chosen class into", "Join two classes.", self.merge),
                self.merge_target,
            ),
        )
        self._reset = button(
            "Reset balance, merges and clean-ups",
            "Your fixes and examples stay.",
            lambda: controller.revise(balance=(), merges=(), cleanup=()),
        )
        self._for_labels = classes, self.teaching.button.native
        self.fixing, self.outlining = (
            Fixing(controller, self.brushes),
            Outlining(controller, self.brushes),
        )
        self.cutting, self.shaping = (
            Cutting(controller, self.brushes),
            Shaping(controller, self.brushes),
        )
        every: list[Any] = [self.fixing, self.outlining, self.teaching, self.cutting, self.shaping]
        self.options = {tool.button.text: tool.native for tool in every}
        self.options[""] = column(self.histogram, self._reset)  # with no tool in hand
        self.native = scrolling(
            self.classes.native,
            row(*(tool.button for tool in every)),
            *self.options.values(),
            row(
                self.edit_mask,
                self.show_fixes,
                button(
                    "Clear fixes", "Unpin every voxel. Ctrl+Z brings them back.", self.clear_fixes
                ),
            ),
            classes,
        )
        self.brushes.tool_changed.connect(self._show_options)
        self._show_options()
        self._fitter, self._timer = controller.panel.new_worker(), one_shot(self.native, self._fit)
        self._replayed: weakref.ref[Base] | None = None
        controller.abandoned.connect(self.histogram.clear)
        controller.changed.connect(self._show)

    def _show_options(self) -> None:
        for tool, options in self.options.items():
            options.setVisible(tool == self.brushes.tool)

    def _show(self) -> None:
        self.classes.show()
        if (document := self._controller.chosen) is None:
            return
        shown, on_labels = document.edited, document.target == LABELS
        base, result = shown.base, shown.base.result and shown.base.result.known
        for widget in self._for_labels:
            widget.setVisible(on_labels)
        self._reset.native.setVisible(base.recipe is not None)
        model = result.model if isinstance(result, Result) else None
        self.histogram.native.setVisible(isinstance(model, Model))
        if isinstance(model, Model):
            self.histogram.show(model.fit, shown.classes)
        elif (
            base.result
            and not (base.stale or base.is_lazy or base.learned)
            and self._replayed != weakref.ref(base)
        ):
            self._fitter.cancel()
            self._timer.start(_SETTLED_MS)
        offer(
            self.merge_target,
            [(shown.classes.name(label), label) for label in shown.listed[:_MOST_TARGETS]],
        )
        for box, ticked in (
            (self.show_fixes, document.outputs.get(FIXES) is not None),
            (self.edit_mask, not on_labels),
        ):
            with signals_blocked(box.native):
                box.value = ticked

    def _fit(self) -> None:
        """Reopened work has no fit. The histogram needs one, which leaves the labels alone."""
        if (document := self._controller.shown) and (base := document.segmentation.base).result:
            self._replayed = weakref.ref(base)
            self._fitter.start(base.result.job(), lambda _: self._show())

    def _edit_mask(self, on: bool) -> None:
        controller, document = self._controller, self._controller.document
        sources, selection = controller.sources, controller.viewer.layers.selection
        document.sync()
        if on and controller.users_mask is not None:
            given, own = sources.mask_array(), document.mask_array
            if not (
                isinstance(given, np.ndarray) and own is not None and np.array_equal(given, own)
            ):
                document.edit(MASK, mask_of(given))
        if on:
            sources.mask.layer = selection.active = document.layer_for(MASK)
        elif document.state.mask is None:  # Nothing was painted.
            document.outputs.remove(MASK)
        document.aim_at(MASK if on else LABELS)
        if not on and document.layer is not None:
            selection.active = document.layer
        self.brushes.take_up_again()
        self._show()

    def _show_fixes(self, shown: bool) -> None:
        document = self._controller.document
        document.sync()
        document.outputs.show_locked(FIXES, document.fixes_alone() if shown else None, opacity=1)

    def clear_fixes(self) -> None:
        document = self._controller.document
        document.sync()
        document.edit(document.target, replace(document.edited, fixes=Edits()))

    def _drag_border(self, index: int, value: float) -> None:
        result = self._controller.document.segmentation.base.result
        assert result is not None
        model = result.get().model.with_settings(self._controller.latest.recipe.settings)
        assert isinstance(model, Model)
        self._drag_balance(borders.balance_for(model.fit, index, value))

    def _drag_balance(self, balance: tuple[float, ...]) -> None:
        self._balance = balance
        self._previewer.balance(balance)

    def _commit_balance(self) -> None:
        balance, self._balance = self._balance, None
        if balance is not None:
            try:
                self._controller.revise(balance=balance)
            except InputError:
                self._previewer.end_drag()
                raise

    def add_class(self) -> None:
        document = self._controller.document
        label = max(document.segmentation.classes.labels) + 1
        document.edit(LABELS, tools.with_class(document.segmentation, label))
        self.brushes.pick(label)

    def merge(self) -> None:
        controller, labels = self._controller, self._controller.document.require_labels()
        source, target = self.brushes.label, self.merge_target.native.currentData()
        if source in (0, target):
            raise InputError("Choose two different classes to merge.")
        if labels.is_refined(source, target):
            controller.revise(merges=(*controller.latest.recipe.settings.merges, (source, target)))
        else:
            controller.edit(
                tools.merging(labels, source, target), partial(tools.without_class, source)
            )
        self.brushes.pick(target)
