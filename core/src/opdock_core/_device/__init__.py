"""Device types: what a back end implements, and how a caller names one.

A pickled `InferenceSession` names `DeviceOption` in this module, so it may not move.
"""

import abc
import functools
import numbers
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Final

import attrs

from opdock_core._errors import ArgumentError, DeviceUnavailableError, signal_error
from opdock_core._schemas.dtypes import DType

if TYPE_CHECKING:
    from opdock_core._device.allocator import Buffer

CPU: Final = "cpu"  #: The device type of the host.
CUDA: Final = "cuda"  #: The device type of NVIDIA's GPUs.
HIP: Final = "hip"  #: The device type of AMD's GPUs.


def device_type_name(name: Any) -> str:
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        raise ArgumentError(f"{name!r} is not a device type. Use a plain name such as 'cpu'.")
    return name.lower()


def _device_id(index: Any) -> int:
    if not isinstance(index, numbers.Integral) or int(index) < 0:
        raise ArgumentError(f"A device id is an integer from 0, not {index!r}.")
    return int(index)


@attrs.frozen(cache_hash=True)
class DeviceOption:
    """One device: its type and its index among those of that type."""

    #: The type's name, in lower case.
    device_type: str = attrs.field(default=CPU, converter=device_type_name)
    device_id: int = attrs.field(default=0, converter=_device_id)  #: The index, from 0.

    @classmethod
    def parse(cls, device: "DeviceOption | str") -> "DeviceOption":
        """Accept a `DeviceOption`, or text such as "cpu" or "hip:1"."""
        if isinstance(device, DeviceOption):
            return device
        name, colon, index = device.partition(":") if isinstance(device, str) else ("", ":", "")
        if colon and not index.strip().isdecimal():
            raise ArgumentError(
                f"{device!r} is not a device. Write 'cpu', 'cuda:1' or DeviceOption(CUDA, 1)."
            )
        return cls(name.strip(), int(index or 0))

    def __str__(self) -> str:
        return f"{self.device_type}:{self.device_id}"


HOST: Final = DeviceOption(CPU)


class Device(abc.ABC):
    """A type of device. Making one must touch no driver: that waits for `probe`."""

    name: str  #: The name by which callers ask for this type, as "cpu" is.

    @abc.abstractmethod
    def probe(self) -> int:
        """Return how many there are, or raise `DeviceUnavailableError` with the remedy."""

    @abc.abstractmethod
    def locate(self, x: Any) -> int | None:
        """Return the index of the device that holds `x`, or None if `x` is not of this type."""

    @abc.abstractmethod
    def view(self, buffer: "Buffer", offset: int, shape: tuple[int, ...], dtype: DType) -> Any:
        """Return a contiguous array, `offset` bytes into `buffer.handle`. It must hold `buffer`."""

    @abc.abstractmethod
    def copy(self, source: Any, target: Any) -> None:
        """Copy between arrays of one shape and dtype. Either may be a contiguous NumPy array.

        A copy to or from NumPy must have finished with the NumPy array when it returns.
        """

    def activate(self, index: int) -> AbstractContextManager[Any] | None:
        """Make a device current before a kernel runs. A returned context is left afterwards."""
        return None

    def synchronize(self, index: int) -> None:
        """Wait for all queued work."""
        return

    def adopt(self, x: Any) -> Any:
        """Return an array on the memory of a DLPack producer, or None if that is elsewhere."""
        return None

    def contiguous(self, x: Any) -> Any:
        """Return `x` in row-major order with no gaps. Only strided arrays need more than this."""
        return x

    def may_overlap(self, a: Any, b: Any) -> bool:
        """Whether two arrays may share memory. An exact answer saves a copy of some results."""
        return True


@attrs.frozen(eq=False, slots=False)
class DeviceType:
    """A registered type of device. Reading `available`, `reason` or `count` probes it, once."""

    name: str  #: The type's name, such as "cuda".
    plugin: str  #: The plugin that registered it.
    device: Device = attrs.field(repr=False)

    @functools.cached_property
    def _probed(self) -> tuple[int, str | None]:
        try:
            count = int(self.device.probe())
        except DeviceUnavailableError as error:
            return 0, str(error)
        except Exception as error:
            if signal_error():
                raise
            return 0, f"the probe of {self.plugin} raised {type(error).__name__}: {error}"
        return count, None if count > 0 else f"{self.plugin} found no such hardware."

    @property
    def count(self) -> int:
        """How many devices of this type there are."""
        return self._probed[0]

    @property
    def reason(self) -> str | None:
        """Why it is unavailable, and what to do about that; None if it is available."""
        return self._probed[1]

    @property
    def available(self) -> bool:
        """Whether there is a device of this type that can be used."""
        return self.reason is None

    def require(self, index: int) -> Device:
        if self.reason is not None:
            raise DeviceUnavailableError(f"{self.name} is unavailable: {self.reason}")
        if index >= self.count:
            raise DeviceUnavailableError(
                f"There is no {self.name}:{index}. Use a device id from 0 to {self.count - 1}."
            )
        return self.device
