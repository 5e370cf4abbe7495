"""Opening any segmentation: saved work, or another tool's labels."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.checks import check_shape
from napari_fcm.core.classes import Looks
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, Progress, finish
from napari_fcm.editing.state import State
from napari_fcm.io import files
from napari_fcm.io.class_tables import read_table
from napari_fcm.io.saved import finding, foreign, identity, reopening
from napari_fcm.io.saved.destination import Destination
from napari_fcm.io.saved.foreign import LabelFile
from napari_fcm.io.saved.record import SETTINGS_SUFFIX, Record, read_record
from napari_fcm.io.saved.work import Work
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import sliceable


def _stored_labels(record: Record, path: Path) -> tuple[Scan | None, dict[int, Looks], str | None]:
    """With their names and hash. None if they are gone, or stale after a broken save."""
    digest = files.digest(path) if path.exists() else None
    if digest is None or record.labels_sha256 != digest == record.replaced_sha256:
        return None, {}, digest
    return *files.read_labels(path), digest


def _renamed(state: State, looks: Mapping[int, Looks]) -> State:
    classes = foreign.named(state.labels.classes, looks)
    return state.edited("labels", replace(state.labels, classes=classes)) if looks else state


def saved_work(
    path: Path, known: Sequence[Scan] = (), *, insist: bool = False, needs_image: bool = True
) -> Job[Work]:
    """The work of a settings file. Its image may be a `known` one, and with `insist` must be."""
    yield Progress(f"Opening {path.name}")
    record, folder = read_record(path), path.absolute().parent
    if not record.labels:
        raise InputError(f"{path.name} holds settings, but no segmentation.")
    labels, looks, digest = _stored_labels(record, folder / record.labels)
    edited = labels is not None and digest != record.labels_sha256
    found = finding.find_image(record, folder, labels, known, insist=insist, edited=edited)
    if found is None and needs_image:
        raise finding.not_found(record, given=insist or (record.input is None and bool(known)))
    found, home = (
        found or finding.without_image(record, labels),
        Destination(folder, record.stem, known_labels=digest),
    )
    state = yield from reopening.restored(record, folder, found, edited=edited)
    state = _renamed(state, (looks if edited else {}) | home.renamed(record))
    # These files are ours to replace, so they are given no path to protect.
    like = LabelFile.of(replace(found.labels, path=None), found.scan) if found.labels else None
    work = Work(found.scan, state, like)
    work.notes = [*found.notes, *filter(None, [state.labels.base.stale])]
    work.lacking = (record, folder) if found.lacks else None
    work.settle_at(home, folder / record.labels)
    return work


def foreign_work(
    labels: Scan,
    name: str,
    image: Scan | None,
    looks: Mapping[int, Looks],
    table: Path | None = None,
) -> Work:
    """`looks` are those that the labels bring along."""
    image = image or identity.absent_image(labels.grid)
    image, labels, notes = foreign.on_one_grid(image, labels)
    listed, flaws = foreign.looks_for(labels.path, table)
    tables = (looks, listed) if table else (listed, looks)
    work = Work(
        image, State.of(foreign.imported(image, labels, name, *tables)), LabelFile.of(labels, image)
    )
    work.notes = [*notes, *flaws]
    return work


def _settings_of(labels: Path) -> Path | None:
    """The settings file that lists these labels, if they are ours."""
    path = labels.with_name(files.stem_of(labels).removesuffix("_labels") + SETTINGS_SUFFIX)
    with suppress(InputError):
        if path.exists() and read_record(path).labels == labels.name:
            return path
    return None


def opening(path: Path, image: Scan | None, table: Path | None = None) -> Job[Work]:
    known, work = [] if image is None else [image], None
    if path.suffix.lower() == ".json":
        work = yield from saved_work(path, known, insist=bool(known), needs_image=bool(known))
    elif settings := _settings_of(path):
        with suppress(InputError):  # Over another image, they are labels like any others.
            work = yield from saved_work(
                settings, known, insist=bool(known), needs_image=bool(known)
            )
    elif any(path.glob("*" + SETTINGS_SUFFIX)):
        raise InputError(f"{path} is a folder of results. Open one of its settings files.")
    if work is None:
        yield Progress(f"Opening {path.name}")
        labels, looks = files.read_labels(path)
        return foreign_work(labels, path.name, image, looks, table)
    if table:
        work.history.amend(_renamed(work.state, read_table(table)))
    return work


def open_segmentation(
    path: str | os.PathLike[str], image: Any = None, table: str | os.PathLike[str] | None = None
) -> Work:
    """Open a segmentation to correct it. Nothing is fitted.

    Parameters
    ----------
    path : path
        A settings file of saved work, or another tool's label file.
    image : path, array, or what `read` returns, optional
        The image under the labels. Saved work finds its own, and refuses any other.
    table : path, optional
        Names and colours: an ITK-SNAP, FreeSurfer or 3D Slicer table, a BIDS `dseg.tsv`, or
        nnU-Net's `dataset.json`. By default they come from the file, or from a table beside it.

    Raises
    ------
    InputError
        If a file cannot be read, or the labels do not belong on the image.
    """
    if isinstance(image, str | os.PathLike):
        image = files.read(image)
    elif image is not None and not isinstance(image, Scan):
        image = _like_its_labels(sliceable(image), Path(path))
    return finish(opening(Path(path), image, None if table is None else Path(table)))


def _like_its_labels(array: Any, path: Path) -> Scan:
    """A bare array takes the grid of the labels."""
    if path.suffix.lower() == ".json":
        path = path.with_name(read_record(path).labels or path.name)
    grid = replace(files.read_labels(path)[0].grid, kept=None)
    if array.shape[:-1] == grid.shape and array.shape[-1] in (3, 4):
        return Scan(np.moveaxis(array, -1, 0), grid, rgb=True)
    check_shape(np.broadcast_to(0, grid.shape), array.shape, "segmentation")
    return Scan(array[None], grid)
