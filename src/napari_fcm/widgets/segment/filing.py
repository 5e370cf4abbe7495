"""Opening, saving, reopening and recovering, for the Segment panel."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, as_job
from napari_fcm.io import files
from napari_fcm.io.class_tables import read_table
from napari_fcm.io.saved import recovery
from napari_fcm.io.saved.companions import NOT_REPLACED
from napari_fcm.io.saved.foreign import named
from napari_fcm.io.saved.opening import opening, saved_work
from napari_fcm.io.saved.record import read_record
from napari_fcm.io.saved.saving import Options
from napari_fcm.io.saved.work import Saved, Work
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.segment import announced
from napari_fcm.viewer import others
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.viewer.reader import add_scan
from napari_fcm.viewer.source import Source
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.shared.layer_box import is_image
from napari_fcm.widgets.shared.source_form import EVERY_SLICE, THIS_SLICE, VOLUME

Known = list[tuple[Source, Scan]]  # open images that some work may belong to


class Filing:
    restored = Signal()

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        # A save has a worker of its own, so that neither Cancel nor another job drops it.
        self.saver = controller.panel.new_worker()
        self._reader = controller.panel.new_worker()

    @property
    def busy(self) -> bool:
        return self.saver.busy or self._reader.busy

    def open(self, path: Path) -> None:
        """Open an image, or saved work by its settings file."""
        if path.suffix.lower() == ".json":
            return self.open_work(path)

        def show(scan: Scan) -> None:
            add_scan(self._controller.viewer, scan)
            self._controller.status.say("")

        self._controller.status.say(f"Opening {path.name}")
        return self._reader.start(as_job(lambda: files.read(path)), show)

    def _chosen(self) -> Known:
        source = self._controller.sources.source
        return [(source, source.scan())]

    def open_work(
        self, path: Path, then: Callable[[Document], object] = lambda document: None
    ) -> None:
        controller, known = self._controller, Known()
        if not (record := read_record(path)).labels:
            controller.form.show(record.settings)
            return controller.status.say(f"The settings are now those of {path.name}.")
        with suppress(InputError):
            known += self._chosen()
        for layer in controller.viewer.layers:
            with suppress(InputError):
                if is_image(layer) and layer is not controller.sources.image.layer:
                    known.append((source := Source.of(layer), source.scan()))
        return self._start(saved_work(path, [scan for _, scan in known]), known, path.name, then)

    def open_segmentation(self, path: Path) -> None:
        """Open labels over the chosen image."""
        if path.suffix.lower() == ".json":
            return self.open_work(path)
        known = self._chosen()
        return self._start(opening(path, known[0][1]), known, path.name)

    def open_layer(self, layer: Any) -> None:
        """Open a copy of a Labels layer as the chosen image's segmentation."""
        job = as_job(others.work_of_layer(self._controller.sources.source, layer), "Opening")
        self._start(job, self._chosen(), layer.name, lambda _: setattr(layer, "visible", False))

    def open_table(self, path: Path) -> None:
        document = self._controller.document
        labels = document.require_labels()
        document.edit(LABELS, replace(labels, classes=named(labels.classes, read_table(path))))
        self._controller.status.say(f"The names and colours are now those of {path.name}.")

    def recover(self, path: Path) -> None:
        known = self._chosen()
        job = announced(recovery.recovered(path, known[0][1]))
        self._start(job, known, "the unsaved work", recovered=path)

    def _start(
        self,
        job: Job[Work],
        known: Known,
        name: str,
        then: Callable[[Document], object] = lambda document: None,
        recovered: Path | None = None,
    ) -> None:
        controller = self._controller

        def show(work: Work) -> None:
            document, labels = self._document_for(work.scan, known), work.state.labels
            if recovered:
                self.restored.emit()
            if recipe := labels.base.recipe:
                last = recipe.passes[-1]
                controller.sources.scope.value = (
                    THIS_SLICE if last.only else EVERY_SLICE if last.slice_axes else VOLUME
                )
            if work.state.mask:
                controller.sources.mask.layer = None

            def change() -> None:
                document.take(work)
                if recovered:
                    document.recovery.adopt(recovered)
                    document.keep_copy()
                if labels.base.settings:
                    controller.form.show(labels.base.settings)
                then(document)

            summary = f"Opened {name}: {len(labels.listed):,} classes, {len(labels.fixes):,} fixes."
            controller.present(
                document, change, summary, [*work.notes, *labels.base.facts.warnings]
            )

        controller.worker.start(job, show)

    def _document_for(self, scan: Scan, known: Known) -> Document:
        """Choose the image's layer. It gets a second one if that holds other work."""
        controller = self._controller
        viewer, sources = controller.viewer, controller.sources
        same = (
            source
            for source, own in known
            if own.channels is scan.channels and len(own.extras) == len(scan.extras)
        )
        if (source := next(same, None)) is None or source.layer not in viewer.layers:
            extras = [
                layer for each in scan.extras for layer in add_scan(viewer, each, as_image=True)
            ]
            first, *siblings = add_scan(viewer, scan, as_image=True)
            sources.image.layer = first
            sources.extras.ticked = (*siblings, *extras)
        elif controller.workspace.document(source).is_spare:
            sources.image.layer = source.layer
        else:
            twin = type(source.layer).create(*source.layer.as_layer_data_tuple())
            choices = controller.workspace.choices
            if chosen := choices.get(str(source.layer.unique_id)):
                choices[str(twin.unique_id)] = chosen
            sources.image.layer = viewer.add_layer(twin)
            sources.mask.layer = None
        sources.extras.align.value = scan.choices.align
        if scan.choices.voxel_size:
            sources.resize(scan.grid.steps, scan.grid.unit)
        return controller.document

    def save(
        self, folder: Path, options: Options, then: Callable[[], object] = lambda: None
    ) -> None:
        controller, document = self._controller, self._controller.document
        if self.saver.busy:
            raise InputError("The last save is still being written.")
        classes, work = document.require_labels().classes, document.work
        copies = others.copies_of(document)
        scan, saving = work.scan, work.saving(folder, options, document.source.layer.name)

        def job() -> Job[tuple[Saved, list[str]]]:
            saved = yield from saving
            notes = [each for each in saved.record.warnings if each.endswith(NOT_REPLACED)]
            for name, labels in copies.items():
                path = others.save_copy(labels, scan, classes, saved.to)
                notes.append(
                    f"The layer {name} differs from the result, and is saved apart as {path.name}."
                )
            return saved, notes

        def done(found: tuple[Saved, list[str]]) -> None:
            saved, notes = found
            work.settle(saved)
            document.show()
            controller.status.text.say(
                " ".join([*notes, f"Saved as {saved.to.stem} in {saved.to.folder}"]),
                warning=bool(notes),
            )
            then()

        controller.status.say("Saving")
        self.saver.start(job(), done, cancellable=False)
