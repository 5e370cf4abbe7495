"""The thread pool that runs the kernels.

Numba's `parallel=True` is ruled out: napari runs such kernels itself, and two threads inside them
abort the process under the workqueue threading layer.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from numba import config

from napari_fcm.core.types import Out

Item = TypeVar("Item")
_NAME = "napari-fcm-kernel"


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed on the process, because a forked child inherits a pool without its threads.
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS, thread_name_prefix=_NAME)


def parallel_map(work: Callable[[Item], Out], items: Sequence[Item]) -> list[Out]:
    """Apply `work` on all cores. Results keep their order, so sums of them are repeatable."""
    # A worker that waited for the pool could be waiting for itself.
    if len(items) <= 1 or threading.current_thread().name.startswith(_NAME):
        return [work(item) for item in items]
    return list(_pool(os.getpid()).map(work, items))


def chunks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` at places that do not depend on the number of threads."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
