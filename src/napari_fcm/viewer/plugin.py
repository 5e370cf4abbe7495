"""The reader, writers and sample data that napari.yaml registers."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_whole_numbers
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.io import files, samples
from napari_fcm.io.grid import SHOWN_DIRECTIONS
from napari_fcm.io.record import Layout
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.viewer.origin import OPENED, ORIGIN, PRESET, SETTINGS, Origin
from napari_fcm.viewer.source import plain_grid

LayerData = tuple[Any, dict[str, Any], str]

_LABELS_NAME = re.compile(r"(?<![a-z])(labels?|(brain)?mask|roi|a?seg|truth)$", re.IGNORECASE)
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
    letters = grid.axes if grid.affine is None else grid.axes[:-3] + SHOWN_DIRECTIONS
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
            "translate": grid.origin,
            "units": [None if letter == "T" else grid.unit for letter in grid.axes],
            "axis_labels": tuple(letters),
            "metadata": {ORIGIN: origin},
        }
        data = levels if scan.coarser else levels[0]
        if not as_image and _LABELS_NAME.search(name) and len(scan.channels) == 1:
            whole = as_whole_numbers(data, "labels") if isinstance(data, np.ndarray) else data
            layers.append((whole, options, "labels"))
            continue
        options |= {"rgb": scan.rgb, "contrast_limits": None if scan.rgb else _contrast(levels[0])}
        if count > 1:
            options |= {"colormap": _CHANNEL_COLOURS[channel % 6], "blending": "additive"}
        layers.append((data, options, "image"))
    return layers


def add_scan(
    viewer: Any, scan: Scan, *, as_image: bool = False, layout: Layout | None = None
) -> list[Any]:
    """Add a scan's layers. `layout` says which of its file's channels these are, and their size."""
    added = []
    for data, options, kind in layer_data(
        scan, files.stem_of(scan.path or Path()), as_image=as_image
    ):
        if layout and layout.channels:
            origin = options["metadata"][ORIGIN]
            chosen = replace(
                origin,
                channel=layout.channels[origin.channel],
                n_channels=max(*layout.channels, 1) + 1,
            )
            options["metadata"][ORIGIN] = chosen
            OPENED.add(chosen)
        if layout and layout.voxel_size:
            options["scale"] = scan.grid.sized(list(layout.voxel_size), layout.unit).spacing
            options["units"] = [None if letter == "T" else layout.unit for letter in scan.grid.axes]
        added.append(getattr(viewer, f"add_{kind}")(data, **options))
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


def _origin_under(shape: tuple[int, ...], meta: dict[str, Any]) -> Origin | None:
    """The opened image that a layer without an origin of its own lies on."""
    from napari import current_viewer

    viewer = current_viewer()
    layers = [] if viewer is None else list(viewer.layers)
    open_now = [layer.metadata.get(ORIGIN) for layer in layers]
    visible = [layer.metadata.get(ORIGIN) for layer in layers if layer.visible]
    for origins in (visible, open_now) if any(open_now) else (list(OPENED),):
        grids = {
            np.asarray(each.grid.in_3d().affine).tobytes(): each
            for each in origins
            if isinstance(each, Origin)
            and each.grid.shape == shape
            and np.allclose(each.grid.spacing, meta["scale"])
            and np.allclose(each.grid.origin or 0, meta["translate"])
        }
        if len(grids) > 1:
            raise InputError(
                "Several open images could be this layer's. Hide all but the right one."
            )
        if grids:
            return next(iter(grids.values()))
    return None


def _write(path: str, data: Any, meta: dict[str, Any], settings: Settings | None) -> list[str]:
    data = data[0] if meta.get("multiscale") else data
    rgb = bool(meta.get("rgb"))
    shape = tuple(data.shape[: len(data.shape) - rgb])
    origin = meta["metadata"].get(ORIGIN)
    if not isinstance(origin, Origin) or origin.grid.shape != shape:
        origin = _origin_under(shape, meta)
    grid = origin.grid if origin else plain_grid(shape, meta["scale"], meta["units"])
    array = sliceable(data).reshape(*grid.shape, *data.shape[len(shape) :])
    array = np.moveaxis(array, -1, 0) if rgb else array
    like = Scan(None, grid, origin.path if origin else None)
    files.write(path, array, like, settings, inputs=[each.path for each in OPENED if each.path])
    return [path]


@contextmanager
def _refusals_shown() -> Iterator[None]:
    """napari takes a writer's ValueError to mean that there is no writer, and says nothing."""
    try:
        yield
    except InputError as error:
        raise OSError(str(error)) from None


@_refusals_shown()
def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return _write(path, data, meta, meta["metadata"].get(SETTINGS))


@_refusals_shown()
def write_image(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return _write(path, data, meta, None)


def head_sample() -> list[LayerData]:
    scans = zip(samples.head_scans(), ("Head", "Head truth"), strict=True)
    image, truth = (layer_data(scan, name)[0] for scan, name in scans)
    truth[1]["visible"] = False
    image[1]["metadata"][PRESET] = "brain-t1"
    return [truth, image]


def patches_sample() -> list[LayerData]:
    return layer_data(samples.patches_scan(), "Noisy patches")
