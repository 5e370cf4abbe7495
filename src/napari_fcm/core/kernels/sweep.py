"""One FCM iteration: costs, normalisation and centre sums, fused over cache-sized tiles.

All arrays are flat along the voxels and class-major. `tiles` holds (start, stop) pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from napari_fcm.core.kernels.compiler import helper, kernel, larger, pick, reduction, scalar, span
from napari_fcm.core.kernels.maths import (
    ONE,
    TINY,
    ZERO,
    add_scaled,
    copy,
    dot,
    fill,
    keep_smaller,
    multiply,
    one_minus_exp2,
    raise_to,
)
from napari_fcm.core.kernels.stencil import window_sum
from napari_fcm.core.types import Array

# What a voxel tells its neighbours about each class.
COST, DOUBTED_COST, RIVAL_WEIGHT, OWN_MEMBERSHIP, MEMBERSHIP, WEIGHT = range(6)
EVERY_VOXEL = -1
_FIRST_TERM: Any = np.intp(0)  # A literal 0 would have its callees compiled a second time.


class Costs(NamedTuple):
    """The part of a cost that needs no neighbours."""

    terms: Array  # (terms, channels, voxels)
    term_weights: Array  # (terms,)
    inside: Array  # (voxels,), bool
    prototypes: Array  # (classes, channels)
    metric: Array  # (classes, channels, channels), or empty for Euclidean distances
    handicap: Array  # (classes,), or empty
    priors: Array  # (classes, voxels), added to the distances; or empty
    sharpness: Any  # log2(e) / sigma² of the Gaussian kernel, or 0 for none
    floor: Any  # added to every cost
    m: Any
    exponent: Any  # 1 / (m - 1), worked out in double precision


class Neighbours(NamedTuple):
    """How the neighbours' messages enter a voxel's memberships."""

    messages: Array  # (classes, voxels from `origin` on)
    origin: int
    offsets: Array  # empty for a method without neighbours
    weights: Array
    scale: Array  # (voxels,) factor on the sum, or empty
    p: Any
    q: Any  # above 0, the sum multiplies the membership and does not add to the cost


@helper
def _add_squares(x: Array, centre: Any, kept: Any, out: Array) -> None:
    for i in range(out.size):
        out[i] = kept * out[i] + (x[i] - centre) * (x[i] - centre)


@helper
def _distances(costs: Costs, term: int, start: int, n: int, out: Array, rows: Array) -> None:
    """Fill `out` with each class's distance to one term. Uses rows 0 and 1."""
    classes, channels = costs.prototypes.shape
    for k in range(classes):
        distance = span(out, (k, 0), n)
        for c in range(channels):
            x, centre = span(costs.terms, (term, c, start), n), costs.prototypes[k, c]
            if costs.metric.size:
                turned = span(rows, (0, 0), n)
                fill(turned, ZERO)
                for other in range(channels):
                    add_scaled(
                        span(costs.terms, (term, other, start), n),
                        costs.metric[k, c, other],
                        turned,
                    )
                x, centre = turned, dot(costs.metric[k, c], costs.prototypes[k])
            _add_squares(x, centre, pick(c > 0, ONE, ZERO), distance)
        if costs.priors.size:
            prior = span(costs.priors, (k, start), n)
            for i in range(n):
                distance[i] = larger(distance[i] + prior[i], ZERO)
    if costs.handicap.size:
        # Boundaries move, but the winner keeps the smallest distance, so it stays as certain.
        nearest, winner = span(rows, (0, 0), n), span(rows, (1, 0), n)
        fill(nearest, np.float32(np.inf))
        fill(winner, np.float32(np.inf))
        for k in range(classes):
            distance, extra = span(out, (k, 0), n), costs.handicap[k]
            keep_smaller(distance, nearest)
            for i in range(n):
                distance[i] += extra
            keep_smaller(distance, winner)
        for k in range(classes):
            distance = span(out, (k, 0), n)
            for i in range(n):
                distance[i] = (distance[i] - winner[i]) + nearest[i]
    if costs.sharpness > 0:
        for k in range(classes):
            distance = span(out, (k, 0), n)
            for i in range(n):
                distance[i] = one_minus_exp2(-costs.sharpness * distance[i])


