"""One input of a batch: decide whether it needs running, run it, and save it."""

import glob
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from napari_fcm.batch.blocks import blocks_job, is_oversized
from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError, explained
from napari_fcm.core.types import Job, finish
from napari_fcm.io import files
from napari_fcm.io.record import Layout, Record
from napari_fcm.io.reopening import restore
from napari_fcm.io.saving import Destination, save, save_dicom_seg, saving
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


@dataclass(frozen=True)
class Outcome:
    subject: Subject
    to: Destination
    status: Status
    notes: tuple[str, ...] = ()


def _work(subject: Subject, plan: Plan, sha256: str) -> Work:
    scan = files.read(subject.image)
    work = Work(chosen_channels(scan, plan.layout), (plan.step,), layout=plan.layout)
    if plan.replay and (saved := plan.replay[0]).input and saved.input.sha256 == sha256:
        work = replace(restore(*plan.replay, scan), layout=plan.layout)
        last = plan.step.model_copy(update={"only": saved.only, "spacing": saved.spacing})
        work = replace(work, passes=(*saved.earlier_passes, last))
    if subject.extra_channels:
        work = replace(work, extra_channels=tuple(map(files.read, subject.extra_channels)))
    if subject.mask:
        mask = scan.aligned(files.read(subject.mask), "mask")
        work = replace(work, mask=as_mask(mask) if isinstance(mask, np.ndarray) else mask)
    return work


def _standing(
    subject: Subject, to: Destination, plan: Plan, hashes: list[str | None]
) -> Outcome | None:
    """The outcome, if what is in the folder already must stay."""
    record, present = to.record(), to.labels_digest()
    if record is None:
        if present:
            raise InputError(
                f"{to.stem}_labels exists, but is not from napari-fcm. Move it away first."
            )
        return None
    inputs = [each and each.sha256 for each in (record.input, *record.extra_channels)]
    if not to.is_replaceable(same_input=True):
        if inputs[0] not in (None, hashes[1]):
            raise InputError(
                "The image has changed, but its result was corrected by hand. Move that away first."
            )
        note = "It was corrected by hand, so it was not run again."
        return Outcome(subject, to, "kept", (note,))
    asked = (plan.step, plan.layout, hashes, True)
    has_all = all(
        any(to.folder.glob(glob.escape(to.stem) + pattern))
        for pattern, wanted in (("_memberships.*", plan.memberships), ("_seg.dcm", plan.dicom_seg))
        if wanted
    )
    saved = (record.passes[-1], record.layout, [record.mask_sha256, *inputs], has_all)
    if saved == asked and present == record.labels_sha256 and present:
        return Outcome(subject, to, "up to date", record.warnings)
    return None


def subject_job(subject: Subject, to: Destination, plan: Plan) -> Job[Outcome]:
    """Never raises for a bad file: the failure is the outcome."""
    try:
        for path in filter(None, (subject.image, subject.mask, *subject.extra_channels)):
            if not path.exists():
                raise InputError(f"Cannot open {path}: there is no such file or folder.")
        mask_hash, image_hash = (
            files.digest(subject.mask) if subject.mask else None,
            files.digest(subject.image),
        )
        hashes = [mask_hash, image_hash, *map(files.digest, subject.extra_channels)]
        if standing := _standing(subject, to, plan, hashes):
            return standing
        if plan.dicom_seg and files.format_of(subject.image) != "dicom":
            raise InputError("DICOM-SEG needs a DICOM source.")
        work = _work(subject, plan, image_hash)
        about = {"name": subject.name, "mask_sha256": mask_hash}
        inputs = work.passes[-1].framed(work.inputs())
        if is_oversized(inputs, work.settings):
            with saving(work, to, ".ome.zarr", memberships=plan.memberships) as paths:
                targets, grid = (paths.labels, paths.memberships), work.source.grid
                fit, sums = yield from blocks_job(
                    inputs, grid, work.settings, targets, plan.scheduler
                )
                record = paths.describe(
                    fit, grid.show(files.read(paths.labels).channels[0]), sums, **about
                )
            return Outcome(subject, to, "done", record.warnings)
        result = yield from work.automatic()
        if work.fixes is not None:
            result = result.fixed(work.fixes, in_place=True)
        if plan.dicom_seg:
            save_dicom_seg(work, result.labels, to)
        record = save(work, result, to, memberships=plan.memberships, **about)
        return Outcome(subject, to, "done", record.warnings)
    except Exception as error:  # One subject must not end the batch.
        return Outcome(subject, to, "failed", (explained(error),))


def run_subject(subject: Subject, to: Destination, plan: Plan) -> Outcome:
    return finish(subject_job(subject, to, plan))
