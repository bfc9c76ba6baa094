"""What follows a convolution that its library cannot fuse: bias, residual and Relu in one pass."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core import Context
from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.module_cache import module_cache_of
from opdock_gpu._kernels.toolchain import TOOLCHAINS
from opdock_gpu._replay.recording import spoil, submit

_THREADS = 256
_TYPES = {"float32": "float", "float64": "double", "float16": "Half", "bfloat16": "Bfloat16"}
_SOURCE = """
namespace opdock::generated::for_epilogue {
extern "C" __global__ void epilogue(
    STORED* y, const STORED* bias, const STORED* z, unsigned total, unsigned maps, unsigned pixels,
    int relu) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= total) return;
  auto sum = widen(y[i]);
  if (bias) sum += widen(bias[i / pixels % maps]);
  if (z) sum += widen(z[i]);
  if (relu && sum < 0) sum = 0;
  y[i] = NARROW(sum);
}
}
"""


def add_epilogue(ctx: Context, y: Any, bias: Any, z: Any, relu: bool) -> None:
    """Change `y` in place. It has fewer than 2**31 elements, and `z` has its shape."""
    device = ctx.device
    is_off = {"JIT", f"{device.device_type.upper()}:JIT"} & {*ctx.target.snapshot.disabled}
    if is_off or device.device_type not in TOOLCHAINS:
        _with_cupy(y, bias, z, relu)
        return
    stored = _TYPES[y.dtype.name]
    source = _SOURCE.replace("NARROW", "" if stored == "double" else "narrow<STORED>")
    gpu = module_cache_of(TOOLCHAINS[device.device_type], device.device_id)
    kernel = gpu.kernel(source.replace("STORED", stored), "epilogue")
    grid = (-(-y.size // _THREADS),)
    scalars = *map(np.uint32, [y.size, y.shape[1], math.prod(y.shape[2:])]), np.int32(relu)

    def bind(addresses: Sequence[int]) -> list[Any]:
        return [kernel.call(grid, (_THREADS,), (*addresses, *scalars))]

    submit(bind, [y, bias, z])


def _with_cupy(y: Any, bias: Any, z: Any, relu: bool) -> None:
    spoil()
    if bias is not None:
        y += bias.reshape(-1, *[1] * (y.ndim - 2))
    if z is not None:
        y += z
    if relu:
        y[...] = cupy.maximum(y, cupy.zeros((), y.dtype))
