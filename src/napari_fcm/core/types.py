"""Types shared by every layer of the package."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Out = TypeVar("Out")


@dataclass(frozen=True)
class Progress:
    """What a running job reports. `change` is set for the solver's iterations only."""

    stage: str
    done: int = 0
    total: int = 0
    change: float | None = None


# A job yields wherever it can be cancelled, and returns its result.
Job: TypeAlias = Generator[Progress, None, Out]


def as_job(work: Callable[[], Out], stage: str = "") -> Job[Out]:
    yield Progress(stage)
    return work()


def finish(job: Job[Out], watch: Callable[[Progress], object] = lambda progress: None) -> Out:
    """Run a job to its end."""
    while True:
        try:
            watch(next(job))
        except StopIteration as end:
            result: Out = end.value
            return result
