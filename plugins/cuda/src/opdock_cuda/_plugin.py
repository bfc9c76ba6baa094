"""The entry point: the CUDA device, its allocator and its three engines."""

import opdock_gpu
from opdock_core import CUDA, Registry, hookimpl

OPDOCK_API = 1
VENDOR = opdock_gpu.Vendor(
    device_type=CUDA,
    platform="CUDA",
    maker="NVIDIA",
    cupy_remedy='Run `pip install "cupy-cuda13x[ctk]"`, or cupy-cuda12x for a CUDA 12 driver.',
    driver_remedy="Install NVIDIA's driver, until `nvidia-smi` shows a CUDA version as new as "
    "CuPy's. A container also needs `--gpus all`.",
    card_remedy="Check that `nvidia-smi` lists one, and that CUDA_VISIBLE_DEVICES allows it.",
)


@hookimpl
def opdock_register_devices(registry: Registry) -> None:
    opdock_gpu.register_device(registry, VENDOR)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == CUDA:
        # Every program loads this module, so it imports these only once the device is wanted.
        from opdock_cuda._cudnn import LIBRARY
        from opdock_cuda._toolchain import TOOLCHAIN
        from opdock_gpu import dnn, kernels

        opdock_gpu.register_array_kernels(registry, CUDA)
        kernels.register(registry, CUDA, TOOLCHAIN)
        dnn.register(registry, CUDA, LIBRARY)
