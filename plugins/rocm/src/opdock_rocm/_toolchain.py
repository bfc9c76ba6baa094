"""hiprtc, the prelude and the launch table for AMD's cards."""

import ctypes.util

import attrs

from opdock_gpu.kernels import LaunchSettings, Toolchain
from opdock_rocm._installation import HIPRTC, USUAL_ROOT, find_library

_PRELUDE = """
__device__ __forceinline__ float shuffle_xor(float x, int distance) {
  return __shfl_xor(x, distance);
}
__device__ __forceinline__ float float_from_half_bits(unsigned short bits) {
  return __builtin_bit_cast(_Float16, bits);
}
__device__ __forceinline__ unsigned short half_bits_from_float(float x) {
  return __builtin_bit_cast(unsigned short, _Float16(x));
}
"""

# After PyTorch's elementwise kernels.
_USUAL = LaunchSettings(
    threads=256,
    items={1: 16, 2: 8, 4: 4},
    strided_threads=128,
    strided_items={1: 8, 2: 8, 4: 4},
    row_threads=256,
)
_LAUNCH_TABLE = {"": _USUAL, "gfx942": attrs.evolve(_USUAL, items={1: 16, 2: 16, 4: 16})}


def _find_hiprtc() -> str:
    if name := find_library(HIPRTC) or ctypes.util.find_library("hiprtc"):
        return name
    raise OSError(f"libhiprtc.so is not under ROCM_PATH or {USUAL_ROOT}, nor among the system's.")


TOOLCHAIN = Toolchain(
    prefix="hiprtc",
    binary="Code",
    find=_find_hiprtc,
    remedy="Install ROCm's HIP runtime and set ROCM_PATH to its folder",
    # Code for plain "gfx90a" runs on "gfx90a:sramecc+:xnack-", whatever those features are set to.
    architecture=lambda properties: properties["gcnArchName"].decode().partition(":")[0],
    options=lambda architecture: [f"--offload-arch={architecture}", "-std=c++17", "-O3"],
    no_contraction="-ffp-contract=off",
    prelude=_PRELUDE,
    launch_table=_LAUNCH_TABLE,
)
