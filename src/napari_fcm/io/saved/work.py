"""Work: an image, the history of its segmentation, and where that is saved."""

import os
import re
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
from napari_fcm.io.saved import reopening
from napari_fcm.io.saved.destination import Destination, destinations, free_destination
from napari_fcm.io.saved.foreign import LabelFile
from napari_fcm.io.saved.record import Record, relative_path
from napari_fcm.io.saved.rows import volume_rows
from napari_fcm.io.saved.saving import Options, save_job
from napari_fcm.io.saved.summary import write_summary
from napari_fcm.io.scan import Scan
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
        self.imageless: tuple[Record, Path] | None = None  # if it was opened without its image
        # Another tool's labels and a run's are saved apart, so that neither replaces the other.
        self._homes: dict[bool, Destination] = {}
        self._saved: tuple[State, Any] | None = None
        self._stored: Base | None = None  # a lazy base that reads the files of a home

    @property
    def scan(self) -> Scan:
        """The image, with the channels of the run that is shown."""
        scan: Scan = self.state.labels.base.image or self._scan
        if (scan.grid.spacing, scan.grid.unit) == self._size:
            return scan
        size = {"voxel_size": self.grid.steps, "unit": self.grid.unit}
        return scan.sized(scan.choices.model_copy(update=size))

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
        """Give a label to some voxels. Label 0 erases them.

        `where` is a boolean array like `labels`, or the indices that `similar_region` returns.
        """
        shape = self.state.labels.shape
        if not isinstance(label, int | np.integer) or label < ERASED:
            raise InputError(f"The label must be a whole number from 0, but is {label!r}.")
        if isinstance(where, tuple):
            chosen = np.ravel_multi_index(where, shape).ravel()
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

    @property
    def home(self) -> Destination | None:
        """Where this work came from or went to."""
        return self._homes.get(self.state.labels.base.imported is not None)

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

    def settle_at(self, home: Destination) -> None:
        """Note that the work is as its files at `home` have it."""
        base = self.state.labels.base
        self._homes[base.imported is not None] = home
        self._saved, self._stored = (self.state, self._size), base if base.is_lazy else None

    def _destination(self, base: Base, folder: Path, name: str) -> Destination:
        home, path = self._homes.get(base.imported is not None), self.scan.path
        if home and home.folder.resolve() == folder.resolve() and not home.edited_elsewhere():
            return home
        if base.imported is None and path is not None:
            return free_destination(destinations([path], folder)[0], path)
        name = files.stem_of(Path(base.imported)).removesuffix("_labels") if base.imported else name
        return free_destination(
            Destination(folder, re.sub(r"[^\w\-.+ ]", "_", name) or "image"), None
        )

    def _lost_image(self, to: Destination) -> dict[str, Any]:
        """The fields of a record that name an image which was not found."""
        if self.imageless is None:
            return {}
        record, folder = self.imageless
        about: dict[str, Any] = {"name": record.name, "image_sha256": record.image_sha256}
        if record.input:
            path = relative_path(folder / record.input.path, to.folder)
            about["input"] = record.input.model_copy(update={"path": path})
        return about

    def saving(self, folder: Path, options: Options, name: str = "image") -> Job[Saved]:
        """A job that saves the work as it is now, on any thread. Give its end to `settle`."""
        scan, state, size = self.scan, self.state, self._size
        base = state.labels.base
        resized = size != self._saved[1] if self._saved else scan.choices.voxel_size is not None

        def job() -> Job[Saved]:
            to = self._destination(base, folder.absolute(), name)
            earlier = to.record()
            to.accept_labels()
            about = self._lost_image(to) | ({"name": earlier.name} if earlier else {})
            if resized or (earlier and earlier.is_users):
                about["hand_made"] = True
            record = yield from save_job(
                scan, state, to, options, self.like if base.imported else None, **about
            )
            write_summary(to.folder, mended=record.name)
            renewed = None
            if self._stored and to in self._homes.values():
                stored = files.read(to.folder / str(record.labels))
                renewed = yield from reopening.restored(
                    record, to.folder, scan, stored, edited=False
                )
            return Saved(to, record, state, size, renewed)

        return job()

    def settle(self, saved: Saved) -> None:
        state, now = saved.state, self.state
        if (renewed := saved.renewed) is not None:
            # The files that the history read are replaced, so it starts anew from these.
            if now.labels.base is state.labels.base:
                mask = now.mask and renewed.mask and replace(now.mask, base=renewed.mask.base)
                now = replace(now, labels=replace(now.labels, base=renewed.labels.base), mask=mask)
            state = now if self.state is state else state
            self.history, self._stored = History(now), now.labels.base
        self._homes[state.labels.base.imported is not None] = saved.to
        self._saved = state, saved.size


def _read_only(array: Any) -> Any:
    """Writing into a copy would change nothing, so it is refused."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return sliceable(array)
