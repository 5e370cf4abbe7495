"""One FCM iteration: costs, normalisation and centre sums, fused over cache-sized tiles.

All arrays are flat along the voxels and class-major. `tiles` holds (start, stop) pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from napari_fcm.core.kernels.maths import (
    ONE,
    TINY,
    ZERO,
    add_scaled,
    copy,
    dot,
    fill,
    helper,
    kernel,
    larger,
    multiply,
    one_minus_exp2,
    raise_to,
    reduction,
    smaller,
    stencil,
)
from napari_fcm.core.types import Array

# What a voxel tells its neighbours about each class.
COST, DOUBTED_COST, RIVAL_WEIGHT, OWN_MEMBERSHIP, MEMBERSHIP, WEIGHT = range(6)
EVERY_VOXEL = -1


class Costs(NamedTuple):
    """The part of a cost that needs no neighbours."""

    terms: Array  # (terms, channels, voxels)
    term_weights: Array  # (terms,)
    inside: Array  # (voxels,), bool
    prototypes: Array  # (classes, channels)
    metric: Array  # (classes, channels, channels), or empty for Euclidean distances
    handicap: Array  # (classes,), or empty
    sharpness: Any  # log2(e) / sigma² of the Gaussian kernel, or 0 for none
    floor: Any  # added to every cost of a voxel that hears no costs from its neighbours
    m: Any
    exponent: Any  # 1 / (m - 1), worked out in double precision


class Neighbours(NamedTuple):
    """How the neighbours' messages enter a voxel's memberships."""

    messages: Array  # (classes, voxels)
    offsets: Array  # empty for a method without neighbours
    weights: Array
    scale: Array  # (voxels,) factor on the sum, or empty
    p: Any
    q: Any  # above 0, the sum multiplies the membership and does not add to the cost


@helper
def _distances(costs: Costs, term: int, start: int, n: int, out: Array, rows: Array) -> None:
    """Fill `out` with each class's distance to one term. Uses rows 0 and 1."""
    classes, channels = costs.prototypes.shape
    for k in range(classes):
        distance = out[k, :n]
        fill(distance, ZERO)
        for c in range(channels):
            x, centre = costs.terms[term, c, start:], costs.prototypes[k, c]
            if costs.metric.size:
                turned = rows[0, :n]
                fill(turned, ZERO)
                for other in range(channels):
                    add_scaled(costs.terms[term, other, start:], costs.metric[k, c, other], turned)
                x, centre = turned, dot(costs.metric[k, c], costs.prototypes[k])
            for i in range(n):
                distance[i] += (x[i] - centre) * (x[i] - centre)
    if costs.handicap.size:
        # Boundaries move, but the winner keeps the smallest distance, so it stays as certain.
        nearest, winner = rows[0, :n], rows[1, :n]
        fill(nearest, np.float32(np.inf))
        fill(winner, np.float32(np.inf))
        for k in range(classes):
            distance, extra = out[k, :n], costs.handicap[k]
            for i in range(n):
                nearest[i] = smaller(nearest[i], distance[i])
                distance[i] += extra
                winner[i] = smaller(winner[i], distance[i])
        for k in range(classes):
            distance = out[k, :n]
            for i in range(n):
                distance[i] = (distance[i] - winner[i]) + nearest[i]
    if costs.sharpness > 0:
        for k in range(classes):
            distance = out[k, :n]
            for i in range(n):
                distance[i] = one_minus_exp2(-costs.sharpness * distance[i])


@helper
def _normalise(u: Array, n: int, total: Array) -> None:
    fill(total, ZERO)
    for k in range(len(u)):
        add_scaled(u[k], ONE, total)
    for i in range(n):
        total[i] = ONE / larger(total[i], TINY)
    for k in range(len(u)):
        multiply(total, u[k, :n])


@helper
def _memberships(cost: Array, exponent: Any, n: int, u: Array, spare: Array) -> None:
    """Ratios to the lowest cost stay within 0 to 1, so no m can overflow them."""
    copy(cost[0], spare)
    for k in range(1, len(u)):
        row = cost[k]
        for i in range(n):
            spare[i] = smaller(spare[i], row[i])
    for k in range(len(u)):
        row, out = cost[k], u[k, :n]
        for i in range(n):
            out[i] = larger(spare[i], TINY) / larger(row[i], TINY)
        raise_to(out, exponent)
    _normalise(u, n, spare)


