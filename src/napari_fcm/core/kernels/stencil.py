"""Weighted sums over a window of flat offsets."""

from typing import Any

from napari_fcm.core.kernels.compiler import helper, scalar, span
from napari_fcm.core.kernels.maths import ZERO, fill
from napari_fcm.core.types import Array

TAPS_PER_PASS = 9


@scalar
def _nine_rows(source: Array, start: int, offsets: Array, n: int) -> tuple[Any, ...]:
    return (
        span(source, start + offsets[0], n),
        span(source, start + offsets[1], n),
        span(source, start + offsets[2], n),
        span(source, start + offsets[3], n),
        span(source, start + offsets[4], n),
        span(source, start + offsets[5], n),
        span(source, start + offsets[6], n),
        span(source, start + offsets[7], n),
        span(source, start + offsets[8], n),
    )


@helper
def stencil(source: Array, start: int, offsets: Array, weights: Array, out: Array) -> None:
    """Set `out[i]` to the weighted sum of `source[start + i + offset]`.

    The taps come in nines, because a pass over `out` costs as much as several taps.
    """
    n = out.size
    fill(out, ZERO)
    for tap in range(0, offsets.size, TAPS_PER_PASS):
        o, w = span(offsets, tap, TAPS_PER_PASS), span(weights, tap, TAPS_PER_PASS)
        a, b, c, d, e, f, g, h, j = _nine_rows(source, start, o, n)
        wa, wb, wc, wd, we, wf, wg, wh, wj = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8]
        for i in range(out.size):
            out[i] += (
                (wa * a[i] + wb * b[i] + wc * c[i])
                + (wd * d[i] + we * e[i] + wf * f[i])
                + (wg * g[i] + wh * h[i] + wj * j[i])
            )


@helper
def _cube(source: Array, start: int, o: Array, weights: Array, level: Array, side: Array) -> None:
    """Sum nine rows as they count at dx = 0, and at dx = 1. Mirrored rows weigh alike."""
    a, b, c, d, e, f, g, h, j = _nine_rows(source, start, o, level.size)
    l0, l1, l3, l4 = weights[0, 0], weights[0, 1], weights[0, 3], weights[0, 4]
    s0, s1, s3, s4 = weights[1, 0], weights[1, 1], weights[1, 3], weights[1, 4]
    for i in range(level.size):
        corners, in_z, in_y, middle = (a[i] + c[i]) + (g[i] + j[i]), b[i] + h[i], d[i] + f[i], e[i]
        level[i] = l0 * corners + l1 * in_z + l3 * in_y + l4 * middle
        side[i] = s0 * corners + s1 * in_z + s3 * in_y + s4 * middle


@helper
def window_sum(
    source: Array, start: int, offsets: Array, weights: Array, out: Array, spare: Array
) -> None:
    """`stencil`, or for two rows of weights a 3 × 3 × 3 window at a third of the loads."""
    if len(weights) == 1:
        stencil(source, start, offsets, weights[0], out)
        return
    _cube(source, start - 1, offsets, weights, span(spare, (0, 0), out.size + 2), spare[1])
    n = out.size
    left, level, right = spare[1], span(spare, (0, 1), n), span(spare, (1, 2), n)
    for i in range(out.size):
        out[i] = left[i] + level[i] + right[i]
