"""The thread pool that runs the kernels.

Numba's `parallel=True` is ruled out: napari runs such kernels itself, and two threads inside them
abort the process under the workqueue threading layer.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numba import config

from napari_fcm.core.types import Array

PIECE = 1 << 16  # voxels whose temporary arrays stay in the cache
_NAME = "napari-fcm-kernel"


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed on the process, because a forked child inherits a pool without its threads.
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS, thread_name_prefix=_NAME)


def parallel_map[Item, Out](work: Callable[[Item], Out], items: Sequence[Item]) -> list[Out]:
    """Apply `work` on all cores. Results keep their order, so sums of them are repeatable."""
    # A worker that waited for the pool could be waiting for itself.
    if len(items) <= 1 or threading.current_thread().name.startswith(_NAME):
        return [work(item) for item in items]
    return list(_pool(os.getpid()).map(work, items))


def voxel_by_voxel(function: Callable[..., Array], *packed: Array) -> Array:
    """Apply a function of packed rows in pieces, whose temporary arrays stay in the cache."""
    parts = chunks(packed[0].shape[1], PIECE)
    first = function(*(rows[:, parts[0]] for rows in packed))
    out = np.empty((len(first), packed[0].shape[1]), first.dtype)
    out[:, parts[0]] = first

    def work(part: slice) -> None:
        out[:, part] = function(*(rows[:, part] for rows in packed))

    parallel_map(work, parts[1:])
    return out


def chunks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` at places that do not depend on the number of threads."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
