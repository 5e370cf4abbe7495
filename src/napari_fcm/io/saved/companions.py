"""A result's further images: its mask, its structures and the corrected image.

Users edit these and give them to other runs. So one that is an input, or is not as it was written,
is left alone, and only structures are ever removed, since they describe one set of labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_fcm.core.atomic import is_input
from napari_fcm.core.classes import ClassTable
from napari_fcm.io import files
from napari_fcm.io.grid import Grid
from napari_fcm.pipeline.inputs import sliceable

NOT_REPLACED = "so it was not replaced."
MASK, STRUCTURES, CORRECTED = "_mask", "_structures", "_corrected"


@dataclass
class Companions:
    stem: Path  # the folder, and what the names start with
    suffix: str
    known: Mapping[str, str]  # the hash of each as it was last written
    inputs: Sequence[Path]
    place: Callable[[str], Path]
    keeps: bool = False  # whether the labels are those that the earlier structures went with
    notes: list[str] = field(default_factory=list)
    _written: list[Path] = field(default_factory=list)

    def _is_replaceable(self, path: Path) -> bool:
        if not path.exists():
            return True
        return not is_input(path, self.inputs) and files.digest(path) == self.known.get(path.name)

    def write(self, ending: str, array: Any, grid: Grid, classes: ClassTable | None) -> None:
        path = self.stem.with_name(self.stem.name + ending + self.suffix)
        if self._is_replaceable(path):
            self._written.append(self.place(path.name))
            files.write_in_place(self._written[-1], sliceable(array), grid, classes)
        elif not is_input(path, self.inputs):
            self.notes.append(f"{path.name} is yours, or was edited, {NOT_REPLACED}")

    def _earlier(self) -> set[str]:
        """The names that an earlier save wrote, and this one does not."""
        names = set(self.known) - {path.name for path in self._written}
        return {name for name in names if (self.stem.parent / name).exists()}

    def stale(self) -> set[str]:
        return {
            name
            for name in self._earlier()
            if name.startswith(self.stem.name + STRUCTURES)
            and not self.keeps
            and self._is_replaceable(self.stem.parent / name)
        }

    def hashes(self) -> dict[str, str]:
        """Of all that will stand once the save is done, as they were written."""
        old = (name for name in self._earlier() if self.keeps and STRUCTURES + "." in name)
        self.notes += [
            f"{name} could not follow the fixes, {NOT_REPLACED}"
            for name in old
            if self._is_replaceable(self.stem.parent / name)
        ]
        standing = {name: self.known[name] for name in sorted(self._earlier() - self.stale())}
        return standing | {path.name: files.digest(path) for path in self._written}
