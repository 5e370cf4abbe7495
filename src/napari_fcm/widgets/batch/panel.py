"""The Batch panel: many files with the Segment panel's settings, and their review."""

from dataclasses import replace
from pathlib import Path

import napari
from magicgui.widgets import LineEdit
from qtpy.QtWidgets import QFileDialog, QListWidget

from napari_fcm.batch.cohort import cohort_job, subjects_of
from napari_fcm.batch.subject import Outcome, Plan
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, as_job
from napari_fcm.io.saved.saving import Options
from napari_fcm.io.saved.summary import Entry, entries, last_failures, mixed_versions
from napari_fcm.io.scan import Choices
from napari_fcm.pipeline.recipe import Pass
from napari_fcm.pipeline.segment import announced
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.widgets.segment.panel import SegmentPanel, segment_panel
from napari_fcm.widgets.segment.review_bar import ReviewBar
from napari_fcm.widgets.shared.panel import Panel
from napari_fcm.widgets.shared.parts import FolderEdit, Text, form, items_of, row, scrolling
from napari_fcm.widgets.shared.source_form import EVERY_SLICE
from napari_fcm.widgets.shared.table import Table


class BatchPanel(Panel):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        button = self.status.button
        self.results: list[Entry] = []
        self._place = -1
        self._corrected: set[str] = set()
        self._bar: ReviewBar | None = None
        self.at_end(self._end_review)
        self._reviewed: Document | None = None
        self.inputs = QListWidget()
        self.inputs.setFixedHeight(80)
        self.mask = LineEdit(
            label="Masks", tooltip="Optional: one mask file, or a pattern that gives each image's."
        )
        self.mask.native.setPlaceholderText("{folder}/{name}_mask.nii.gz")
        self.out = FolderEdit("Results")
        self.scheduler = LineEdit(label="Cluster", tooltip="Optional: a Dask scheduler's address.")
        self.scheduler.native.setPlaceholderText("this computer")
        self.table = Table(8, self.status.guarded(self.review))
        self.run_button = button(
            "Run batch", "Segment every input. Run it again to resume.", self._run
        )
        self.place(
            scrolling(
                Text("Every input gets the Segment panel's settings, and what was taught there."),
                self.inputs,
                row(
                    button("Add files", "Add image files.", self._add_files),
                    button("Add folder", "Add one DICOM or Zarr folder.", self._add_folder),
                    button("Clear", "Empty the list.", self.inputs.clear),
                ),
                form(self.mask, self.out, self.scheduler),
                row(
                    self.run_button,
                    button(
                        "List results",
                        "List what is in the results folder.",
                        lambda: self._list_results(self.out.chosen()),
                    ),
                ),
                self.status,
                self.table,
            ),
            stretch=1,
        )
        self.native.setMinimumWidth(340)

    def _add_files(self) -> None:
        self.inputs.addItems(QFileDialog.getOpenFileNames(self.native)[0])

    def _add_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.native):
            self.inputs.addItem(folder)

    def _plan(self) -> Plan:
        panel = segment_panel(self.viewer)
        settings = panel.form.settings
        slices = panel.sources.scope.value == EVERY_SLICE
        choices, objects = Choices(), None
        if (document := panel.controller.chosen) is not None:
            scan, labels = document.source.scan(), document.segmentation
            objects = document.state.counting.label if document.state.counting else None
            if scan.extras:
                raise InputError(
                    "Channels from other files need the shell: napari-fcm segment --channel."
                )
            choices, settings = (
                scan.choices if scan.path else choices,
                document.state.carried(settings),
            )
            if settings.numbers_like(labels.base.settings):
                settings = labels.classes.written_into(settings)
        step = Pass(settings=settings, slice_axes="thickest" if slices else ())
        return Plan(
            step,
            choices,
            options=Options(scheduler=self.scheduler.value.strip() or None),
            objects=objects,
        )

    def _run(self) -> None:
        names = [item.text() for item in items_of(self.inputs)]
        if not names:
            raise InputError("Add some files first.")
        subjects = subjects_of(names, [self.mask.value.strip()] if self.mask.value.strip() else [])
        folder, plan = self.out.chosen(), self._plan()
        teaching = segment_panel(self.viewer).controller.lesson()

        def job() -> Job[list[Outcome]]:
            step = plan.step.using(plan.step.settings.taught((yield from teaching)))
            return (yield from cohort_job(subjects, folder, replace(plan, step=step)))

        self.worker.start(announced(job()), lambda _: self._list_results(folder))

    def _list_results(self, folder: Path) -> None:
        self.worker.start(
            as_job(lambda: (entries(folder), last_failures(folder)), "Reading the results"),
            lambda found: self._show(*found),
        )

    def _show(self, found: list[Entry], failures: dict[str, str]) -> None:
        self.results, self._place = found, -1
        self._corrected = {each.stem for each in found if each.record.is_users}
        self._fill_table()
        sentences = [f"{len(found)} results. Click one to review it."]
        if failures:
            sentences += [
                f"{len(failures)} failed; report.html lists them.",
                min(failures.values()),
            ]
        sentences += filter(None, [mixed_versions([each.record for each in found])])
        self.status.text.say(" ".join(sentences), warning=len(sentences) > 1)

    def _fill_table(self) -> None:
        rows = [
            {
                "Result": each.stem,
                "Corrected": "yes" if each.stem in self._corrected else "",
                "Look at": " ".join(each.flags),
            }
            for each in self.results
        ]
        self.table.fill(rows)

    def _end_review(self) -> None:
        if self._bar is not None:
            self._bar.native.hide()

    def _step(self, by: int) -> None:
        self.review(self._place + by)

    def review(self, place: int, *notes: str) -> None:
        """Open a result in the Segment panel, after saving any corrections to the one before."""
        panel, before = segment_panel(self.viewer), self._reviewed
        if panel.controller.worker.busy or panel.filing.busy:
            raise InputError("The Segment panel is still working. Try again in a moment.")
        if before is not None:
            before.sync()
        to = before.work.home if before and before.source.layer in self.viewer.layers else None
        if not (before and to and before.work.unsaved):
            self._open(panel, place, *notes)
            return

        def saved() -> None:
            self._corrected.add(to.stem)
            self._fill_table()
            self.review(place, f"{to.stem} was saved.")  # Strokes made meanwhile are saved too.

        panel.sources.image.layer = before.source.layer
        before.layer_for(LABELS)
        panel.filing.save(to.folder, Options(), saved)

    def _open(self, panel: SegmentPanel, place: int, *notes: str) -> None:
        count, self._bar = len(self.results), panel.review_bar
        if not 0 <= place < count:
            self._bar.show(self._step, *notes, "There is no further result.")
            return
        if (document := self._reviewed) is not None:
            for layer in (*document.outputs.all(), *document.source.extras, document.source.layer):
                if layer in self.viewer.layers:
                    self.viewer.layers.remove(layer)
        self._place, self._reviewed, entry = place, None, self.results[place]
        self.table.select(place)
        self._bar.show(self._step, *notes, f"{place + 1} of {count}: {entry.stem}.", *entry.flags)
        panel.native.parent().raise_()
        panel.filing.open_work(entry.path, lambda opened: setattr(self, "_reviewed", opened))
