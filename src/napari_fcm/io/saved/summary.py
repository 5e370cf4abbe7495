"""A folder's table and report, rebuilt from the settings files in it."""

import base64
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.atomic import write_text
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import finish
from napari_fcm.editing.base import Base
from napari_fcm.editing.measures import tallies
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io import files
from napari_fcm.io.saved.foreign import as_labels
from napari_fcm.io.saved.identity import absent_image
from napari_fcm.io.saved.record import SETTINGS_SUFFIX, Record, read_record
from napari_fcm.io.saved.rows import volume_rows
from napari_fcm.io.saved.saving import THUMBNAIL_SUFFIX
from napari_fcm.io.tables import write_csv
from napari_fcm.pipeline.recipe import Recipe

_OUTLIER = 3.5  # robust standard deviations
_FEWEST_FOR_OUTLIERS = 4
_LEAST_SPREAD = 0.02  # of the median; very alike subjects would make any difference an outlier
_STATE = ".summary.json"
# Each table has the rows of the record's field of that name, and these columns even when empty.
_TABLES = {
    "volumes": ("label", "name", "voxels", "volume_ml"),
    "structures": ("label", "name", "voxels", "volume_ml"),
    "counts": ("label", "name", "objects"),
}


@dataclass
class Entry:
    path: Path  # of the settings file
    record: Record
    flags: list[str] = field(default_factory=list)

    @property
    def stem(self) -> str:
        return self.path.name.removesuffix(SETTINGS_SUFFIX)

    @property
    def picture(self) -> str:
        path = self.path.with_name(self.stem + THUMBNAIL_SUFFIX)
        return base64.b64encode(path.read_bytes()).decode() if path.exists() else ""


def _recounted(record: Record, labels_path: Path) -> tuple[dict[str, Any], ...]:
    """The volumes of labels that another program has edited."""
    scan = files.read_labels(labels_path)[0]
    absent = absent_image(scan.grid).sized(record.layout)
    recipe = Recipe(record.passes) if record.fitted else None
    labels = Segmentation(
        Base(as_labels(scan.channels[0], labels_path.name), recipe), record.class_table
    )
    sums = finish(tallies(labels, absent.channels[0], absent.grid.time_axes))
    return tuple(
        row | {"edited_voxels": None}
        for row in volume_rows(labels, sums, absent.grid, weighted=False)
    )


def _entry(path: Path, record: Record) -> Entry:
    entry = Entry(path, record, list(record.warnings))
    labels = path.parent / str(record.labels)
    if files.digest(labels) != record.labels_sha256:
        try:
            volumes = _recounted(record, labels)
            entry.flags.append("The labels have changed since the picture was drawn.")
            if record.structures or record.counts:
                parts = "structures" if record.structures else "objects"
                entry.flags.append(f"Open and save the result to count its {parts} again.")
        except InputError as error:
            volumes = ()
            entry.flags.append(f"The labels have changed, and cannot be counted. {error}")
        entry.record = record.model_copy(
            update={"volumes": volumes, "structures": (), "counts": ()}
        )
    return entry


def _flag_outliers(found: list[Entry]) -> None:
    groups: dict[tuple[Any, ...], list[tuple[Entry, float]]] = defaultdict(list)
    for entry in found:
        for row in entry.record.volumes:
            kind = row["name"], row.get("frame"), row["size_unit"]
            groups[*kind, "size"].append((entry, row["size"] or row["voxels"]))
            groups[*kind[:2], None, "share"].append((entry, row["share"]))
    for (name, _, _, measure), members in groups.items():
        values = np.array([value for _, value in members])
        median = float(np.median(values))
        spread = max(1.4826 * float(np.median(np.abs(values - median))), _LEAST_SPREAD * median)
        for entry, value in members if len(members) >= _FEWEST_FOR_OUTLIERS and median else ():
            if abs(value - median) > _OUTLIER * spread:
                entry.flags.append(
                    f"Outlier: the {measure} of {name} is {value / median - 1:+.0%} off the median."
                )


def mixed_versions(found: Sequence[Record]) -> str | None:
    """A sentence, if the results were made by several versions."""
    counts = Counter(each.package_version for each in found if each.fitted)
    if len(counts) < 2:
        return None
    listed = ", ".join(f"{count} by {version}" for version, count in sorted(counts.items()))
    return f"These results mix versions of napari-fcm, whose volumes may differ: {listed}."


def records(folder: Path) -> list[tuple[Path, Record]]:
    found = []
    for path in sorted(folder.glob("*" + SETTINGS_SUFFIX)):
        with suppress(InputError):  # Other programs name files like this too.
            found.append((path, read_record(path)))
    return found


def entries(folder: Path) -> list[Entry]:
    """The finished results in a folder, with what deserves a look."""
    found = [
        _entry(path, each)
        for path, each in records(folder)
        if each.labels and (folder / each.labels).exists()
    ]
    _flag_outliers(found)
    return found


def _state(folder: Path) -> dict[str, Any]:
    path = folder / _STATE
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def last_failures(folder: Path) -> dict[str, str]:
    """The cause for each input that failed in the folder's last batch."""
    return dict(_state(folder).get("failures", {}))


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-yours-{n}") for n in itertools.count(1))
    path.rename(next(name for name in names if not name.exists()))


def write_summary(
    folder: Path, failures: Mapping[str, str] | None = None, mended: str | None = None
) -> None:
    """Write volumes.csv and report.html, and structures.csv and counts.csv if they have rows.

    Without `failures`, the last batch's stay listed, but for an input that was `mended` since.
    A file of such a name that is not as we left it is the user's, and is renamed.
    """
    from jinja2 import Environment

    report, state = folder / "report.html", _state(folder)
    if failures is None:
        failures = {name: why for name, why in last_failures(folder).items() if name != mended}
    found = entries(folder)
    # A failed input's files are from another image or other settings.
    current = [each for each in found if each.record.name not in failures]
    tables = {}
    for name in _TABLES:
        measured = [getattr(each.record, name) for each in current]
        if name == "volumes" or f"{name}.csv" in state or any(measured):
            tables[folder / f"{name}.csv"] = measured
    ours = [*tables, report]
    for path in ours:
        if path.exists() and files.digest(path) != state.get(path.name):
            _set_aside(path)
    for path, measured in tables.items():
        rows = [
            {
                "input": each.record.name,
                **row,
                "result": each.stem,
                "version": each.record.package_version,
            }
            for each, own in zip(current, measured, strict=True)
            for row in own
        ]
        write_csv(path, rows, ("input", *_TABLES[path.stem]))
    page = (package_files(__package__) / "report.html").read_text(encoding="utf-8")
    about = {
        "entries": found,
        "failures": failures,
        "mixed": mixed_versions([each.record for each in found]),
    }
    write_text(report, Environment(autoescape=True).from_string(page).render(about))
    hashes = {path.name: files.digest(path) for path in ours}
    write_text(folder / _STATE, json.dumps({"failures": failures, **hashes}))
