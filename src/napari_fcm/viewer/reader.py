"""Scans as layers, for napari's Open and the panel's."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_whole_numbers
from napari_fcm.io import files
from napari_fcm.io.kinds import holds_labels
from napari_fcm.io.scan import Scan
from napari_fcm.viewer.origin import OPENED, ORIGIN, Origin

LayerData = tuple[Any, dict[str, Any], str]

_CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")


def _contrast(channel: Any) -> tuple[float, float] | None:
    """Limits that neither a hot pixel nor NaN padding spoils."""
    if not isinstance(channel, np.ndarray):
        return None
    sample = channel.reshape(-1)[:: channel.size // 100_000 | 1].astype(float)
    sample = sample[np.isfinite(sample)]
    low, high = np.quantile(sample, [0.001, 0.999]) if sample.size else (0, 0)
    return (float(low), float(high)) if high > low else None


def layer_data(scan: Scan, name: str, *, as_image: bool = False) -> list[LayerData]:
    """A layer for each channel, with a scale only: an oblique affine breaks the brush."""
    grid, count = scan.grid, 1 if scan.rgb else len(scan.channels)
    layers: list[LayerData] = []
    for channel in range(count):
        origin = Origin(grid, scan.path, channel, count)
        OPENED.add(origin)
        levels = [
            np.moveaxis(level, 0, -1) if scan.rgb else level[channel]
            for level in (scan.channels, *scan.coarser)
        ]
        options: dict[str, Any] = {
            "name": name if count == 1 else f"{name} channel {channel + 1}",
            "scale": grid.spacing,
            "translate": grid.translation,
            "units": [None if letter == "T" else grid.unit for letter in grid.axes],
            "axis_labels": tuple(grid.order),
            "metadata": {ORIGIN: origin},
        }
        data = levels if scan.coarser else levels[0]
        if not as_image and holds_labels(scan, name):
            whole = as_whole_numbers(data, "labels") if isinstance(data, np.ndarray) else data
            layers.append((whole, options, "labels"))
            continue
        options |= {"rgb": scan.rgb, "contrast_limits": None if scan.rgb else _contrast(levels[0])}
        if count > 1:
            options |= {"colormap": _CHANNEL_COLOURS[channel % 6], "blending": "additive"}
        layers.append((data, options, "image"))
    return layers


def add_scan(viewer: Any, scan: Scan, *, as_image: bool = False) -> list[Any]:
    """Add the layers of a scan's own channels, as they were chosen."""
    added, chosen = [], scan.choices.channels
    for data, options, kind in layer_data(
        scan, files.stem_of(scan.path or Path()), as_image=as_image
    ):
        origin = replace(options["metadata"][ORIGIN], grid=scan.file_grid)
        if chosen:
            origin = replace(origin, channel=chosen[origin.channel], n_channels=max(*chosen, 1) + 1)
        OPENED.add(origin)
        # A visible layer would read its first slice before it knows which one is in view.
        options["visible"] = isinstance(data, np.ndarray)
        added.append(
            getattr(viewer, f"add_{kind}")(data, **options | {"metadata": {ORIGIN: origin}})
        )
    for layer in added:
        if not layer.visible:
            layer.visible = True
    return added


def read_layers(path: str | list[str]) -> list[LayerData]:
    paths = map(Path, [path] if isinstance(path, str) else path)
    return [layer for each in paths for layer in layer_data(files.read(each), files.stem_of(each))]


def get_reader(path: str | list[str]) -> Callable[..., list[LayerData]] | None:
    """Claim single files and folders. Stacks of pictures stay with napari's own reader."""
    paths = [Path(each) for each in ([path] if isinstance(path, str) else path)]
    formats = {files.format_of(each) for each in paths}
    if None in formats or (len(paths) > 1 and formats != {"nifti"}):
        return None
    if paths[0].is_dir() and formats == {"dicom"}:
        inside = (files.format_of(each) for each in paths[0].rglob("*") if each.is_file())
        return read_layers if "dicom" in inside else None
    return read_layers
