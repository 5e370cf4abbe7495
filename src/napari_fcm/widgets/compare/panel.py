"""The Compare panel: several methods on one image, side by side."""

from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QFileDialog

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.methods import METHODS
from napari_fcm.core.presets import PRESETS
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.io.scan import Scan
from napari_fcm.io.tables import Row
from napari_fcm.pipeline.compare import Comparison, class_count, compare_job
from napari_fcm.pipeline.segment import announced
from napari_fcm.viewer.outputs import Outputs
from napari_fcm.viewer.workspace import Workspace
from napari_fcm.widgets.compare.gallery import Gallery
from napari_fcm.widgets.shared.layer_box import LayerBox, is_marks
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import LAID_OUT_MS, Tiles, form, one_shot, row, scrolling
from napari_fcm.widgets.shared.plane_view import show_plane
from napari_fcm.widgets.shared.settings_form import SettingsForm
from napari_fcm.widgets.shared.source_form import SourceForm
from napari_fcm.widgets.shared.table import Table

_TICKED = ("adaptive", "fcm", "fcm_s1", "flicm")
_REFERENCE = "reference"
# The rest follow these, to the right of what a narrow panel shows.
_FIRST_COLUMNS = {
    "method": "Method",
    "accuracy": "Accuracy",
    "mean_dice": "Mean\nDice",
    "mean_iou": "Mean\nIoU",
    "seconds": "Time\n(s)",
}


def _columns(row: Row) -> dict[str, str]:
    first = {key: heading for key, heading in _FIRST_COLUMNS.items() if key in row}
    return first | {key: key.replace("_", " ").capitalize() for key in row if key not in first}


class ComparePanel(Panel):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        button, workspace = self.status.button, Workspace.of(self.viewer)
        self.sources = SourceForm(self, dict(workspace.choices))
        self.form = SettingsForm(without=("method",))
        self.form.show(
            Settings.of(preset=workspace.settings.preset, n_classes=workspace.settings.n_classes)
        )
        self.form.refused.connect(self.status.warn)
        self.reference = LayerBox(
            self,
            "Reference",
            "The true labels, to score against.",
            is_marks,
            self.status.guarded(self._follow_reference),
        )
        self.methods = {
            name: CheckBox(text=name, value=name in _TICKED, tooltip=method.source)
            for name, method in METHODS.items()
        }
        for name, box in self.methods.items():
            box.text = name  # magicgui's constructor turns underscores into spaces
        self.results: list[Comparison] = []
        self._pictured: dict[str, Array] = {}
        self._shown: tuple[Outputs, Scan, ClassTable] | None = None
        self.table, self.gallery = Table(8), Gallery()
        self.run_button = button("Compare", "Run every ticked method on the image.", self._compare)
        self._actions = row(
            button("Add as layers", "Add each method's labels to the viewer.", self.add_layers),
            button("Export CSV", "Save the table.", lambda: self.table.export("comparison.csv")),
            button("Save figure", "Save the pictures as one PNG file.", self._save_figure),
        )
        self._actions.native.hide()
        controls = self.form.controls
        self._area = scrolling(
            form(
                self.sources.image.box,
                controls["preset"],
                controls["n_classes"],
                self.sources.mask.box,
                self.reference.box,
            ),
            Tiles(4, [each.native for each in self.methods.values()]),
            self.run_button,
            self.status,
            self.table,
            self._actions,
            self.gallery,
            *self.form.folds,
            self.sources.fold,
            self.sources.extras,
        )
        self.place(self._area, stretch=1)
        self._scroll = one_shot(
            self._area, lambda: self._area.ensureWidgetVisible(self.gallery, 0, 0)
        )
        self.native.setMinimumWidth(380)
        for event in (self.viewer.dims.events.point, self.viewer.dims.events.order):
            self.connections.add(event, self._draw)

    def _follow_reference(self) -> None:
        if (layer := self.reference.layer) is not None and self.sources.image.layer is not None:
            truth = self.sources.source.marks(layer, "reference")
            if "n_classes" not in PRESETS[self.form.settings.preset]:
                self.form.controls["n_classes"].value = class_count(
                    truth, self.sources.mask_array()
                )

    def _compare(self) -> None:
        names = [name for name, box in self.methods.items() if box.value]
        if not names:
            raise InputError("Tick at least one method.")
        source = self.sources.source
        scan, settings = source.scan(), self.form.settings
        inputs = scan.inputs(self.sources.mask_array())
        truth = self.reference.layer and source.marks(self.reference.layer, "reference")

        def show(results: list[Comparison]) -> None:
            self.results = results
            self._shown = (Outputs(self.viewer, source), scan, ClassTable.of(settings))
            rows = [each.row() for each in results]
            self.table.fill(rows, _columns(rows[0]))
            self._pictured = {each.method: each.labels for each in results}
            if (scores := results[0].scores) is not None:
                self._pictured = {_REFERENCE: scores.relabelled(truth), **self._pictured}
            self.gallery.set_titles(list(self._pictured))
            self._scroll.start(LAID_OUT_MS)
            self._actions.native.show()
            if capped := ", ".join(each.method for each in results if not each.converged):
                self.status.warn(f"Not converged within the iteration limit: {capped}.")
            else:
                self.status.say("The pictures follow the slice in view.")
            self._draw()

        self.worker.start(announced(compare_job(inputs, settings, names, truth)), show)

    def _draw(self, event: Any = None) -> None:
        if self._shown is None or self._shown[0].source.layer not in self.viewer.layers:
            return
        outputs, scan, classes = self._shown
        source = outputs.source
        only = source.slice_in_view(self.viewer.dims)
        if only.count(None) != 2:
            return
        key = tuple(slice(None) if at is None else at for at in only)
        steps = [step for step, at in zip(source.grid.spacing, only, strict=True) if at is None]
        image = np.asarray(scan.channels[0][key])
        for title, view in self.gallery.views.items():
            labels = self._pictured[title][key]
            show_plane(view, image, labels, classes, source.layer.contrast_limits, steps)

    def _save_figure(self) -> None:
        path = QFileDialog.getSaveFileName(self.native, "Save", "comparison.png", "PNG (*.png)")[0]
        if path:
            self.gallery.save(Path(path))

    def add_layers(self) -> None:
        assert self._shown is not None
        outputs, _, classes = self._shown
        if outputs.source.layer not in self.viewer.layers:
            raise InputError("The image of this comparison has been closed.")
        if (reference := self.reference.layer) is not None:
            reference.visible = False  # Its colours would show through.
        for result in self.results:
            outputs.add_labels(
                result.method, result.labels.copy(), visible=result is self.results[-1]
            )
            outputs.paint_classes(result.method, classes)
