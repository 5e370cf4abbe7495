"""Types shared by every layer of the package."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]


@dataclass(frozen=True)
class Progress:
    """What a running job reports. `change` is set for the solver's iterations only."""

    stage: str
    done: int = 0
    total: int = 0
    change: float | None = None


# A job yields wherever it can be cancelled, and returns its result.
type Job[Out] = Generator[Progress, None, Out]


def as_job[Out](work: Callable[[], Out], stage: str = "") -> Job[Out]:
    yield Progress(stage)
    return work()


def finish[Out](job: Job[Out], watch: Callable[[Progress], object] = lambda progress: None) -> Out:
    """Run a job to its end."""
    while True:
        try:
            watch(next(job))
        except StopIteration as end:
            result: Out = end.value
            return result
