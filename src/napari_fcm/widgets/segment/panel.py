"""The Segment panel. It reads from the top: image, preset, Segment. The rest is in tabs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from magicgui.widgets import PushButton
from napari.layers import Labels
from qtpy.QtWidgets import QFileDialog, QLabel, QMenu, QTabWidget

from napari_fcm.core.types import as_job
from napari_fcm.pipeline.segment import announced
from napari_fcm.pipeline.suggest import Suggestion, suggest_job
from napari_fcm.viewer.outputs import LABELS, prepare_labels_layers
from napari_fcm.viewer.workspace import Workspace
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.correct_tab import CorrectTab
from napari_fcm.widgets.segment.filing import Filing
from napari_fcm.widgets.segment.inspect_tab import InspectTab
from napari_fcm.widgets.segment.plots import Convergence, Sweep
from napari_fcm.widgets.segment.previewing import Previewer
from napari_fcm.widgets.segment.recovery_offer import RecoveryOffer
from napari_fcm.widgets.segment.review_bar import ReviewBar
from napari_fcm.widgets.segment.save_tab import SaveTab
from napari_fcm.widgets.segment.tools.brushes import EXAMPLE
from napari_fcm.widgets.segment.views.controls import ViewControls
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import form, row, scrolling
from napari_fcm.widgets.shared.settings_form import SettingsForm
from napari_fcm.widgets.shared.source_form import SourceForm

OPTIONS, CORRECT, INSPECT, SAVE = range(4)
_WIDER_THAN_ANY_LABEL = "Classes  "


class SegmentPanel(Panel):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        button = self.status.button
        self.sources = SourceForm(self, Workspace.of(self.viewer).choices)
        self.form = SettingsForm()
        self.form.refused.connect(self.status.warn)
        self.controller = controller = Controller(self, self.sources, self.form)
        self.filing, self.previewer = Filing(controller), Previewer(controller)
        self.correct = CorrectTab(controller, self.previewer)
        self.views = ViewControls(controller, self.correct.brushes)
        self.inspect = InspectTab(controller, self.correct.brushes, self.views)
        self.saving = SaveTab(controller, self.filing)
        self.offer = RecoveryOffer(controller, self.filing)
        self.convergence, self.sweep = Convergence(), Sweep()
        self.sources.image_changed.connect(self._hide_plots)
        self.worker.progressed.connect(self.convergence.extend)
        self.worker.busy_changed.connect(self.convergence.restart)

        self.run_button = button(
            "Segment", "Find the classes. Your fixes stay.", controller.segment
        )
        self.run_button.native.setStyleSheet("font-weight: bold; padding: 6px")
        self.teach_button = button(
            "Teach", "Paint examples of two or more classes, and see the result.", self._teach
        )
        self.teach_button.native.setStyleSheet("padding: 6px")
        doubts = self.correct.teaching.doubt.native, self.inspect.uncertainty.native
        for one, other in (doubts, doubts[::-1]):
            one.toggled.connect(other.setChecked)
        self.suggest_button = button(
            "Suggest", "Try 2 to 10 classes, and take the best.", self._suggest
        )
        controls = self.form.controls
        top = form(
            row(self.sources.image.box, self._open_button(), label="Image"),
            controls["preset"],
            row(controls["n_classes"], self.suggest_button, label="Classes"),
            self.sources.mask.box,
            self.sources.scope,
        )
        self.review_bar = ReviewBar(self.status)
        self.place(
            self.review_bar,
            top,
            self.offer,
            row(self.run_button, self.teach_button, self.previewer.checkbox),
            self.views.planes_row,
        )
        for label in top.native.findChildren(QLabel):
            label.setFixedWidth(label.fontMetrics().horizontalAdvance(_WIDER_THAN_ANY_LABEL))
        self.run_button.native.parent().layout().setStretch(0, 1)
        self.tabs = QTabWidget()
        self.tabs.addTab(
            scrolling(
                self.sources.extras,
                self.sweep,
                *self.form.folds,
                self.sources.fold,
                self.convergence,
            ),
            "Options",
        )
        for tab, title in (
            (self.correct, "Correct"),
            (self.inspect, "Inspect"),
            (self.saving, "Save"),
        ):
            self.tabs.addTab(tab.native, title)
        self.place(self.tabs, stretch=1)
        # Messages come last, where their coming and going moves no control.
        self.place(controller.in_use, self.status, self.views.under_cursor)
        self.native.setMinimumWidth(370)
        controller.changed.connect(self._enable_tabs)
        controller.choose()
        self.sources.show_scope()
        self.offer.search()
        self.new_worker().start(as_job(prepare_labels_layers), lambda _: None)

    def _open_button(self) -> PushButton:
        made = PushButton(
            text="Open", tooltip="Open an image, saved work, or another tool's labels."
        )
        menu, filing = QMenu(made.native), self.filing

        def entry(title: str, action: Callable[[Path], None], *, folder: bool = False) -> None:
            def ask(*_: Any) -> None:
                path = (
                    QFileDialog.getExistingDirectory(self.native, title)
                    if folder
                    else QFileDialog.getOpenFileName(self.native, title)[0]
                )
                if path:
                    action(Path(path))

            menu.addAction(f"{title}…", self.status.guarded(ask))

        entry("Image file or saved work", filing.open)
        entry("DICOM or Zarr folder", filing.open, folder=True)
        menu.addSeparator()
        entry("Segmentation", filing.open_segmentation)
        entry("Segmentation in a Zarr folder", filing.open_segmentation, folder=True)
        self.layers_menu: Any = menu.addMenu("Segmentation from a layer")
        menu.aboutToShow.connect(self._list_layers)
        entry("Class names and colours", filing.open_table)
        made.native.setMenu(menu)
        return made

    def _list_layers(self) -> None:
        self.layers_menu.clear()
        own = self.controller.chosen.outputs.all() if self.controller.chosen else []
        for layer in self.viewer.layers:
            if isinstance(layer, Labels) and layer not in own:
                opened = self.status.guarded(partial(self._open_layer, layer.unique_id))
                self.layers_menu.addAction(layer.name.replace("&", "&&"), opened)
        self.layers_menu.setEnabled(not self.layers_menu.isEmpty())

    def _open_layer(self, chosen: Any, *_: Any) -> None:
        self.filing.open_layer(
            next(each for each in self.viewer.layers if each.unique_id == chosen)
        )

    def _hide_plots(self) -> None:
        for plot in (self.convergence, self.sweep):
            plot.native.hide()

    def _enable_tabs(self) -> None:
        shown, was_shown = self.controller.shown is not None, self.tabs.isTabEnabled(SAVE)
        self.tabs.setTabEnabled(CORRECT, self.controller.chosen is not None)
        for tab in (INSPECT, SAVE):
            self.tabs.setTabEnabled(tab, shown)
        if shown != was_shown:
            self.tabs.setCurrentIndex(CORRECT if shown else OPTIONS)

    def _teach(self) -> None:
        if self.controller.document.target != LABELS:
            self.correct.edit_mask.value = False
        self.correct.brushes.take_up(EXAMPLE)
        self.tabs.setCurrentIndex(CORRECT)
        self.status.say("Choose a class in the list, and paint some of it.")

    def _suggest(self) -> None:
        scan, recipe = self.controller.asked()

        def show(suggestion: Suggestion) -> None:
            self.sweep.show(suggestion)
            self.tabs.setCurrentIndex(OPTIONS)
            self.form.controls["n_classes"].value = suggestion.n_classes
            self.status.say(f"{suggestion.n_classes} classes fit best, by the Xie-Beni index.")

        self.worker.start(announced(suggest_job(scan.inputs(recipe.mask), recipe.settings)), show)


def segment_panel(viewer: napari.Viewer) -> SegmentPanel:
    """The viewer's Segment panel, docked if it is not yet."""
    panel: SegmentPanel = viewer.window.add_plugin_dock_widget("napari-fcm", "Segment")[1]
    return panel
