"""The one iteration loop, and the state that it sweeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.core.filters import window_count
from napari_fcm.core.kernels import sweep
from napari_fcm.core.kernels.maths import LOG2_E
from napari_fcm.core.layout import TILE, Lattice, over_tiles, packed_tiles
from napari_fcm.core.methods import Coupling, Terms
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, Progress

_NOTHING = np.empty(0, np.float32)
_ALONE = sweep.Neighbours(
    np.empty((0, 0), np.float32), np.empty(0, np.intp), _NOTHING, _NOTHING, *np.float32([1, 0])
)
_FLATTEST_CLASS = 1e-5  # the smallest ratio of a covariance's eigenvalues; keeps it invertible


@dataclass(frozen=True)
class Classes:
    """What a fit finds, in scaled units."""

    centres: Array  # (classes, channels)
    metric: Array | None = None  # (classes, channels, channels): distance is |metric (x - v)|²
    handicap: Array | None = None  # (classes,), added to distances to move the borders

    def reordered(self, order: Array) -> "Classes":
        return Classes(self.centres[order], *(
            None if part is None else part[order] for part in (self.metric, self.handicap)
        ))  # fmt: skip


class Sweeper:
    """Memberships for one image, and the step that updates them for given classes."""

    def __init__(
        self,
        terms: Terms,
        settings: Settings,
        *,
        sigma: float | None = None,
        floor: float = 0,
        mask: Array | None = None,
        coupling: Coupling | None = None,
    ) -> None:
        self._coupling, self._lattice, self._neighbours = coupling, None, _ALONE
        values = terms[0][1][None] if len(terms) == 1 else np.stack([term for _, term in terms])
        if coupling is None or mask is None:
            self._tiles, inside = packed_tiles(values.shape[-1]), np.ones(values.shape[-1], bool)
        else:
            self._lattice = Lattice(mask, np.abs(coupling.shifts).max(axis=0, initial=0))
            self._tiles, inside = self._lattice.tiles, self._lattice.inside
            values = self._lattice.spread(values[0])[None]
            self._neighbours = self._listen(self._lattice, coupling, settings.n_classes)
        self._u = np.zeros((settings.n_classes, len(inside)), np.float32)
        self._swept = False
        weights = np.array([weight for weight, _ in terms], np.float32)
        sharpness = 0 if sigma is None else np.clip(LOG2_E / max(sigma, 1e-9) ** 2, 1e-15, None)
        scalars = np.array([sharpness, floor, settings.m, 1 / (settings.m - 1)], np.float32)
        self._costs = sweep.Costs(
            np.ascontiguousarray(values), weights, inside, _NOTHING, _NOTHING, _NOTHING, *scalars
        )

    @staticmethod
    def _listen(lattice: Lattice, coupling: Coupling, n_classes: int) -> sweep.Neighbours:
        scale = _NOTHING
        if coupling.averaged:
            scale = window_count(lattice, coupling.shifts)
            np.reciprocal(scale, out=scale, where=scale > 0)
        messages = np.zeros((n_classes, len(lattice.inside)), np.float32)
        taps = lattice.taps(coupling.shifts, coupling.weights)
        return sweep.Neighbours(messages, *taps, scale, *np.array(coupling.powers, np.float32))

    def _scratch(self) -> tuple[Array, Array]:
        row = TILE + 16  # rows exactly 4 KiB apart would share cache sets
        blocks = np.empty((2 + len(self._costs.terms), len(self._u), row), np.float32)
        return blocks, np.empty((5, row), np.float32)

    def _empty_sums(self) -> Array:
        side = self._costs.terms.shape[1] + 1
        return np.zeros((len(self._u), side, side))

    def _send(self, costs: sweep.Costs, message: int) -> None:
        over_tiles(
            lambda tiles: sweep.send(
                tiles, costs, self._neighbours, message, self._u, *self._scratch()
            ),
            self._tiles,
        )

    def _sweep(
        self, costs: sweep.Costs, neighbours: sweep.Neighbours, parity: int = sweep.EVERY_VOXEL
    ) -> tuple[float, float, float, Array]:
        def work(tiles: Array) -> tuple[float, float, float, Array]:
            sums = self._empty_sums()
            return *sweep.sweep(tiles, costs, neighbours, parity, self._u, sums, *self._scratch()), sums

        changes, own, whole, sums = zip(*over_tiles(work, self._tiles), strict=True)
        return max(changes), sum(own), sum(whole), sum(sums)

    def _neighbours_pull(self, costs: sweep.Costs) -> Array:
        def work(tiles: Array) -> Array:
            sums = self._empty_sums()
            sweep.add_neighbours_pull(tiles, costs, self._neighbours, sums, *self._scratch())
            return sums

        self._send(costs, sweep.WEIGHT)
        return np.asarray(sum(over_tiles(work, self._tiles)))

    def step(self, classes: Classes) -> tuple[float, float, Array]:
        """Update the memberships. Returns their largest change, the objective, and the moments."""
        metric = np.empty((0, 0, 0)) if classes.metric is None else classes.metric
        costs = self._costs._replace(
            prototypes=np.ascontiguousarray(classes.centres, np.float32),
            metric=np.ascontiguousarray(metric, np.float32),
            handicap=_NOTHING if classes.handicap is None else classes.handicap.astype(np.float32),
        )
        coupling, first, self._swept = self._coupling, not self._swept, True
        if coupling is None:
            change, _, objective, sums = self._sweep(costs, _ALONE)
            return change, objective, sums
        if first and coupling.message not in (sweep.COST, sweep.OWN_MEMBERSHIP):
            self._sweep(costs, _ALONE)
        self._send(costs, coupling.message)
        if coupling.in_turns:
            red_change, red_own, _, red_sums = self._sweep(costs, self._neighbours, 0)
            self._send(costs, coupling.message)
            change, _, objective, sums = self._sweep(costs, self._neighbours, 1)
            # Each pair of neighbours has one black voxel, so the second turn counts it once.
            change, objective, sums = max(change, red_change), objective + red_own, sums + red_sums
        else:
            change, _, objective, sums = self._sweep(costs, self._neighbours)
        if coupling.message == sweep.COST:
            sums += self._neighbours_pull(costs)
        return 1.0 if first else change, objective, sums

    def take_memberships(self) -> Array:
        """Hand over the packed memberships, freeing the rest first to keep the peak low."""
        u, self._u = self._u, _NOTHING
        del self._neighbours, self._costs
        return u if self._lattice is None else self._lattice.pack(u)


# Gives the next classes from the present ones and their weighted moments.
Update = Callable[[Classes, Array], Classes]


def weighted_means(classes: Classes, sums: Array) -> Classes:
    """The usual centre step. A class that nothing pulls on stays where it is."""
    mass = np.maximum(sums[:, 0, :1], 1e-300)
    shift = sums[:, 0, 1:] / mass
    moved = replace(classes, centres=classes.centres.astype(np.float32) + shift)
    if classes.metric is None:
        return moved
    covariance = sums[:, 1:, 1:] / mass[:, None] - shift[:, :, None] * shift[:, None]
    spreads, axes = np.linalg.eigh(covariance)
    spreads = np.maximum(spreads, np.maximum(spreads[:, -1:] * _FLATTEST_CLASS, 1e-14))
    volume = np.exp(np.log(spreads).mean(axis=1, keepdims=True))
    return replace(moved, metric=np.sqrt(volume / spreads)[:, :, None] * axes.transpose(0, 2, 1))


def hold_still(classes: Classes, sums: Array) -> Classes:
    return classes


@dataclass(frozen=True)
class Outcome:
    classes: Classes
    objectives: tuple[float, ...]  # one per iteration, in scaled units
    converged: bool


def iterate(
    sweeper: Sweeper, classes: Classes, settings: Settings, update: Update, stage: str
) -> Job[Outcome]:
    """Alternate memberships and centres until `settings.stop` changes by less than `tol`."""
    objectives: list[float] = []
    for iteration in range(1, settings.max_iter + 1):
        change, objective, sums = sweeper.step(classes)
        previous, classes = classes, update(classes, sums)
        if settings.stop == "centers":
            change = float(np.abs(classes.centres - previous.centres).max())
        elif settings.stop == "objective":
            change = abs(objectives[-1] - objective) / max(objective, 1e-20) if objectives else 1
        objectives.append(objective)
        yield Progress(stage, iteration, settings.max_iter, change)
        if change < settings.tol:
            break
    return Outcome(classes, tuple(objectives), change < settings.tol)
