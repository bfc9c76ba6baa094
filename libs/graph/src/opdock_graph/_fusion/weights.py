"""A region's constants, in the forms that its loops read, in memory from the allocator."""

import functools
import math
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU, as_dtype
from opdock_core.planning import Target
from opdock_graph._fusion.expressions import FLOAT, Buffer, View, constant
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides
from opdock_graph._fusion.run_memory import has_own_allocator
from opdock_graph._onnx.wire_format import is_huge_weight
from opdock_graph._shapes.facts import MAX_ELEMENTS, Fact

_ALIGNMENT = 64
# On the host, weights share large blocks, which get huge pages where each alone would not.
_MAX_BLOCK = 16 << 20


class Weights:
    """A region's constants, shared by all its programs, so that each form is made once.

    A weight is also held once: as soon as a form has all of it, the original is let go. Should a
    later program want another form, the original is recovered from that one. A form that is
    computed cannot be undone, so there the operator says when no other will be wanted.
    """

    def __init__(
        self, constants: Mapping[str, Any], target: Target, widened: Container[str] = ()
    ) -> None:
        """The constants named in `widened` are halves that the region reads as float32."""
        self.target = target
        self._tensors: dict[str, Tensor] = {}
        #: For each buffer, a function that gives its elements on the host, as they lie in memory.
        self._contents: dict[Buffer, Callable[[], Any]] = {}
        self._forms: dict[Hashable, Buffer] = {}
        self._placed: dict[Buffer, Any] = {}
        self._computed_from: dict[Buffer, list[tuple[Buffer, Callable[[], Any]]]] = {}
        #: What a node has settled about its weight, for all later programs.
        self.choices: dict[Hashable, Any] = {}
        #: For a buffer of float32 that is widened on demand, the halves that it is made of.
        self._halves: dict[Buffer, Buffer] = {}
        self._free = np.empty(0, np.uint8)
        self._expected = sum(array.nbytes + _ALIGNMENT for array in constants.values())
        #: What the shape rules may know. Only a small constant or a list can decide a size.
        self.facts = {
            name: Fact.of(array) if _may_decide_sizes(array) else Fact(array.dtype, array.shape)
            for name, array in constants.items()
        }
        for name, array in constants.items():
            if name in widened:
                self.facts[name] = Fact(as_dtype(FLOAT), array.shape)
                self._tensors[name] = self._widened(self._adopt(array))
                continue
            is_number = array.size == 1 and array.dtype.name in ("float32", "float16", "bfloat16")
            number = constant(array.item(), array.dtype.name) if is_number else None
            self._tensors[name] = Tensor(number, array.shape) if number else self._adopt(array)

    def _adopt(self, array: Any) -> Tensor:
        # A transposed constant stays as it lies in memory.
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        lying = array.transpose(order)
        buffer = self._buffer(
            array.dtype.name, array.size, lambda: np.ascontiguousarray(lying).ravel()
        )
        return Tensor.of(View(buffer, 0, dense_strides(array.shape, order)), array.shape)

    def _widened(self, halves: Tensor) -> Tensor:
        source: Any = halves.view.buffer
        buffer = self._buffer(FLOAT, source.count, lambda: self._contents[source]().astype(FLOAT))
        self._halves[buffer] = source
        return Tensor.of(attrs.evolve(halves.view, buffer=buffer), halves.shape)

    def as_stored(self, tensor: Tensor) -> Tensor | None:
        """Return the halves that a fixed view of float32 is made of, if it is."""
        if not is_fixed(tensor) or (source := self._halves.get(tensor.view.buffer)) is None:
            return None
        return Tensor.of(attrs.evolve(tensor.view, buffer=source), tensor.shape)

    def _buffer(self, dtype: str, count: int, content: Callable[[], Any]) -> Buffer:
        buffer = Buffer(dtype, count, is_constant=True)
        self._contents[buffer] = content
        return buffer

    def tensor(self, name: str) -> Tensor | None:
        """Return the region's constant of this name, if it has one."""
        return self._tensors.get(name)

    def table(self, values: Any) -> Tensor:
        """Return a small float32 constant that the region does not have."""
        array = np.array(values, FLOAT, order="C")
        key = array.shape, array.tobytes()
        if key not in self._forms:
            self._forms[key] = self._adopt(array).view.buffer
        return Tensor.of(View(self._forms[key], 0, dense_strides(array.shape)), array.shape)

    def array(self, source: Tensor) -> Any:
        """Return the elements of a fixed view, on the host."""
        return _strided(self._contents[source.view.buffer](), source)

    def let_go(self, source: Tensor) -> None:
        """Drop a weight, since no program will want a form of it that has not been asked for."""
        for buffer, content in self._computed_from.pop(source.view.buffer, ()):
            if self._contents[buffer] is content:
                self.placed(buffer)
        self._contents.pop(source.view.buffer, None)
        if halves := self._halves.get(source.view.buffer):
            self._contents.pop(halves, None)

    def computed(
        self,
        sources: Sequence[Tensor],
        form: Hashable,
        shape: Sequence[Any],
        dtype: str,
        compute: Callable[..., Any],
    ) -> Tensor:
        """Return `compute(*sources' arrays)` as a constant. Only the forms made of it are kept."""
        key = form, *((source.view, source.shape) for source in sources)
        if key not in self._forms:

            def content() -> Any:
                return np.ascontiguousarray(compute(*map(self.array, sources)), dtype).ravel()

            self._forms[key] = self._buffer(dtype, math.prod(shape), content)
            for source in sources:
                waiting = self._computed_from.setdefault(source.view.buffer, [])
                waiting.append((self._forms[key], content))
        return Tensor.of(View(self._forms[key], 0, dense_strides(shape)), shape)

    def rearranged(
        self, source: Tensor, form: Hashable, shape: Sequence[Any], fill: Callable[[Any, Any], None]
    ) -> Buffer:
        """Return a constant that `fill(source's array, new array)` makes of copies and zeros."""
        key, original = (source.view, source.shape, form), source.view.buffer
        if key not in self._forms:
            made = self._host_array(math.prod(shape), original.dtype)
            fill(self.array(source), made.reshape(shape))
            self._forms[key] = buffer = self._buffer(original.dtype, made.size, lambda: made)
            self._keep(buffer, made)
            if original not in self._placed and _covers(source):
                recover = functools.partial(_recover, self._contents[buffer], source, shape, fill)
                self._contents[original] = recover
        return self._forms[key]

    def placed(self, buffer: Buffer) -> Any:
        """Return a constant's array on the device."""
        if buffer not in self._placed:
            array = content = self._contents[buffer]()
            if is_huge_weight(content) and has_own_allocator(self.target):
                self._expected -= content.nbytes
            else:
                array = self._host_array(content.size, buffer.dtype)
                array[:] = content
            self._keep(buffer, array)
        return self._placed[buffer]

    def _keep(self, buffer: Buffer, array: Any) -> None:
        self._placed[buffer] = placed = self.target.place(array)
        self._contents[buffer] = functools.partial(self.target.place, placed, host=True)

    def _host_array(self, count: int, name: str) -> Any:
        dtype = as_dtype(name)
        if self.target.device.device_type != CPU:
            return np.empty(count, dtype)
        nbytes = count * dtype.itemsize
        padded = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        block, self._expected = min(self._expected, _MAX_BLOCK), self._expected - padded
        if padded > self._free.size:
            if padded > min(block, _MAX_BLOCK // 4):
                return self.target.empty(count, dtype)
            self._free = self.target.empty(block, self._free.dtype)
        taken, self._free = self._free[:nbytes], self._free[padded:]
        return taken.view(dtype)


def _may_decide_sizes(array: Any) -> bool:
    return bool(array.size <= MAX_ELEMENTS or (array.ndim == 1 and array.dtype == np.int64))


def is_fixed(tensor: Tensor) -> bool:
    """Whether it is a view of a constant that depends on no size."""
    if not tensor.is_stored or not tensor.view.buffer.is_constant:
        return False
    view = tensor.view
    return all(isinstance(size, int) for size in (view.offset, *view.strides, *tensor.shape))


def _strided(content: Any, tensor: Tensor) -> Any:
    view: Any = tensor.view
    shape: Any = tensor.shape
    strides = [stride * content.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(content[view.offset :], shape, strides, writeable=False)


def _covers(tensor: Tensor) -> bool:
    """Whether a fixed view has each element of its buffer."""
    strides: Any = tensor.view.strides
    covered: Any = 1
    for stride, size in sorted(zip(map(abs, strides), tensor.shape, strict=True)):
        if size != 1 and stride != covered:
            return False
        covered *= size
    return bool(covered == tensor.view.buffer.count)


def _recover(
    form: Callable[[], Any], source: Tensor, shape: Sequence[Any], fill: Callable[[Any, Any], None]
) -> Any:
    """Undo `fill`, by watching where it puts the numbers from 1 up."""
    count: Any = source.view.buffer.count
    origins = np.empty(shape, np.int64)
    fill(_strided(np.arange(1, count + 1), source), origins)
    content = np.empty(count + 1, as_dtype(source.dtype))
    content[origins.ravel()] = form()
    return content[1:]
