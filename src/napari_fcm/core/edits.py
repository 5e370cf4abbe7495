"""Sparse marks on an array of any size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from napari_fcm.core.tiling import Box, boxes_of
from napari_fcm.core.types import Array

ERASED = -1  # as a fix: the voxel has no label
NOWHERE = np.empty(0, np.int64)
_BUCKET = 1 << 16  # voxels; a change copies the marks of each bucket that it touches
_EMPTY = NOWHERE, NOWHERE


def _by_bucket(where: Array) -> Iterator[tuple[int, slice]]:
    """Cut sorted indices where their bucket changes."""
    numbers = where // _BUCKET
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(where)], strict=False):
        yield int(numbers[start]), slice(start, stop)


def _looked_up(bucket: tuple[Array, Array], where: Array) -> Array:
    known, values = bucket
    if not len(known):
        return np.zeros(len(where), np.int64)
    places = np.minimum(np.searchsorted(known, where), len(known) - 1)
    return np.asarray(values[places] * (known[places] == where))


def _joined(buckets: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    where, values = zip(_EMPTY, *buckets, strict=True)
    return np.concatenate(where), np.concatenate(values)


def united(*indices: Array) -> Array:
    """As `numpy.union1d`, whose hashing is far slower on indices that are nearly in order."""
    ordered = np.sort(np.concatenate([NOWHERE, *indices]), kind="stable")
    return np.asarray(ordered[np.diff(ordered, prepend=-1) != 0])


def flat_indices(chosen: Array, box: Box, shape: Sequence[int]) -> Array:
    """Where in an array of `shape` the non-zero voxels of one of its boxes lie."""
    index = [axis + (at.start or 0) for axis, at in zip(np.nonzero(chosen), box, strict=True)]
    return np.asarray(np.ravel_multi_index(index, shape))


class Edits:
    """Whole numbers at some voxels, by flat index, and 0 elsewhere.

    It never changes. A changed copy shares all that stayed, so it costs what the change does.
    """

    def __init__(self, buckets: Mapping[int, tuple[Array, Array]] | None = None) -> None:
        self._buckets = buckets or {}

    @classmethod
    def of(cls, array: Any) -> Edits:
        edits = cls()
        for box in boxes_of(array):
            marks = np.asarray(array[box])
            marked = marks != 0
            edits = edits.changed(flat_indices(marked, box, array.shape), marks[marked])
        return edits

    def __len__(self) -> int:
        return sum(len(where) for where, _ in self._buckets.values())

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def items(self) -> tuple[Array, Array]:
        """The marked voxels in order, and their marks."""
        return _joined([self._buckets[number] for number in sorted(self._buckets)])

    def values(self) -> list[int]:
        return list(np.unique(self.items()[1]).tolist())

    def changed(self, where: Array, values: Any) -> Edits:
        """With other marks at some voxels. A mark of 0 removes what was there."""
        where, values = np.asarray(where, np.int64), np.asarray(values, np.int64)
        order = np.argsort(where, kind="stable")
        where, values = where[order], np.broadcast_to(values, where.shape)[order]
        buckets = dict(self._buckets)
        for number, span in _by_bucket(where):
            both, marks = _joined([(where[span], values[span]), buckets.pop(number, _EMPTY)])
            both, first = np.unique(both, return_index=True)
            if (kept := marks[first] != 0).any():
                buckets[number] = both[kept], marks[first][kept]
        return Edits(buckets)

    def mapped(self, function: Callable[[Array], Array]) -> Edits:
        where, values = self.items()
        return Edits().changed(where, function(values))

    def at(self, where: Array) -> Array:
        order = np.argsort(where, kind="stable")
        ordered, found = where[order], np.zeros(len(where), np.int64)
        for number, span in _by_bucket(ordered):
            found[order[span]] = _looked_up(self._buckets.get(number, _EMPTY), ordered[span])
        return found

    def within(self, box: Box, shape: Sequence[int]) -> tuple[tuple[Array, ...], Array]:
        """The marks in a box of an array of `shape`, and their index within that box."""
        low, high = np.array([at.indices(n)[:2] for at, n in zip(box, shape, strict=True)]).T
        ends = np.ravel_multi_index(tuple(np.array([low, high - 1]).T), shape, mode="clip")
        first, last = ends // _BUCKET
        where, values = _joined([each for n, each in self._buckets.items() if first <= n <= last])
        index = np.array(np.unravel_index(where, shape)) - low[:, None]
        inside = ((index >= 0) & (index < (high - low)[:, None])).all(axis=0)
        return tuple(index[:, inside]), values[inside]

    def differences(self, other: Edits) -> Array:
        """The voxels whose marks are not the other's, in order."""
        found = [NOWHERE]
        for number in sorted({*self._buckets, *other._buckets}):
            ours, theirs = (each._buckets.get(number, _EMPTY) for each in (self, other))
            if ours is not theirs:
                where = united(ours[0], theirs[0])
                found.append(where[_looked_up(ours, where) != _looked_up(theirs, where)])
        return np.concatenate(found)

    def dense(self, shape: Sequence[int], box: Box | None = None) -> Array:
        """As an array of `shape`, or as one box of that."""
        box = box or (slice(None),) * len(shape)
        index, values = self.within(box, shape)
        kind = np.result_type(np.int16, np.min_scalar_type(-values.max(initial=0) - 1))
        array = np.zeros(np.broadcast_to(0, shape)[box].shape, kind)
        array[index] = values
        return array


NO_EDITS = Edits()
