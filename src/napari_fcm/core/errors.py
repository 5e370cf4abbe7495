"""The one exception that users are meant to read."""


class InputError(ValueError):
    """A refusal whose message names the cause and the remedy."""


def explained(error: BaseException) -> str:
    """Any failure as one message without a traceback."""
    if isinstance(error, MemoryError):
        return (
            "Out of memory. Close other programs, or store the image as OME-Zarr to work in blocks."
        )
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"
