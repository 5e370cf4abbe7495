"""The state of an iteration: memberships, and the kernel calls that update them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.coupling import Coupling
from napari_fcm.core.filters import window_count
from napari_fcm.core.kernels import sweep
from napari_fcm.core.kernels.maths import LOG2_E
from napari_fcm.core.methods import Terms
from napari_fcm.core.relay import relay
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import ROW, Lattice, over_tiles, packed_tiles

_NOTHING = np.empty(0, np.float32)
_NO_ROWS: Array = np.empty((0, 0), np.float32)
_ALONE = sweep.Neighbours(
    _NO_ROWS, 0, np.empty(0, np.intp), _NO_ROWS, _NOTHING, np.float32(1), np.float32(0)
)


@dataclass(frozen=True)
class Classes:
    """What a fit finds, in scaled units."""

    centres: Array  # (classes, channels)
    metric: Array | None = None  # (classes, channels, channels): distance is |metric (x - v)|²
    handicap: Array | None = None  # (classes,), added to distances to move the borders

    def reordered(self, order: Array) -> Classes:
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
        priors: Array | None = None,
    ) -> None:
        """`priors` holds a further cost for each class and packed voxel."""
        self._coupling, self._lattice, self._neighbours = coupling, None, _ALONE
        values = terms[0][1][None] if len(terms) == 1 else np.stack([term for _, term in terms])
        if coupling is None or mask is None:
            self._tiles = packed_tiles(values.shape[-1])
            inside = np.ones(values.shape[-1], bool)
        else:
            self._lattice = Lattice(mask, np.abs(coupling.shifts).max(axis=0, initial=0).tolist())
            self._tiles, inside = self._lattice.tiles, self._lattice.inside
            values = self._lattice.spread(values[0])[None]
            priors = None if priors is None else self._lattice.spread(priors)
            self._neighbours = self._listen(self._lattice, coupling)
        self._u = np.zeros((settings.n_classes, len(inside)), np.float32)
        self._swept = False
        weights = np.array([weight for weight, _ in terms], np.float32)
        sharpness = 0 if sigma is None else LOG2_E / np.clip(sigma, 1e-9, 3e7) ** 2
        scalars = np.array([sharpness, floor, settings.m, 1 / (settings.m - 1)], np.float32)
        self._costs = sweep.Costs(
            np.ascontiguousarray(values), weights, inside, _NOTHING, _NOTHING, _NOTHING,
            _NO_ROWS if priors is None else priors, *scalars,
        )  # fmt: skip

    @staticmethod
    def _listen(lattice: Lattice, coupling: Coupling) -> sweep.Neighbours:
        scale = _NOTHING
        if coupling.averaged:
            scale = window_count(lattice, coupling.shifts)
            np.reciprocal(scale, out=scale, where=scale > 0)
        taps = lattice.taps(coupling.shifts, coupling.weights)
        return sweep.Neighbours(_NO_ROWS, 0, *taps, scale, *np.array(coupling.powers, np.float32))

    def _scratch(self) -> tuple[Array, Array]:
        blocks = np.zeros((2 + len(self._costs.terms), len(self._u), ROW), np.float32)
        return blocks, np.empty((5, ROW), np.float32)

    def _empty_sums(self) -> Array:
        side = self._costs.terms.shape[1] + 1
        return np.zeros((len(self._u), side, side))

    def _visit[Out](
        self,
        costs: sweep.Costs,
        message: int | None,
        work: Callable[[Array, sweep.Neighbours], Out],
    ) -> list[Out]:
        """Run `work` over all tiles, with the neighbours' messages of one kind at hand."""
        if message is None or self._lattice is None:
            return over_tiles(lambda tiles: work(tiles, _ALONE), self._tiles)

        def holding(messages: Array, origin: int) -> sweep.Neighbours:
            return self._neighbours._replace(messages=messages, origin=origin)

        def send(tiles: Array, messages: Array, origin: int) -> None:
            sweep.send(tiles, costs, holding(messages, origin), message, self._u, *self._scratch())

        return relay(
            self._lattice, len(self._u), send, lambda tiles, *at: work(tiles, holding(*at))
        )

    def _sweep(
        self, costs: sweep.Costs, message: int | None, parity: int = sweep.EVERY_VOXEL
    ) -> tuple[float, float, float, Array]:
        def work(tiles: Array, neighbours: sweep.Neighbours) -> tuple[float, float, float, Array]:
            sums = self._empty_sums()
            found = sweep.sweep(tiles, costs, neighbours, parity, self._u, sums, *self._scratch())
            return *found, sums

        changes, own, whole, sums = zip(*self._visit(costs, message, work), strict=True)
        return max(changes), sum(own), sum(whole), np.sum(sums, axis=0)

    def _neighbours_pull(self, costs: sweep.Costs) -> Array:
        def work(tiles: Array, neighbours: sweep.Neighbours) -> Array:
            sums = self._empty_sums()
            sweep.add_neighbours_pull(tiles, costs, neighbours, sums, *self._scratch())
            return sums

        return np.asarray(sum(self._visit(costs, sweep.WEIGHT, work)))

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
            change, _, objective, sums = self._sweep(costs, None)
            return change, objective, sums
        if first and coupling.message not in (sweep.COST, sweep.OWN_MEMBERSHIP):
            self._sweep(costs, None)
        if coupling.in_turns:
            red_change, red_own, _, red_sums = self._sweep(costs, coupling.message, 0)
            change, _, objective, sums = self._sweep(costs, coupling.message, 1)
            # Each pair of neighbours has one black voxel, so the second turn counts it once.
            change = max(change, red_change)
            objective = objective + red_own
            sums = sums + red_sums
        else:
            change, _, objective, sums = self._sweep(costs, coupling.message)
        if coupling.message == sweep.COST:
            sums += self._neighbours_pull(costs)
        return 1.0 if first else change, objective, sums

    def take_memberships(self) -> Array:
        """Hand over the packed memberships, freeing the rest first to keep the peak low."""
        u, self._u = self._u, _NO_ROWS
        del self._neighbours, self._costs
        return u if self._lattice is None else self._lattice.pack(u)
