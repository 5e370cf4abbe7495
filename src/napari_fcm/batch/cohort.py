"""Many subjects into one folder."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari_fcm.batch.report import records, write_summary
from napari_fcm.batch.subject import Outcome, Plan, Subject, run_subject, subject_job
from napari_fcm.batch.tasks import completed
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, Progress
from napari_fcm.io import files
from napari_fcm.io.atomic import clear_abandoned
from napari_fcm.io.saving import Destination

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


def _stems(image: Path) -> list[str]:
    """Names for an image's results, from the plainest to one that cannot clash."""
    stem, folders = files.stem_of(image), image.parts[1:-1]
    with_folders = [
        "_".join([*folders[-count:], stem]) for count in range(1, min(len(folders), 3) + 1)
    ]
    unique = hashlib.sha256(os.fsencode(image)).hexdigest()[:8]
    return [stem, image.name.replace(".", "_"), *with_folders, f"{stem}_{unique}"]


def _owner(to: Destination, image: Path) -> bool | None:
    """Whether the results under a name are this image's; None if there are none."""
    try:
        record = to.record()
    except InputError:
        return False
    if record is None or record.input is None:
        return None if record is None else False
    recorded = to.folder.resolve() / record.input.path
    if recorded.exists():
        return image.exists() and recorded.samefile(image)
    return image.exists() and files.digest(image) == record.input.sha256  # It was moved.


def destinations(
    images: Sequence[Path], folder: Path, inputs: Sequence[Path] = ()
) -> list[Destination]:
    """A name for each image's results that no other image has, in this batch or an earlier one."""
    claims = Counter(stem for image in images for stem in set(map(str.casefold, _stems(image))))
    chosen = []
    folder = folder.absolute()
    protected = (*images, *inputs)
    for image in images:
        options = [Destination(folder, stem, protected) for stem in _stems(image)]
        owners = [_owner(to, image) for to in options]
        free = [
            to
            for to, owner in zip(options, owners, strict=True)
            if owner is None and claims[to.stem.casefold()] == 1
        ]
        chosen.append(options[owners.index(True)] if True in owners else (free or options[-1:])[0])
    return chosen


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
    alone = len(pairs) == 1 and plan.scheduler is None
    here = [pair for pair in pairs if alone or _is_large(pair[0])]
    outcomes: dict[Subject, Outcome] = {}
    if len(here) < len(pairs):
        from dask.delayed import delayed

        local = replace(plan, scheduler=None)
        tasks = (
            delayed(partial(run_subject, *pair, local), pure=False)()
            for pair in pairs
            if pair not in here
        )
        yield Progress("Segmenting", 0, len(pairs))
        for outcome in completed(tasks, plan.scheduler, _WAVE):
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
