"""Files that name and colour classes: ITK-SNAP's, FreeSurfer's, 3D Slicer's, BIDS's, nnU-Net's."""

import csv
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.io import files

_LARGEST_FILE = 1 << 24
_RGB = r"(?P<rgb>\d+\s+\d+\s+\d+)"
_LINES = (
    re.compile(rf'(?P<label>\d+)\s+{_RGB}\s+[\d.]+\s+\d\s+\d\s+"(?P<name>.*)"'),  # ITK-SNAP
    re.compile(rf"(?P<label>\d+)\s+(?P<name>.+?)\s+{_RGB}\s+\d+(\s+\S+)?"),  # FreeSurfer, Slicer
    re.compile(r"(?P<label>\d+)\s+(?P<name>[^\d\s]\S*)(?P<rgb>)(\s+\d+)?"),  # names alone
)
_ENDINGS = (".tsv", "_itksnap.txt", ".ctab", ".ctbl", "_ColorTable.ctbl", ".label", ".txt")
_FREESURFER = "FreeSurferColorLUT.txt"
_FOLDERS_UP = 4  # from sub-01/ses-1/anat to the root of a BIDS dataset
Entries = Iterator[tuple[int, Looks]]


def _in_lines(text: str) -> Entries:
    for number, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            if not (found := next(filter(None, (each.fullmatch(line) for each in _LINES)), None)):
                raise ValueError(f"line {number} is not a label with its name and colour")
            rgb = bytes(map(int, found["rgb"].split()))
            yield int(found["label"]), (found["name"], "#" + rgb.hex() if rgb else "")


def _in_columns(text: str) -> Entries:
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    rows = csv.reader(lines, delimiter=max("\t,;", key=lines[0].count), skipinitialspace=True)
    columns = [name.strip().lower() for name in next(rows)]
    if not {"index", "name"} <= set(columns):
        raise ValueError("it needs the columns index and name")
    for cells in filter(any, rows):
        row = dict(zip(columns, map(str.strip, cells), strict=False))
        colour = re.match("#[0-9a-f]{6}", row.get("color", "").lower())
        yield int(row["index"]), (row.get("name", ""), colour[0] if colour else "")


def _in_dataset(text: str) -> Entries:
    """nnU-Net 2 gives each name a label, or a list of them for a region; nnU-Net 1 the reverse."""
    for key, value in json.loads(text)["labels"].items():
        if isinstance(value, int):
            yield value, (key, "")
        elif isinstance(value, str):
            yield (int(key), (value, "")) if key.isdigit() else (int(value), (key, ""))


def read_table(path: Path) -> dict[int, Looks]:
    parse = {".tsv": _in_columns, ".csv": _in_columns, ".json": _in_dataset}.get(
        path.suffix.lower(), _in_lines
    )
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is too large to be one")
        content, looks = path.read_bytes(), dict[int, Looks]()
        for label, entry in parse(content.decode(json.detect_encoding(content))):
            if looks.setdefault(label, entry) != entry and path.name != _FREESURFER:
                raise ValueError(f"label {label} is given twice")
        if looks:
            return looks
        cause = "it names no class"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8"
    except KeyError, TypeError, AttributeError:
        cause = "it does not list labels with their names"
    except (ValueError, OSError, csv.Error) as error:
        cause = str(error)
    raise InputError(f"Cannot read the class table {path}: {cause}.")


def table_beside(labels: Path) -> Path | None:
    """The table that goes with a label file, by the habits of the tools that write them."""
    stem, folders = files.stem_of(labels), labels.parents[:_FOLDERS_UP]
    names = dict.fromkeys([stem, stem.removesuffix("_labels"), labels.name.removesuffix(".gz")])
    found = [labels.with_name(name + ending) for name in names for ending in _ENDINGS]
    if stem.endswith("dseg"):  # The nearest table whose entities are all in the file's name.
        for folder in folders:
            tables = (
                each
                for each in folder.glob("*dseg.tsv")
                if {*each.stem.split("_")} <= {*stem.split("_")}
            )
            found += sorted(tables, key=lambda each: -len(each.name))
    if re.search("aseg|aparc|wmparc|synthseg", stem.lower()) or labels.suffix.lower() == ".mgz":
        homes = filter(None, [labels.parent, os.environ.get("FREESURFER_HOME")])
        found += [Path(home) / _FREESURFER for home in homes]
    found += [folder / "dataset.json" for folder in folders[:2]]
    return next((each for each in found if each.is_file()), None)


def itksnap_line(classes: ClassTable, label: int) -> str:
    red, green, blue = classes.rgb_of(label)
    name = " ".join(classes.name(label).replace('"', "'").split())
    return f'{label} {red} {green} {blue} 1 1 1 "{name}"'


def itksnap_text(classes: ClassTable) -> str:
    lines = (itksnap_line(classes, label) for label in classes.labels)
    return "\n".join(
        ["# ITK-SnAP Label Description File", '0 0 0 0 0 0 0 "Clear Label"', *lines, ""]
    )
