"""Labels layers that are not a document's own: any that a user opens, and copies of ours."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from napari_fcm.core.classes import ClassTable, Looks
from napari_fcm.editing.overlay import Overlay
from napari_fcm.io import files
from napari_fcm.io.saved.destination import Destination
from napari_fcm.io.saved.foreign import LabelFile, looks_for
from napari_fcm.io.saved.opening import foreign_work
from napari_fcm.io.saved.work import Work
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.origin import OWNER, ROLE, origin_of
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.viewer.source import Source


def _looks_of(layer: Any) -> dict[int, Looks]:
    features, colormap = layer.features, layer.colormap
    names = dict(zip(features.get("index", features.index), features.get("name", ()), strict=False))
    colours = colormap.color_dict if isinstance(colormap, DirectLabelColormap) else {}
    hexes = {
        k: "#" + bytes(round(255 * v) for v in rgba[:3]).hex()
        for k, rgba in colours.items()
        if k and rgba[3]
    }
    return {int(k): (str(names.get(k, "")), hexes.get(k, "")) for k in names or hexes}


def classes_of(layer: Any) -> ClassTable:
    """The names that a Labels layer gives, or else the table beside its file."""
    origin = origin_of(layer)
    path = origin.path if origin and ROLE not in layer.metadata else None
    return ClassTable.of_looks(_looks_of(layer) or looks_for(path, None)[0])


def work_of_layer(source: Source, layer: Any) -> Callable[[], Work]:
    """What opens a copy of a Labels layer as a segmentation, on any thread."""
    scan, origin, looks = source.scan(), origin_of(layer), _looks_of(layer)
    array, name = source.marks(layer, "segmentation"), layer.name
    path = origin.path if origin and ROLE not in layer.metadata else None

    def opened() -> Work:
        if path is None or not path.exists():
            return foreign_work(Scan(array[None], scan.file_grid), name, scan, looks)
        stored, named = files.read_labels(path)  # for its names and its format
        work = foreign_work(Scan(array[None], scan.file_grid, path), path.name, scan, named | looks)
        work.like = LabelFile.of(stored, scan)
        return work

    return opened


def copies_of(document: Document) -> dict[str, Any]:
    """The labels of duplicates of the labels layer, by name, where they differ from it."""
    found, shown, ours = (
        {},
        document.layer_for(LABELS).data,
        (LABELS, document.source.layer.unique_id),
    )
    for layer in document.outputs.viewer.layers:
        about = layer.metadata.get(ROLE), layer.metadata.get(OWNER)
        if about != ours or (data := layer.data) is shown or data.shape != shown.shape:
            continue
        lazy = isinstance(data, Overlay) and isinstance(shown, Overlay)
        if len(data.edits.differences(shown.edits)) if lazy else not np.array_equal(data, shown):
            found[layer.name] = sliceable(data).reshape(document.segmentation.shape).copy()
    return found


def save_copy(labels: Any, scan: Scan, classes: ClassTable, to: Destination) -> Path:
    """Under a name that is free, or that holds these very labels."""
    suffix = scan.grid.suffix if isinstance(labels, np.ndarray) else ".ome.zarr"
    paths = (to.folder / f"{to.stem}_copy{n}_labels{suffix}" for n in itertools.count(1))
    path = next(
        p for p in paths if not p.exists() or (scan.aligned(files.read(p), "copy") == labels).all()
    )
    files.write(path, labels, scan, classes)
    return path
