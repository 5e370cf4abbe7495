"""One input of a batch: decide whether it needs running, run it, and save it."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError, explained
from napari_fcm.core.types import Job, finish
from napari_fcm.editing.base import Base
from napari_fcm.editing.counting import TOO_LARGE
from napari_fcm.editing.state import State
from napari_fcm.editing.succession import drawn_moves, moved
from napari_fcm.io import files
from napari_fcm.io.saved.destination import Destination
from napari_fcm.io.saved.foreign import RESAMPLED
from napari_fcm.io.saved.identity import content_hash
from napari_fcm.io.saved.marks import stored_names
from napari_fcm.io.saved.opening import saved_work
from napari_fcm.io.saved.record import Record
from napari_fcm.io.saved.saving import Options, save_job
from napari_fcm.io.scan import Choices, Scan
from napari_fcm.pipeline.objects import Counting
from napari_fcm.pipeline.recipe import Pass, Recipe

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
    choices: Choices = field(default_factory=Choices)
    # Saved work and its settings file. Its own input gets its mask, examples and fixes again.
    replay: tuple[Record, Path] | None = None
    options: Options = field(default_factory=Options)
    objects: int | None = None  # the class to count, if not the saved work's or the preset's

    @property
    def counted(self) -> int:
        """The class whose objects are counted, or 0."""
        if self.objects is not None:
            return self.objects
        if self.replay and (counting := self.replay[0].counting):
            return counting.label
        settings = self.step.settings
        return settings.n_classes * (settings.preset == "fluorescence")

    def replays(self, sha256: str) -> bool:
        saved = self.replay[0].input if self.replay else None
        return saved is not None and saved.sha256 == sha256


@dataclass(frozen=True)
class Outcome:
    subject: Subject
    to: Destination
    status: Status
    notes: tuple[str, ...] = ()


def _replayed(subject: Subject, plan: Plan, whole: Scan) -> Job[tuple[Scan, State, Recipe]]:
    """Saved work's own image, its corrections, and its recipe with the plan's settings."""
    assert plan.replay is not None
    (record, path), step = plan.replay, plan.step
    work = yield from saved_work(path, [whole], insist=True)
    if work.lacking and not subject.extra_channels:
        raise InputError(f"{work.notes[0]} Put it back, or give --channel.")
    if RESAMPLED in work.notes:
        raise InputError("This work lies on another tool's grid. Run it again in the panel.")
    state, saved = work.state, work.state.labels.base.recipe or Recipe((step,))
    if step.settings.teaching == record.settings.teaching:
        step = step.using(step.settings.replace(teaching=saved.settings.teaching))
    last = step.model_copy(update={"only": record.only, "spacing": record.spacing})
    examples = moved(saved.examples, drawn_moves(state.labels, state.example_marks, step.settings))
    return (
        work.scan.sized(plan.choices),
        state,
        Recipe((*record.earlier_passes, last), saved.mask, examples),
    )


def _taught(plan: Plan) -> Job[Pass]:
    """The plan's pass for an image without examples, with what those of the saved work taught."""
    step = plan.step
    if (
        plan.replay is None
        or step.settings.model
        or step.settings.preset != plan.replay[0].settings.preset
    ):
        return step
    (record, path), lesson = plan.replay, plan.replay[0].lesson
    stored = stored_names(path.parent / str(record.marks))
    # Examples that were painted since the run have taught nothing yet, nor have those of format 1.
    if "draft_examples" in stored or ("examples" in stored and not lesson):
        work = yield from saved_work(path, [])
        known = work.state.labels.base.recipe or Recipe(record.passes)
        lesson = yield from replace(known, examples=work.state.example_marks).lesson(work.scan)
    if lesson and lesson.borders and not step.settings.numbers_like(record.settings):
        raise InputError(
            "The borders in the settings file were taught for its own class count and order. "
            "Leave those as they are."
        )
    return step.using(step.settings.taught(lesson))


def _segmented(subject: Subject, plan: Plan, sha256: str) -> Job[tuple[Scan, State]]:
    whole = files.read(subject.image)
    # A size that was entered for other files must not overrule this file's own.
    scan = whole.chosen(
        plan.choices.model_copy(update={"voxel_size": None, "unit": None})
        if whole.grid.unit
        else plan.choices
    )
    if plan.replay and (plan.replays(sha256) or content_hash(scan) == plan.replay[0].image_sha256):
        scan, state, recipe = yield from _replayed(subject, plan, whole)
    else:
        state, recipe = State.blank(scan.channels[0]), Recipe(((yield from _taught(plan)),))
    if subject.extra_channels:
        scan = scan.with_channels(
            [files.read(path) for path in subject.extra_channels], align=plan.choices.align
        )
    if subject.mask:
        mask, notes = scan.placed(files.read(subject.mask), "mask")
        scan = replace(scan, notes=(*scan.notes, *notes))
        recipe = replace(
            recipe, mask=as_mask(mask) if isinstance(mask, np.ndarray) else abs(mask) > 0.5
        )
    base = Base.of((yield from recipe.run(scan)), recipe, scan)
    state, label = state.after_run(base, keep_mask=subject.mask is None), plan.counted
    if label and label not in state.labels.classes.labels:
        raise InputError(f"There is no class {label} whose objects could be counted.")
    if plan.objects and base.is_lazy:
        raise InputError(TOO_LARGE)
    if state.counting is None or state.counting.label != label:
        state = replace(state, counting=Counting(label=label) if label else None)
    return scan, state


def _request(subject: Subject, plan: Plan, sha256: str) -> str:
    """A hash of everything that the files of a result follow from."""
    marks = [subject.mask, *subject.extra_channels]
    if plan.replay:
        (saved, path), own = plan.replay, plan.replays(sha256)
        beside = [path.parent / name for name in (saved.marks, own and saved.labels) if name]
        marks += [each for each in beside if each.exists()]
    asked = (
        plan.step.model_dump_json(),
        plan.choices.model_dump_json(),
        plan.options.memberships,
        plan.options.dicom_seg,
        plan.options.corrected,
        plan.counted,
        plan.replay and plan.replay[0].lesson and plan.replay[0].lesson.model_dump_json(),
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
        scan, state = yield from _segmented(subject, plan, sha256)
        about: dict[str, Any] = {"name": subject.name, "request_sha256": request}
        record = yield from save_job(scan, state, to, plan.options, **about)
        return Outcome(subject, to, "done", record.warnings)
    except Exception as error:  # One subject must not end the batch.
        return Outcome(subject, to, "failed", (explained(error),))


def run_subject(subject: Subject, to: Destination, plan: Plan) -> Outcome:
    return finish(subject_job(subject, to, plan))
