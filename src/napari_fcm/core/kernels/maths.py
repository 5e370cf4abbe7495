"""Arithmetic on rows. Numba's own `exp` and `pow` do not vectorise, so they are polynomials."""

from typing import Any

import numpy as np

from napari_fcm.core.kernels.compiler import helper, larger, pick, reduction, scalar, smaller
from napari_fcm.core.types import Array

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
LOG2_E = np.float32(np.log2(np.e))
TINY = np.float32(1e-30)
_LOWEST_EXPONENT = np.float32(-120)
# Taylor terms: of 2^f - 1 in f, and of log2((1 + t) / (1 - t)) in odd powers of t.
_E1, _E2, _E3, _E4, _E5, _E6 = np.cumprod(np.log(2) / np.arange(1, 7)).astype(np.float32)
_L1, _L3, _L5, _L7 = (2 / np.log(2) / np.array([1, 3, 5, 7])).astype(np.float32)
_BITS_OF_ROOT_HALF = np.float32(np.sqrt(0.5)).view(np.int32)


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