@helper
def _store(new: Array, active: Array, u: Array, changes: Array) -> None:
    for i in range(new.size):
        old = u[i]
        value = new[i] if active[i] > 0 else old
        changes[i] = larger(changes[i], abs(value - old))
        u[i] = value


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
            pulling, distance = rows[0, :n], distances[term, k]
            for i in range(n):
                pulling[i] = weight[i] * (ONE - distance[i])
        for c in range(centre.size):
            x = costs.terms[term, c, start:]
            mass, pull = _moments(pulling, x, centre[c])
            sums[k, 0, c + 1] += share * pull
            if c == 0:
                sums[k, 0, 0] += share * mass
            if costs.metric.size:
                lever = rows[1, :n]
                for i in range(n):
                    lever[i] = pulling[i] * (x[i] - centre[c])
                for other in range(centre.size):
                    scatter = _moments(lever, costs.terms[term, other, start:], centre[other])[1]
                    sums[k, c + 1, other + 1] += share * scatter


@helper
def _read_inside(inside: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = ONE if inside[i] else ZERO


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
    cost, new, distances = blocks[0], blocks[1], blocks[2:]
    own = whole = 0.0
    changes = rows[4]
    fill(changes, ZERO)
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        active, heard = rows[2, :n], rows[3, :n]
        _read_inside(costs.inside[start:], active)
        if parity != EVERY_VOXEL:
            for i in range((start + parity + 1) % 2, n, 2):
                active[i] = ZERO
        for term in range(len(costs.terms)):
            _distances(costs, term, start, n, distances[term], rows)
        for k in range(len(u)):
            row = cost[k, :n]
            if neighbours.offsets.size and neighbours.q == 0:
                stencil(neighbours.messages[k], start, neighbours.offsets, neighbours.weights, row)
                if neighbours.scale.size:
                    multiply(neighbours.scale[start:], row)
            else:
                fill(row, costs.floor)
            for term in range(len(costs.terms)):
                add_scaled(distances[term, k], costs.term_weights[term], row)
        _memberships(cost, costs.exponent, n, new, heard)
        if neighbours.q > 0:
            for k in range(len(u)):
                stencil(neighbours.messages[k], start, neighbours.offsets, neighbours.weights, heard)
                multiply(neighbours.scale[start:], heard)
                raise_to(heard, neighbours.q)
                raise_to(new[k, :n], neighbours.p)
                multiply(heard, new[k, :n])
            _normalise(new, n, heard)
        for k in range(len(u)):
            weight = new[k, :n]
            _store(weight, active, u[k, start:], changes)
            raise_to(weight, costs.m)
            multiply(active, weight)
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
        active, total = rows[2, :n], rows[3, :n]
        _read_inside(costs.inside[start:], active)
        if message == MEMBERSHIP:
            for k in range(len(u)):
                copy(u[k, start:], values[k, :n])
        elif message in (RIVAL_WEIGHT, WEIGHT):
            fill(total, ZERO)
            for k in range(len(u)):
                copy(u[k, start:], values[k, :n])
                raise_to(values[k, :n], costs.m)
                add_scaled(values[k], ONE, total)
        else:
            _distances(costs, np.intp(0), start, n, distances, rows)
        if message == OWN_MEMBERSHIP:
            _memberships(distances, costs.exponent, n, values, total)
        for k in range(len(u)):
            value = distances[k, :n] if message == COST else values[k, :n]
            if message == DOUBTED_COST:
                membership = u[k, start:]
                for i in range(n):
                    value[i] = ONE - membership[i]
                raise_to(value, costs.m)
                multiply(distances[k], value)
            elif message == RIVAL_WEIGHT:
                for i in range(n):
                    value[i] = total[i] - value[i]
            elif message == WEIGHT:
                multiply(neighbours.scale[start:], value)
            out = neighbours.messages[k, start:]
            for i in range(n):
                out[i] = value[i] * active[i]


@kernel
def add_neighbours_pull(
    tiles: Array, costs: Costs, neighbours: Neighbours, sums: Array, blocks: Array, rows: Array
) -> None:
    """Let each voxel pull on the centres with the weights of the voxels it is a neighbour of."""
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        active, weight = rows[2, :n], rows[3, :n]
        _read_inside(costs.inside[start:], active)
        if costs.sharpness > 0:
            _distances(costs, np.intp(0), start, n, blocks[0], rows)
        for k in range(len(sums)):
            stencil(neighbours.messages[k], start, neighbours.offsets, neighbours.weights, weight)
            multiply(active, weight)
            _accumulate(costs, k, start, weight, blocks, rows, sums)


@kernel
def strongest(u: Array, start: int, labels: Array, best: Array) -> None:
    """Number from 1 the class with the largest membership, for voxels from `start` on."""
    fill(best, -ONE)
    for k in range(len(u)):
        row, label = u[k, start:], np.uint8(k + 1)
        for i in range(labels.size):
            labels[i] = label if row[i] > best[i] else labels[i]
            best[i] = larger(best[i], row[i])
