"""Work on one scan: everything that its result follows from."""

import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import class_volumes, tally
from napari_fcm.core.checks import check_shape
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job
from napari_fcm.io.record import Layout
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.passes import Pass, run_passes
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.structures import has_sides, structure_volumes

MARKS = ("mask", "examples", "fixes", "draft_mask", "draft_examples")


@dataclass(frozen=True, eq=False)
class Work:
    """Everything that a result follows from. Arrays have the scan's shown shape."""

    scan: Scan  # with only the channels that `layout` chooses
    passes: tuple[Pass, ...]
    extra_channels: tuple[Scan, ...] = ()
    layout: Layout = field(default_factory=Layout)
    mask: Any | None = None
    examples: Array | None = None
    fixes: Array | None = None
    # Painted since the last run, and so kept without being part of the result.
    draft_mask: Array | None = None
    draft_examples: Array | None = None

    @property
    def settings(self) -> Settings:
        return self.passes[-1].settings

    @property
    def source(self) -> Scan:
        """The scan with its extra channels and the chosen voxel size."""
        scan, layout = self.scan, self.layout
        if layout.voxel_size is not None:
            scan = replace(scan, grid=scan.grid.sized(list(layout.voxel_size), layout.unit))
        return scan.with_channels(self.extra_channels)

    @property
    def marks(self) -> dict[str, Any]:
        """The mask, examples and fixes that are in memory."""
        return {
            name: array for name in MARKS if isinstance(array := getattr(self, name), np.ndarray)
        }

    def inputs(self) -> Inputs:
        return self.source.inputs(self.mask)

    def automatic(self) -> Job[Result]:
        """The result without the fixes."""
        return run_passes(self.inputs(), self.passes, self.examples)

    def volumes(self, sums: Sequence[Array]) -> list[dict[str, Any]]:
        """Table rows, given a tally for each time point."""
        grid = self.source.grid
        return [
            ({"frame": frame} if len(sums) > 1 else {}) | asdict(row)
            for frame, each in enumerate(sums)
            for row in class_volumes(each, self.settings, grid.voxel_size, grid.unit)
        ]

    def structure_volumes(self, result: Result, structures: Array | None) -> list[dict[str, Any]]:
        """Table rows for each time point; none without the atlas."""
        if structures is None:
            return []
        inputs, grid, sided = self.source.inputs(), self.source.grid, has_sides(result.inputs)
        return [
            ({"frame": frame[0]} if frame else {}) | asdict(row)
            for frame in inputs.frames()
            for row in structure_volumes(
                inputs.view(structures, frame), inputs.view(result.labels, frame),
                grid.voxel_size, grid.unit, sided=sided,
            )
        ]  # fmt: skip

    def tallies(self, labels: Array, memberships: Array) -> list[Array]:
        inputs = self.source.inputs()
        arrays = (labels, memberships, np.asarray(inputs.channels[0]), self.fixes)
        return [
            tally(*(None if array is None else inputs.view(array, frame) for array in arrays))  # type: ignore[arg-type]
            for frame in inputs.frames()
        ]


def chosen_channels(scan: Scan, layout: Layout) -> Scan:
    if layout.channels is None:
        return scan
    if not all(0 <= channel < len(scan.channels) for channel in layout.channels):
        raise InputError(
            f"The settings choose channels that the image lacks: it has {len(scan.channels)}."
        )
    return replace(scan, channels=scan.channels[list(layout.channels)], rgb=False, coarser=())


def same_marks(first: Any | None, second: Any | None) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first is second or np.array_equal(first, second)
    # Dask names an array after how it was made.
    kinds = {(type(each), getattr(each, "name", None)) for each in (first, second)}
    return len(kinds) == 1


def load_marks(path: Path, shape: tuple[int, ...]) -> dict[str, Any]:
    try:
        with np.load(path) as archive:
            marks = {name: archive[name] for name in MARKS if name in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the mask, examples and fixes in {path}: {error}") from None
    for name, array in marks.items():
        check_shape(array, shape, f"saved {name}")
    return marks
