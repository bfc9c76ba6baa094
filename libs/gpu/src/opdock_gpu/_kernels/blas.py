"""A matmul as one call of cuBLAS or hipBLAS, on operands as they lie, with float32 sums."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_core import ArgumentError
from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.bound_call import Array, BoundCall

#: cudaDataType, which CuPy translates for ROCm.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F_FAST_TF32, _DEFAULT_ALGORITHM = 77, -1
_SCALES = {dtype: np.array([1, 0], dtype) for dtype in ("float32", "float64")}


def matmul(call: BoundCall) -> Callable[[int, int, int], Callable[[], None]]:
    """Return a function from the addresses of the result, A and B to the call that queues it."""
    result, a, b = (x for x in call.operands if x)
    (count, rows, columns), depth = result.shape, a.shape[2]
    (a_turned, a_step), (b_turned, b_step) = _layout(a), _layout(b)
    if max(count, rows, columns, depth, a_step, b_step) >= 1 << 31:
        raise ArgumentError("BLAS takes sizes below 2**31. Multiply the matrices in parts.")
    sums = "float64" if result.dtype == "float64" else "float32"
    kind, one = _TYPES[result.dtype], _SCALES[sums].ctypes.data
    zero, compute = one + _SCALES[sums].itemsize, _TYPES[sums]
    if result.dtype == "float32" and _allows_tf32():
        compute = _COMPUTE_32F_FAST_TF32
    cublas, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle
    function = cublas.gemmEx if count == 1 else cublas.gemmStridedBatchedEx

    def batched(*values: int) -> tuple[int, ...]:
        return () if count == 1 else values

    def bind(to: int, from_a: int, from_b: int) -> Callable[[], None]:
        # BLAS counts by columns, so to it this is the transposed product, B'A'.
        arguments: Any = (
            *(b_turned, a_turned, columns, rows, depth, one),
            *(from_b, kind, b_step, *batched(b.strides[0])),
            *(from_a, kind, a_step, *batched(a.strides[0])),
            *(zero, to, kind, columns, *batched(rows * columns, count)),
            *(compute, _DEFAULT_ALGORITHM),
        )
        # Each thread has a handle of its own, and CuPy gives it the current stream.
        return lambda: function(handle(), *arguments)

    return bind


def _layout(x: Array) -> tuple[int, int]:
    """Return 1 for a matrix that lies by columns, else 0, and its leading dimension."""
    (rows, columns), (down, across) = x.shape[1:], x.strides[1:]
    if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
        return 0, down if rows > 1 else columns
    return 1, across if columns > 1 else rows


def _allows_tf32() -> bool:
    """The switch is CuPy's, so that both engines obey it."""
    return bool(int(os.environ.get("CUPY_TF32", "0"))) and not cupy.cuda.runtime.is_hip
