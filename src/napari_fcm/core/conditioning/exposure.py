"""The gain and offset between two images of the same kinds of things.

Matching quantiles would turn the noise of an empty field into objects. So the histogram is cut
into parts, whose shares may differ between the images while their shapes may not.
"""

import numpy as np

from napari_fcm.core.frozen import Rows
from napari_fcm.core.types import Array

SAME = np.ones(1), np.zeros(1)  # as a gain and an offset
QUANTILES = 49
_LEVELS = 0.5 - 0.5 * np.cos(np.linspace(0.06, np.pi - 0.06, QUANTILES))  # finer in the tails
_PROBED = (np.arange(256) + 0.5) / 256
_CUTS = 1 / 3, 2 / 3  # of the range
_BLUR = 0.02  # of the range; the width of a narrower peak says more of noise than of exposure
_TAIL, _FALL = 0.3, 20  # beyond the range, over this share of it, the log density falls so far
_STRAY = 0.01  # the share of an image that may be like nothing in the other
_CLIPPED = 0.02  # the share from which the lowest or highest value counts as a limit
_SHARES_COST = 0.2  # Of two gains that fit, the search prefers that with the more usual shares.
# A simpler account stands unless its misfit, in nats per voxel, is this many times the best one's
# and this much more. Between images of different things, every account misfits.
_CLEARLY, _SLACK = 2.5, 0.04
_LOG_GAINS = np.linspace(-2.4, 2.4, 49)
_FINER = np.linspace(-1, 1, 21)


def _blurred(values: Array) -> Array:
    """One channel's sample, without the clipped values, which no gain moves."""
    values = np.sort(values.astype(float))
    inner = values[(values > values[0]) & (values < values[-1])]
    if len(inner) < (1 - _CLIPPED) * len(values) and len(np.unique(inner)) > len(_LEVELS):
        values = inner
    low, high = np.quantile(values, _LEVELS[[0, -1]])
    width = _BLUR * (high - low or np.ptp(values) or abs(high) or 1)
    # Evenly spread angles stand in for random noise, and add none to the result.
    golden = np.arange(len(values)) * np.pi * (3 - np.sqrt(5))
    return np.asarray(values + width * (np.sin(golden) + np.sin(golden * np.sqrt(2))))


def histogram_of(sample: Array) -> Rows:
    """What `matched` needs to know of a sample, (channels, count)."""
    return tuple(tuple(np.quantile(_blurred(row), _LEVELS).tolist()) for row in sample)


def _log_density(quantiles: Array) -> tuple[Array, Array]:
    """Places, and the log density there."""
    logs, tail = np.log(np.diff(_LEVELS) / np.diff(quantiles)), _TAIL * np.ptp(quantiles)
    places = np.r_[quantiles[0] - tail, (quantiles[1:] + quantiles[:-1]) / 2, quantiles[-1] + tail]
    return places, np.r_[logs[0] - _FALL, logs, logs[-1] - _FALL]


class _Channel:
    def __init__(self, known: Array, sample: Array) -> None:
        blurred = _blurred(sample)
        self.known, self.values = known, np.quantile(blurred, _PROBED)
        self._density, self._stray = _log_density(known), _STRAY / np.ptp(self.values)
        self._cuts = known[0] + np.ptp(known) * np.array(_CUTS)
        self._shares = np.diff(np.interp(self._cuts, known, _LEVELS), prepend=0, append=1)
        self._perfect = self._fit(
            np.interp(self.values, *_log_density(np.quantile(blurred, _LEVELS)))
        )

    def _fit(self, log_density: Array) -> Array:
        return np.asarray(np.log(np.exp(log_density) + self._stray).mean(axis=-1))

    def likelihood(
        self, log_gain: Array, offset: Array | float = 0, cost: float = _SHARES_COST
    ) -> Array:
        """Per voxel, and 0 for a perfect fit, if a value is `exp(log_gain) * (known - offset)`."""
        moved = np.exp(-log_gain)[..., None] * self.values + np.asarray(offset)[..., None]
        below = np.stack([(moved < cut).mean(axis=-1) for cut in self._cuts], axis=-1)
        shares = np.diff(below, prepend=0, append=1)
        freed = (shares * np.log(np.maximum(shares, 1e-9) / self._shares)).sum(axis=-1)
        logs = np.interp(moved, *self._density, left=-np.inf, right=-np.inf) - log_gain[..., None]
        logs += (1 - cost) * freed[..., None]
        return np.asarray(self._fit(logs) - self._perfect)

    def misfit(self, gain: float, offset: float) -> float:
        return -float(self.likelihood(np.log([gain]), -offset / gain, cost=0)[0])

    @property
    def log_size(self) -> float:
        """A first guess at the gain, if there is no offset."""
        return float(np.log(np.abs(self.values).max() / np.abs(self.known).max()))

    def with_offset(self) -> tuple[float, float]:
        """The best gain and offset. It searches for where the median belongs."""
        median, known = np.median(self.values), self.known
        gains, places = np.log(np.ptp(self.values) / np.ptp(known)) + _LOG_GAINS, known
        for _ in range(2):
            log_gain, place = np.meshgrid(gains, places)
            scores = self.likelihood(log_gain, place - median * np.exp(-log_gain))
            best = scores.argmax()
            gains = log_gain.flat[best] + _FINER * np.diff(_LOG_GAINS)[0]
            places = place.flat[best] + _FINER * _BLUR * np.ptp(known)
        gain = np.exp(log_gain.flat[best])
        return gain, median - gain * place.flat[best]


def _with_one_gain(channels: list[_Channel]) -> tuple[float, float]:
    gains = np.mean([each.log_size for each in channels]) + np.linspace(
        _LOG_GAINS[0], _LOG_GAINS[-1], 241
    )
    for _ in range(2):
        scores = np.mean([each.likelihood(gains) for each in channels], axis=0)
        best = gains[scores.argmax()]
        gains = best + _FINER * (gains[1] - gains[0])
    return np.exp(best), 0.0


def matched(histogram: Rows, sample: Array) -> tuple[Array, Array]:
    """Each channel's gain and offset from the image of the `histogram` to that of the `sample`.

    The simplest account wins, unless another is clearly likelier.
    """
    channels = [
        _Channel(np.array(known), row) for known, row in zip(histogram, sample, strict=True)
    ]
    accounts = np.array(
        [
            [(1, 0)] * len(channels),
            [_with_one_gain(channels)] * len(channels),
            [_with_one_gain([each]) for each in channels],
            [each.with_offset() for each in channels],
        ]
    )
    misfits = np.array(
        [[each.misfit(*own) for each, own in zip(channels, row, strict=True)] for row in accounts]
    )
    misfits = misfits.mean(axis=1).clip(0)
    gain, offset = accounts[np.argmax(misfits <= _CLEARLY * misfits.min() + _SLACK)].T
    return gain, offset
