"""One input of a batch: decide whether it needs running, run it, and save it."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_fcm.batch.blocks import blocks_job, is_oversized, ready_for_blocks
from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError, explained
from napari_fcm.core.types import Job, finish
from napari_fcm.io import files
from napari_fcm.io.record import Layout, Record
from napari_fcm.io.reopening import restore
from napari_fcm.io.saving import Destination, save, saving
from napari_fcm.io.work import Work, chosen_channels
from napari_fcm.pipeline.passes import Pass

Status = Literal["done", "up to date", "kept", "failed"]


@dataclass(frozen=True)
class Subject:
    name: str  # as the user gave it
    image: Path
    mask: Path | None = None
    extra_channels: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Plan:
    """What to do with every subject."""

    step: Pass
    layout: Layout = field(default_factory=Layout)
    # Saved work and its folder. Its own input gets its mask, examples and fixes again.
    replay: tuple[Record, Path] | None = None
    memberships: bool = True
    dicom_seg: bool = False
    scheduler: str | None = None
    corrected: bool = False

    def replays(self, sha256: str) -> bool:
        saved = self.replay[0].input if self.replay else None
        return saved is not None and saved.sha256 == sha256


@dataclass(frozen=True)
class Outcome:
    subject: Subject
    to: Destination
    status: Status
    notes: tuple[str, ...] = ()


def _work(subject: Subject, plan: Plan, sha256: str) -> Work:
    scan = files.read(subject.image)
    # A size that was entered for other files must not overrule this file's own.
    layout = Layout(channels=plan.layout.channels) if scan.grid.unit else plan.layout
    work = Work(chosen_channels(scan, layout), (plan.step,), layout=layout)
    if plan.replay and plan.replays(sha256):
        saved = plan.replay[0]
        work = replace(restore(*plan.replay, scan), layout=plan.layout)
        last = plan.step.model_copy(update={"only": saved.only, "spacing": saved.spacing})
        work = replace(work, passes=(*saved.earlier_passes, last))
    if subject.extra_channels:
        work = replace(work, extra_channels=tuple(map(files.read, subject.extra_channels)))
    if subject.mask:
        mask = scan.aligned(files.read(subject.mask), "mask")
        work = replace(work, mask=as_mask(mask) if isinstance(mask, np.ndarray) else mask)
    return work


def _request(subject: Subject, plan: Plan, sha256: str) -> str:
    """A hash of everything that the files of a result follow from."""
    marks = [subject.mask, *subject.extra_channels]
    if plan.replay and plan.replays(sha256):
        saved, folder = plan.replay
        marks += [folder / saved.marks if saved.marks else None]
    asked = (
        plan.step.model_dump_json(),
        plan.layout.model_dump_json(),
        plan.memberships,
        plan.dicom_seg,
        plan.corrected,
    )
    return hashlib.sha256(
        repr((sha256, asked, [path and files.digest(path) for path in marks])).encode()
    ).hexdigest()


def _standing(subject: Subject, to: Destination, sha256: str, request: str) -> Outcome | None:
    """The outcome, if what is in the folder already must stay."""
    to.accept_labels()
    if (record := to.record()) is None:
        return None
    same_input = record.input is not None and record.input.sha256 == sha256
    if same_input:
        to.follow_input(record, subject.image)
    if not to.is_replaceable(same_input=True):
        if not same_input:
            raise InputError(
                "The image has changed, but its result was corrected by hand. Move that away first."
            )
        return Outcome(subject, to, "kept", ("It was corrected by hand, so it was not run again.",))
    complete = all((to.folder / name).exists() for name in record.files)
    if complete and (record.request_sha256, record.labels_sha256) == (request, to.known_labels):
        return Outcome(subject, to, "up to date", record.warnings)
    return None


def subject_job(subject: Subject, to: Destination, plan: Plan) -> Job[Outcome]:
    """Never raises for a bad file: the failure is the outcome."""
    try:
        for path in filter(None, (subject.image, subject.mask, *subject.extra_channels)):
            if not path.exists():
                raise InputError(f"Cannot open {path}: there is no such file or folder.")
        sha256 = files.digest(subject.image)
        request = _request(subject, plan, sha256)
        if standing := _standing(subject, to, sha256, request):
            return standing
        work = _work(subject, plan, sha256)
        about: dict[str, Any] = {"name": subject.name, "request_sha256": request}
        inputs = work.passes[-1].framed(work.inputs())
        if is_oversized(inputs, work.settings):
            if plan.corrected:
                raise InputError("An image this large is done in blocks, with no corrected image.")
            inputs = yield from ready_for_blocks(inputs, work.settings)
            with saving(work, to, ".ome.zarr", memberships=plan.memberships) as paths:
                targets, grid = (paths.labels, paths.memberships), work.source.grid
                fit, sums = yield from blocks_job(
                    inputs, grid, work.settings, targets, plan.scheduler
                )
                record = paths.describe(
                    fit,
                    grid.show(files.read(paths.labels).channels[0]),
                    sums,
                    inputs.notes,
                    **about,
                )
        else:
            result = yield from work.automatic()
            if work.fixes is not None:
                result = result.fixed(work.fixes, in_place=True)
            record = save(
                work,
                result,
                to,
                memberships=plan.memberships,
                dicom_seg=plan.dicom_seg,
                corrected=plan.corrected,
                **about,
            )
        return Outcome(subject, to, "done", record.warnings)
    except Exception as error:  # One subject must not end the batch.
        return Outcome(subject, to, "failed", (explained(error),))


def run_subject(subject: Subject, to: Destination, plan: Plan) -> Outcome:
    return finish(subject_job(subject, to, plan))
