"""Running tasks on Dask's local scheduler, or on a cluster."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from napari_fcm.core.errors import InputError

# The kernels use every core already. A second task overlaps reading and writing with them.
LOCAL_TASKS = 2
_CONNECT_SECONDS = 10


def completed(tasks: Iterable[Any], scheduler: str | None, wave: int) -> Iterator[Any]:
    """The results of delayed tasks, in any order.

    Locally they run `wave` at a time, which bounds the memory and lets the caller stop between.
    """
    import dask.base

    tasks = iter(tasks)
    if scheduler is None:
        while some := list(itertools.islice(tasks, wave)):
            yield from dask.base.compute(*some, scheduler="threads", num_workers=LOCAL_TASKS)
        return
    from distributed import Client, as_completed

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        ahead = max(wave, 2 * sum(client.nthreads().values()))
        running = as_completed(
            client.compute(list(itertools.islice(tasks, ahead))),
            loop=client.loop,
            with_results=True,
        )
        for _, result in running:
            running.update(client.compute(list(itertools.islice(tasks, 1))))
            yield result
