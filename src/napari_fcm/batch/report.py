"""A folder's table and report, rebuilt from the settings files in it."""

import base64
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.io import files
from napari_fcm.io.atomic import write_text
from napari_fcm.io.record import SETTINGS_SUFFIX, Record, read_record
from napari_fcm.io.reopening import restore, stored_labels
from napari_fcm.io.saving import THUMBNAIL_SUFFIX
from napari_fcm.io.tables import write_csv

_OUTLIER = 3.5  # robust standard deviations
_FEWEST_FOR_OUTLIERS = 4
_LEAST_SPREAD = 0.02  # of the median; very alike subjects would make any difference an outlier
_FAILURES = ".failures.json"


@dataclass
class Entry:
    path: Path  # of the settings file
    record: Record
    flags: list[str] = field(default_factory=list)

    @property
    def picture(self) -> str:
        path = self.path.with_name(self.path.name.removesuffix(SETTINGS_SUFFIX) + THUMBNAIL_SUFFIX)
        return base64.b64encode(path.read_bytes()).decode() if path.exists() else ""


def _recounted(record: Record, folder: Path) -> Record:
    """The record with the volumes of labels that another program has edited."""
    work = restore(record, folder)
    labels = stored_labels(record, folder, work.source)
    assert labels is not None
    rows = replace(work, fixes=None).volumes(work.tallies(labels, np.empty((0, *labels.shape))))
    unknown = dict.fromkeys(("weighted_ml", "weighted_voxels", "edited_voxels"))
    return record.model_copy(update={"volumes": tuple(row | unknown for row in rows)})


def _entry(path: Path) -> Entry | None:
    record, folder = read_record(path), path.parent
    if not record.labels or not (folder / record.labels).exists():
        return None
    entry = Entry(path, record, list(record.warnings))
    if files.digest(folder / record.labels) not in (record.labels_sha256, record.replaced_sha256):
        try:
            entry.record = _recounted(record, folder)
            entry.flags.append("The labels were edited in another program, after the picture.")
        except InputError as error:
            entry.flags.append(f"The labels were edited, and could not be counted again. {error}")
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


def entries(folder: Path) -> list[Entry]:
    """The finished results in a folder, with what deserves a look."""
    found: list[Entry] = []
    for path in sorted(folder.glob("*" + SETTINGS_SUFFIX)):
        with suppress(InputError):  # Other programs name files like this too.
            found += filter(None, [_entry(path)])
    _flag_outliers(found)
    return found


def write_summary(folder: Path, failures: Mapping[str, str] | None = None) -> None:
    """Write volumes.csv and report.html. Without `failures`, the last batch's stay listed."""
    from jinja2 import Environment

    if failures is None:
        failures = (
            json.loads((folder / _FAILURES).read_bytes()) if (folder / _FAILURES).exists() else {}
        )
    elif failures:
        write_text(folder / _FAILURES, json.dumps(failures))
    else:
        (folder / _FAILURES).unlink(missing_ok=True)
    found = entries(folder)
    rows = [{"input": each.record.name, **row} for each in found for row in each.record.volumes]
    write_csv(folder / "volumes.csv", rows, ("input", "label", "name", "voxels", "volume_ml"))
    page = (package_files(__package__) / "report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True).from_string(page)
    write_text(folder / "report.html", template.render(entries=found, failures=failures))
