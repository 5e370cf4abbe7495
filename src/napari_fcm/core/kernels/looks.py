"""The kernels of learning from examples: features, the network's layers, and the edge-aware step.

A level of the pyramid is `planes`, of shape (planes, cells), with a margin that no stencil leaves.
Its first planes are the smoothed channels. `axes` has the flat stride of each axis that is in use,
and `slopes` what turns a difference along it into a slope.
"""

from typing import Any

import numpy as np

from napari_fcm.core.kernels.compiler import helper, kernel, larger, span
from napari_fcm.core.kernels.maths import HALF, LOG2_E, ONE, ZERO, add_scaled, copy, exp2, fill
from napari_fcm.core.types import Array

GROUP = 8  # rows that a product takes at a time; weights are padded to a multiple of it
SHAPES = 3  # features per channel beside the planes: the slope, and two curvatures
_NEAR, _FAR = np.float32(0.75), np.float32(0.25)  # a cell's shares of the two coarser ones


@kernel
def mix_rows(
    source: Array, index: Array, weights: Array, first: int, stop: int, out: Array
) -> None:
    """Weighted sums along the middle of three axes, for a range of the first two flattened."""
    width = source.shape[2]
    for row in range(first, stop):
        outer, at = row // len(index), row % len(index)
        target = span(out, (outer, at, 0), width)
        fill(target, ZERO)
        for tap in range(index.shape[1]):
            add_scaled(span(source, (outer, index[at, tap], 0), width), weights[at, tap], target)


@kernel
def mix_columns(
    source: Array, index: Array, weights: Array, first: int, stop: int, out: Array
) -> None:
    """Weighted sums along the last of two axes, for a range of the first. Each tap is a row."""
    n = out.shape[1]
    for row in range(first, stop):
        values, target = span(source, (row, 0), source.shape[1]), span(out, (row, 0), n)
        fill(target, ZERO)
        for tap in range(len(index)):
            places, shares = span(index, (tap, 0), n), span(weights, (tap, 0), n)
            for i in range(n):
                target[i] += shares[i] * values[places[i]]


@helper
def _add_product(weights: Array, rows: Array, out: Array) -> None:
    """Add `weights @ rows` to one row."""
    n = out.size
    for k in range(0, weights.size, GROUP):
        a, b, c, d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        e, f, g, h = weights[k + 4], weights[k + 5], weights[k + 6], weights[k + 7]
        r0, r1 = span(rows, (k, 0), n), span(rows, (k + 1, 0), n)
        r2, r3 = span(rows, (k + 2, 0), n), span(rows, (k + 3, 0), n)
        r4, r5 = span(rows, (k + 4, 0), n), span(rows, (k + 5, 0), n)
        r6, r7 = span(rows, (k + 6, 0), n), span(rows, (k + 7, 0), n)
        for i in range(n):
            first = out[i] + a * r0[i] + b * r1[i] + c * r2[i] + d * r3[i]
            out[i] = first + (e * r4[i] + f * r5[i] + g * r6[i] + h * r7[i])


@kernel
def product(left: Array, right: Array, out: Array) -> None:
    """A matrix product whose bits, unlike those of BLAS, do not depend on any thread count."""
    for k in range(len(left)):
        row = span(out, (k, 0), out.shape[1])
        fill(row, ZERO)
        _add_product(span(left, (k, 0), left.shape[1]), right, row)


@kernel
def draw_batch(
    features: Array, picks: Array, loans: Array, noise: Array, rows: Array, columns: Array
) -> None:
    """Noisy samples, as rows and as columns.

    Each pick is a sample, another that lends it some features, the row of `loans` that is 1 for
    those, and a row of `noise`.
    """
    count = features.shape[1]
    for at in range(len(picks)):
        own, other = (
            span(features, (picks[at, 0], 0), count),
            span(features, (picks[at, 1], 0), count),
        )
        lent, error = span(loans, (picks[at, 2], 0), count), span(noise, (picks[at, 3], 0), count)
        row = span(rows, (at, 0), count)
        for k in range(count):
            row[k] = own[k] + lent[k] * (other[k] - own[k]) + error[k]
        for k in range(count):
            columns[k, at] = row[k]


