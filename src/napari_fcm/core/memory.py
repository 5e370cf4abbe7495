"""Whether a job fits in memory, known before it starts."""

from napari_fcm.core.errors import InputError

_ALWAYS_FITS = 1 << 29


def fits_in_memory(n_bytes: float) -> bool:
    if n_bytes < _ALWAYS_FITS:
        return True
    import psutil
    from distributed.system import memory_limit  # knows containers' limits; slow to import

    free = min(
        psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss
    )
    return bool(n_bytes < 0.8 * free)


def require_memory(n_bytes: float, task: str, remedy: str) -> None:
    if not fits_in_memory(n_bytes):
        raise InputError(
            f"{task} needs about {n_bytes / 1e9:,.1f} GB of memory, which is more than is free. "
            + remedy
        )
