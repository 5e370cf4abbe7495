"""Training a network with one hidden layer on the features of painted voxels."""

import numpy as np

from napari_fcm.core.kernels import looks
from napari_fcm.core.types import Array
from napari_fcm.priors.looks.pyramid import Kinds, grouped

_UNITS = 32
_STEPS, _BATCH = 128, 256  # in each of the two rounds
_RATE, _DECAY = 0.03, 1e-3
_MOMENTUM, _MEMORY = 0.9, 0.99  # of Adam
# Noise on the features, in spreads. Nearby examples share their coarse features,
# so those are trusted less.
_NOISE, _NOISE_PER_LEVEL, _NOISE_ROWS = 0.4, 0.15, 1024
# Strokes lie in the middle of things. So that a class is also known at its border, this share of
# the samples gets the surroundings of another.
_TRANSPLANTED = 0.3
_DRIFT = 0.05  # of a channel, in ranges of the image: stain and lighting vary between images
# A few strokes show too little of their classes, so a feature's spread has this share of its
# variance over the whole image too.
_IMAGE_VARIANCE = 0.6
_UNPAINTED = 0.4  # their share of a batch in the second round


def _product(left: Array, right: Array) -> Array:
    out = np.empty((len(left), right.shape[1]), np.float32)
    looks.product(np.ascontiguousarray(left), right, out)
    return out


class _Network:
    """Its input ends in a constant feature, whose weights are the hidden biases."""

    def __init__(self, features: int, classes: int, rng: np.random.Generator) -> None:
        self._ends = np.cumsum([_UNITS * features, classes * _UNITS])
        self.values = np.zeros(self._ends[-1] + classes, np.float32)
        self.hidden, self.outputs, self.biases = self._parts(self.values)
        self.hidden[:] = rng.normal(0, 0.5 / np.sqrt(features), self.hidden.shape)
        self.outputs[:] = rng.normal(0, 0.1, self.outputs.shape)

    def _parts(self, flat: Array) -> tuple[Array, Array, Array]:
        hidden, outputs, biases = np.split(flat, self._ends)
        return hidden.reshape(_UNITS, -1), outputs.reshape(-1, _UNITS), biases[:, None]

    def forward(self, columns: Array) -> tuple[Array, Array]:
        """The hidden units and the classes' probabilities, with a column for each sample."""
        units = np.maximum(_product(self.hidden, columns), 0)
        scores = _product(self.outputs, units) + self.biases
        odds = np.exp(scores - scores.max(axis=0))
        return units, odds / odds.sum(axis=0)

    def descend(
        self, features: Array, targets: Array, picks: Array, loans: Array, noise: Array
    ) -> None:
        """Adam on the cross-entropy, with a step for each batch of `picks`."""
        rows = np.empty((_BATCH, features.shape[1]), np.float32)
        columns = np.empty(rows.shape[::-1], np.float32)
        slope, mean, square = np.zeros((3, len(self.values)), np.float32)
        hidden, outputs, biases = self._parts(slope)
        for step, batch in enumerate(picks, 1):
            looks.draw_batch(features, batch, loans, noise, rows, columns)
            units, shares = self.forward(columns)
            errors = (shares - targets.take(batch[:, 0], axis=1)) / _BATCH
            back = np.einsum("ku,kb->ub", self.outputs, errors) * (units > 0)
            looks.product(back, rows, hidden)
            np.einsum("kb,ub->ku", errors, units, out=outputs)
            errors.sum(axis=1, keepdims=True, out=biases)
            slope += _DECAY * self.values
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _MEMORY) * (slope * slope - square)
            rate = _RATE * min(1, 2 * (1 - step / (len(picks) + 1)))
            rate *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
            self.values -= rate * mean / (np.sqrt(square) + 1e-8)


def _picks(chances: Array, rng: np.random.Generator) -> Array:
    """Batches as `looks.draw_batch` takes them."""
    shape = _STEPS, _BATCH
    times = rng.multinomial(_STEPS * _BATCH, chances / chances.sum())
    own = rng.permutation(np.repeat(np.arange(len(chances)), times)).reshape(shape)
    return np.stack([own, np.roll(own, 1), *rng.integers(_NOISE_ROWS, size=(2, *shape))], axis=-1)


def _loans(kinds: Kinds, rng: np.random.Generator) -> Array:
    """Which features a sample takes from another: none, or all above the second or third level."""
    transplanted = rng.random((_NOISE_ROWS, 1)) < _TRANSPLANTED
    return np.asarray(transplanted & (kinds.levels > rng.integers(1, 3, (_NOISE_ROWS, 1))))


def _noise(kinds: Kinds, spread: Array, rng: np.random.Generator) -> Array:
    own = rng.standard_normal((_NOISE_ROWS, len(spread)), np.float32)
    drift = rng.normal(0, _DRIFT, (_NOISE_ROWS, kinds.values_of.max() + 1))[:, kinds.values_of]
    drift *= (kinds.values_of >= 0) / np.maximum(spread, _DRIFT)  # An empty channel has none.
    return np.asarray(own * (_NOISE + _NOISE_PER_LEVEL * kinds.levels) + drift)


def trained(
    painted: Array, classes: Array, unpainted: Array, kinds: Kinds
) -> tuple[Array, Array, Array, Array]:
    """The hidden weights and biases, and the outputs'.

    Features are (samples, features), and `classes` count from 0.
    The first round learns the examples, each class alike. The second also learns what the first
    makes of the `unpainted` voxels, which tells how common each class is and moves its borders
    out of the crowds.
    """
    rng, sizes, count = np.random.default_rng(0), np.bincount(classes), painted.shape[1]
    middle = painted.mean(axis=0)
    within = np.mean([painted[classes == k].var(axis=0) for k in range(len(sizes))], axis=0)
    total = np.maximum(unpainted.var(axis=0), painted.var(axis=0) / 3)  # for a very rare class
    spread = np.sqrt(within + _IMAGE_VARIANCE * total) + 1e-4
    features = np.zeros((len(painted) + len(unpainted), grouped(count + 1)), np.float32)
    features[:, :count] = (np.vstack([painted, unpainted]) - middle) / spread
    features[:, count] = 1
    loans, noise = np.zeros((2, _NOISE_ROWS, features.shape[1]), np.float32)
    loans[:, :count], noise[:, :count] = _loans(kinds, rng), _noise(kinds, spread, rng)

    network = _Network(features.shape[1], len(sizes), rng)
    targets, chances = np.eye(len(sizes), dtype=np.float32)[:, classes], 1 / sizes[classes]
    network.descend(features, targets, _picks(chances, rng), loans, noise)

    guessed = network.forward(features[len(painted) :].T.copy())[1]
    guessed = np.square(guessed * (guessed.mean(axis=1, keepdims=True) + 1e-3))
    others = np.full(len(unpainted), _UNPAINTED / (1 - _UNPAINTED) * len(sizes) / len(unpainted))
    targets = np.hstack([targets, guessed / guessed.sum(axis=0)])
    network.descend(features, targets, _picks(np.append(chances, others), rng), loans, noise)

    hidden = network.hidden[:, :count] / spread
    biases = network.hidden[:, count] - np.einsum("uf,f->u", hidden, middle)
    return hidden, biases, network.outputs, network.biases[:, 0]
