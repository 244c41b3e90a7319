"""Compile kernels without the GIL, cache them on disk, and give them SIMD row operations."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

from mtml.numerics.linalg import Array

LINE_BYTES = 64
# Numba's annotations overlook that callers do not pass an intrinsic's first argument.
intrinsic: Callable[..., Any] = extending.intrinsic


def kernel(function: Callable[..., Any], variant: str = "") -> Callable[..., Any]:
    """Compile on first use. Call the result with one set of argument types only.

    Numba numbers a function's cached signatures without a lock, so cold workers that share a
    cache could mix them up. A `variant` has its own name, hence its own cache files.
    """
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = function.__qualname__ + variant
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options["fastmath"] = {"nnan", "nsz", "contract"}
    try:
        return njit(cache=True, **options)(copy)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return njit(**options)(copy)


def padded(width: int, dtype: Any) -> int:
    """The least number of columns, from `width` up, that fills whole cache lines."""
    lanes = LINE_BYTES // np.dtype(dtype).itemsize
    return max(-(-width // lanes), 1) * lanes


def aligned_rows(height: int, width: int, dtype: Any, *, clear: bool = True) -> Array:
    """Rows for the operations below: padded to, and starting on, cache lines."""
    size = height * padded(width, dtype) * np.dtype(dtype).itemsize
    memory = (np.zeros if clear else np.empty)(size + LINE_BYTES, dtype=np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(height, -1)


class _Lines:
    """The rows of a padded array as LLVM vectors.

    Numba's own vectoriser spends a row of 16 to 64 numbers mostly in its scalar remainder loop.
    """

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any) -> None:
        self.context, self.builder = context, builder
        self.scalar = context.get_value_type(array_type.dtype)
        self.bytes = array_type.dtype.bitwidth // 8
        self.lanes = LINE_BYTES // self.bytes
        self.vector = ir.VectorType(self.scalar, self.lanes)
        view = context.make_array(array_type)(context, builder, array)
        width = builder.extract_value(view.shape, 1)
        self.per_row = builder.udiv(width, width.type(self.lanes))
        self.data = builder.bitcast(view.data, self.vector.as_pointer())

    def row(self, index: Any, index_type: Any) -> Any:
        index = self.context.cast(self.builder, index, index_type, types.intp)
        return self.builder.gep(self.data, [self.builder.mul(index, self.per_row)])

    def load(self, row: Any, line: Any) -> Any:
        return self.builder.load(self.builder.gep(row, [line]), align=self.bytes)

    def store(self, value: Any, row: Any, line: Any) -> None:
        self.builder.store(value, self.builder.gep(row, [line]), align=self.bytes)

    def pick(self, vector: Any, lanes: Any) -> Any:
        indices = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, vector, indices)


_FUSE = ("contract",)


@intrinsic
def squared_distance(_: Any, rows: Any, first: Any, second: Any) -> Any:
    """|rows[first] - rows[second]|^2."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = _Lines(context, builder, rows, args[0])
        one, other = lines.row(args[1], first), lines.row(args[2], second)
        sums = cgutils.alloca_once(builder, lines.vector)
        builder.store(lines.vector(None), sums)
        with cgutils.for_range(builder, lines.per_row) as loop:
            gap = builder.fsub(lines.load(one, loop.index), lines.load(other, loop.index))
            square = builder.fmul(gap, gap, flags=_FUSE)
            builder.store(builder.fadd(builder.load(sums), square, flags=_FUSE), sums)
        total, half = builder.load(sums), lines.lanes // 2
        while half:
            low, high = lines.pick(total, range(half)), lines.pick(total, range(half, 2 * half))
            total, half = builder.fadd(low, high), half // 2
        result = builder.extract_element(total, ir.IntType(32)(0))
        return context.cast(builder, result, rows.dtype, types.float64)

    return types.float64(rows, first, second), build


@intrinsic
def add_pair(_: Any, out: Any, rows: Any, first: Any, second: Any, weight: Any) -> Any:
    """Add weight * (rows[first] - rows[second]) to out[first], and take it from out[second]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, lines = (
            _Lines(context, builder, out, args[0]),
            _Lines(context, builder, rows, args[1]),
        )
        one, other = lines.row(args[2], first), lines.row(args[3], second)
        ends = (builder.fadd, sums.row(args[2], first)), (builder.fsub, sums.row(args[3], second))
        scale = context.cast(builder, args[4], weight, rows.dtype)
        scale = builder.insert_element(lines.vector(None), scale, ir.IntType(32)(0))
        scale = lines.pick(scale, [0] * lines.lanes)
        with cgutils.for_range(builder, lines.per_row) as loop:
            gap = builder.fsub(lines.load(one, loop.index), lines.load(other, loop.index))
            change = builder.fmul(gap, scale)
            for combine, row in ends:
                sums.store(combine(sums.load(row, loop.index), change), row, loop.index)
        return context.get_dummy_value()

    return types.void(out, rows, first, second, weight), build