@helper
def _shapes(planes: Array, plane: int, at: int, axes: Array, slopes: Array, out: Any) -> None:
    """The root of the slope's size, and the Hessian's mean eigenvalue plus and minus its spread."""
    slope, trace, squares = out
    n, middle = slope.size, span(planes, (plane, at), slope.size)
    for row in out:
        fill(row, ZERO)
    for a in range(len(axes)):
        before, after = (
            span(planes, (plane, at - axes[a]), n),
            span(planes, (plane, at + axes[a]), n),
        )
        once, twice = HALF * slopes[a], slopes[a] * slopes[a]
        for i in range(n):
            rise = once * (after[i] - before[i])
            slope[i] += rise * rise
        for i in range(n):
            bend = twice * (after[i] + before[i] - middle[i] - middle[i])
            trace[i] += bend
            squares[i] += bend * bend
        for b in range(a):
            wide, narrow = axes[a] + axes[b], axes[a] - axes[b]
            p, q = span(planes, (plane, at + wide), n), span(planes, (plane, at - wide), n)
            r, s = span(planes, (plane, at + narrow), n), span(planes, (plane, at - narrow), n)
            both = once * HALF * slopes[b]
            for i in range(n):
                twist = both * (p[i] + q[i] - r[i] - s[i])
                squares[i] += twist * (twist + twist)
    share = ONE / np.float32(len(axes))
    for i in range(n):
        mean = share * trace[i]
        spread = np.sqrt(HALF * larger(squares[i] - mean * trace[i], ZERO))
        slope[i], trace[i], squares[i] = np.sqrt(np.sqrt(slope[i])), mean + spread, mean - spread


@helper
def _features(level: Any, at: int, n: int, out: Array) -> None:
    """A row for each feature of `n` cells."""
    planes, channels, axes, slopes = level
    for plane in range(len(planes)):
        copy(span(planes, (plane, at), n), span(out, (plane, 0), n))
    for plane in range(channels):
        k = len(planes) + SHAPES * plane
        rows = span(out, (k, 0), n), span(out, (k + 1, 0), n), span(out, (k + 2, 0), n)
        _shapes(planes, plane, at, axes, slopes, rows)


@kernel
def features_at(level: Any, starts: Array, lengths: Array, scratch: Array, out: Array) -> None:
    """The features of runs of cells, with a row of `out` for each cell."""
    done = 0
    for run in range(len(starts)):
        _features(level, starts[run], lengths[run], scratch)
        for i in range(lengths[run]):
            for k in range(out.shape[1]):
                out[done + i, k] = scratch[k, i]
        done += lengths[run]


@helper
def _widen(coarse: Array, out: Array) -> None:
    for i in range(coarse.size - 1):
        low, high = coarse[i], coarse[i + 1]
        out[2 * i], out[2 * i + 1] = _NEAR * low + _FAR * high, _FAR * low + _NEAR * high


@helper
def _softmax(scores: Array, n: int, top: Array, total: Array) -> None:
    copy(span(scores, (0, 0), n), top)
    fill(total, ZERO)
    for k in range(1, len(scores)):
        row = span(scores, (k, 0), n)
        for i in range(n):
            top[i] = larger(top[i], row[i])
    for k in range(len(scores)):
        row = span(scores, (k, 0), n)
        for i in range(n):
            row[i] = exp2(LOG2_E * (row[i] - top[i]))
            total[i] += row[i]
    for k in range(len(scores)):
        row = span(scores, (k, 0), n)
        for i in range(n):
            row[i] /= total[i]


