"""NRRD, through pynrrd. Labels are written as a 3D Slicer segmentation."""

import io
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import nrrd
import numpy as np

from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.core.errors import InputError
from napari_fcm.io.grid import RAS_TO_LPS, Grid
from napari_fcm.io.scan import Scan, check_claim, from_stored, grid_axes, require_room
from napari_fcm.io.units import unit_named

_TO_RAS = {"right-anterior-superior": (1, 1, 1), "left-anterior-superior": (-1, 1, 1)}
_TO_RAS |= {"ras": (1, 1, 1), "las": (-1, 1, 1)}
_TO_RAS |= dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1))
_SPATIAL_KINDS = ("domain", "space", "???", "none")


def read(path: Path) -> Scan:
    header: Any = nrrd.read_header(str(path))
    if "data file" not in header and header["encoding"] in ("raw", "gzip", "gz"):
        check_claim(header["sizes"], 1, path, compressed=header["encoding"] != "raw")
    require_room(4 * int(np.prod(header["sizes"], dtype=float)))
    array = nrrd.read(str(path))[0]
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * array.ndim)]
    directions = np.array(header.get("space directions", np.zeros((array.ndim, 0))), float)
    spatial = np.isin(kinds, _SPATIAL_KINDS) & np.isfinite(directions).all(axis=1)
    spatial &= np.cumsum(spatial) <= 3
    letters = iter("XYZ")
    axes = "".join(
        next(letters) if is_space else "T" if kind in ("time", "list", *_SPATIAL_KINDS) else "C"
        for is_space, kind in zip(spatial, kinds, strict=True)
    )
    if len(set(axes)) < len(axes) or "Y" not in axes:
        raise InputError(f"its axes, of kinds {kinds}, are not space with one of time or channels.")
    own, shape = grid_axes(axes, array.shape)
    named = [unit for unit in header.get("space units", header.get("units", [])) if unit]
    unit = unit_named(named[0]) if named else "mm"
    if directions[spatial].shape == (3, 3):
        affine = np.eye(4)
        affine[:3] = np.c_[directions[spatial].T, header.get("space origin", np.zeros(3))]
        space = header.get("space", "").lower().removesuffix("-time")
        signs = _TO_RAS.get(space, (-1, -1, 1))
        grid = Grid.anatomical(
            shape,
            np.diag([*signs, 1]) @ affine,
            unit or "mm",
            suffix=".nrrd",
            guessed=space not in _TO_RAS,
        )
    else:
        steps = np.linalg.norm(directions, axis=1) if directions.size else header.get("spacings")
        known = steps is not None and bool((np.array(steps)[spatial] > 0).all())
        spacing = tuple(float(steps[axes.index(a)]) if known and a != "T" else 1.0 for a in own)
        origin = (0.0, *header.get("space origin", np.zeros(3))[::-1].tolist())[-len(own) :]
        plane = None
        if directions[spatial].shape == (2, 2):
            plane = {"space directions": directions[spatial]}
            plane["space origin"] = header.get("space origin", np.zeros(2))
        grid = Grid(own, shape, spacing, unit if known else None, None, origin, ".nrrd", plane)
    return from_stored(array, axes, grid, rgb=any(kind.startswith("rgb") for kind in kinds))


def _flattened(scan: Scan, segments: list[dict[str, str]], values: list[int]) -> Any:
    """Slicer's layers as one, with these values for the segments."""
    layers = scan.channels.reshape(-1, *scan.grid.shape[-3:])
    if (np.count_nonzero(layers, axis=0) > 1).any():
        raise InputError(
            "its segments overlap, and a voxel can have only one class here. In 3D Slicer, export "
            "the ones that you want as a labelmap."
        )
    labels = np.zeros(layers.shape[1:], np.min_scalar_type(max(values)))
    for number, (each, value) in enumerate(zip(segments, values, strict=True)):
        labels[layers[int(each.get("Layer", number))] == int(each.get("LabelValue", 1))] = value
    return labels


