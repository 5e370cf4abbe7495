"""The compile flags, and the arithmetic that Numba's own `exp` and `pow` do not vectorise."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.ir import FunctionType
from numba.core import cgutils
from numba.extending import intrinsic

from napari_fcm.core.types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
LOG2_E = np.float32(np.log2(np.e))
TINY = np.float32(1e-30)
_LOWEST_EXPONENT = np.float32(-120)
# Taylor terms: of 2^f - 1 in f, and of log2((1 + t) / (1 - t)) in odd powers of t.
_E1, _E2, _E3, _E4, _E5, _E6 = np.cumprod(np.log(2) / np.arange(1, 7)).astype(np.float32)
_L1, _L3, _L5, _L7 = (2 / np.log(2) / np.array([1, 3, 5, 7])).astype(np.float32)
_BITS_OF_ROOT_HALF = np.float32(np.sqrt(0.5)).view(np.int32)


def _compiler(*fastmath: str, **options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(
            nogil=True,
            error_model="numpy",
            fastmath={"contract", "nsz", *fastmath},
            # Without reference counts, threads that slice one array do not fight over it.
            _nrt=False,
            no_cfunc_wrapper=True,
            **options,
        )(function)
        if not options:
            with suppress(RuntimeError):  # No folder is writable: compile on each start instead.
                compiled.enable_caching()
        return cast(Function, compiled)

    return compile_lazily


def is_compiled(function: Any) -> bool:
    """Whether a kernel is in memory or in the cache."""
    folder = function.stats.cache_path
    cached = folder and any(Path(folder).glob(f"*.{function.__name__}-*.nbi"))
    return bool(function.signatures or cached)


kernel = _compiler()
# Helpers are called from kernels only, and are cached as part of them.
helper = _compiler(no_cpython_wrapper=True, forceinline=False)
reduction = _compiler("reassoc", no_cpython_wrapper=True, forceinline=False)
scalar = _compiler(no_cpython_wrapper=True, forceinline=True)


@intrinsic  # type: ignore[untyped-decorator]
def pick(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b` without a branch, which would keep a loop from vectorising."""
    return a(condition, a, a), lambda context, builder, types, values: builder.select(*values)


@intrinsic  # type: ignore[untyped-decorator]
def span(typing: Any, array: Any, index: Any, length: Any) -> Any:
    """`length` items from `array[index]` on. Numba's own slices take far longer to compile."""
    row = numba.types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, types: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        place = cgutils.unpack_tuple(builder, values[1]) if array.ndim > 1 else [values[1]]
        first = cgutils.get_item_pointer(
            context, builder, array, whole, place, boundscheck=context.enable_boundscheck
        )
        part = context.make_array(row)(context, builder)
        size = whole.itemsize
        context.populate_array(
            part, data=first, shape=[values[2]], strides=[size], itemsize=size, meminfo=None
        )
        return part._getvalue()

    indices = numba.types.UniTuple(numba.intp, array.ndim) if array.ndim > 1 else numba.intp
    return row(array, indices, numba.intp), emit


def _extremum(name: str) -> Any:
    """One float32 instruction. Written as a choice, it becomes a masked store, slow on AMD."""

    def emit(context: Any, builder: Any, types: Any, values: Any) -> Any:
        single = values[0].type
        function = builder.module.declare_intrinsic(
            name, [single], FunctionType(single, [single] * 2)
        )
        return builder.call(function, values, fastmath=("nnan", "nsz"))

    return intrinsic(lambda typing, a, b: (numba.float32(numba.float32, numba.float32), emit))


larger, smaller = _extremum("llvm.maxnum"), _extremum("llvm.minnum")


@scalar
def _exp2_parts(x: Any) -> tuple[Any, Any]:
    """Return 2^n and 2^(x - n) - 1 for the integer n nearest to x <= 0."""
    bounded = larger(x, _LOWEST_EXPONENT)
    whole = np.int32(HALF - bounded)
    f = bounded + np.float32(whole)
    scale = np.int32((127 - whole) << 23).view(np.float32)
    rest = f * (_E1 + f * (_E2 + f * (_E3 + f * (_E4 + f * (_E5 + f * _E6)))))
    return pick(x > _LOWEST_EXPONENT, scale, ZERO), rest


@scalar
def exp2(x: Any) -> Any:
    """2^x for x <= 0."""
    scale, rest = _exp2_parts(x)
    return scale + scale * rest


@scalar
def one_minus_exp2(x: Any) -> Any:
    """1 - 2^x for x <= 0, precise near 0 too."""
    scale, rest = _exp2_parts(x)
    return (ONE - scale) - scale * rest


@scalar
def log2(x: Any) -> Any:
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _BITS_OF_ROOT_HALF) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    t = (mantissa - ONE) / (mantissa + ONE)
    tt = t * t
    return np.float32(exponent) + t * (_L1 + tt * (_L3 + tt * (_L5 + tt * _L7)))


@helper
def raise_to(row: Array, exponent: Any) -> None:
    """Raise values between 0 and 1 to a power, in place."""
    if exponent == 2:
        for i in range(row.size):
            row[i] *= row[i]
    elif exponent != 1:
        for i in range(row.size):
            row[i] = pick(row[i] > 0, exp2(exponent * log2(row[i])), ZERO)


@helper
def fill(row: Array, value: Any) -> None:
    for i in range(row.size):
        row[i] = value


@helper
def copy(source: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = source[i]


@helper
def multiply(factor: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] *= factor[i]


@helper
def add_scaled(source: Array, factor: Any, out: Array) -> None:
    for i in range(out.size):
        out[i] += factor * source[i]


@helper
def keep_smaller(source: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = smaller(source[i], out[i])


@reduction
def dot(a: Array, b: Array) -> Any:
    total = ZERO
    for i in range(a.size):
        total += a[i] * b[i]
    return total


TAPS_PER_PASS = 9


@helper
def stencil(source: Array, start: int, offsets: Array, weights: Array, out: Array) -> None:
    """Set `out[i]` to the weighted sum of `source[start + i + offset]`.

    The taps come in nines, because a pass over `out` costs as much as several taps.
    """
    n = out.size
    fill(out, ZERO)
    for tap in range(0, offsets.size, TAPS_PER_PASS):
        o, w = span(offsets, tap, TAPS_PER_PASS), span(weights, tap, TAPS_PER_PASS)
        a, b, c = (
            span(source, start + o[0], n),
            span(source, start + o[1], n),
            span(source, start + o[2], n),
        )
        d, e, f = (
            span(source, start + o[3], n),
            span(source, start + o[4], n),
            span(source, start + o[5], n),
        )
        g, h, j = (
            span(source, start + o[6], n),
            span(source, start + o[7], n),
            span(source, start + o[8], n),
        )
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
    n = level.size
    a, b, c = (
        span(source, start + o[0], n),
        span(source, start + o[1], n),
        span(source, start + o[2], n),
    )
    d, e, f = (
        span(source, start + o[3], n),
        span(source, start + o[4], n),
        span(source, start + o[5], n),
    )
    g, h, j = (
        span(source, start + o[6], n),
        span(source, start + o[7], n),
        span(source, start + o[8], n),
    )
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
