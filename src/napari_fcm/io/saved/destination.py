"""Where a result is saved: under a name that replaces nobody's work."""

import glob
import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_fcm.core.atomic import write_text
from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.io import files
from napari_fcm.io.class_tables import itksnap_line, itksnap_text, read_table
from napari_fcm.io.saved.record import SETTINGS_SUFFIX, FileRef, Record, read_record, relative_path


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
            and not record.is_users
            and not self.renamed(record)
            and labels in (None, record.labels_sha256, record.replaced_sha256)
        )

    def renamed(self, record: Record) -> dict[int, Looks]:
        """The names and colours that a user has changed in the table for ITK-SNAP."""
        ours = set(itksnap_text(record.class_table).splitlines())
        with suppress(InputError):
            table = ClassTable.of_looks(
                looks := read_table(self.folder / f"{self.stem}_itksnap.txt")
            )
            return {k: looks[k] for k in table.labels if itksnap_line(table, k) not in ours}
        return {}

    def record(self) -> Record | None:
        return read_record(self.record_path) if self.record_path.exists() else None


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


def free_destination(first: Destination, image: Path | None) -> Destination:
    """That name, or a numbered one, which holds at most an automatic result for the `image`."""
    numbered = (replace(first, stem=f"{first.stem}-{n}") for n in itertools.count(2))
    return next(
        to
        for to in itertools.chain([first], numbered)
        if to.is_replaceable(image is not None and bool(_owner(to, image)))
    )
