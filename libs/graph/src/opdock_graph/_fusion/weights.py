"""A region's constants, in the forms that its loops read, in memory from the allocator."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock_core import CPU
from opdock_core.planning import Target
from opdock_graph._fusion.tensors import FLOAT, Buffer, Tensor, View, constant, dense_strides

_ALIGNMENT = 64
# On the host, weights share large blocks, which get huge pages where each alone would not.
_MOST_BLOCK = 16 << 20


class Weights:
    """Shared by all the programs of a region, so that each form is made and held once."""

    def __init__(self, constants: Mapping[str, Any], target: Target) -> None:
        self._target = target
        self._arrays = constants
        self._sources: dict[str, Tensor] = {}
        self._forms: dict[Hashable, Buffer] = {}
        self._placed: dict[Buffer, Any] = {}
        self._free = np.empty(0, np.uint8)
        self._expected = sum(array.nbytes + _ALIGNMENT for array in constants.values())

    def tensor(self, name: str) -> Tensor:
        array = self._arrays[name]
        if array.size == 1 and array.dtype == FLOAT:
            return Tensor(constant(array.item()), array.shape)
        if name not in self._sources:
            # A transposed constant stays as it lies in memory.
            order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
            flat = np.require(array.transpose(order), requirements=["C", "A"]).reshape(-1)
            view = View(Buffer(array.dtype, array=flat), 0, dense_strides(array.shape, order))
            self._sources[name] = Tensor.of(view, array.shape)
        return self._sources[name]

    def derived(
        self, source: Tensor, form: Hashable, shape: Sequence[Any], fill: Callable[[Any, Any], None]
    ) -> Buffer:
        """Return a float32 constant that `fill(source's array, new array)` makes, once."""
        key = source.view, source.shape, form
        if key not in self._forms:
            made = self._host_array(int(np.prod(shape)), FLOAT)
            fill(_as_array(source), made.reshape(shape))
            self._forms[key] = buffer = Buffer(FLOAT, array=made)
            self._placed[buffer] = self._target.place(made)
        return self._forms[key]

    def placed(self, buffer: Buffer) -> Any:
        """Return a constant's array on the device."""
        if buffer not in self._placed:
            array = buffer.array
            if self._target.device.device_type == CPU:
                array = self._host_array(array.size, array.dtype)
                array[:] = buffer.array
            self._placed[buffer] = self._target.place(array)
        return self._placed[buffer]

    def _host_array(self, count: int, dtype: np.dtype[Any]) -> Any:
        if self._target.device.device_type != CPU:
            return np.empty(count, dtype)
        nbytes = count * dtype.itemsize
        padded = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        block, self._expected = min(self._expected, _MOST_BLOCK), self._expected - padded
        if padded > self._free.size:
            if padded > min(block, _MOST_BLOCK // 4):
                return self._target.empty(count, dtype)
            self._free = self._target.empty(block, self._free.dtype)
        taken, self._free = self._free[:nbytes], self._free[padded:]
        return taken.view(dtype)


def is_fixed(tensor: Tensor) -> bool:
    """Whether it is a view of a constant that depends on no size."""
    if not tensor.is_stored or tensor.view.buffer.array is None:
        return False
    view = tensor.view
    return all(isinstance(size, int) for size in (view.offset, *view.strides, *tensor.shape))


def _as_array(tensor: Tensor) -> Any:
    view: Any = tensor.view
    shape: Any = tensor.shape
    start, size = view.buffer.array[view.offset :], view.buffer.dtype.itemsize
    strides = [stride * size for stride in view.strides]
    return np.lib.stride_tricks.as_strided(start, shape, strides, writeable=False)
