"""`OrtValue`: a model's input or output, on any device."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from opdock.ort._devices import OrtDevice, OrtMemoryInfo, device_named
from opdock.ort._errors import misuse
from opdock.ort._memory import (
    Capsule,
    Token,
    address_of,
    capsule_of,
    element_dtype,
    writable,
)
from opdock.ort._refusal import Partial
from opdock_core import CPU, ArgumentError, DeviceOption, dtype_code, registry
from opdock_core.planning import as_array
from opdock_graph.inspecting import tensor_type_name

_HOST = DeviceOption(CPU)


class OrtValue(Partial):
    """Holds a tensor on some device; or, as a result, a sequence, a map or an empty optional.

    Make one with a class method. On the CPU it shares the memory of the array that it is made of.
    """

    _content: Any
    _type: str
    _token: Token

    def __init__(self, ortvalue: "OrtValue", numpy_obj: Any = None, session: Any = None) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise ArgumentError("Make an OrtValue with OrtValue.ortvalue_from_numpy(array).")
        vars(self).update(vars(ortvalue))

    @classmethod
    def _of(cls, content: Any, declared: str = "") -> Self:
        """`declared` is the type of what is not a tensor, which cannot tell its own."""
        made = cls.__new__(cls)
        is_tensor = hasattr(content, "dtype")
        device = registry.target(_HOST).locate(content) if is_tensor else None
        made._content, made._token = content, Token(content, device or _HOST)
        made._type = tensor_type_name(content.dtype) if is_tensor else declared
        return made

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Any,
        /,
        device_type: str | OrtDevice = CPU,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Wrap an array, which is copied only if it must move or is not contiguous."""
        target = registry.target(device_named(device_type, device_id, vendor_id))
        return cls._of(_dense(target.place(as_array(numpy_obj, target))))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> Self:
        """Wrap an array's memory as elements of another type of the same size."""
        dtype = element_dtype(onnx_element_type)
        if data.dtype.itemsize != dtype.itemsize:
            raise misuse(
                f"An array of {data.dtype} cannot be read as {dtype}. Pass one whose elements "
                f"have {dtype.itemsize} bytes."
            )
        return cls._of(_dense(data).view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = CPU,
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """Allocate a tensor of undefined content. `element_type` is NumPy's, or ONNX's code."""
        named = device_named(device_type, device_id, vendor_id)
        target = registry.target(memory_info._device if memory_info else named)
        return cls._of(target.empty(shape, element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False, /) -> Self:
        """Share the memory of a contiguous DLPack producer, or of its capsule."""
        producer = Capsule(data) if type(data).__name__ == "PyCapsule" else data
        if not hasattr(producer, "__dlpack__"):
            raise ArgumentError(f"A {type(data).__name__} is not a DLPack producer or capsule.")
        array = as_array(producer, registry.target(_HOST))
        if _dense(array) is not array:
            raise misuse("An OrtValue can share only contiguous memory. Pass a contiguous copy.")
        array = array if producer is data else writable(array)
        return cls._of(array.view(bool) if is_bool_tensor else array)

    @property
    def _ortvalue(self) -> Self:
        """ONNX Runtime wraps a native object, which programs reach for. This is both."""
        return self

    def _get_c_value(self) -> Self:
        return self

    def _tensor(self) -> Any:
        if not hasattr(self._content, "dtype"):
            raise misuse(f"This OrtValue holds no tensor: its type is {self._type}. Use run().")
        return self._content

    def has_value(self) -> bool:
        """Return False for an empty optional."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Whether its type is a tensor, or an optional one."""
        return self._type.removeprefix("optional(").startswith("tensor")

    def is_tensor_sequence(self) -> bool:
        """Whether its type is a sequence of tensors, or an optional one."""
        return self._type.removeprefix("optional(").startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        """Return False: opdock has only dense tensors."""
        return False

    def data_type(self) -> str:
        """Return its type, such as "tensor(float)"."""
        return self._type

    def element_type(self) -> int:
        """Return ONNX's code for the elements of a tensor, or of a sequence that is not empty."""
        is_filled = self.is_tensor_sequence() and self._content
        return dtype_code((self._content[0] if is_filled else self._tensor()).dtype)

    def shape(self) -> list[int]:
        """Return the tensor's sizes."""
        return list(self._tensor().shape)

    def tensor_size_in_bytes(self) -> int:
        """Return the size of the tensor's memory."""
        return int(np.prod(self.shape(), dtype=np.int64) * self._tensor().dtype.itemsize)

    def device_name(self) -> str:
        """Return the type of the device that holds it, as opdock names that."""
        return self._token.device.device_type

    def data_ptr(self) -> int:
        """Return the tensor's address; on a device that has none, a number that binds as one."""
        self._tensor()
        return address_of(self._token)

    def numpy(self) -> Any:
        """Return the tensor as a NumPy array: the same memory on the CPU, and else a copy."""
        return registry.target(_HOST).place(self._tensor())

    def update_inplace(self, data: Any) -> None:
        """Copy an array or an `OrtValue`, of as many elements, into the tensor's own memory."""
        tensor, target = self._tensor(), registry.target(self._token.device)
        source = data._tensor() if isinstance(data, OrtValue) else as_array(data, target)
        if source.dtype != tensor.dtype or np.prod(source.shape) != np.prod(tensor.shape):
            raise misuse(
                f"An OrtValue of {tensor.dtype}{list(tensor.shape)} cannot take the elements of "
                f"{source.dtype}{list(source.shape)}. Make a new one."
            )
        if type(tensor) is np.ndarray and not tensor.flags.writeable:
            raise misuse("This OrtValue is on a read-only array. Make it from a copy.")
        if source.shape != tensor.shape or target.locate(source) != target.device:
            source = _dense(target.place(source, host=True)).reshape(tensor.shape)
        with target.activated():
            target.driver.copy(_dense(source), tensor)

    def to_dlpack(self) -> Any:
        """Return a DLPack capsule on the tensor's memory."""
        return self.__dlpack__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return capsule_of(self._producer(), **options)

    def __dlpack_device__(self) -> Any:
        return self._producer().__dlpack_device__()

    def _producer(self) -> Any:
        if not hasattr(self._tensor(), "__dlpack__"):
            raise misuse(f"Arrays on {self._token.device} do not support DLPack. Use numpy().")
        return self._content


def _dense(array: Any) -> Any:
    if type(array) is np.ndarray:
        return np.asarray(array, order="C")
    target = registry.target(registry.target(_HOST).locate(array) or _HOST)
    with target.activated():
        return target.driver.contiguous(array)


def result_value(content: Any, declared: str, device: DeviceOption = _HOST) -> OrtValue:
    """Wrap one of a run's results, on `device`."""
    placed = registry.target(device).place(content)
    return OrtValue._of(_dense(placed) if hasattr(placed, "dtype") else placed, declared)


class OrtValueVector(list[OrtValue]):
    """A list of values, with the methods of ONNX Runtime's."""

    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """Append an `OrtValue`, or a DLPack producer or capsule."""
        is_value = isinstance(value, OrtValue)
        self.append(value if is_value else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, count: int) -> None:
        """Do nothing: a list grows by itself."""

    def shrink_to_fit(self) -> None:
        """Do nothing: a list shrinks by itself."""

    def element_type_at(self, index: int) -> int:
        """Return ONNX's code for the elements of one value."""
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        """Return one value as a DLPack capsule."""
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Any = None) -> list[Any]:
        """Return each value as a DLPack capsule, or as what `to_tensor` makes of that."""
        capsules = [value.to_dlpack() for value in self]
        return capsules if to_tensor is None else list(map(to_tensor, capsules))


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Copy each tensor of `src` into the memory of that of `dst`, on whichever devices."""
    if len(src) != len(dst):
        raise misuse(f"copy_tensors has {len(src)} sources for {len(dst)} destinations.")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
