"""The Segment panel. It reads from the top: image, preset, Segment. The rest is in tabs."""

from pathlib import Path

import napari
from magicgui.widgets import PushButton
from qtpy.QtWidgets import QFileDialog, QMenu, QTabWidget

from napari_fcm.pipeline.run import announced
from napari_fcm.pipeline.suggest import Suggestion, suggest_job
from napari_fcm.viewer.outputs import prepare_labels_layers
from napari_fcm.viewer.workspace import Workspace
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.correct_tab import CorrectTab
from napari_fcm.widgets.filing import Filing
from napari_fcm.widgets.inspect_tab import InspectTab
from napari_fcm.widgets.jobs import as_job
from napari_fcm.widgets.panel import Panel
from napari_fcm.widgets.parts import form, row, scrolling
from napari_fcm.widgets.plots import Convergence, Sweep
from napari_fcm.widgets.previewing import Previewer
from napari_fcm.widgets.recovery_offer import RecoveryOffer
from napari_fcm.widgets.review_bar import ReviewBar
from napari_fcm.widgets.save_tab import SaveTab
from napari_fcm.widgets.settings_form import SettingsForm
from napari_fcm.widgets.source_form import SourceForm

OPTIONS, CORRECT, INSPECT, SAVE = range(4)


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
        self.inspect = InspectTab(controller, self.correct.brushes)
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
            row(self.run_button, self.previewer.checkbox),
            self.status,
        )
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
        self.native.setMinimumWidth(370)
        controller.changed.connect(self._enable_tabs)
        controller.choose()
        self.sources.show_scope()
        self.offer.search()
        self.new_worker().start(as_job(prepare_labels_layers), lambda _: None)

    def _open_button(self) -> PushButton:
        made = PushButton(text="Open", tooltip="Open an image or saved work.")
        guarded = self.status.guarded
        menu = QMenu(made.native)

        def file() -> None:
            self._open(QFileDialog.getOpenFileName(self.native, "Open an image or saved work")[0])

        def folder() -> None:
            self._open(QFileDialog.getExistingDirectory(self.native, "Open a folder"))

        menu.addAction("Image file or saved work…", guarded(file))
        menu.addAction("DICOM or Zarr folder…", guarded(folder))
        made.native.setMenu(menu)
        return made

    def _open(self, path: str) -> None:
        if path:
            self.filing.open(Path(path))

    def _hide_plots(self) -> None:
        for plot in (self.convergence, self.sweep):
            plot.native.hide()

    def _enable_tabs(self) -> None:
        shown = self.controller.shown is not None
        was_enabled = self.tabs.isTabEnabled(CORRECT)
        for tab in (CORRECT, INSPECT):
            self.tabs.setTabEnabled(tab, shown)
        self.tabs.setTabEnabled(SAVE, shown or self.controller.is_large)
        if shown != was_enabled:
            self.tabs.setCurrentIndex(CORRECT if shown else OPTIONS)

    def _suggest(self) -> None:
        work = self.controller.asked()

        def show(suggestion: Suggestion) -> None:
            self.sweep.show(suggestion)
            self.tabs.setCurrentIndex(OPTIONS)
            self.form.controls["n_classes"].value = suggestion.n_classes
            self.status.say(f"{suggestion.n_classes} classes fit best, by the Xie-Beni index.")

        self.worker.start(announced(suggest_job(work.inputs(), work.settings)), show)


def segment_panel(viewer: napari.Viewer) -> SegmentPanel:
    """The viewer's Segment panel, docked if it is not yet."""
    panel: SegmentPanel = viewer.window.add_plugin_dock_widget("napari-fcm", "Segment")[1]
    return panel
