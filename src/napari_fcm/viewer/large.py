"""A lazy layer that is too large for memory: labels in a Zarr store that can be painted."""

import itertools
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import tally
from napari_fcm.batch.blocks import blocks_job, ready_for_blocks
from napari_fcm.core.errors import InputError
from napari_fcm.core.threads import chunks
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.io import files
from napari_fcm.io.grid import Grid
from napari_fcm.io.record import Record
from napari_fcm.io.saving import Destination, saving
from napari_fcm.io.work import Work
from napari_fcm.pipeline.corrections import ERASED
from napari_fcm.pipeline.segmenter import Segmenter
from napari_fcm.viewer.recovery import state_folder

_SLAB_VOXELS = 1 << 25


class LargeRun:
    """The automatic labels are kept beside the painted ones. What differs is a fix."""

    def __init__(self, work: Work, earlier: "LargeRun | None") -> None:
        if work.examples is not None or work.passes[-1].only:
            raise InputError(
                "This image is too large for examples or single slices. Segment the volume, or "
                "choose a coarser level."
            )
        state_folder().mkdir(parents=True, exist_ok=True)
        self.work, self._earlier = work, earlier
        self._scratch = TemporaryDirectory(prefix="large-", dir=state_folder())
        self.folder = Path(self._scratch.name)
        self.painted: Path | None = None
        self.segmenter: Segmenter
        self.notes: tuple[str, ...] = ()

    def _open(self, path: Path) -> Any:
        return files.read(path).channels

    @property
    def memberships(self) -> Any:
        return self._open(self.folder / "memberships.zarr")

    @property
    def labels(self) -> Any:
        from napari_fcm.io.omezarr import open_for_writing

        assert self.painted is not None
        return open_for_writing(self.painted)

    def fixes(self) -> Any:
        import dask.array as da

        painted = da.from_zarr(self.labels)
        automatic = self._open(self.folder / "labels.zarr")[0]
        before = 0 if self._earlier is None else self._earlier.fixes()
        return da.where(
            painted != automatic, da.where(painted > 0, painted.astype(np.int16), ERASED), before
        )

    def job(self, saved: Any | None = None) -> Job["LargeRun"]:
        """Segment, keeping what was painted before. `saved` labels count as painted."""
        from napari_fcm.io.omezarr import open_for_writing

        work, grid = self.work, self.work.source.grid
        if any(grid.time_axes):
            raise InputError("In an image this large, time must be the first axis.")
        plain = Grid(grid.axes, grid.shape, grid.spacing, grid.unit)
        inputs = yield from ready_for_blocks(work.passes[-1].framed(work.inputs()), work.settings)
        self.notes = inputs.notes
        paths = (self.folder / "labels.zarr", self.folder / "memberships.zarr")
        fixes = self._earlier and self._earlier.fixes()
        self.segmenter, _ = yield from blocks_job(inputs, plain, work.settings, paths, fixes=fixes)
        yield Progress("Preparing the labels for painting")
        # Not in the scratch folder, so that painting survives a crash.
        self.painted = Path(mkdtemp(prefix="painted-", dir=state_folder())) / "labels.ome.zarr"
        shutil.copytree(paths[0], self.painted)
        if saved is not None:
            target = open_for_writing(self.painted)
            saved.rechunk(target.chunks).store(target, lock=False, scheduler="threads")
        if self._earlier:
            shutil.rmtree(self._earlier.folder / "memberships.zarr")
        return self

    def save(self, to: Destination, **about: Any) -> Record:
        import dask.array as da

        work, labels, fixes = self.work, da.from_zarr(self.labels), self.fixes()
        memberships = da.stack(
            [
                da.where(fixes != 0, (fixes == label).astype(np.float32), row)
                for label, row in enumerate(self.memberships, 1)
            ]
        )
        inputs = work.source.inputs()
        arrays = labels, memberships, inputs.channels[0], fixes
        sums = [_tally([inputs.view(each, frame) for each in arrays]) for frame in inputs.frames()]
        if np.sum(sums, axis=0)[4].any():
            about["hand_made"] = True
        with saving(work, to, ".ome.zarr") as paths:
            assert paths.memberships is not None
            files.write_in_place(paths.labels, labels, work.source.grid, work.settings)
            files.write_in_place(paths.memberships, memberships, work.source.grid)
            return paths.describe(self.segmenter, labels, sums, self.notes, **about)


def _tally(arrays: list[Any]) -> Array:
    """The tally of one lazy frame, read in whole chunks."""
    import dask.array as da

    from napari_fcm.io.omezarr import CHUNK

    depth, height, width = arrays[0].shape
    rows = CHUNK * max(1, _SLAB_VOXELS // (CHUNK**2 * width))
    total = np.zeros(1)
    for box in itertools.product(chunks(depth, CHUNK), chunks(height, rows)):
        total = total + tally(*da.compute(*(each[..., *box, :] for each in arrays)))
    return total
