"""Saving work as a set of files, written together."""

import glob
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np

from napari_fcm.core.types import Array
from napari_fcm.io import files
from napari_fcm.io.atomic import staged
from napari_fcm.io.record import SETTINGS_SUFFIX, FileRef, Record, read_record
from napari_fcm.io.tables import itksnap_colours
from napari_fcm.io.thumbnail import three_planes
from napari_fcm.io.work import Work, save_marks
from napari_fcm.pipeline.result import Result, fit_warnings
from napari_fcm.pipeline.segmenter import Segmenter

THUMBNAIL_SUFFIX = "_overview.png"


@dataclass
class Destination:
    folder: Path
    stem: str
    inputs: tuple[Path, ...] = ()  # files that must never be replaced
    known_labels: str | None = None  # the hash of the labels as they were last read or written

    @property
    def record_path(self) -> Path:
        return self.folder / (self.stem + SETTINGS_SUFFIX)

    @property
    def marks_path(self) -> Path:
        return self.folder / f"{self.stem}_marks.npz"

    def labels_digest(self) -> str | None:
        """The hash of the labels under this name, whoever wrote them."""
        found = self.folder.glob(glob.escape(self.stem) + "_labels.*")
        record = self.record()
        path = self.folder / record.labels if record and record.labels else next(found, None)
        return files.digest(path) if path and path.exists() else None

    def accept_labels(self) -> None:
        self.known_labels = self.labels_digest()

    def edited_elsewhere(self) -> bool:
        return self.labels_digest() not in (None, self.known_labels)

    def is_replaceable(self, same_input: bool) -> bool:
        """Whether nothing is here, or only an automatic result for the same input."""
        record, labels = self.record(), self.labels_digest()
        if record is None:
            return labels is None
        return (
            same_input
            and not record.hand_made
            and labels in (None, record.labels_sha256, record.replaced_sha256)
        )

    def record(self) -> Record | None:
        return read_record(self.record_path) if self.record_path.exists() else None


def _record(work: Work, to: Destination, segmenter: Segmenter, sums: Sequence[Array]) -> Record:
    last, path = work.passes[-1], work.scan.path
    extras = [each.path for each in work.extra_channels]
    known = path is not None and None not in extras
    return Record(
        package_version=version("napari-fcm"),
        settings=last.settings,
        slice_axes=last.slice_axes,
        only=last.only,
        spacing=last.spacing,
        earlier_passes=work.passes[:-1],
        name=to.stem if path is None else str(path),
        input=FileRef.of(path, to.folder) if path and known else None,
        extra_channels=tuple(FileRef.of(each, to.folder) for each in extras if each and known),
        layout=work.layout,
        hand_made=any(marks.any() for name, marks in work.marks.items() if name != "mask"),
        centers=segmenter.centres.tolist(),
        n_iter=len(segmenter.objectives),
        converged=segmenter.converged,
        warnings=fit_warnings(segmenter, np.sum(sums, axis=0)[0, 1:].tolist()),
        volumes=tuple(work.volumes(sums)),
    )


@dataclass
class Saving:
    """A save in progress. Write the arrays to the two paths, and then call `describe`."""

    labels: Path
    memberships: Path | None
    describe: Callable[..., Record]


@contextmanager
def saving(
    work: Work, to: Destination, suffix: str, *, memberships: bool = True
) -> Iterator[Saving]:
    """Stage a scan's files, and then move them into place.

    The user's marks land first and the labels last, so that a save which is cut short loses no
    work, and shows as unfinished.
    """
    sources = [each.path for each in (work.scan, *work.extra_channels) if each.path]
    marks = work.marks
    with staged(to.folder, [*sources, *to.inputs]) as place:
        marks_path = place(to.marks_path.name) if marks else None
        record_path, colours = place(to.record_path.name), place(f"{to.stem}_itksnap.txt")
        picture = place(to.stem + THUMBNAIL_SUFFIX)
        memberships_path = place(f"{to.stem}_memberships{suffix}") if memberships else None
        labels_path = place(f"{to.stem}_labels{suffix}")

        def describe(
            segmenter: Segmenter, labels: Any, sums: Sequence[Array], **about: Any
        ) -> Record:
            if marks_path:
                save_marks(marks_path, **marks)
            before = to.folder / labels_path.name
            written = {
                "marks": marks_path and marks_path.name,
                "labels": labels_path.name,
                "labels_sha256": files.digest(labels_path),
                "replaced_sha256": files.digest(before) if before.exists() else None,
            }
            record = _record(work, to, segmenter, sums).model_copy(update=written | about)
            record_path.write_text(json.dumps(record.model_dump(mode="json"), indent=2))
            used = sorted({row["label"] for row in record.volumes})
            colours.write_text(itksnap_colours(work.settings, used), encoding="utf-8")
            inputs = work.source.inputs()
            first = next(inputs.frames())
            image, marked = (inputs.view(each, first) for each in (inputs.channels[0], labels))
            planes = three_planes(image, marked, inputs.frame_spacing, work.settings)
            iio.imwrite(picture, planes, plugin="pillow")
            return record

        yield Saving(labels_path, memberships_path, describe)


def save(
    work: Work, result: Result, to: Destination, *, memberships: bool = True, **about: Any
) -> Record:
    """Save a result that includes the work's fixes. `about` sets fields of the record."""
    grid = work.source.grid
    with (
        saving(work, to, grid.suffix, memberships=memberships) as staged_files,
        ThreadPoolExecutor(1) as pool,
    ):
        large = staged_files.memberships and pool.submit(
            files.write_in_place, staged_files.memberships, result.memberships, grid
        )
        files.write_in_place(staged_files.labels, result.labels, grid, work.settings)
        fit = replace(result.segmenter, converged=result.converged)
        sums = work.tallies(result.labels, result.memberships)
        record = staged_files.describe(fit, result.labels, sums, **about)
        if large:
            large.result()
    return record


def save_dicom_seg(work: Work, labels: Array, to: Destination) -> None:
    from napari_fcm.io.dicom import write_segmentation

    with staged(to.folder, to.inputs) as place:
        write_segmentation(place(f"{to.stem}_seg.dcm"), labels, work.scan, work.settings)
