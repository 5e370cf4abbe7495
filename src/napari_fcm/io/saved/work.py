"""Work: an image, the history of its segmentation, and where that is saved."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcm.analysis.volumes import ClassVolume
from napari_fcm.core.checks import check_shape
from napari_fcm.core.edits import ERASED, Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Job, finish
from napari_fcm.editing import measures
from napari_fcm.editing.base import Base
from napari_fcm.editing.history import History
from napari_fcm.editing.overlay import as_fixes, laid_over
from napari_fcm.editing.state import State
from napari_fcm.io import files
from napari_fcm.io.figures import Figure, write_figure
from napari_fcm.io.meshes import write_stl
from napari_fcm.io.saved.destination import Destination, destinations, free_destination
from napari_fcm.io.saved.finding import Found
from napari_fcm.io.saved.foreign import LabelFile
from napari_fcm.io.saved.record import Record, relative_path
from napari_fcm.io.saved.reopening import restored
from napari_fcm.io.saved.rows import volume_rows
from napari_fcm.io.saved.saving import Options, save_job
from napari_fcm.io.saved.summary import write_summary
from napari_fcm.io.scan import Scan
from napari_fcm.pipeline.blocks import is_large
from napari_fcm.pipeline.inputs import sliceable


@dataclass(frozen=True)
class Saved:
    to: Destination
    record: Record
    state: State
    size: Any
    renewed: State | None  # as the files have it, if they replaced those that a lazy base reads


class Work:
    """A segmentation that can be corrected and saved. `open_segmentation` gives one.

    Attributes
    ----------
    notes : list of str
        What you should know of how it was opened.
    """

    def __init__(self, scan: Scan, state: State, like: LabelFile | None = None) -> None:
        self._scan, self.history, self.like = scan, History(state), like
        self.grid = scan.grid  # with the voxel size that was entered last
        self.notes: list[str] = []
        self.lacking: tuple[Record, Path] | None = None  # its record, if an input was not found
        # Where it was saved, the latest last. Another tool's labels and a run's have their own
        # places, so that neither replaces the other.
        self._homes: dict[bool, list[Destination]] = {False: [], True: []}
        self._saved: tuple[State, Any] | None = None
        self._stored: Path | None = None  # the saved labels that a lazy base reads
        self._stamps: dict[Path, Any] = {}
        self._depend_on(scan.path if is_large(scan.channels[0]) else None)
        self._depend_on(like.path if like and state.labels.base.is_lazy else None)

    def _depend_on(self, store: Path | None) -> None:
        if store is not None:
            self._stamps[store] = _stamp(store)

    @property
    def scan(self) -> Scan:
        """The image, with the channels of the run that is shown."""
        scan: Scan = self.state.labels.base.image or self._scan
        if (scan.grid.spacing, scan.grid.unit) == self._size:
            return scan
        size = {"voxel_size": self.grid.steps, "unit": self.grid.unit}
        return scan.sized(scan.choices.model_copy(update=size))

    def follow_image(self, scan: Scan) -> None:
        """Take the image as it is now, which a run's labels do not need."""
        self._scan = scan

    @property
    def state(self) -> State:
        return self.history.state

    @property
    def labels(self) -> Any:
        """The labels with your fixes, in the voxel order of `read`. Large ones are a Dask array."""
        return _read_only(self.state.labels.labels())

    @property
    def fixes(self) -> Any:
        """Like `labels`: the label that each voxel was given, -1 if erased, and otherwise 0."""
        labels = self.state.labels
        kind = np.promote_types(labels.dtype, np.int16)
        return _read_only(
            laid_over(self.state.examples.base.labels, labels.fixes, np.asarray, kind)
        )

    @property
    def names(self) -> dict[int, str]:
        """The name of each class, by its label."""
        return {label: self.state.labels.classes.name(label) for label in self.state.labels.listed}

    def fix(self, where: Any, label: int) -> None:
        """Give a label to some voxels. Label 0, or -1 as in `fixes`, erases them.

        `where` is a boolean array like `labels`, or the indices that `similar_region` returns.
        """
        shape = self.state.labels.shape
        if not isinstance(label, int | np.integer) or label < ERASED:
            raise InputError(f"The label must be a whole number from 0, but is {label!r}.")
        if isinstance(where, tuple):
            try:
                chosen = np.ravel_multi_index(where, shape).ravel()
            except TypeError, ValueError:
                raise InputError(
                    f"The voxels to fix are no arrays of indices into shape {shape}."
                ) from None
        elif (where := sliceable(where)).dtype == bool:
            check_shape(where, shape, "array of voxels to fix")
            chosen = Edits.of(where).items()[0]
        else:
            raise InputError(
                f"The voxels to fix must be a boolean array, but its type is {where.dtype}."
            )
        self.history.do(
            self.state.edited("labels", self.state.labels.fixed(chosen, as_fixes(label)))
        )

    def undo(self) -> None:
        """Take back the last fix."""
        self.history.undo()

    def redo(self) -> None:
        """Bring back what `undo` took."""
        self.history.redo()

    def volumes(self) -> list[ClassVolume]:
        """The size of each class, time point by time point."""
        labels, grid = self.state.labels, self.scan.grid
        sums = finish(measures.tallies(labels, self.scan.channels[0], grid.time_axes))
        rows = volume_rows(labels, sums, grid, weighted=len(finish(labels.base.memberships())) > 0)
        return [ClassVolume(**{k: v for k, v in row.items() if k != "frame"}) for row in rows]

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Save into a folder, and return the settings file, which opens this work again.

        Saving again replaces these files. Anyone else's work stays, and this gets another name.
        """
        self.settle(saved := finish(self.saving(Path(folder), Options())))
        return saved.to.record_path

    def save_surface(
        self, path: str | os.PathLike[str], classes: int | Sequence[int], frame: int = 0
    ) -> None:
        """Write the smooth surface around some classes as STL, in the scanner's RAS and in mm."""
        if (labels := self.state.labels).base.is_lazy:
            raise InputError("This image is too large for a surface. Open a coarser level.")
        shape, grid = np.isin(labels.labels(), classes), self.scan.grid
        write_stl(
            Path(path),
            np.moveaxis(shape, grid.time_axes[0], 0)[frame] if grid.time_axes else shape,
            grid,
        )

    def save_figure(
        self,
        path: str | os.PathLike[str],
        *,
        at: Sequence[int] | None = None,
        montage: int | None = None,
        classes: Sequence[int] | None = None,
        limits: tuple[float, float] | None = None,
        outlines: bool = False,
    ) -> None:
        """Write a PNG, TIFF or PDF of the labels over the image, 178 mm wide at 300 dpi.

        It shows the planes through the index `at`, by default the labels' middle; or twelve slices
        across the axis `montage`. `classes` are those to draw, and `limits` are black and white.
        """
        figure = Figure.of(self.scan, self.labels, self.state.labels.classes, at, classes, limits)
        shift = len(self.grid.time_axes)
        sheet = figure.drawn(None if montage is None else montage - shift, outlines=outlines)
        write_figure(Path(path), sheet, list(filter(None, [self.scan.path])))

    @property
    def home(self) -> Destination | None:
        """Where this work came from or went to."""
        return next(reversed(self._homes[self.state.labels.base.imported is not None]), None)

    @property
    def whereabouts(self) -> dict[str, Any]:
        """For a recovery copy: what opens the work as it was before the unsaved changes."""
        base, home = self.state.labels.base, self.home
        if home and self._saved:
            is_base = base is self._saved[0].labels.base
            return {
                "opened": str(home.record_path),
                "is_base": is_base,
                "labels": home.known_labels,
            }
        if base.imported and self.like and self.like.path:
            return {"opened": str(self.like.path), "is_base": True, "labels": None}
        return {}

    @property
    def _size(self) -> Any:
        return self.grid.spacing, self.grid.unit

    @property
    def unsaved(self) -> bool:
        return self._saved != (self.state, self._size)

    def settle_at(self, home: Destination, labels: Path) -> None:
        """Note that the work is as its files at `home` have it."""
        base = self.state.labels.base
        self._homes[base.imported is not None].append(home)
        self._saved, self._stored = (self.state, self._size), labels if base.is_lazy else None
        self._depend_on(self._stored)

    def amend(self, state: State) -> None:
        """A change that is not the user's. It is no undo step, and leaves saved work saved."""
        if not self.unsaved:
            self._saved = state, self._size
        self.history.amend(state)

    def _destination(self, base: Base, folder: Path, name: str) -> Destination:
        homes, path = reversed(self._homes[base.imported is not None]), self.scan.path
        home = next((each for each in homes if each.folder.resolve() == folder.resolve()), None)
        if home and not home.edited_elsewhere():
            return home
        if base.imported is None and path is not None:
            return free_destination(destinations([path], folder)[0], path)
        name = files.stem_of(Path(base.imported)).removesuffix("_labels") if base.imported else name
        return free_destination(
            Destination(folder, re.sub(r"[^\w\-.+ ]", "_", name) or "image"), None
        )

    def _lacking_inputs(self, scan: Scan, to: Destination) -> dict[str, Any]:
        """The fields of a record that name files which were not found, until another run."""
        if self.lacking is None or scan.channels is not self._scan.channels:
            return {}
        record, folder = self.lacking
        sources = [
            each.model_copy(update={"path": relative_path(folder / each.path, to.folder)})
            for each in filter(None, [record.input, *record.extra_channels])
        ]
        about = {name: getattr(record, name) for name in ("name", "image_sha256", "image_changed")}
        return about | {"input": next(iter(sources), None), "extra_channels": tuple(sources[1:])}

    def _check_stores(self, base: Base) -> None:
        """Zarr reads what is missing as zeros."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp and (path != self._stored or base.stored_memberships):
                raise InputError(
                    f"{path} was moved or replaced while this work was reading it, so nothing was "
                    "saved. Put it back, and save again."
                )

    def saving(self, folder: Path, options: Options, name: str = "image") -> Job[Saved]:
        """A job that saves the work as it is now, on any thread. Give its end to `settle`."""
        scan, state, size = self.scan, self.state, self._size
        base = state.labels.base
        resized = size != self._saved[1] if self._saved else scan.choices.voxel_size is not None

        def job() -> Job[Saved]:
            if folder.is_file():
                raise InputError(f"{folder} is a file. Give a folder to save in.")
            self._check_stores(base)
            to = self._destination(base, folder.absolute(), name)
            earlier = to.record()
            to.accept_labels()
            about = self._lacking_inputs(scan, to) | ({"name": earlier.name} if earlier else {})
            if resized or (earlier and earlier.is_users):
                about["hand_made"] = True
            had_dicom = bool(earlier and scan.path and f"{to.stem}_seg.dcm" in earlier.files)
            asked = replace(options, dicom_seg=options.dicom_seg or had_dicom)
            record = yield from save_job(
                scan, state, to, asked, self.like if base.imported else None, **about
            )
            write_summary(to.folder, mended=record.name)
            renewed, labels = None, to.folder / str(record.labels)
            if self._stored and self._stored.resolve() == labels.resolve():
                renewed = yield from restored(
                    record, to.folder, Found(scan, files.read(labels)), edited=False
                )
            return Saved(to, record, state, size, renewed)

        return job()

    def settle(self, saved: Saved) -> None:
        state, now = saved.state, self.state
        if (renewed := saved.renewed) is not None:
            # The files that the history read are replaced, so it starts anew from these.
            if now.labels.base is state.labels.base:
                mask = (
                    replace(now.mask, base=renewed.mask.base)
                    if now.mask and renewed.mask
                    else now.mask
                )
                now = replace(now, labels=replace(now.labels, base=renewed.labels.base), mask=mask)
            state, self.history = now if self.state is state else state, History(now)
            self._depend_on(self._stored)
        self._homes[state.labels.base.imported is not None].append(saved.to)
        self._saved = state, saved.size


def _stamp(path: Path) -> Any:
    """What changes when a file or folder is moved or written anew."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _read_only(array: Any) -> Any:
    """Writing into a copy would change nothing, so it is refused."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return sliceable(array)
