"""The device `opencl`. It has kernels for the primitives, and bodies make the rest of those."""

from acme_opencl import elementwise, layout, sums
from acme_opencl.device import OpenCL
from acme_opencl.pool import Pool
from opdock_core import Registry, hookimpl

OPDOCK_API = 1


@hookimpl
def opdock_register_devices(registry: Registry) -> None:
    registry.add_device(OpenCL())
    # Priority 0 lets another plugin's allocator replace this one.
    registry.set_allocator(OpenCL.name, Pool(), priority=0)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    if device_type == OpenCL.name:
        for family in (elementwise, layout, sums):
            family.register(registry)
