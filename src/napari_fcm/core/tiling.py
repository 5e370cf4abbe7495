"""Cutting an image into blocks that overlap, for steps that read around each voxel."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from napari_fcm.core.threads import chunks

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Block:
    own: Box
    with_halo: Box
    within: Box  # `own`, as an index into `with_halo`

    @classmethod
    def around(cls, box: Sequence[slice], halo: Sequence[int]) -> "Block":
        outer = [slice(max(at.start - n, 0), at.stop + n) for at, n in zip(box, halo, strict=True)]
        inner = [
            slice(at.start - wide.start, at.stop - wide.start)
            for at, wide in zip(box, outer, strict=True)
        ]
        return cls(tuple(box), tuple(outer), tuple(inner))


def blocks(shape: Sequence[int], halo: Sequence[int], voxels: int) -> list[Block]:
    """Equal blocks of at most about `voxels`, cut across the axes where halos add the least."""
    counts = [1] * len(shape)
    while math.prod(sizes := [-(-n // k) for n, k in zip(shape, counts, strict=True)]) > voxels:
        thickness = [(size - 1) / (n + 1e-3) for size, n in zip(sizes, halo, strict=True)]
        counts[thickness.index(max(thickness))] += 1
    return [Block.around(box, halo) for box in itertools.product(*map(chunks, shape, sizes))]