def read_labels(path: Path) -> tuple[Scan, dict[int, Looks]]:
    """With the names, colours and other fields of 3D Slicer's segments."""
    scan = read(path)
    with path.open("rb") as file:  # pynrrd would drop what is not ASCII.
        header = nrrd.read_header(line.decode(errors="replace") for line in file)
    numbered: dict[int, dict[str, str]] = defaultdict(dict)
    for key, value in header.items():
        if found := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            numbered[int(found[1])][found[2]] = value
    segments, grid = [numbered[number] for number in sorted(numbered)], scan.grid
    values = [int(each.get("LabelValue", 1)) for each in segments]
    if segments and header["kinds"][0] == "list":
        values = values if len(set(values)) == len(values) else list(range(1, len(values) + 1))
        labels = _flattened(scan, segments, values)
        grid = replace(
            grid,
            axes="ZYX",
            stored_shape=grid.stored_shape[-3:],
            stored_spacing=grid.stored_spacing[-3:],
        )
        scan = replace(scan, channels=labels[None])
    kept, looks = dict(zip(values, segments, strict=True)), {}
    for label, each in kept.items():
        rgb = bytes(round(255 * float(part)) for part in each.get("Color", "").split()[:3])
        looks[label] = each.get("Name", ""), "#" + rgb.hex() if rgb else ""
    suffix = ".seg.nrrd" if path.name.lower().endswith(".seg.nrrd") else ".nrrd"
    return replace(scan, grid=replace(grid, kept=kept, suffix=suffix)), looks


def _segments(
    labels: Any, classes: ClassTable, shape: tuple[int, ...], kept: Any
) -> dict[str, str]:
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for index, label in enumerate(classes.including(map(int, np.unique(labels))).labels):
        about = {
            "ID": f"Segment_{label}" + "_new" * bool(kept),  # Slicer's own have such names too.
            **(kept.get(label, {}) if isinstance(kept, dict) else {}),
            "Name": " ".join(classes.name(label).split()),  # The header has a line per field.
            "Color": " ".join(f"{part / 255:.6g}" for part in classes.rgb_of(label)),
            "LabelValue": str(label),
            "Layer": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in shape[:-4:-1]),
        }
        fields |= {f"Segment{index}_{key}": quote(value) for key, value in about.items()}
    return fields


def write(path: Path, stored: Any, grid: Grid, classes: ClassTable | None) -> None:
    stack = stored.shape[: stored.ndim - len(grid.axes)]
    solid = grid.in_3d()
    assert solid.affine is not None
    lps = (RAS_TO_LPS @ solid.affine)[:3]
    array = np.asarray(stored).reshape(*stack, *solid.stored_shape).T
    flat = "Z" not in grid.axes
    others = ["list"] * len(grid.time_axes) + ["vector"] * len(stack)
    header: dict[str, Any] = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([lps[:, :3].T, np.full((len(others), 3), np.nan)]),
        "space origin": lps[:, 3],
        **(
            {"space units": [grid.unit.replace("µ", "u")] * (2 if flat else 3)}
            if grid.unit and grid.unit != "mm"
            else {}
        ),
        "kinds": ["domain"] * 3 + others,
        **({} if classes is None else _segments(array, classes, solid.stored_shape, grid.kept)),
    }
    if flat:
        plane = {"space directions": lps[:2, :2].T, "space origin": lps[:2, 3]}
        plane = grid.header if isinstance(grid.header, dict) else plane
        del header["space"]
        header |= {
            "space dimension": 2,
            "space origin": plane["space origin"],
            "space directions": np.vstack(
                [plane["space directions"], np.full((len(others), 2), np.nan)]
            ),
            "kinds": ["domain"] * 2 + others,
        }
        array = array[:, :, 0]
    nrrd.write(file := io.BytesIO(), array, header, compression_level=1)
    text, gap, voxels = file.getvalue().partition(b"\n\n")
    path.write_bytes(
        unquote_to_bytes(text) + gap + voxels
    )  # Slicer reads UTF-8; pynrrd writes ASCII.
