"""Filters over a window of flat offsets. Voxels outside the mask hold 0 and never count."""

from typing import Any

import numpy as np

from napari_fcm.core.kernels.compiler import helper, kernel, larger, pick, smaller, span
from napari_fcm.core.kernels.maths import LOG2_E, ONE, TINY, ZERO, exp2, fill
from napari_fcm.core.kernels.stencil import stencil, window_sum
from napari_fcm.core.types import Array


@kernel
def weighted_sum(
    tiles: Array, source: Array, offsets: Array, weights: Array, out: Array, spare: Array
) -> None:
    for tile in range(len(tiles)):
        start, stop = tiles[tile, 0], tiles[tile, 1]
        window_sum(source, start, offsets, weights, span(out, start, stop - start), spare)


@kernel
def median(
    tiles: Array,
    source: Array,
    inside: Array,
    offsets: Array,
    network: Array,
    out: Array,
    rows: Array,
) -> None:
    """Sort the windows of many voxels at once, by a network of comparisons between rows."""
    for tile in range(len(tiles)):
        for start in range(tiles[tile, 0], tiles[tile, 1], rows.shape[1]):
            n = min(rows.shape[1], tiles[tile, 1] - start)
            counts = span(rows, (offsets.size, 0), n)
            fill(counts, ZERO)
            for tap in range(offsets.size):
                row = rows[tap]
                x = span(source, start + offsets[tap], n)
                valid = span(inside, start + offsets[tap], n)
                for i in range(n):
                    row[i] = pick(valid[i], x[i], np.float32(np.inf))
                    counts[i] += pick(valid[i], ONE, ZERO)
            for pair in range(len(network)):
                low, high = rows[network[pair, 0]], rows[network[pair, 1]]
                for i in range(n):
                    a, b = low[i], high[i]
                    low[i], high[i] = smaller(a, b), larger(a, b)
            for i in range(n):
                if inside[start + i]:
                    count = int(counts[i])
                    out[start + i] = (rows[(count - 1) // 2, i] + rows[count // 2, i]) / 2


@helper
def _squared_steps(source: Array, start: int, offset: int, out: Array) -> None:
    n = out.size
    fill(out, ZERO)
    for c in range(len(source)):
        here, there = span(source, (c, start), n), span(source, (c, start + offset), n)
        for i in range(out.size):
            out[i] += (here[i] - there[i]) * (here[i] - there[i])


@helper
def _add_neighbour(
    source: Array, at: int, weight: Array, total: Array, out: Array, start: int
) -> None:
    n = total.size
    for i in range(n):
        total[i] += weight[i]
    for c in range(len(source)):
        x, mean = span(source, (c, at), n), span(out, (c, start), n)
        for i in range(total.size):
            mean[i] += weight[i] * x[i]


@helper
def _finish_mean(source: Array, start: int, own: Any, total: Array, out: Array) -> None:
    n = total.size
    for c in range(len(source)):
        x, mean = span(source, (c, start), n), span(out, (c, start), n)
        for i in range(total.size):
            mean[i] = (mean[i] + own * x[i]) / (total[i] + own)


@kernel
def similarity_mean(
    tiles: Array,
    source: Array,
    inside: Array,
    offsets: Array,
    closeness: Array,
    out: Array,
    rows: Array,
) -> None:
    """FGFCM's mean: neighbours count by `closeness` and by likeness, against the local spread."""
    for tile in range(len(tiles)):
        start, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        step, spread, total = span(rows, (0, 0), n), span(rows, (1, 0), n), span(rows, (2, 0), n)
        fill(spread, ZERO)
        fill(total, ZERO)
        for offset in offsets:
            _squared_steps(source, start, offset, step)
            valid = span(inside, start + offset, n)
            for i in range(n):
                counted = pick(valid[i], ONE, ZERO)
                spread[i] += counted * step[i]
                total[i] += counted
        for i in range(n):
            spread[i] = -LOG2_E / np.float32(6) * total[i] / larger(spread[i], TINY)
        fill(total, ZERO)
        for tap in range(offsets.size):
            _squared_steps(source, start, offsets[tap], step)
            valid, close = span(inside, start + offsets[tap], n), closeness[tap]
            for i in range(n):
                step[i] = exp2(step[i] * spread[i]) * pick(valid[i], close, ZERO)
            _add_neighbour(source, start + offsets[tap], step, total, out, start)
        _finish_mean(source, start, np.float32(1e-20), total, out)


@kernel
def non_local_mean(
    tiles: Array,
    source: Array,
    inside: Array,
    search: Array,
    patch: Array,
    patch_weights: Array,
    depth: int,
    expected: Any,
    sharpness: Any,
    out: Array,
    buffers: Array,
) -> None:
    """Average voxels whose patches look alike. `out` and `buffers` start as zeros.

    `search` holds positive offsets, each of which serves both of its ends. A patch is `patch`
    within a plane, repeated at plus and minus `depth`.
    """
    excess, planar, weights, totals = buffers[0], buffers[1], buffers[2], buffers[3]
    for offset in search:
        for tile in range(len(tiles)):
            at, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
            row, here, there = (
                span(excess, at, n),
                span(inside, at, n),
                span(inside, at + offset, n),
            )
            _squared_steps(source, at, offset, row)
            for i in range(row.size):
                row[i] = (row[i] - expected) * pick(here[i] & there[i], ONE, ZERO)
        for tile in range(len(tiles)):
            at, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
            row, here = span(planar, at, n), span(inside, at, n)
            stencil(excess, at, patch, patch_weights, row)
            for i in range(n):
                row[i] *= pick(here[i], ONE, ZERO)
        for tile in range(len(tiles)):
            at, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
            below, level = span(planar, at - depth, n), span(planar, at, n)
            above, row = span(planar, at + depth, n), span(weights, at, n)
            here, there = span(inside, at, n), span(inside, at + offset, n)
            for i in range(n):
                likeness = exp2(-sharpness * larger(below[i] + level[i] + above[i], ZERO))
                row[i] = likeness * pick(here[i] & there[i], ONE, ZERO)
            total = span(totals, at, n)
            _add_neighbour(source, at + offset, row, total, out, at)
            _add_neighbour(source, at - offset, span(weights, at - offset, n), total, out, at)
    for tile in range(len(tiles)):
        at, n = tiles[tile, 0], tiles[tile, 1] - tiles[tile, 0]
        _finish_mean(source, at, ONE, span(totals, at, n), out)
