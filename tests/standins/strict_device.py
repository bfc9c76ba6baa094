"""A device whose arrays are those of the strict namespace."""

import functools

import numpy as np

import opdock_array
from opdock_core import Allocator, Device, Registry
from opdock_simulator._strict_namespace import StrictArray, xp

STRICT = "strict"


class _Memory(Allocator):
    def allocate(self, nbytes, index):
        return np.full(nbytes, 0xFF, np.uint8)

    def free(self, handle, index):
        pass


class _Strict(Device):
    name = STRICT

    def probe(self):
        return 1

    def locate(self, x):
        return 0 if isinstance(x, StrictArray) else None

    def view(self, buffer, offset, shape, dtype):
        array = StrictArray(np.ndarray(shape, dtype, buffer.handle, offset))
        array.owner = buffer
        return array

    def copy(self, source, target):
        source, target = (x._data if isinstance(x, StrictArray) else x for x in (source, target))
        np.copyto(target, source, casting="no")

    def contiguous(self, x):
        return x if x.flags.c_contiguous else x.copy()


@functools.cache
def strict_registry():
    """The installed plugins, and beside them the portable kernels on the strict device."""
    registry = Registry(plugins=True)
    registry.add_device(_Strict())
    registry.set_allocator(STRICT, _Memory())
    opdock_array.register_kernels(registry, STRICT, xp, engine="PORTABLE")
    return registry
