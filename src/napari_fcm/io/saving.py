"""Saving work as a set of files, written together."""

import glob
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.io import files
from napari_fcm.io.atomic import remove, staged, write_text
from napari_fcm.io.companions import Companions
from napari_fcm.io.record import SETTINGS_SUFFIX, FileRef, Record, read_record, relative_path
from napari_fcm.io.tables import itksnap_colours
from napari_fcm.io.thumbnail import three_planes
from napari_fcm.io.work import Work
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

    def follow_input(self, record: Record, path: Path) -> None:
        """Point the record at its input again, after one of them has moved."""
        if record.input and record.input.path != (now := relative_path(path, self.folder)):
            moved = record.model_copy(
                update={"input": FileRef(path=now, sha256=record.input.sha256)}
            )
            write_text(self.record_path, moved.as_json())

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
    """A save in progress. Write to the paths, and then call `describe`."""

    labels: Path
    memberships: Path | None
    dicom_seg: Path | None
    companions: Companions
    describe: Callable[..., Record]


@contextmanager
def saving(
    work: Work, to: Destination, suffix: str, *, memberships: bool = True, dicom_seg: bool = False
) -> Iterator[Saving]:
    """Stage a scan's files, and then move them into place.

    The user's marks land first and the labels last, so that a save which is cut short loses no
    work, and shows as unfinished.
    """
    sources = [each.path for each in (work.scan, *work.extra_channels) if each.path]
    earlier = to.record()
    ours, written = set(earlier.files if earlier else ()), []
    protected = [*sources, *to.inputs]
    with staged(to.folder, protected) as place:
        known = earlier.companions if earlier else {}
        companions = Companions(to.folder / to.stem, suffix, known, protected, place)

        def output(ending: str) -> Path:
            name = to.stem + ending
            if name not in ours and (to.folder / name).exists():
                raise InputError(f"{name} exists, but is not from napari-fcm. Move it away first.")
            written.append(name)
            return place(name)

        marks_path = place(to.marks_path.name) if work.marks else None
        record_path = place(to.record_path.name)
        colours, picture = output("_itksnap.txt"), output(THUMBNAIL_SUFFIX)
        segmentation = output("_seg.dcm") if dicom_seg else None
        memberships_path = output(f"_memberships{suffix}") if memberships else None
        labels_path = output(f"_labels{suffix}")

        def describe(
            segmenter: Segmenter,
            labels: Any,
            sums: Sequence[Array],
            notes: Sequence[str] = (),
            **about: Any,
        ) -> Record:
            if marks_path:
                np.savez_compressed(marks_path, **work.marks)
            hashes = companions.hashes()
            about |= {
                "marks": marks_path and marks_path.name,
                "files": (*written, *hashes),
                "labels": labels_path.name,
                "labels_sha256": files.digest(labels_path),
                "replaced_sha256": to.known_labels,
                "companions": hashes,
            }
            record = _record(work, to, segmenter, sums)
            record = record.model_copy(
                update=about | {"warnings": (*notes, *record.warnings, *companions.notes)}
            )
            record_path.write_text(record.as_json())
            used = sorted({row["label"] for row in record.volumes})
            colours.write_text(itksnap_colours(work.settings, used), encoding="utf-8")
            inputs = work.source.inputs()
            first = next(inputs.frames())
            image, marked = (inputs.view(each, first) for each in (inputs.channels[0], labels))
            planes = three_planes(image, marked, inputs.frame_spacing, work.settings)
            iio.imwrite(picture, planes, plugin="pillow")
            return record

        yield Saving(labels_path, memberships_path, segmentation, companions, describe)
        if to.edited_elsewhere():
            raise InputError(f"{labels_path.name} was edited in the meantime, and is kept.")
        # What is not written again would describe labels that are gone.
        for name in (ours - {*written, *known}) | companions.stale():
            if name.startswith(to.stem) and Path(name).name == name:
                remove(to.folder / name)
    to.accept_labels()


def save(
    work: Work,
    result: Result,
    to: Destination,
    *,
    memberships: bool = True,
    dicom_seg: bool = False,
    corrected: bool = False,
    **about: Any,
) -> Record:
    """Save a result that includes the work's fixes. `about` sets fields of the record."""
    grid = work.source.grid
    with (
        saving(work, to, grid.suffix, memberships=memberships, dicom_seg=dicom_seg) as paths,
        ThreadPoolExecutor(1) as pool,
    ):
        large = paths.memberships and pool.submit(
            files.write_in_place, paths.memberships, result.memberships, grid
        )
        if paths.dicom_seg:
            from napari_fcm.io.dicom import write_segmentation

            write_segmentation(paths.dicom_seg, result.labels, work.scan, work.settings)
        files.write_in_place(paths.labels, result.labels, grid, work.settings)
        paths.companions.write(result, grid, corrected=corrected)
        fit = replace(result.segmenter, converged=result.converged)
        about |= {
            "atlas_fit": result.atlas_fit,
            "structures": tuple(work.structure_volumes(result, result.structures)),
        }
        sums = work.tallies(result.labels, result.memberships)
        record = paths.describe(fit, result.labels, sums, result.notes, **about)
        if large:
            large.result()
    return record
