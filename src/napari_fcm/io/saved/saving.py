"""The one function that saves, for Python, the panel, the shell and batches alike."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np

from napari_fcm.analysis.volumes import Tally
from napari_fcm.core.atomic import remove, staged, write_text
from napari_fcm.core.checks import narrowed
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, Progress
from napari_fcm.editing import measures
from napari_fcm.editing.base import Base, Later, Rows, Structures
from napari_fcm.editing.counting import counted
from napari_fcm.editing.overlay import take
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.editing.state import State
from napari_fcm.io import files
from napari_fcm.io.class_tables import itksnap_text
from napari_fcm.io.saved import marks
from napari_fcm.io.saved.companions import CORRECTED, MASK, OBJECTS, STRUCTURES, Companions
from napari_fcm.io.saved.destination import Destination
from napari_fcm.io.saved.foreign import LabelFile
from napari_fcm.io.saved.identity import content_hash
from napari_fcm.io.saved.record import FileRef, Record
from napari_fcm.io.saved.rows import structure_rows, volume_rows
from napari_fcm.io.saved.stores import Stores, write_blocks
from napari_fcm.io.scan import Scan
from napari_fcm.io.tables import write_csv
from napari_fcm.io.thumbnail import three_planes
from napari_fcm.pipeline.blocks import OnDemand
from napari_fcm.pipeline.result import empty_classes
from napari_fcm.pipeline.structures import structures_of

THUMBNAIL_SUFFIX = "_overview.png"


@dataclass(frozen=True)
class Options:
    memberships: bool = True
    dicom_seg: bool = False
    corrected: bool = False
    scheduler: str | None = None  # of the cluster that writes a large image's blocks


def _write_memberships(path: Path, segmentation: Segmentation, rows: Rows, scan: Scan) -> None:
    if segmentation.fixes:
        rows = segmentation.memberships_within(rows, (slice(None),) * len(segmentation.shape))
    files.write_in_place(path, np.asarray(rows, np.float32), scan.grid)


def _write_marks(path: Path, state: State, rows: Rows, written: Any, sums: Sequence[Tally]) -> None:
    base, where = state.labels.base, state.labels.fixes.items()[0]
    arrays = marks.edits_of(state, dense=not base.is_lazy) | marks.masks_of(state)
    arrays["tallies"] = np.array(
        [(frame, k, *row) for frame, each in enumerate(sums) for k, row in each.items()]
    )
    if not base.is_lazy:
        arrays["written"] = written
    if len(where):
        arrays["beneath"] = take(base.readable, where)
        arrays["beneath_memberships"] = np.array([take(row, where) for row in rows], np.float32)
    marks.write_arrays(path, arrays)


def _as_written(segmentation: Segmentation, labels: Any) -> Segmentation:
    """With structures that read the written labels, where they would each be made again."""
    base = segmentation.base
    if not (isinstance(base.labels, OnDemand) and base.structures and base.result):
        return segmentation
    known, inputs = base.structures.get(), base.result.get().inputs
    assert known is not None
    now = Structures(Base(structures_of(inputs, labels)), known.classes, segmentation.fixes)
    return replace(segmentation, base=replace(base, structures=Later.of(lambda: now)))


def _write_companions(
    to: Companions, scan: Scan, state: State, structures: Segmentation | None, options: Options
) -> Job[None]:
    base, grid = state.labels.base, scan.grid
    is_brain = structures or (base.recipe and base.recipe.settings.auto_mask == "brain")
    if state.mask and (is_brain or state.mask.fixes or base.is_lazy):
        to.write(
            MASK,
            state.mask.labels(),
            grid,
            ClassTable.of_looks({1: ("Brain" if is_brain else "Mask", "")}),
        )
    if structures:
        to.write(STRUCTURES, structures.labels(), grid, structures.classes)
    if options.corrected and base.result:
        to.write(CORRECTED, (yield from base.result.job()).corrected, grid, None)


def _write_objects(to: Companions, scan: Scan, state: State) -> Job[list[dict[str, Any]]]:
    """Returns the count for each time point."""
    if state.counting is None or state.labels.base.is_lazy:
        return []
    inputs, label = scan.inputs(), state.counting.label
    found = yield from counted(state.labels, state.counting, inputs)
    to.write(OBJECTS, narrowed(found.numbered), scan.grid, None)
    if path := to.place_for(f"{OBJECTS}.csv"):
        write_csv(path, found.rows, ["id"])
    counts, frames = Counter(row.get("frame", 0) for row in found.rows), len(list(inputs.frames()))
    about = {"label": label, "name": state.labels.classes.name(label)}
    return [
        about | ({"frame": frame} if frames > 1 else {}) | {"objects": counts[frame]}
        for frame in range(frames)
    ]


def _write_overview(path: Path, scan: Scan, labels: Any, classes: ClassTable) -> None:
    inputs = replace(scan, extras=()).inputs()
    image, marked = (
        inputs.view(each, next(inputs.frames())) for each in (inputs.channels[0], labels)
    )
    iio.imwrite(path, three_planes(image, marked, inputs.frame_spacing, classes), plugin="pillow")


def _sources(scan: Scan, to: Destination) -> dict[str, Any]:
    paths = [each.path for each in (scan, *scan.extras)]
    about = {
        "name": to.stem if scan.path is None else str(scan.path),
        "image_sha256": content_hash(scan),
    }
    if not all(path and path.exists() for path in paths):
        return about
    first, *others = (FileRef.of(path, to.folder) for path in paths if path)
    return about | {"input": first, "extra_channels": tuple(others)}


def save_job(
    scan: Scan,
    state: State,
    to: Destination,
    options: Options,
    like: LabelFile | None = None,
    **about: Any,
) -> Job[Record]:
    """Stage the files, and then move them into place. `about` sets fields of the record.

    The user's marks land first and the labels last, so that a save which is cut short loses no
    work, and shows as unfinished. The labels are stored `like` another tool's, if they are that.
    """
    segmentation, base, grid = state.labels, state.labels.base, scan.grid
    if base.is_lazy and options.dicom_seg:
        raise InputError("An image this large is done in blocks, with no DICOM-SEG.")
    yield Progress("Saving")
    rows = yield from base.memberships()
    suffix = ".ome.zarr" if base.is_lazy else grid.suffix
    earlier = to.record()
    ours, known = (set(earlier.files), earlier.companions) if earlier else (set(), {})
    protected = [
        *filter(None, (each.path for each in (scan, *scan.extras, like or scan))),
        *to.inputs,
    ]
    written: list[str] = []
    with staged(to.folder, protected) as place, ThreadPoolExecutor(1) as pool:

        def output(ending: str) -> Path:
            name = to.stem + ending
            if name not in ours and (to.folder / name).exists():
                raise InputError(f"{name} exists, but is not from napari-fcm. Move it away first.")
            written.append(name)
            return place(name)

        marks_path, record_path = place(to.marks_path.name), place(to.record_path.name)
        colours, overview = output("_itksnap.txt"), output(THUMBNAIL_SUFFIX)
        dicom = output("_seg.dcm") if options.dicom_seg else None
        shares = output(f"_memberships{suffix}") if options.memberships and len(rows) else None
        labels_path = output(
            "_labels" + (like.grid.suffix if like and not base.is_lazy else suffix)
        )
        aside = None
        if base.is_lazy:
            stores = Stores(grid, labels_path, shares)
            sums = yield from write_blocks(
                segmentation, rows, scan.channels[0], stores, options.scheduler
            )
            labels = grid.show(files.read(labels_path).channels[0])
        else:
            aside = shares and pool.submit(_write_memberships, shares, segmentation, rows, scan)
            labels = segmentation.labels()
            (like or LabelFile(None, grid, np.uint8)).write(
                labels_path, labels, scan, segmentation.classes
            )
            sums = yield from measures.tallies(segmentation, scan.channels[0], grid.time_axes)
        if dicom:
            from napari_fcm.io.formats.dicom import write_segmentation

            write_segmentation(dicom, labels, scan, segmentation.classes)
        structures = yield from measures.structures(
            _as_written(segmentation, labels), grid.time_axes
        )
        # What was stored with these labels, but could not be read or renewed, stays as it is.
        is_stored = base.stored_memberships is not None
        kept = [name for name in ours if is_stored and not len(rows) and "_memberships." in name]
        companions = Companions(
            to.folder / to.stem, suffix, known, protected, place, keeps=is_stored
        )
        yield from _write_companions(companions, scan, state, structures, options)
        counts = yield from _write_objects(companions, scan, state)
        _write_marks(marks_path, state, rows, labels, sums)
        _write_overview(overview, scan, labels, segmentation.classes)
        empty = (
            k
            for k in (() if base.learned else segmentation.fitted)
            if not any(k in each and each[k][0] for each in sums)
        )
        record = Record.of(state, scan).model_copy(
            update=_sources(scan, to)
            | {
                "marks": marks_path.name,
                "files": (*written, *kept, *(hashes := companions.hashes())),
                "labels": labels_path.name,
                "labels_sha256": files.digest(labels_path),
                "replaced_sha256": to.known_labels,
                "companions": hashes,
                "counts": tuple(counts),
                "warnings": tuple(
                    dict.fromkeys([*base.facts.warnings, *empty_classes(empty), *companions.notes])
                ),
                "volumes": tuple(volume_rows(segmentation, sums, grid, weighted=len(rows) > 0)),
                "structures": tuple((yield from structure_rows(structures, sums, grid))),
            }
            | about
        )
        record_path.write_text(record.as_json())
        colours.write_text(itksnap_text(record.class_table), encoding="utf-8")
        if aside:
            aside.result()
        if to.edited_elsewhere():
            raise InputError(f"{labels_path.name} was edited in the meantime, and is kept.")
        # What is not written again would describe labels that are gone.
        for name in (ours - {*written, *kept, *known}) | companions.stale():
            if name.startswith(to.stem) and Path(name).name == name:
                remove(to.folder / name)
    to.known_labels = record.labels_sha256
    if record.replaced_sha256:  # The save is whole, so those labels are the user's if they return.
        write_text(to.record_path, record.model_copy(update={"replaced_sha256": None}).as_json())
    return record
