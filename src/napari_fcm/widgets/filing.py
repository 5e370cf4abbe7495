"""Opening, saving, reopening and recovering, for the Segment panel."""

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_fcm.batch.blocks import is_oversized
from napari_fcm.batch.cohort import destinations
from napari_fcm.batch.report import write_summary
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, Progress
from napari_fcm.io import files
from napari_fcm.io.companions import NOT_REPLACED
from napari_fcm.io.record import SETTINGS_SUFFIX, Record, read_record
from napari_fcm.io.reopening import reopen, restore
from napari_fcm.io.saving import Destination, save
from napari_fcm.io.scan import Scan
from napari_fcm.io.work import Work
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.run import announced
from napari_fcm.viewer import recovery, tools
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.origin import ORIGIN, ROLE
from napari_fcm.viewer.reader import add_scan
from napari_fcm.viewer.run import Run
from napari_fcm.viewer.workspace import Project
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.jobs import as_job
from napari_fcm.widgets.source_form import EVERY_SLICE, THIS_SLICE, VOLUME


def _free_destination(work: Work, name: str, folder: Path, own: Destination | None) -> Destination:
    """Where this work was saved before, or else a name that replaces nobody's corrections."""
    if own is not None and own.folder.resolve() == folder.resolve() and not own.edited_elsewhere():
        return own
    path = work.scan.path
    first = (
        destinations([path], folder)[0]
        if path
        else Destination(folder, re.sub(r"[^\w\-. ]", "_", name))
    )
    numbered = (replace(first, stem=f"{first.stem}-{n}") for n in itertools.count(2))
    return next(
        to for to in itertools.chain([first], numbered) if to.is_replaceable(path is not None)
    )


class Filing:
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

    def open_work(
        self, path: Path, then: Callable[[Project], object] = lambda project: None
    ) -> None:
        controller = self._controller
        record = read_record(path)
        start = time.perf_counter()
        if not record.labels:
            controller.form.show(record.settings)
            return controller.status.say(f"The settings are now those of {path.name}.")
        chosen = None if record.input else controller.asked().scan

        def job() -> Job[tuple[Work, Result | None]]:
            yield Progress(f"Opening {path.name}")
            work = restore(record, path.parent, chosen)
            if is_oversized(work.inputs(), work.settings):
                return work, None
            return (yield from announced(reopen(work, record, path.parent)))

        def show(found: tuple[Work, Result | None]) -> None:
            work, result = found
            if chosen is None:
                self._add_layers(work)
            project = controller.project
            project.saved_as = Destination(path.parent, path.name.removesuffix(SETTINGS_SUFFIX))
            project.saved_as.accept_labels()
            if result is None:
                saved = work.source.aligned(
                    files.read(path.parent / str(record.labels)), "saved labels"
                )
                controller.run_large(project, replace(work, fixes=None), saved)
            else:
                self._restore(project, work, result, time.perf_counter() - start, None)
            then(project)

        return controller.worker.start(job(), show)

    def _add_layers(self, work: Work) -> None:
        viewer, sources = self._controller.viewer, self._controller.sources
        extras = [
            layer for scan in work.extra_channels for layer in add_scan(viewer, scan, as_image=True)
        ]
        first, *siblings = add_scan(viewer, work.scan, as_image=True, layout=work.layout)
        sources.image.layer = first
        sources.extras.ticked = (*siblings, *extras)

    def _restore(
        self, project: Project, work: Work, result: Result, seconds: float, recovered: Path | None
    ) -> None:
        controller, last = self._controller, work.passes[-1]
        controller.form.show(work.settings)
        controller.sources.scope.value = (
            THIS_SLICE if last.only else EVERY_SLICE if last.slice_axes else VOLUME
        )
        controller.sources.mask.layer = None
        run = Run(work, result)

        def add_marks(document: Document) -> None:
            examples = work.examples if work.draft_examples is None else work.draft_examples
            if examples is not None:
                tools.examples_layer(document, examples)
            if (mask := run.work.mask if work.draft_mask is None else work.draft_mask) is not None:
                controller.sources.mask.layer = tools.mask_layer(document, mask)
                document.mask_is_painted = recovered is not None or work.draft_mask is not None
            if recovered is None:
                project.mark_saved(project.hand_made())
            else:
                project.recovery.adopt(recovered)
                document.edited.emit()

        controller.commit(project, run, seconds, work.fixes, add_marks)

    def recover(self, path: Path) -> None:
        project, start = self._controller.project, time.perf_counter()
        work = recovery.recovered(path, self._controller.asked())
        self._controller.worker.start(
            announced(work.automatic()),
            lambda result: self._restore(project, work, result, time.perf_counter() - start, path),
        )

    def save(
        self,
        folder: Path,
        *,
        dicom_seg: bool = False,
        corrected: bool = False,
        then: Callable[[], object] = lambda: None,
    ) -> None:
        controller, project = self._controller, self._controller.project
        if self.saver.busy:
            raise InputError("The last save is still being written.")
        marks, name, own = project.hand_made(), project.document.source.layer.name, project.saved_as
        mask = controller.sources.mask.layer
        users_own = mask is not None and not {ORIGIN, ROLE} & set(mask.metadata)
        drawn_mask = users_own or marks[0] is not None
        store: Callable[..., Record]
        if project.large:
            work, store = project.large.work, project.large.save
        else:
            work, result = project.snapshot()
            store = partial(save, work, result, dicom_seg=dicom_seg, corrected=corrected)

        def write() -> tuple[Destination, Record]:
            to = _free_destination(work, name, folder, own)
            earlier = to.record()
            to.accept_labels()
            about: dict[str, Any] = {"name": earlier.name} if earlier else {}
            kept_mask = to is own and earlier and earlier.hand_made and work.mask is not None
            if drawn_mask or kept_mask:
                about["hand_made"] = True
            record = store(to, **about)
            write_summary(to.folder, mended=record.name)
            return to, record

        def done(saved: tuple[Destination, Record]) -> None:
            to, record = saved
            project.saved_as = to
            project.mark_saved(marks)
            kept = [each for each in record.warnings if each.endswith(NOT_REPLACED)]
            controller.status.text.say(
                " ".join([*kept, f"Saved as {to.stem} in {to.folder}"]), warning=bool(kept)
            )
            then()

        controller.status.say("Saving")
        self.saver.start(as_job(write), done, cancellable=False)
