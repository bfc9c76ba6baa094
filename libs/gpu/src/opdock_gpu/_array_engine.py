"""Engine CUPY: the portable kernels of opdock-array, computed with CuPy."""

import ml_dtypes
import numpy as np

import opdock_array
from opdock_core import Registry
from opdock_gpu._cupy import cupy

DTYPES = frozenset([*map(np.dtype, "?bBhHiIlLqQefdFD"), np.dtype(ml_dtypes.bfloat16)])


def register_array_kernels(registry: Registry, device_type: str) -> None:
    """Offer every portable kernel on `device_type`, as engine CUPY."""
    opdock_array.register_kernels(registry, device_type, cupy, engine="CUPY")
