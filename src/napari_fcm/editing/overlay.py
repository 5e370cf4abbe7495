"""Edits laid over an array: in a copy if that is in memory, and on reading if it is lazy."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from napari_fcm.core.edits import ERASED, Edits, flat_indices
from napari_fcm.core.tiling import Block, Box, by_box
from napari_fcm.core.types import Array
from napari_fcm.editing.chunks import Chunks
from napari_fcm.pipeline.inputs import sliceable

_MARGIN = 96  # voxels around a write, where a brush is likely to write next
Meaning = Callable[[Array], Array]  # from marks to the values that they stand for


def readable(array: Any) -> Array | Chunks:
    return array if isinstance(array, np.ndarray | Chunks) else Chunks(array)


def take(array: Any, where: Array) -> Array:
    """The values at flat indices."""
    if isinstance(array, np.ndarray):
        return np.asarray(array[np.unravel_index(where, array.shape)])
    if not len(where):
        return np.empty(0, np.uint8)
    return (array if isinstance(array, Overlay) else readable(array)).take(where)


class Overlay:
    """A lazy array under some edits. Writing labels into it changes only its own `edits`."""

    def __init__(self, base: Any, edits: Edits, meaning: Meaning, dtype: Any) -> None:
        self._base, self._edits, self._meaning, self.dtype = base, edits, meaning, np.dtype(dtype)
        lazy = base.lazy if isinstance(base, Chunks) else base
        self._lazy, self.shape, self.chunks = lazy, tuple(lazy.shape), lazy.chunks
        # A box that is being written to, as it was and as it is. Reading `edits` takes it in.
        self._window: tuple[Box, Array, Array] | None = None
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    @property
    def edits(self) -> Edits:
        if self._window is not None:
            (box, before, after), self._window = self._window, None
            changed = after != before
            self._edits = self._edits.changed(
                flat_indices(changed, box, self.shape), as_fixes(after[changed])
            )
        return self._edits

    @edits.setter
    def edits(self, edits: Edits) -> None:
        self._edits, self._window = edits, None

    @cached_property
    def _first_plane(self) -> Any:
        """Left lazy, since napari asks for it at each dab only to learn its type."""
        return by_box(
            sliceable(self._lazy), lambda block, box: self._laid(block, box, self.edits), self.dtype
        )[0]

    @cached_property
    def _chunks(self) -> Chunks:
        return self._base if isinstance(self._base, Chunks) else Chunks(self._base)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.as_dask(), dtype)

    def __deepcopy__(self, memo: Any) -> Overlay:
        return Overlay(self._base, self._edits, self._meaning, self.dtype)

    def reshape(self, shape: tuple[int, ...]) -> Overlay:
        base = self._base if shape == self.shape else sliceable(self._lazy).reshape(shape)
        return Overlay(base, self.edits, self._meaning, self.dtype)

    def _laid(self, values: Array, box: Box, edits: Edits) -> Array:
        values, (index, marks) = values.astype(self.dtype), edits.within(box, self.shape)
        values[index] = self._meaning(marks)
        return values

    def as_dask(self) -> Any:
        return by_box(sliceable(self._lazy), partial(self._laid, edits=self.edits), self.dtype)

    def _boxed(self, key: Any) -> tuple[Box, tuple[Any, ...]]:
        """The box that an index reaches into, and the index within that."""
        if isinstance(key, np.ndarray) and key.dtype == bool:
            key = np.nonzero(key)
        key = key if isinstance(key, tuple) else (key,)
        gap = next((i for i, at in enumerate(key) if at is Ellipsis), len(key))
        given = [*key[:gap], *key[gap + 1 :]]
        given[gap:gap] = [slice(None)] * (self.ndim - len(given))
        box, within = [], []
        for at, size in zip(given, self.shape, strict=True):
            used = np.arange(size)[at]
            low, high = (int(used.min()), int(used.max()) + 1) if used.size else (0, 0)
            box.append(slice(low, high))
            within.append(slice(None, None, at.step) if isinstance(at, slice) else used - low)
        return tuple(box), tuple(within)

    def _in_window(self, key: Any) -> Box | None:
        """A plain box as an index into the window, if it lies there."""
        if self._window is None or not isinstance(key, tuple) or len(key) != self.ndim:
            return None
        inner = []
        for at, wide in zip(key, self._window[0], strict=True):
            if not isinstance(at, slice) or at.step or at.start is None or at.stop is None:
                return None
            if not wide.start <= at.start <= at.stop <= wide.stop:
                return None
            inner.append(slice(at.start - wide.start, at.stop - wide.start))
        return tuple(inner)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int) and key == 0 and self.ndim > 2:
            return self._first_plane
        if (inner := self._in_window(key)) and self._window:
            return self._window[2][inner].copy()
        box, within = self._boxed(key)
        return self._laid(self._chunks.read(box), box, self.edits)[within]

    def __setitem__(self, key: Any, labels: Any) -> None:
        if (inner := self._in_window(key)) and self._window:
            self._window[2][inner] = labels
            return
        box, within = self._boxed(key)
        margins = [_MARGIN * (at.stop - at.start > 1) for at in box]
        block = Block.around(box, margins)
        wide = tuple(
            slice(at.start, min(at.stop, n))
            for at, n in zip(block.with_halo, self.shape, strict=True)
        )
        before = self._laid(self._chunks.read(wide), wide, self.edits)
        after = before.copy()
        after[block.within][within] = labels
        self._window = wide, before, after

    def take(self, where: Array) -> Array:
        return values_at(self._chunks, self.edits, self._meaning, where)


def as_fixes(labels: Any) -> Array:
    """The fixes that give these labels."""
    labels = np.asarray(labels, np.int64)
    return np.where(labels > 0, labels, ERASED)


def values_at(base: Any, edits: Edits, meaning: Meaning, where: Array) -> Array:
    marks = edits.at(where)
    marked = marks != 0
    plain, meant = take(base, where[~marked]), meaning(marks[marked])
    values = np.empty(len(where), np.result_type(plain, meant))
    values[~marked], values[marked] = plain, meant
    return values


def laid_over(base: Any, edits: Edits, meaning: Meaning, dtype: Any) -> Any:
    """An array of its own, which can be written to."""
    if not isinstance(base, np.ndarray):
        return Overlay(base, edits, meaning, dtype)
    values, (where, marks) = base.astype(dtype, order="C"), edits.items()
    values.reshape(-1)[where] = meaning(marks)
    return values


def patched(array: Any, where: Array, values: Array) -> Any:
    """An array with other values at some flat indices, lazy if it was."""
    if not len(where):
        return array
    ranks = Edits().changed(where, np.arange(len(where)) + 1)
    dtype = np.result_type(array.dtype, values.dtype)
    return sliceable(laid_over(array, ranks, lambda rank: values[rank - 1], dtype))