@helper
def _shares(cost: Array, exponent: Any, u: Array, lowest: Array) -> None:
    """Memberships up to a factor. Ratios to the lowest cost lie within 0 to 1, whatever m is."""
    copy(cost[0], lowest)
    for k in range(1, len(u)):
        keep_smaller(cost[k], lowest)
    for k in range(len(u)):
        row, out = cost[k], span(u, (k, 0), lowest.size)
        for i in range(out.size):
            out[i] = larger(lowest[i], TINY) / larger(row[i], TINY)
        raise_to(out, exponent)


@helper
def _normaliser(u: Array, active: Array, out: Array) -> None:
    """The factor that makes shares sum to 1, or to 0 where a voxel is not active."""
    copy(u[0], out)
    for k in range(1, len(u)):
        add_scaled(u[k], ONE, out)
    for i in range(out.size):
        out[i] = active[i] / larger(out[i], TINY)


@helper
def _store(new: Array, factor: Array, active: Array, u: Array, changes: Array) -> None:
    for i in range(new.size):
        old, value = u[i], new[i] * factor[i]
        stored = value + (ONE - active[i]) * old
        new[i], u[i], changes[i] = value, stored, larger(changes[i], abs(stored - old))


@scalar
def _hear(neighbours: Neighbours, k: int, start: int, out: Array, rows: Array) -> None:
    at = start - neighbours.origin
    window_sum(neighbours.messages[k], at, neighbours.offsets, neighbours.weights, out, rows)


@reduction
def _moments(weight: Array, x: Array, centre: Any) -> tuple[Any, Any]:
    mass, pull = ZERO, ZERO
    for i in range(weight.size):
        mass += weight[i]
        pull += weight[i] * (x[i] - centre)
    return mass, pull


@helper
def _accumulate(
    costs: Costs, k: int, start: int, weight: Array, distances: Array, rows: Array, sums: Array
) -> None:
    """Add to `sums[k]` the weighted moments of (1, x - prototype). Uses rows 0 and 1."""
    n, centre = weight.size, costs.prototypes[k]
    for term in range(len(costs.terms)):
        pulling, share = weight, costs.term_weights[term]
        if costs.sharpness > 0:
            pulling, distance = span(rows, (0, 0), n), distances[term, k]
            for i in range(n):
                pulling[i] = weight[i] * (ONE - distance[i])
        for c in range(centre.size):
            x = span(costs.terms, (term, c, start), n)
            mass, pull = _moments(pulling, x, centre[c])
            sums[k, 0, c + 1] += share * pull
            if c == 0:
                sums[k, 0, 0] += share * mass
            if costs.metric.size:
                lever = span(rows, (1, 0), n)
                for i in range(n):
                    lever[i] = pulling[i] * (x[i] - centre[c])
                for other in range(centre.size):
                    scatter = _moments(
                        lever, span(costs.terms, (term, other, start), n), centre[other]
                    )[1]
                    sums[k, c + 1, other + 1] += share * scatter


