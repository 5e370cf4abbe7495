"""From the image's units to a range of about 0 to 1, so that no constant depends on the units."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.threads import voxel_by_voxel
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import sample_ranks

_SAMPLE = 16384
_EXTREME = 1e140  # the square of a range must be a float
FARTHEST = 1e6  # in ranges; squares and their sums must stay within float32
_FENCE = 10  # in ranges; an isolated voxel beyond it is a detector fault


def _ordinary_top(values: Array, top: float, span: float) -> float:
    """The highest value but for hot pixels: far above `top`, and not two in a row like objects."""
    highest = float(values.max())
    if span == 0 or highest <= top + _FENCE * span:
        return highest
    pairs = np.minimum(values[1:], values[:-1])
    by_chance = int(np.count_nonzero(values > top + _FENCE * span)) // 20
    paired = max(float(np.partition(pairs, -1 - by_chance)[-1 - by_chance]), top)
    return float(values[values <= paired + _FENCE * (paired - top + span)].max())


def _ranges(values: Array) -> tuple[float, float, float, float]:
    """One channel's robust range, and its range without hot pixels."""
    sample = np.sort(values[sample_ranks(len(values), _SAMPLE)]).astype(np.float64)
    tail, bulk = (1 + len(sample) // share if len(sample) >= 50 else 0 for share in (1000, 50))
    bottom, top = float(sample[bulk]), float(sample[-1 - bulk])
    highest = _ordinary_top(values, top, top - bottom)
    lowest = float(values.min())
    if lowest < bottom - _FENCE * (top - bottom):
        lowest = -_ordinary_top(-values.astype(np.float64), -bottom, top - bottom)
    sample = sample[(sample >= lowest) & (sample <= highest)]
    low, high = sample[tail], sample[-1 - tail]
    return (low, high, lowest, highest) if high > low else (lowest, highest, lowest, highest)


@dataclass(frozen=True)
class Scaling:
    """Each attribute has one entry per channel, in the image's units."""

    low: Array
    high: Array
    scale: Array
    lowest: Array
    highest: Array

    @classmethod
    @np.errstate(over="ignore")  # Such values are refused below.
    def measure(cls, packed: Array) -> Scaling:
        low, high, lowest, highest = np.array([_ranges(channel) for channel in packed]).T
        if not 1 / _EXTREME < ((high - low).max() or 1) < _EXTREME:
            raise InputError(
                "The image's values are too large or too close to compute with. Rescale it."
            )
        return cls(low, high, np.full(len(packed), (high - low).max() or 1), lowest, highest)

    def equalised(self, noise: Array) -> Scaling:
        """Give the channels equal noise. Without noise, give them equal ranges."""
        ranges = self.high - self.low
        unit = np.where(ranges > 1 / _EXTREME, np.hypot(noise * self.scale, 0.02 * ranges), 1)
        return replace(self, scale=unit * (ranges / unit).max())

    def scaled(self, packed: Array) -> Array:
        """Scale to float32. Hot pixels become the brightest, or darkest, ordinary value."""
        lowest, highest = self.to_scaled(np.array([self.lowest, self.highest]))
        fence = _FENCE * np.maximum(highest - lowest, 1)

        @np.errstate(over="ignore")  # What overflows lies beyond the fence.
        def scale(piece: Array) -> Array:
            rows = np.subtract(piece, self.low[:, None], dtype=np.float64)
            rows *= 1 / self.scale[:, None]
            for row, least, most, beyond in zip(rows, lowest, highest, fence, strict=True):
                top, bottom = most + beyond, least - beyond
                if row.max() > min(top, FARTHEST) or row.min() < max(bottom, -FARTHEST):
                    row[row > top] = most
                    row[row < bottom] = least
                    row.clip(-FARTHEST, FARTHEST, out=row)
            return np.asarray(rows, np.float32)

        return voxel_by_voxel(scale, packed)

    def unscaled(self, packed: Array) -> Array:
        return voxel_by_voxel(lambda rows: rows * self.scale[:, None] + self.low[:, None], packed)

    @np.errstate(over="ignore")  # Callers bound what they use.
    def to_scaled(self, centres: Array) -> Array:
        scaled: Array = (centres - self.low) / self.scale
        return scaled

    def to_image(self, centres: Array) -> Array:
        unscaled: Array = centres * self.scale + self.low
        return unscaled

    @property
    def zero(self) -> Array:
        """Where no signal lies, in scaled units: the origin of a bias field.

        In an image that is well below 0, z-scored or CT, that is taken to be under its darkest.
        """
        ranges = self.high - self.low
        return self.to_scaled(np.where(self.low < -0.4 * ranges, self.low - 0.2 * ranges, 0))
