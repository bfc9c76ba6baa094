"""The entry point: the CUDA device, its allocator and its three engines."""

import opdock_gpu
from opdock_core import CUDA, Registry, hookimpl

OPDOCK_API = 1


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
