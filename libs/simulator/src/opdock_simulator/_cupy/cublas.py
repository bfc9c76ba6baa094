"""cupy.cuda.cublas: the two matmuls that take a dtype. Matrices lie by columns."""

import ctypes as _ctypes
from typing import Any

import ml_dtypes as _ml_dtypes
import numpy as _np

from opdock_simulator import _machine

_FIRST_HANDLE = 0xB000
#: By cudaDataType.
_DTYPES: dict[int, Any] = {0: _np.float32, 1: _np.float64, 2: _np.float16, 14: _ml_dtypes.bfloat16}
_COMPUTE_32F_FAST_TF32 = 77


def gemmEx(handle: int, *arguments: int) -> None:
    sizes, a, b, c = arguments[:6], arguments[6:9], arguments[9:12], arguments[12:16]
    gemmStridedBatchedEx(handle, *sizes, *a, 0, *b, 0, *c, 0, 1, *arguments[16:])


def gemmStridedBatchedEx(handle: int, *arguments: int) -> None:
    machine = _machine.current()
    turns_a, turns_b, m, n, k, alpha = arguments[:6]
    of_a, of_b, beta, of_c = arguments[6:10], arguments[10:14], arguments[14], arguments[15:19]
    count, compute, _ = arguments[19:]
    kind = of_c[1]
    _require(handle == _FIRST_HANDLE + machine.thread.device, "a handle of the current card")
    _require(of_a[1] == of_b[1] == kind, "matrices of one type")
    _require(kind != 14 or not machine.is_hip, "a type that CuPy can name to hipBLAS")
    allowed = [1] if kind == 1 else [0, *[_COMPUTE_32F_FAST_TF32] * (kind == 0)]
    _require(compute in allowed, "sums in float32, or in float64 for float64")
    scale, sums = (_ctypes.c_double, _np.float64) if kind == 1 else (_ctypes.c_float, _np.float32)
    _require([scale.from_address(x).value for x in (alpha, beta)] == [1, 0], "scales of 1 and 0")
    a = _matrices(count, *((k, m) if turns_a else (m, k)), *of_a).astype(sums)
    b = _matrices(count, *((n, k) if turns_b else (k, n)), *of_b).astype(sums)
    machine.log.append(("gemm", _np.dtype(_DTYPES[kind]).name, compute))
    with _np.errstate(all="ignore"):
        _matrices(count, m, n, *of_c)[...] = (a.mT if turns_a else a) @ (b.mT if turns_b else b)


def _matrices(
    count: int, rows: int, columns: int, address: int, kind: int, leading: int, stride: int
) -> Any:
    machine, dtype = _machine.current(), _np.dtype(_DTYPES[kind])
    shape, steps = (count, rows, columns), (stride, 1, leading)
    _require(leading >= max(rows, 1), "a leading dimension of at least the number of rows")
    if 0 in shape:
        return _np.empty(shape, dtype)
    nbytes = (1 + sum((n - 1) * x for n, x in zip(shape, steps, strict=True))) * dtype.itemsize
    is_on_card = machine.device_of(address, nbytes) == machine.thread.device
    _require(is_on_card and not address % dtype.itemsize, "aligned matrices on the current card")
    memory: Any = (_ctypes.c_char * nbytes).from_address(address)
    return _np.ndarray(shape, dtype, memory, 0, [step * dtype.itemsize for step in steps])


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise RuntimeError(f"CUBLAS_STATUS_INVALID_VALUE: expected {what}")
