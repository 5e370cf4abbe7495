"""Whether a job fits in memory, known before it starts."""

import psutil

from napari_fcm.core.errors import InputError

_SHARE_USED = 0.8
_SMALL = 1 << 29


def _free_address_space(process: psutil.Process) -> float:
    """What `ulimit -v` leaves. Job schedulers cap memory that way."""
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return float("inf") if cap < 0 else float(cap - process.memory_info().vms)


def fits_in_memory(n_bytes: float) -> bool:
    process = psutil.Process()
    free = _free_address_space(process)
    if n_bytes > _SMALL:
        from distributed.system import memory_limit  # knows containers' limits; slow to import

        in_container = memory_limit() - process.memory_info().rss
        free = min(free, in_container, psutil.virtual_memory().available)
    return n_bytes < _SHARE_USED * free


def require_memory(n_bytes: float, task: str, remedy: str) -> None:
    if not fits_in_memory(n_bytes):
        raise InputError(
            f"{task} needs about {n_bytes / 1e9:,.2f} GB of memory, which is more than is free. "
            + remedy
        )
