"""The entry point: the HIP device, its allocator and its three engines."""

import opdock_gpu
from opdock_core import HIP, Registry, hookimpl

OPDOCK_API = 1


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == HIP:
        # Every program loads this module, so it imports these only once the device is wanted.
        from opdock_rocm._miopen import LIBRARY
        from opdock_rocm._toolchain import TOOLCHAIN
        from opdock_gpu import dnn, kernels

        opdock_gpu.register_array_kernels(registry, HIP)
        kernels.register(registry, HIP, TOOLCHAIN)
        dnn.register(registry, HIP, LIBRARY)
