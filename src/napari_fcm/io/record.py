"""The settings file: how a result was made, from what, and what it measured."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, ValidationError

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Frozen, Settings, explain
from napari_fcm.io.files import digest
from napari_fcm.pipeline.passes import Pass, SliceAxes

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
    def of(cls, path: Path, folder: Path) -> "FileRef":
        return cls(path=relative_path(path, folder), sha256=digest(path))


class Layout(Frozen):
    """What the user chose where the file's own layout was not used."""

    channels: tuple[int, ...] | None = None  # of the input; None for all
    voxel_size: tuple[PositiveFloat, ...] | None = None
    unit: Literal["nm", "µm", "mm", "cm", "m"] | None = None


class Record(Frozen):
    format_version: int = FORMAT_VERSION
    package_version: str = ""
    settings: Settings
    slice_axes: SliceAxes = ()
    only: tuple[NonNegativeInt | None, ...] = ()
    spacing: tuple[PositiveFloat, ...] | None = None
    earlier_passes: tuple[Pass, ...] = ()
    name: str = ""  # the input, as the user gave it
    input: FileRef | None = None
    extra_channels: tuple[FileRef, ...] = ()
    request_sha256: str | None = None  # of a batch's inputs and options, to tell what is up to date
    layout: Layout = Layout()
    marks: str | None = None  # the file with the mask, examples and fixes
    hand_made: bool = False  # whether the user painted any of those
    files: tuple[str, ...] = ()  # all that were written with this one
    labels: str | None = None
    labels_sha256: str | None = None
    replaced_sha256: str | None = None  # of the labels before, in case a save was cut short
    # The hashes of the mask, structures and corrected image, which a user may edit too.
    companions: dict[str, str] = Field(default_factory=dict)
    centers: tuple[tuple[float, ...], ...] = ()
    n_iter: int = 0
    converged: bool = True
    warnings: tuple[str, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    atlas_fit: float | None = None
    structures: tuple[dict[str, Any], ...] = ()

    def as_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=2)

    @property
    def passes(self) -> tuple[Pass, ...]:
        last = Pass(
            settings=self.settings, slice_axes=self.slice_axes, only=self.only, spacing=self.spacing
        )
        return (*self.earlier_passes, last)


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