@kernel
def layer(
    level: Any,
    starts: Array,
    weights: Array,
    coarser: Any,
    last: tuple[Array, Array],
    scratch: tuple[Array, ...],
    out: Array,
) -> None:
    """Add one level's share of the hidden units to that of the coarser levels, row by row.

    `coarser` has their sums as (rows, units, cells), the rows that each row here mixes and their
    shares, and the first of the doubled cells to use, or -1 if they are not doubled.
    `out` gets the sums; or, given the `last` layer's weights, each class's probability.
    """
    sums, sources, shares, skip = coarser
    (features, units, scores, spare), (outputs, biases) = scratch, last
    n, m = out.shape[2], sums.shape[2]
    mixed, wide = span(spare, (0, 0), m), span(spare, (1, 0), 2 * m)
    for row in range(len(starts)):
        _features(level, starts[row], n, features)
        for unit in range(len(weights)):
            fill(mixed, ZERO)
            for tap in range(sources.shape[1]):
                add_scaled(span(sums, (sources[row, tap], unit, 0), m), shares[row, tap], mixed)
            own = span(units, (unit, 0), n) if len(outputs) else span(out, (row, unit, 0), n)
            if skip < 0:
                copy(mixed, own)
            else:
                _widen(mixed, wide)
                copy(span(wide, skip, n), own)
            _add_product(span(weights, (unit, 0), weights.shape[1]), features, own)
            if len(outputs):
                for i in range(n):
                    own[i] = larger(own[i], ZERO)
        if len(outputs):
            for k in range(len(outputs)):
                fill(span(scores, (k, 0), n), biases[k])
                _add_product(span(outputs, (k, 0), len(weights)), units, span(scores, (k, 0), n))
            _softmax(scores, n, span(spare, (0, 0), n), span(spare, (1, 0), n))
            for k in range(len(outputs)):
                copy(span(scores, (k, 0), n), span(out, (row, k, 0), n))


@helper
def _add_neighbours(
    shares: Array,
    image: Array,
    at: int,
    to: int,
    edge: Any,
    weight: Array,
    total: Array,
    out: Array,
) -> None:
    """To the cells from `at` on, add those from `to` on, as far as they look the same."""
    n = weight.size
    fill(weight, edge)
    for channel in range(len(image)):
        ours, theirs = span(image, (channel, at), n), span(image, (channel, to), n)
        for i in range(n):
            weight[i] += (ours[i] - theirs[i]) * (ours[i] - theirs[i])
    for i in range(n):
        likeness = edge / weight[i]
        weight[i] = likeness * likeness
        total[i] += weight[i]
    for k in range(len(shares)):
        target, theirs = span(out, (k, at), n), span(shares, (k, to), n)
        for i in range(n):
            target[i] += weight[i] * theirs[i]


@kernel
def spread(
    shares: Array,
    image: Array,
    line: tuple[int, int, int],
    edge: Any,
    part: tuple[int, int],
    scratch: Array,
    out: Array,
) -> None:
    """Average a `part` of the flat cells with two neighbours each, but not across edges.

    `line` is the flat length of a run along the axis, the neighbours' flat distance, and the most
    cells to take at once. `edge` is the squared difference that quarters a neighbour's weight.
    """
    (length, step, most), (at, stop) = line, part
    while at < stop:
        start = at - at % length
        end = min(at + most, start + length, stop)
        total = span(scratch, (0, 0), end - at)
        fill(total, ONE)
        for k in range(len(shares)):
            copy(span(shares, (k, at), end - at), span(out, (k, at), end - at))
        for shift in (-step, step):
            low, high = max(at, start - shift), min(end, start + length - shift)
            if low < high:
                weight, own = span(scratch, (1, 0), high - low), span(total, low - at, high - low)
                _add_neighbours(shares, image, low, low + shift, edge, weight, own, out)
        for k in range(len(shares)):
            row = span(out, (k, at), end - at)
            for i in range(end - at):
                row[i] /= total[i]
        at = end
