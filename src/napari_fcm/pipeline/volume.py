"""One 3D frame of an image, and the parts and samples that can be taken of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fcm.core.checks import as_mask
from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.voxels import Neighbourhood, Voxels, contiguous, pack
from napari_fcm.priors.guidance import AtlasGuide


@dataclass(frozen=True)
class Volume:
    """One frame, or a part of one. Its arrays may be lazy until `voxels` reads them."""

    channels: Any  # (channels, z, y, x)
    mask: Any | None
    neighbourhood: Neighbourhood
    positions: Positions
    guide: AtlasGuide | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.channels.shape[1:])

    @classmethod
    def stacked(cls, frames: Sequence[Volume]) -> Volume:
        """Frames as one volume. They are no neighbours, so its windows lie within planes."""
        first = frames[0]
        if len(frames) == 1:
            return first
        masks = None if first.mask is None else np.concatenate([each.mask for each in frames])
        return cls(
            np.concatenate([each.channels for each in frames], axis=1),
            masks,
            Neighbourhood((math.inf, *first.neighbourhood.steps[1:])),
            [np.tile(first.positions[0], len(frames)), *first.positions[1:]],
            first.guide and AtlasGuide.stacked([each.guide for each in frames if each.guide]),
        )

    def part(self, box: Sequence[slice]) -> Volume:
        return Volume(
            self.channels[(slice(None), *box)],
            None if self.mask is None else self.mask[tuple(box)],
            self.neighbourhood,
            [axis[part] for axis, part in zip(self.positions, box, strict=True)],
            self.guide,
        )

    def cropped(self) -> Volume:
        """The mask's box. A lazy mask is read once per axis, and never whole."""
        if self.mask is None:
            return self
        marked = self.mask if self.mask.dtype == bool else abs(self.mask) > 0.5
        used = [
            np.flatnonzero(np.asarray(marked.any(axis=others)))
            for others in ((1, 2), (0, 2), (0, 1))
        ]
        return self.part([slice(axis[0], axis[-1] + 1) for axis in used]) if len(used[0]) else self

    def voxels(self) -> Voxels:
        """The finite voxels inside the mask, in the image's own type."""
        channels = np.asarray(self.channels)
        mask = np.ones(self.shape, bool) if self.mask is None else contiguous(as_mask(self.mask))
        values = pack(channels, mask)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values).all(axis=0)).all():
            mask = mask.copy()
            mask[mask.copy()] = finite
            values = values[:, finite]
        return Voxels(values, mask, self.neighbourhood)

    def sampled(self, budget: int, run: int) -> Volume:
        """About `budget` voxels, as evenly spread patches `run` wide that keep their positions."""
        channels = self.channels
        mask = self.mask
        positions = list(self.positions)
        seams: list[tuple[Any, ...]] = []
        for done, axis in enumerate(np.argsort(self.shape, kind="stable").tolist()):
            size = self.shape[axis]
            runs = max(2, round(budget ** (1 / (3 - done)) / run))
            if math.prod(channels.shape[1:]) > budget and runs * run < size:
                before = (slice(None),) * axis
                starts = ((np.arange(runs) + 0.5) * size / runs - run / 2).astype(int).tolist()
                parts = [slice(start, start + run) for start in starts]
                channels = np.concatenate([channels[:, *before, at] for at in parts], axis + 1)
                if mask is not None:
                    mask = np.concatenate([mask[*before, at] for at in parts], axis)
                positions[axis] = np.concatenate([positions[axis][at] for at in parts])
                seams.append((*before, slice(run, None, run)))
            budget = max(budget // len(positions[axis]), 1)
        if not seams:
            return self
        inside = np.ones(channels.shape[1:], bool) if mask is None else as_mask(mask)
        for seam in seams:  # Patches that lie side by side here are not neighbours in the image.
            inside[seam] = False
        return Volume(np.asarray(channels), inside, self.neighbourhood, positions, self.guide)
