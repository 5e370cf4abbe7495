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
from napari_fcm.io.saved.foreign import LabelFile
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
    found, shown = {}, document.layer
    for layer in document.outputs.viewer.layers:
        about = (
            layer.metadata.get(ROLE),
            layer.metadata.get(OWNER),
            getattr(layer.data, "shape", None),
        )
        if (
            shown is not None
            and layer is not shown
            and about == (LABELS, document.source.layer.unique_id, shown.data.shape)
        ):
            data = layer.data
            lazy = isinstance(data, Overlay) and isinstance(shown.data, Overlay)
            if (
                len(data.edits.differences(shown.data.edits))
                if lazy
                else not np.array_equal(data, shown.data)
            ):
                found[layer.name] = sliceable(data).reshape(document.segmentation.shape).copy()
    return found


def save_copy(labels: Any, scan: Scan, classes: ClassTable, to: Destination) -> Path:
    """Under a name that is free, or that holds these very labels."""
    suffix = scan.grid.suffix if isinstance(labels, np.ndarray) else ".ome.zarr"
    for number in itertools.count(1):
        path = to.folder / f"{to.stem}_copy{number}_labels{suffix}"
        if not path.exists():
            files.write(path, labels, scan, classes)
        elif not (sliceable(scan.aligned(files.read(path), "copy")) == labels).all():
            continue
        return path
    raise AssertionError
