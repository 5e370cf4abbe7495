"""The Save tab."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import as_job
from napari_fcm.io import files
from napari_fcm.io.saved.saving import Options
from napari_fcm.io.saved.snippet import python_for
from napari_fcm.pipeline.describe import methods_paragraph
from napari_fcm.viewer import navigation
from napari_fcm.viewer.origin import origin_of
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.filing import Filing
from napari_fcm.widgets.shared.parts import FolderEdit, Text, form, row, scrolling

_RESULTS_FOLDER = "segmentation"


class SaveTab:
    def __init__(self, controller: Controller, filing: Filing) -> None:
        self._controller, self._filing = controller, filing
        button = controller.status.button
        self._suggested: Path | None = None
        self._has_field = False
        self.folder = FolderEdit("Folder")
        self.dicom_seg = CheckBox(
            text="Also write DICOM-SEG", tooltip="It names the patient, as DICOM requires."
        )
        self.corrected = CheckBox(
            text="Also write the corrected image", tooltip="The image without its bias field."
        )
        self.native = scrolling(
            form(self.folder),
            self.corrected,
            self.dicom_seg,
            button(
                "Save",
                "Write labels, memberships, settings, your corrections and volumes.csv.",
                self.save,
            ),
            Text("To carry on later, open the saved settings file (.json) with Open."),
            row(
                button(
                    "Copy methods text",
                    "A paragraph with citations, for a paper.",
                    self._copy_methods,
                ),
                button("Copy Python", "A script that gives this result.", self._copy_python),
            ),
            row(
                button(
                    "Figure of planes",
                    "The planes through the crosshair, at 300 dpi.",
                    lambda: self._ask("figure.png", self.save_figure),
                ),
                button(
                    "Montage",
                    "Twelve slices like the one in view, at 300 dpi.",
                    lambda: self._ask("montage.png", partial(self.save_figure, montage=True)),
                ),
                button(
                    "Surface",
                    "The ticked classes as one smooth STL surface, in the scanner's space.",
                    lambda: self._ask("surface.stl", self.save_surface),
                ),
            ),
        )
        controller.sources.image_changed.connect(self._suggest_folder)
        controller.committed.connect(self._suggest_folder)
        controller.changed.connect(self._offer_corrected)
        self._suggest_folder()

    def _offer_corrected(self) -> None:
        document = self._controller.shown
        base = document.segmentation.base if document else None
        self._has_field = bool(
            base
            and base.recipe
            and base.recipe.settings.bias
            and not (base.is_lazy or base.learned)
        )
        self.corrected.visible = self._has_field

    def _suggest_folder(self) -> None:
        controller, layer = self._controller, self._controller.sources.image.layer
        origin = layer and origin_of(layer)
        path = origin.path if origin else None
        self._is_dicom = path is not None and files.format_of(path) == "dicom"
        self.dicom_seg.visible = self._is_dicom
        if controller.shown and (saved := controller.document.work.home):
            self.folder.value = self._suggested = saved.folder
        elif self._suggested in (None, self.folder.value):  # A folder that the user chose stays.
            beside = path.parent if path else Path.home()
            self.folder.value = self._suggested = beside / _RESULTS_FOLDER

    def save(self) -> None:
        dicom_seg, corrected = (
            self._is_dicom and self.dicom_seg.value,
            self._has_field and self.corrected.value,
        )
        self._filing.save(self.folder.chosen(), Options(dicom_seg=dicom_seg, corrected=corrected))

    def _ask(self, name: str, write: Callable[[Path], None]) -> None:
        if path := QFileDialog.getSaveFileName(self.native, "Export", name)[0]:
            write(Path(path))

    def _export(self, path: Path, write: Callable[[], None]) -> None:
        controller = self._controller
        if controller.worker.busy:
            raise InputError("Wait for the running job, or cancel it.")
        controller.worker.start(
            as_job(write, "Exporting"), lambda _: controller.status.say(f"Saved {path}")
        )

    def save_figure(self, path: Path, *, montage: bool = False) -> None:
        """As the labels are shown: ticked classes, filled or as outlines, in this contrast."""
        viewer, document = self._controller.viewer, self._controller.document
        document.require_labels()
        source, space = document.source, document.work.grid.space_axes
        across = [
            a
            for a, at in enumerate(source.slice_in_view(viewer.dims))
            if at is not None and a in space
        ]
        self._export(
            path,
            partial(
                document.work.save_figure,
                path,
                at=navigation.index_in_view(viewer, source),
                montage=across[0] if montage and across else None,
                classes=[
                    k
                    for k in document.segmentation.listed
                    if k not in document.outputs.hidden_classes
                ],
                limits=tuple(source.layer.contrast_limits),
                outlines=bool(document.layer_for(LABELS).contour),
            ),
        )

    def save_surface(self, path: Path) -> None:
        document = self._controller.document
        ticked = set(document.require_labels().listed) - document.outputs.hidden_classes
        index = navigation.index_in_view(self._controller.viewer, document.source)
        frame = sum(index[axis] for axis in document.work.grid.time_axes)
        self._export(path, partial(document.work.save_surface, path, sorted(ticked), frame))

    def _copy(self, text: str) -> None:
        QApplication.clipboard().setText(text)  # type: ignore[union-attr]
        self._controller.status.say("Copied to the clipboard.")

    def _copy_methods(self) -> None:
        labels = self._controller.document.require_labels()
        recipe, facts, fixes = labels.base.recipe, labels.base.facts, len(labels.fixes)
        if recipe is None:
            return self._copy(
                f"{fixes:,} voxels were labelled by hand in napari-fcm {facts.package_version}."
            )
        about = {"examples": len(recipe.examples), "fixes": fixes}
        atlas, learned = facts.atlas_fit is not None, labels.base.learned is not None
        return self._copy(
            methods_paragraph(
                recipe.settings, facts.package_version, **about, atlas=atlas, learned=learned
            )
        )

    def _copy_python(self) -> None:
        self._controller.document.sync()
        self._copy(python_for(self._controller.document.work))
