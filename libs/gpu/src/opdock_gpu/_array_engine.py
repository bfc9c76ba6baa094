"""Engine CUPY: the portable kernels of opdock-array, computed with CuPy."""

import functools
from typing import Any

import opdock_array
from opdock_core import Registry, as_dtype
from opdock_gpu._cupy import cupy


@functools.cache
def dtypes() -> frozenset[Any]:
    """Return those of ONNX's dtypes that CuPy computes with. This imports ml_dtypes."""
    return frozenset(map(as_dtype, [*"?bBhHiIqQefdFD", "bfloat16"]))


def register_array_kernels(registry: Registry, device_type: str) -> None:
    """Offer every portable kernel on `device_type`, as engine CUPY."""
    opdock_array.register_kernels(registry, device_type, cupy, engine="CUPY", dtypes=dtypes())
