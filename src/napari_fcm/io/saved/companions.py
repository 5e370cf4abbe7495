"""A result's further files: its mask, its structures, its objects and the corrected image.

Users edit these and give them to other runs. So one that is an input, or is not as it was written,
is left alone, and only structures and objects are ever removed, since they describe one set of
labels.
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
MASK, STRUCTURES, CORRECTED, OBJECTS = "_mask", "_structures", "_corrected", "_objects"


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
        if path := self.place_for(ending + self.suffix):
            files.write_in_place(path, sliceable(array), grid, classes)

    def place_for(self, ending: str) -> Path | None:
        """Where to write one, or None if the file there must stay."""
        path = self.stem.with_name(self.stem.name + ending)
        if self._is_replaceable(path):
            self._written.append(self.place(path.name))
            return self._written[-1]
        if not is_input(path, self.inputs):
            self.notes.append(f"{path.name} is yours, or was edited, {NOT_REPLACED}")
        return None

    def _earlier(self) -> set[str]:
        """The names that an earlier save wrote, and this one does not."""
        names = set(self.known) - {path.name for path in self._written}
        return {name for name in names if (self.stem.parent / name).exists()}

    def stale(self) -> set[str]:
        endings = (OBJECTS,) if self.keeps else (OBJECTS, STRUCTURES)
        return {
            name
            for name in self._earlier()
            if name.removeprefix(self.stem.name).startswith(endings)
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
