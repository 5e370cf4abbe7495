"""Many subjects into one folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari_fcm.batch.subject import Outcome, Plan, Subject, run_subject, subject_job
from napari_fcm.core.atomic import clear_abandoned
from napari_fcm.core.errors import InputError
from napari_fcm.core.tasks import completed
from napari_fcm.core.types import Job, Progress
from napari_fcm.io import files
from napari_fcm.io.saved.destination import destinations
from napari_fcm.io.saved.summary import records, write_summary

_WAVE = 4
_LARGE_FILE = 1 << 29


def _filled(pattern: str, image: Path) -> Path:
    filled = pattern.replace("{name}", files.stem_of(image)).replace("{folder}", str(image.parent))
    return Path(filled).absolute()


def subjects_of(
    images: Sequence[str], masks: Sequence[str] = (), extra_channels: Sequence[str] = ()
) -> list[Subject]:
    """Pair images with one mask, or one each. `{folder}` and `{name}` stand for each image's."""
    if len(masks) not in (0, 1, len(images)):
        raise InputError(
            f"There are {len(masks)} masks for {len(images)} inputs. Give one, or one each."
        )
    found = {}
    for index, name in enumerate(images):
        image = Path(os.path.abspath(name))  # noqa: PTH100 - a link keeps its own name
        mask = _filled(masks[index % len(masks)], image) if masks else None
        found[image] = Subject(
            name, image, mask, tuple(_filled(each, image) for each in extra_channels)
        )
    return list(found.values())


def _is_large(subject: Subject) -> bool:
    """Whether a subject may need blocks, which are tasks of their own."""
    image = subject.image
    return image.exists() and (
        files.format_of(image) == "omezarr" or image.stat().st_size > _LARGE_FILE
    )


def cohort_job(subjects: Sequence[Subject], folder: Path, plan: Plan) -> Job[list[Outcome]]:
    """Segment each subject afresh, then write the folder's table and report."""
    folder.mkdir(parents=True, exist_ok=True)
    clear_abandoned(folder)
    # A pattern such as *.nii.gz also matches the results of an earlier run.
    results = {folder.resolve() / name for _, record in records(folder) for name in record.files}
    subjects = [each for each in subjects if each.image.resolve() not in results] or subjects
    others = [path for each in subjects for path in (each.mask, *each.extra_channels) if path]
    pairs = list(
        zip(subjects, destinations([each.image for each in subjects], folder, others), strict=True)
    )
    alone = len(pairs) == 1 and plan.options.scheduler is None
    here = [pair for pair in pairs if alone or _is_large(pair[0])]
    outcomes: dict[Subject, Outcome] = {}
    if len(here) < len(pairs):
        from dask.delayed import delayed

        local = replace(plan, options=replace(plan.options, scheduler=None))
        tasks = (
            delayed(partial(run_subject, *pair, local), pure=False)()
            for pair in pairs
            if pair not in here
        )
        yield Progress("Segmenting", 0, len(pairs))
        for outcome in completed(tasks, plan.options.scheduler, _WAVE):
            outcomes[outcome.subject] = outcome
            yield Progress("Segmenting", len(outcomes), len(pairs))
    for subject, to in here:
        outcomes[subject] = yield from subject_job(subject, to, plan)
    ordered = [outcomes[subject] for subject in subjects]
    yield Progress("Writing the report")
    write_summary(
        folder, {each.subject.name: each.notes[0] for each in ordered if each.status == "failed"}
    )
    return ordered