@helper
def _read_inside(inside: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = pick(inside[i], ONE, ZERO)


@kernel
def sweep(
    tiles: Array,
    costs: Costs,
    neighbours: Neighbours,
    parity: int,
    u: Array,
    sums: Array,
    blocks: Array,
    rows: Array,
) -> tuple[float, float, float]:
    """Update `u` and add to `sums`, on voxels of one index parity or on every voxel.

    Returns the largest change in `u`, and the objective without and with the neighbours' part.
    """
    new, distances = blocks[1], blocks[2:]
    own = whole = 0.0
    changes = rows[4]
    fill(changes, ZERO)
    adds = neighbours.offsets.size > 0 and neighbours.q == 0
    plain = len(costs.terms) == 1 and costs.floor == 0 and not adds
    cost = distances[0] if plain else blocks[0]
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        active, factor = span(rows, (2, 0), n), span(rows, (3, 0), n)
        _read_inside(span(costs.inside, start, n), active)
        if parity != EVERY_VOXEL:
            for i in range((start + parity + 1) % 2, n, 2):
                active[i] = ZERO
        for term in range(len(costs.terms)):
            _distances(costs, term, start, n, distances[term], rows)
        for k in range(0 if plain else len(u)):
            row = span(cost, (k, 0), n)
            if adds:
                _hear(neighbours, k, start, row, rows)
                if neighbours.scale.size:
                    multiply(span(neighbours.scale, start, n), row)
            else:
                fill(row, costs.floor)
            for term in range(len(costs.terms)):
                add_scaled(distances[term, k], costs.term_weights[term], row)
        _shares(cost, costs.exponent, new, factor)
        for k in range(len(u) if neighbours.q > 0 else 0):
            _hear(neighbours, k, start, factor, rows)
            multiply(span(neighbours.scale, start, n), factor)
            raise_to(factor, neighbours.q)
            raise_to(span(new, (k, 0), n), neighbours.p)
            multiply(factor, span(new, (k, 0), n))
        _normaliser(new, active, factor)
        for k in range(len(u)):
            weight = span(new, (k, 0), n)
            _store(weight, factor, active, span(u, (k, start), n), changes)
            raise_to(weight, costs.m)
            whole += dot(weight, cost[k])
            if parity != EVERY_VOXEL:
                own += dot(weight, distances[0, k])
            _accumulate(costs, k, start, weight, distances, rows, sums)
    change = ZERO
    for i in range(changes.size):
        change = larger(change, changes[i])
    return float(change), own, whole


@kernel
def send(
    tiles: Array,
    costs: Costs,
    neighbours: Neighbours,
    message: int,
    u: Array,
    blocks: Array,
    rows: Array,
) -> None:
    """Write every voxel's message to its neighbours; 0 outside the mask."""
    distances, values = blocks[0], blocks[1]
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        active, total = span(rows, (2, 0), n), span(rows, (3, 0), n)
        _read_inside(span(costs.inside, start, n), active)
        if message == MEMBERSHIP:
            for k in range(len(u)):
                copy(span(u, (k, start), n), span(values, (k, 0), n))
        elif message in (RIVAL_WEIGHT, WEIGHT):
            fill(total, ZERO)
            for k in range(len(u)):
                copy(span(u, (k, start), n), span(values, (k, 0), n))
                raise_to(span(values, (k, 0), n), costs.m)
                add_scaled(values[k], ONE, total)
        else:
            _distances(costs, _FIRST_TERM, start, n, distances, rows)
        if message == OWN_MEMBERSHIP:
            _shares(distances, costs.exponent, values, total)
            _normaliser(values, active, total)
            active = total
        for k in range(len(u)):
            value = span(distances, (k, 0), n) if message == COST else span(values, (k, 0), n)
            if message == DOUBTED_COST:
                membership = span(u, (k, start), n)
                for i in range(n):
                    value[i] = ONE - membership[i]
                raise_to(value, costs.m)
                multiply(distances[k], value)
            elif message == RIVAL_WEIGHT:
                for i in range(n):
                    value[i] = total[i] - value[i]
            elif message == WEIGHT:
                multiply(span(neighbours.scale, start, n), value)
            out = span(neighbours.messages, (k, start - neighbours.origin), n)
            for i in range(n):
                out[i] = value[i] * active[i]


@kernel
def add_neighbours_pull(
    tiles: Array, costs: Costs, neighbours: Neighbours, sums: Array, blocks: Array, rows: Array
) -> None:
    """Let each voxel pull on the centres with the weights of the voxels it is a neighbour of."""
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        active, weight = span(rows, (2, 0), n), span(rows, (3, 0), n)
        _read_inside(span(costs.inside, start, n), active)
        if costs.sharpness > 0:
            _distances(costs, _FIRST_TERM, start, n, blocks[0], rows)
        for k in range(len(sums)):
            _hear(neighbours, k, start, weight, rows)
            multiply(active, weight)
            _accumulate(costs, k, start, weight, blocks, rows, sums)


@kernel
def strongest(u: Array, start: int, labels: Array, best: Array) -> None:
    """Number from 1 the class with the largest membership, for voxels from `start` on."""
    n = labels.size
    fill(best, -ONE)
    for k in range(len(u)):
        row, label = span(u, (k, start), n), np.uint8(k + 1)
        for i in range(labels.size):
            value, so_far = row[i], best[i]
            labels[i], best[i] = pick(value > so_far, label, labels[i]), larger(so_far, value)
