"""Finding the image of saved work again."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_fcm.core.errors import InputError
from napari_fcm.io import files
from napari_fcm.io.saved.foreign import on_one_grid
from napari_fcm.io.saved.identity import absent_image, content_hash, is_its_image
from napari_fcm.io.saved.record import FileRef, Record
from napari_fcm.io.scan import Scan

_ABSENT = (
    "Its image was not found, so there are no intensities, and structures cannot follow fixes."
)


@dataclass(frozen=True)
class Found:
    scan: Scan
    labels: Scan | None  # the stored ones, on its grid
    is_same: bool = True  # as when the labels were made
    lacks: str | None = None  # the file of the image, or of a further channel, that is missing
    notes: tuple[str, ...] = ()


def not_found(record: Record, *, given: bool) -> InputError:
    named = f", {record.input.path}," if record.input else ""
    if given:
        return InputError(
            f"This work was made on another image{named[:-1]}. Open that one first, with the same "
            "axes. To lay its labels over this image, open the labels file as a segmentation."
        )
    return InputError(f"The image of this work{named} was not found. Open it first, then the work.")


def _places(reference: FileRef | None, folder: Path) -> list[Path]:
    """Where an input was, and beside the settings file; as far as they exist."""
    if reference is None:
        return []
    path = Path(os.path.normpath(folder.resolve() / reference.path))
    return [each for each in dict.fromkeys([path, folder.resolve() / path.name]) if each.exists()]


def _candidates(record: Record, known: Sequence[Scan], paths: Sequence[Path]) -> Iterator[Scan]:
    """The known images, then the files; also that of a known image with other channels chosen."""
    yield from (each for each in known if each.choices.channels in (None, record.layout.channels))
    others = (each.path for each in known if each.path and each.choices.channels)
    for path in (*paths, *others):
        with suppress(InputError):
            yield files.read(path)


def _under(record: Record, scan: Scan, labels: Scan | None, *, edited: bool) -> Found:
    """An image as it was chosen, on one grid with the labels."""
    notes: list[str] = []
    if scan.choices.channels is None:
        scan = scan.chosen(record.layout)
    alike = (
        labels
        and labels.grid.shape == scan.grid.shape
        and labels.grid.oriented
        and scan.grid.oriented
    )
    if labels and alike and not record.imported and content_hash(scan) == record.image_sha256:
        labels = replace(labels, grid=scan.file_grid)  # Its header may have been corrected since.
    if labels is not None:
        scan, labels, notes = on_one_grid(
            scan, labels, trusted=bool(record.input or record.imported), pad=edited
        )
    if not record.has_order_of(scan.grid):
        raise InputError("The marks are in another voxel order.")
    return Found(
        scan.sized(record.layout) if record.layout.voxel_size else scan, labels, notes=tuple(notes)
    )


def _with_extras(found: Found, record: Record, folder: Path, known: Sequence[Scan]) -> Found:
    others, extras = [each.path for each in known if each.path and each.path.exists()], []
    for reference in record.extra_channels:
        paths = (*_places(reference, folder), *others)
        if not (path := next((p for p in paths if files.digest(p) == reference.sha256), None)):
            note = f"Its further channel, {reference.path}, is missing or has changed."
            return replace(found, is_same=False, lacks=reference.path, notes=(*found.notes, note))
        extras.append(files.read(path))
    return replace(found, scan=found.scan.with_channels(extras)) if record.input else found


def find_image(
    record: Record,
    folder: Path,
    labels: Scan | None,
    known: Sequence[Scan],
    *,
    insist: bool,
    edited: bool,
) -> Found | None:
    """With `insist`, it must be a `known` one. A file that was replaced where it lay counts too."""
    places, replaced = _places(record.input, folder), None
    for scan in _candidates(record, known, [] if insist else places):
        with suppress(InputError):  # It lacks the chosen channels, or lies on another grid.
            found = _under(record, scan, labels, edited=edited)
            if is_its_image(found.scan, record, found.labels):
                return _with_extras(found, record, folder, known)
            in_place = scan.path and scan.path.exists() and any(map(scan.path.samefile, places[:1]))
            if in_place and (record.imported or not found.notes):
                replaced = replaced or _with_extras(
                    replace(found, is_same=False), record, folder, known
                )
    return replaced


def without_image(record: Record, labels: Scan | None) -> Found:
    if labels is None or not record.has_order_of(labels.grid):
        raise not_found(record, given=False)
    had_one = record.input is not None or record.image_sha256 is not None
    return Found(
        absent_image(labels.grid).sized(record.layout),
        labels,
        lacks=record.name,
        notes=(_ABSENT,) * had_one,
    )
