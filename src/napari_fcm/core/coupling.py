"""How a method's neighbours enter a voxel's memberships."""

from dataclasses import dataclass

from napari_fcm.core.types import Array


@dataclass(frozen=True)
class Coupling:
    """A neighbour term: each voxel sends a message per class, and hears their weighted sum."""

    message: int
    shifts: Array
    weights: Array | float = 1.0
    averaged: bool = False  # divide the sum by the number of voxels heard
    powers: tuple[float, float] = (1, 0)  # (p, q): with q > 0, u becomes u^p sum^q
    in_turns: bool = False  # update the two colours of a chequerboard alternately
