"""NVRTC, the prelude and the launch table for NVIDIA's cards."""

import importlib

from opdock_gpu.kernels import LaunchSettings, Toolchain

# PTX rather than <cuda_fp16.h>, so that compiling needs no headers.
_PRELUDE = """
__device__ __forceinline__ float shuffle_xor(float x, int distance) {
  return __shfl_xor_sync(0xffffffffu, x, distance);
}
__device__ __forceinline__ float float_from_half_bits(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ __forceinline__ unsigned short half_bits_from_float(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
"""

# After PyTorch's elementwise kernels, except that bytes too fill a load of 16.
_LAUNCH_TABLE = {
    "": LaunchSettings(
        threads=128,
        items={1: 16, 2: 8, 4: 8},
        strided_threads=128,
        strided_items={1: 4, 2: 4, 4: 2},
        row_threads=256,
    ),
}


def _find_nvrtc() -> str:
    """The finder looks in pip's packages, in conda's and in the toolkit."""
    pathfinder = importlib.import_module("cuda.pathfinder")
    return str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)


TOOLCHAIN = Toolchain(
    prefix="nvrtc",
    binary="CUBIN",
    find=_find_nvrtc,
    remedy="Run `pip install nvidia-cuda-nvrtc` (for CUDA 12, nvidia-cuda-nvrtc-cu12)",
    architecture=lambda properties: f"sm_{properties['major']}{properties['minor']}",
    options=lambda architecture: [f"-arch={architecture}", "-std=c++17"],
    no_contraction="--fmad=false",
    prelude=_PRELUDE,
    launch_table=_LAUNCH_TABLE,
    # The oldest architecture that CUDA 13 has.
    portable=("PTX", ["-arch=compute_75", "-std=c++17"]),
)
