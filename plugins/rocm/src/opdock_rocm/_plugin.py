"""The entry point: the HIP device, its allocator and its three engines."""

import opdock_gpu
from opdock_core import HIP, Registry, hookimpl

OPDOCK_API = 1
VENDOR = opdock_gpu.Vendor(
    device_type=HIP,
    platform="ROCm",
    maker="AMD",
    cupy_remedy="Run `pip install cupy-rocm-7-0`, which needs ROCm 7.",
    driver_remedy="Install ROCm 7 with the amdgpu driver, until `rocminfo` works. A container also "
    "needs `--device /dev/kfd --device /dev/dri`.",
    card_remedy="Check that `rocminfo` lists one, that you are in the group `render`, and that "
    "HIP_VISIBLE_DEVICES allows it.",
    # The second is WSL's.
    driver_files=("/dev/kfd", "/dev/dxg"),
)


@hookimpl
def opdock_register_devices(registry: Registry) -> None:
    opdock_gpu.register_device(registry, VENDOR)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == HIP:
        # Every program loads this module, so it imports these only once the device is wanted.
        from opdock_gpu import dnn, kernels
        from opdock_rocm._miopen import LIBRARY
        from opdock_rocm._toolchain import TOOLCHAIN

        opdock_gpu.register_array_kernels(registry, HIP)
        kernels.register(registry, HIP, TOOLCHAIN)
        dnn.register(registry, HIP, LIBRARY)
