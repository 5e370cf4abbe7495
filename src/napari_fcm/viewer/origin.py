"""What a layer remembers of the file that it came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from napari_fcm.io.grid import Grid

ORIGIN = "napari-fcm origin"  # the keys in a layer's metadata
ROLE = "napari-fcm role"
PRESET = "napari-fcm preset"
CLASSES = "napari-fcm classes"
OWNER = "napari-fcm owner"  # the id of the image layer that a result belongs to


@dataclass(frozen=True, eq=False)
class Origin:
    grid: Grid
    path: Path | None
    channel: int = 0
    n_channels: int = 1


# A writer is not told the viewer, but must find the image under a Labels layer that a user made.
OPENED: WeakSet[Origin] = WeakSet()


def shape_of(layer: Any) -> tuple[int, ...]:
    """At the finest level, and without the axis of colours."""
    return tuple(layer.data.shape[: layer.ndim])


def origin_of(layer: Any) -> Origin | None:
    """A layer's origin, unless its data has since been given another shape."""
    origin = layer.metadata.get(ORIGIN)
    return origin if isinstance(origin, Origin) and origin.grid.shape == shape_of(layer) else None


def same_file(first: Any, second: Any) -> bool:
    """Whether two layers are channels of one opened file."""
    one, other = origin_of(first), origin_of(second)
    return one is not None and other is not None and one.grid is other.grid
