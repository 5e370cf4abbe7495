"""Where the centres start. Samples are (channels, count); centres are (classes, channels)."""

import warnings

import numpy as np

from napari_fcm.core.distances import squared_distances
from napari_fcm.core.probes import Probes
from napari_fcm.core.settings import Settings
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import sample_ranks

_CELLS_PER_AXIS = {1: 96, 2: 24, 3: 12}
_MOST_CELLS = 384
_EVOLUTION_SAMPLE = 2048
_TAIL = 0.02  # Vessels and fat make up less of a brain mask than this.
_RIM = 0.05  # of a brain's extent


def _cells(sample: Array, n_classes: int) -> tuple[Array, Array]:
    """The mean and count of each occupied cell of a coarse histogram, strays left out."""
    axes = sample.astype(np.float64)
    if len(sample) > 1:
        axes = axes - axes.mean(axis=1, keepdims=True)
        directions = np.linalg.eigh(np.einsum("in,jn->ij", axes, axes))[1][:, :-4:-1]
        axes = np.einsum("ia,in->an", directions, axes)
    count = sample.shape[1]
    strays = 1 + count // 5000 if count >= 200 else 0
    low, high = np.partition(axes, [strays, count - 1 - strays])[:, [strays, -1 - strays]].T
    kept = ((axes >= low[:, None]) & (axes <= high[:, None])).all(axis=0)
    bins = max(_CELLS_PER_AXIS[len(axes)], int((4 * n_classes) ** (1 / len(axes))))
    # The odd factor keeps integer intensities off the cells' edges, where rounding would decide.
    width = max((high - low).max(), 1e-12) / bins * 1.00137
    cells = np.ravel_multi_index(
        tuple(((axes[:, kept] - low[:, None]) / width).astype(np.intp)), (bins,) * len(axes)
    )
    counts = np.bincount(cells, minlength=1)
    used = np.argsort(-counts, kind="stable")[: max(_MOST_CELLS, 4 * n_classes)]
    used = used[counts[used] > 0]
    means = [np.bincount(cells, channel[kept], 1)[used] / counts[used] for channel in sample]
    return np.array(means), counts[used]


def _lloyd(points: Array, weights: Array, centres: Array) -> Array:
    for _ in range(20):
        nearest = squared_distances(points, centres).argmin(axis=0)
        mass = np.bincount(nearest, weights, len(centres))[:, None]
        sums = np.array([np.bincount(nearest, weights * row, len(centres)) for row in points]).T
        previous = centres
        centres = np.divide(sums, mass, out=centres.copy(), where=mass > 0)
        if np.array_equal(previous, centres):
            break
    return centres


def _spread_out(sample: Array, n_classes: int) -> Array:
    """Greedy k-means on a histogram whose counts are square-rooted, so small classes count."""
    points, counts = _cells(sample, n_classes)
    if len(counts) < n_classes:
        distinct = np.unique(sample, axis=1).astype(np.float64)
        return distinct[:, np.linspace(0, distinct.shape[1] - 1, n_classes).round().astype(int)].T
    weights = np.sqrt(counts)
    between = squared_distances(points, points.T)
    centres: Array = np.average(points, axis=1, weights=weights)[None]
    while len(centres) < n_classes:
        nearest = squared_distances(points, centres).min(axis=0)
        gains = (np.maximum(nearest - between, 0) * weights).sum(axis=1)
        centres = _lloyd(points, weights, np.vstack([centres, points[:, gains.argmax()]]))
    return centres


def automatic(sample: Array, settings: Settings) -> Array:
    """The deterministic start."""
    if settings.start_quantiles:
        ranks = (np.array(settings.start_quantiles) * (sample.shape[1] - 1)).astype(int)
        by_first = sample[:, np.argsort(sample[0], kind="stable")]
        near = max(1, sample.shape[1] // 200)
        centres = np.array([
            np.median(by_first[:, max(rank - near, 0) : rank + near], axis=1) for rank in ranks
        ], np.float64)  # fmt: skip
        if len(np.unique(centres, axis=0)) == len(centres):
            return centres
    return _spread_out(sample, settings.n_classes)


def _random(sample: Array, settings: Settings, rng: np.random.Generator) -> Array:
    """Random voxels, all different: equal centres would never part."""
    shuffled = sample[:, rng.permutation(sample.shape[1])]
    firsts = np.sort(np.unique(shuffled, axis=1, return_index=True)[1])
    return shuffled[:, np.resize(firsts, settings.n_classes)].T.astype(np.float64)


def _kmeans(sample: Array, settings: Settings, rng: np.random.Generator) -> Array:
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # An empty class is reported with the result.
        centres: Array = kmeans2(sample.T.astype(float), settings.n_classes, minit="++", rng=rng)[0]
    return centres


def _evolution(sample: Array, settings: Settings, rng: np.random.Generator) -> Array:
    from scipy.optimize import differential_evolution

    few = sample[:, sample_ranks(sample.shape[1], _EVOLUTION_SAMPLE)]
    sweeper = Sweeper([(1, few)], settings)
    shape = (settings.n_classes, len(sample))
    population = [_random(few, settings, rng).ravel() for _ in range(40)]
    found = differential_evolution(
        lambda centres: sweeper.step(Classes(centres.reshape(shape)))[1],
        list(zip(few.min(axis=1), few.max(axis=1) + 1e-6, strict=True)) * settings.n_classes,
        init=np.array(population), maxiter=100, polish=False, rng=rng,
    )  # fmt: skip
    return np.asarray(found.x).reshape(shape)


def searched(sample: Array, settings: Settings) -> list[Array]:
    """`n_init` starts. After the automatic one, which never varies, the others are random."""
    rng = np.random.default_rng(settings.seed)
    search = {"kmeans": _kmeans, "evolution": _evolution}.get(str(settings.init), _random)
    first = [automatic(sample, settings)] if settings.init == "auto" else []
    found = first + [search(sample, settings, rng) for _ in range(settings.n_init - len(first))]
    # Sorted now, the memberships of a large image rarely need moving when classes are numbered.
    return [centres[label_order(centres, settings)] for centres in found]


def oriented(settings: Settings, probes: Probes) -> Settings:
    """Settings whose order is rising or falling, so that csf-first has its way.

    Just within a brain's edge lie cortex and CSF, and hardly any white matter. CSF is taken
    to be brightest if that rim is bright, and the values have their longer tail upwards.
    """
    if settings.order != "csf-first":
        return settings
    unit = np.eye(len(probes.axes), dtype=np.intp)
    steps, reach = np.vstack([unit, -unit]), _RIM * np.ptp(probes.positions, axis=1)[probes.axes]
    within, deep = (
        probes.around(probes.axes, steps * far)[1]
        for far in (1, np.maximum(reach, 2).astype(np.intp))
    )
    rim, values = within & ~deep, probes.values[0]
    low, middle, high = np.quantile(values, [_TAIL, 0.5, 1 - _TAIL])
    bright_rim = rim.any() and deep.any() and np.median(values[rim]) > np.median(values[deep])
    if not (bright_rim and high - middle > middle - low):
        return settings.model_copy(update={"order": "rising"})
    quantiles = tuple(1 - each for each in settings.start_quantiles)
    return settings.model_copy(update={"order": "falling", "start_quantiles": quantiles})


def label_order(centres: Array, settings: Settings) -> Array:
    """Order by the first channel. With local contrast, the background is dark in all of them."""
    keys = centres.sum(axis=1)[None] if settings.local_contrast else centres.T[::-1]
    return np.lexsort(keys if settings.order == "rising" else -keys)
