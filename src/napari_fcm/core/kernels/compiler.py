"""The compile flags, and the few operations that are emitted as LLVM directly."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.ir import FunctionType
from numba.core import cgutils
from numba.extending import intrinsic

COMPILING = "Compiling for this computer. It takes about 10 seconds, the first time only."
Function = TypeVar("Function", bound=Callable[..., Any])


# Numba does not notice that a helper in another file has changed, so their text names the cache.
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_EDITION = f"_{zlib.crc32(b''.join(map(Path.read_bytes, _SOURCES))):08x}"


def _compiler(*fastmath: str, **options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        function.__qualname__ += _EDITION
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
    cached = folder and any(Path(folder).glob(f"*.{function.__qualname__}-*.nbi"))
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
