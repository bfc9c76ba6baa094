"""NumPy in the place of the vendor's libraries that CuPy calls, which need a real card."""

import ctypes
import functools

import ml_dtypes
import numpy as np

#: By cudaDataType.
_DTYPES = {0: "f", 1: "d", 2: "e", 4: "F", 5: "D", 14: ml_dtypes.bfloat16}


def _array(address, dtype, shape, steps=None):
    strides = steps and [step * np.dtype(dtype).itemsize for step in steps]
    return np.ndarray(shape, dtype, (ctypes.c_char * (1 << 40)).from_address(address), 0, strides)


def _gemm(dtype, turns_a, turns_b, m, n, k, a, lda, b, ldb, c, ldc):
    def matrix(address, rows, columns, leading, is_turned=False):
        assert leading >= max(1, columns if is_turned else rows), "CUBLAS_STATUS_INVALID_VALUE"
        return _array(address, dtype, (rows, columns), (leading, 1) if is_turned else (1, leading))

    sums = np.float32 if np.dtype(dtype).itemsize == 2 else dtype
    left, right = matrix(a, m, k, lda, turns_a), matrix(b, k, n, ldb, turns_b)
    with np.errstate(all="ignore"):
        matrix(c, m, n, ldc)[...] = left.astype(sums) @ right.astype(sums)


def _gemm_ex(handle, *given):
    (a, _, lda), (b, _, ldb), (c, kind, ldc) = given[6:9], given[9:12], given[13:16]
    _gemm(_DTYPES[kind], *given[:5], a, lda, b, ldb, c, ldc)


def _gemm_strided_batched_ex(handle, *given):
    dtype, operands = np.dtype(_DTYPES[given[16]]), (given[6:10], given[10:14], given[15:19])
    for i in range(given[19]):
        pairs = [(at + i * stride * dtype.itemsize, leading) for at, _, leading, stride in operands]
        _gemm(dtype, *given[:5], *(value for pair in pairs for value in pair))


def _gemm_batched(dtype, handle, *given):
    *sizes, _, a, lda, b, ldb, _, c, ldc, count = given
    for x, y, z in zip(*(_array(at, "q", count).tolist() for at in (a, b, c)), strict=True):
        _gemm(dtype, *sizes, x, lda, y, ldb, z, ldc)


def _keys(address, dtype, shape):
    if np.dtype(dtype).char not in "?bBhHiIlLqQefdFD":
        raise NotImplementedError(f"Thrust cannot sort {dtype}")
    return _array(address or 1, dtype, shape)


def _sort(dtype, data, _, shape):
    _keys(data, dtype, shape).sort(-1)


def _argsort(dtype, order, data, _, shape):
    _array(order or 1, "q", shape)[...] = _keys(data, dtype, shape).argsort(-1, kind="stable")


def _lexsort(dtype, order, data, rows, count):
    _array(order or 1, "q", count)[...] = np.lexsort(_keys(data, dtype, (rows, count)))


def _on_host(function, *arguments, **keywords):
    import cupy

    def fetched(x):
        return x.get() if isinstance(x, cupy.ndarray) else x

    keywords = {name: fetched(x) for name, x in keywords.items()}
    return cupy.asarray(function(*map(fetched, arguments), **keywords))


class _Generator:
    def __init__(self, kind, seed=None):
        self._numpys = kind(seed)

    def __getattr__(self, name):
        return functools.partial(_on_host, getattr(self._numpys, name))


def install():
    from cupy_backends.cuda.libs import cublas

    cublas.create, cublas.destroy = lambda: 1, lambda handle: None
    cublas.gemmEx, cublas.gemmStridedBatchedEx = _gemm_ex, _gemm_strided_batched_ex
    for letter, dtype in zip("sdcz", "fdFD", strict=True):
        setattr(cublas, f"{letter}gemmBatched", functools.partial(_gemm_batched, dtype))

    import cupy
    from cupy.cuda import thrust

    thrust.sort, thrust.argsort, thrust.lexsort = _sort, _argsort, _lexsort
    for module, names in ("fft", ["fft", "ifft", "rfft", "irfft"]), ("linalg", ["det", "inv"]):
        for name in names:
            numpys = getattr(getattr(np, module), name)
            setattr(getattr(cupy, module), name, functools.partial(_on_host, numpys))
    for name in "default_rng", "RandomState":
        setattr(cupy.random, name, functools.partial(_Generator, getattr(np.random, name)))
