"""The kernels of outlining. Arrays are flat, with a margin of one cell that is never written."""

from typing import Any

from napari_fcm.core.kernels.compiler import kernel, larger, smaller, span
from napari_fcm.core.kernels.maths import ONE, ZERO
from napari_fcm.core.types import Array


@kernel
def travel(distance: Array, costs: Array, strides: Array, rounds: int) -> None:
    """Lower `distance` to that of the cheapest path. `costs[a, i]` leads to `i + strides[a]`."""
    far = strides[0]
    for _ in range(rounds):
        for i in range(far, distance.size - far):
            best = distance[i]
            for a in range(len(strides)):
                best = min(best, distance[i - strides[a]] + costs[a, i - strides[a]])
            distance[i] = best
        for i in range(distance.size - far - 1, far - 1, -1):
            best = distance[i]
            for a in range(len(strides)):
                best = min(best, distance[i + strides[a]] + costs[a, i])
            distance[i] = best


@kernel
def cut(
    gain: Array, limits: Array, strides: Array, state: tuple[Array, ...], rates: Any, rounds: int
) -> None:
    """Maximise the sum of `gain * inside`, less `limits` times each step of `inside`.

    This is Chambolle and Pock's method. `state` is `inside`, its extrapolation, a row for the
    pull on each cell, and the flows.
    """
    (inside, ahead, pull, flows), far = state, strides[0]
    n = inside.size - 2 * far
    own, now, force, wanted = (
        span(inside, far, n),
        span(ahead, far, n),
        span(pull, far, n),
        span(gain, far, n),
    )
    for _ in range(rounds):
        for i in range(n):
            force[i] = wanted[i]
        for a in range(len(strides)):
            flow, limit = span(flows, (a, far), n), span(limits, (a, far), n)
            after, before = span(ahead, far + strides[a], n), span(flows, (a, far - strides[a]), n)
            for i in range(n):
                flow[i] = larger(
                    smaller(flow[i] + rates[0] * (after[i] - now[i]), limit[i]), -limit[i]
                )
            for i in range(n):
                force[i] += flow[i] - before[i]
        for i in range(n):
            new = larger(smaller(own[i] + rates[1] * force[i], ONE), ZERO)
            now[i], own[i] = new + new - own[i], new
