"""The Save tab, and the offer to recover unsaved corrections."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit
from qtpy.QtWidgets import QApplication

from napari_fcm.core.errors import InputError
from napari_fcm.io import files
from napari_fcm.io.snippet import python_for
from napari_fcm.pipeline.describe import methods_paragraph
from napari_fcm.viewer import recovery
from napari_fcm.viewer.origin import origin_of
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.filing import Filing
from napari_fcm.widgets.jobs import as_job
from napari_fcm.widgets.parts import Text, button, column, form, row, scrolling

_RESULTS_FOLDER = "segmentation"


class SaveTab:
    def __init__(self, controller: Controller, filing: Filing) -> None:
        self._controller, self._filing, guarded = controller, filing, controller.status.guarded
        self._suggested: Path | None = None
        self.folder = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY, label="Folder", tooltip="Where the results go."
        )
        self.folder.choose_btn.text = "…"
        self.dicom_seg = CheckBox(
            text="Also write DICOM-SEG", tooltip="It names the patient, as DICOM requires."
        )
        self.native = scrolling(
            form(self.folder),
            self.dicom_seg,
            button(
                "Save",
                "Write labels, memberships, settings, your corrections and volumes.csv.",
                guarded(self.save),
            ),
            Text("To carry on later, open the saved settings file (.json) with Open."),
            row(
                button(
                    "Copy methods text",
                    "A paragraph with citations, for a paper.",
                    guarded(self._copy_methods),
                ),
                button(
                    "Copy Python", "A script that gives this result.", guarded(self._copy_python)
                ),
            ),
        )
        controller.sources.image_changed.connect(self._suggest_folder)
        controller.committed.connect(self._suggest_folder)
        self._suggest_folder()

    def _suggest_folder(self) -> None:
        controller, layer = self._controller, self._controller.sources.image.layer
        path = layer and (origin := origin_of(layer)) and origin.path
        self.dicom_seg.visible = self._is_dicom = bool(path) and files.format_of(path) == "dicom"  # type: ignore[arg-type]
        saved = controller.shown and controller.project.saved_as
        if saved or self._suggested in (
            None,
            self.folder.value,
        ):  # A folder that the user chose stays.
            self._suggested = (
                saved.folder if saved else (path.parent if path else Path.home()) / _RESULTS_FOLDER
            )
            self.folder.value = self._suggested

    def save(self) -> None:
        if not self.folder.line_edit.value.strip():
            raise InputError("Choose a folder to save in.")
        self._filing.save(
            Path(str(self.folder.value)).expanduser().absolute(),
            dicom_seg=self._is_dicom and self.dicom_seg.value,
        )

    def _work(self) -> Any:
        project = self._controller.project
        return project.large.work if project.large else project.document.snapshot()[0]

    def _copy(self, text: str) -> None:
        QApplication.clipboard().setText(text)  # type: ignore[union-attr]
        self._controller.status.say("Copied to the clipboard.")

    def _copy_methods(self) -> None:
        work = self._work()
        counts = {
            name: int(np.count_nonzero(work.marks.get(name, 0))) for name in ("examples", "fixes")
        }
        self._copy(methods_paragraph(work.settings, **counts))

    def _copy_python(self) -> None:
        saved = self._controller.project.saved_as
        self._copy(python_for(self._work(), saved.marks_path if saved else None))


class RecoveryOffer:
    def __init__(self, controller: Controller, filing: Filing) -> None:
        self._controller, self._filing, guarded = controller, filing, controller.status.guarded
        self._searcher = controller.panel.new_worker()
        self.path: Path | None = None
        self._text = Text()
        self.restore = button(
            "Restore", "Bring back the corrections, and their settings.", guarded(self._restore)
        )
        self.native = column(
            self._text,
            row(self.restore, button("Discard", "Delete them for good.", guarded(self._discard))),
        )
        self.native.hide()
        controller.sources.image_changed.connect(self.search)

    def search(self) -> None:
        self._offer(None)
        self._searcher.cancel()
        try:
            image = self._controller.sources.source.first_channel()
        except InputError:
            return
        self._searcher.start(as_job(lambda: recovery.left_behind(image)), self._offer)

    def _offer(self, path: Path | None) -> None:
        self.path = path
        if path is not None:
            when = datetime.fromtimestamp(path.stat().st_mtime).strftime("%d %b %Y, %H:%M")
            self._text.say(f"This image has unsaved corrections from {when}.", warning=True)
        self.native.setVisible(path is not None)

    def _restore(self) -> None:
        assert self.path is not None
        self._filing.recover(self.path)
        self._offer(None)

    def _discard(self) -> None:
        assert self.path is not None
        self.path.unlink(missing_ok=True)
        self.search()
