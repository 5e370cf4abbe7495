"""Our own steps, kept in line with a Labels layer's undo history.

napari announces no undo, and its public API can neither tell which step was undone nor record a
step that changes no voxel. This is the one module that uses the layer's private parts.
"""

from typing import Any, Generic, TypeVar

import numpy as np
from napari.layers.labels._labels_utils import interpolate_coordinates
from napari.layers.labels.labels import _MaskedPaintAtom

from napari_fcm.core.types import Array

Step = TypeVar("Step")


class History(Generic[Step]):
    """Pairs each of our steps with an atom of one undo item, which undo and redo keep intact."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._stack = layer, layer._undo_history
        self._done: list[tuple[Any, Step]] = []
        self._undone: list[tuple[Any, Step]] = []

    @property
    def in_stroke(self) -> bool:
        """Whether a stroke is under way, whose voxels are in no undo item yet."""
        staged, stack = self._layer._staged_history, self._layer._undo_history
        return bool(self._layer._block_history) and not (stack and stack[-1] is staged)

    @property
    def steps(self) -> list[Step]:
        return [step for _, step in (*self._done, *self._undone)]

    def travel(self) -> list[tuple[Step, bool]]:
        """The steps undone (False) and redone (True) since the last call, in order."""
        if self._stack is not self._layer._undo_history:  # napari has cleared its history
            self._stack = self._layer._undo_history
            self._done = []
            self._undone = []
        applied = {id(item[end]) for item in self._stack for end in (0, -1)}
        moves = []
        while self._done and id(self._done[-1][0]) not in applied:
            self._undone.append(self._done.pop())
            moves.append((self._undone[-1][1], False))
        while self._undone and id(self._undone[-1][0]) in applied:
            self._done.append(self._undone.pop())
            moves.append((self._done[-1][1], True))
        # The oldest steps fall off napari's stack, and a new edit ends all redoing.
        self._done = [entry for entry in self._done if id(entry[0]) in applied]
        if not self._layer._redo_history:
            self._undone = []
        return moves

    @property
    def has_unclaimed_edit(self) -> bool:
        """Whether the newest undo item is a user's edit that no step stands for."""
        if not self._stack:
            return False
        return not self._done or all(
            self._done[-1][0] is not self._stack[-1][end] for end in (0, -1)
        )

    def finish_edit(self, item: list[Any]) -> None:
        """Outside a stroke napari announces an edit before writing it. Twice is harmless."""
        for atom in () if self._layer._block_history else item:
            if isinstance(atom, _MaskedPaintAtom):
                self._layer._replay_masked_atom(atom, undoing=False)
            else:
                self._layer.data[atom[0]] = atom[2]

    def claim(self, step: Step) -> None:
        self._done.append((self._stack[-1][0], step))

    def record(self, step: Step, where: Any, before: Array, after: Array) -> None:
        """Change the layer's voxels as one undo item, even if they all stay the same."""
        atom = (where, before, after)
        self._layer.data[where] = after
        self._done.append((atom, step))
        self._layer._save_history(atom)
        self._layer.refresh()

    def ensure_stroke_counts(self) -> None:
        """Make the stroke that is starting an undo item, even if it only confirms labels."""
        nowhere = (np.empty(0, np.intp),) * self._layer.ndim
        self._layer._redo_history.clear()
        self._layer._staged_history.append((nowhere, self._layer.data[nowhere], 0))


def under_brush(layer: Any, path: list[Array]) -> Array:
    """The flat indices that napari's brush covers along a path in data coordinates."""
    shape, axes = layer._get_shape_and_dims_to_paint()
    covered = [np.empty(0, np.intp)]
    for start, end in zip([path[0], *path], path, strict=False):
        for point in interpolate_coordinates(start, end, layer.brush_size):
            index: list[Any] = np.round(point).astype(int).tolist()
            if (brush := layer._get_brush_mask_and_bbox(index, axes, shape)) is not None:
                for axis, along, low in zip(axes, np.nonzero(brush[0]), brush[1], strict=True):
                    index[axis] = along + low
                covered.append(np.ravel_multi_index(index, layer.data.shape, mode="clip"))
    return np.unique(np.concatenate(covered))
