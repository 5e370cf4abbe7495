"""The settings file: how a result was made, from what, and what it measured."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import Colour, Frozen, explain
from napari_fcm.core.settings import Settings
from napari_fcm.editing.base import Facts
from napari_fcm.editing.state import State, refinements
from napari_fcm.io.files import digest
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Choices, Scan
from napari_fcm.pipeline.objects import Counting
from napari_fcm.pipeline.recipe import Only, Pass, SliceAxes

FORMAT_VERSION = 2  # It only adds fields to version 1, which is read as it is.
SETTINGS_SUFFIX = "_settings.json"
_LARGEST_FILE = 1 << 26


def relative_path(path: Path, folder: Path) -> str:
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()


class FileRef(Frozen):
    """An input. `path` is relative to the settings file, so that the two can move together."""

    path: str
    sha256: str

    @classmethod
    def of(cls, path: Path, folder: Path) -> FileRef:
        return cls(path=relative_path(path, folder), sha256=digest(path))


class ClassEntry(Frozen):
    label: PositiveInt
    name: str
    color: Colour


class Record(Facts):
    format_version: int = FORMAT_VERSION
    settings: Settings
    fitted: bool = True  # False for another tool's labels, and for those that were only painted
    imported: str | None = None  # the name of that tool's file or layer
    classes: tuple[ClassEntry, ...] = ()
    slice_axes: SliceAxes = ()
    only: Only = ()
    spacing: tuple[PositiveFloat, ...] | None = None
    earlier_passes: tuple[Pass, ...] = ()
    name: str = ""  # the input, as the user gave it
    input: FileRef | None = None
    image_sha256: str | None = None  # of its voxels, which tells it in any file or in none
    extra_channels: tuple[FileRef, ...] = ()
    request_sha256: str | None = None  # of a batch's inputs and options, to tell what is up to date
    layout: Choices = Choices()
    marks: str | None = None  # the file with the mask, examples and fixes
    marked: bool = True  # False if that holds none of those, and the work can do without it
    mask_is_off: bool = False
    voxel_order: str | None = None  # of the marks
    hand_made: bool = False  # whether the user changed anything
    files: tuple[str, ...] = ()  # all that were written with this one
    labels: str | None = None
    labels_sha256: str | None = None
    replaced_sha256: str | None = None  # of the labels before, in case a save was cut short
    # The hashes of the mask, structures and corrected image, which a user may edit too.
    companions: dict[str, str] = Field(default_factory=dict)
    volumes: tuple[dict[str, Any], ...] = ()
    structures: tuple[dict[str, Any], ...] = ()
    counting: Counting | None = None
    counts: tuple[dict[str, Any], ...] = ()  # of the objects, by time point

    @classmethod
    def of(cls, state: State, scan: Scan) -> Record:
        """All that is known without looking at a voxel."""
        base, table = state.labels.base, state.labels.classes
        *earlier, last = (
            base.recipe.passes if base.recipe else [Pass(settings=base.offered or Settings())]
        )
        used = base.recipe and (base.recipe.examples or base.recipe.mask is not None)
        return cls(
            **dict(base.facts),
            **dict(
                last.using(last.settings if base.imported else table.written_into(last.settings))
            ),
            fitted=base.recipe is not None,
            imported=base.imported,
            classes=tuple(
                ClassEntry(label=k, name=table.name(k), color=table.color_of(k))
                for k in table.labels
            ),
            earlier_passes=tuple(earlier),
            layout=scan.choices,
            marked=bool(state.labels.fixes or state.example_marks or used),
            mask_is_off=state.mask_is_off,
            counting=state.counting,
            voxel_order=scan.grid.order,
            hand_made=state.by_hand or not base.recipe,
        )

    def as_json(self) -> str:
        return json.dumps(
            {"format_version": FORMAT_VERSION} | self.model_dump(mode="json"), indent=2
        )

    def has_order_of(self, grid: Grid) -> bool:
        return self.voxel_order in (None, grid.order)

    @property
    def stem(self) -> str:
        """What the names of its files start with."""
        return str(self.labels).rpartition("_labels.")[0]

    @property
    def passes(self) -> tuple[Pass, ...]:
        last = Pass(
            settings=self.settings, slice_axes=self.slice_axes, only=self.only, spacing=self.spacing
        )
        return (*self.earlier_passes, last)

    @property
    def class_table(self) -> ClassTable:
        table = ClassTable.of(self.settings)
        if self.classes or self.imported:
            table = ClassTable.of_looks(
                {each.label: (each.name, each.color) for each in self.classes}
            )
        return table.including(row["label"] for row in self.volumes)

    @property
    def is_users(self) -> bool:
        """Whether it holds a user's work. Format 1 did not count all that the panel can change."""
        if self.hand_made or self.classes or self.request_sha256:
            return self.hand_made
        renamed = ClassTable.of(self.settings) != ClassTable.of_preset(self.settings)
        return bool(refinements(self.settings) or renamed or self.layout.voxel_size)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)} is given twice. Keep one.")
    return dict(pairs)


def read_record(path: Path) -> Record:
    """Read a saved settings file, or a JSON object of settings that a user typed."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError("it is too large to be a settings file.")
        content = json.loads(path.read_bytes(), object_pairs_hook=_unique)
        if not isinstance(content, dict):
            raise InputError('it must hold one object, such as {"preset": "ct"}.')
        if "settings" not in content:
            content.pop("format_version", None)
            return Record(settings=Settings.of(**content))
        if str(content.get("format_version", 1)) not in map(str, range(1, FORMAT_VERSION + 1)):
            raise InputError(
                f"it has format version {content['format_version']}, and this napari-fcm reads "
                f"versions up to {FORMAT_VERSION}. Update napari-fcm."
            )
        return Record.model_validate(content)
    except ValidationError as error:
        cause = explain(error)
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}."
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8."
    except (InputError, OSError, RecursionError) as error:
        cause = str(error)
    raise InputError(f"Cannot read the settings in {path}: {cause}")
