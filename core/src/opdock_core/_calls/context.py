"""What a kernel gets as its `ctx` keyword."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opdock_core._calls.target import Target
from opdock_core._device import DeviceOption
from opdock_core._host import usable_cores
from opdock_core._schemas.dtypes import as_dtype


class Context:
    """The device that a kernel runs on, the outputs that are wanted, and memory for them."""

    def __init__(self, target: Target, wanted: tuple[bool, ...], out: Sequence[Any] = ()) -> None:
        self.target = target
        self.wanted = wanted  #: A flag for each output asked for.
        self.engine = ""  #: The engine of the running kernel.
        self.made: list[Any] = []  #: The new arrays that `output` has handed out.
        self._out = dict(enumerate(out))

    @property
    def device(self) -> DeviceOption:
        """The device that the kernel runs on."""
        return self.target.device

    @property
    def threads(self) -> int:
        """The most threads that the caller allows."""
        return min(self.target.threads or 1 << 30, usable_cores())

    @property
    def options(self) -> Mapping[str, Any]:
        """What the caller passed for this engine in `engine_options`."""
        return self.target.engine_options.get(self.engine, {})

    def output(self, i: int, shape: Iterable[int], dtype: Any) -> Any:
        """Return contiguous memory for output `i`, which shares none with an input."""
        shape, dtype = tuple(shape), as_dtype(dtype)
        out = self._out.pop(i, None)
        if out is None or tuple(out.shape) != shape or out.dtype != dtype:
            out = self.target.empty(shape, dtype)
            self.made.append(out)
        return out

    def scratch(self, nbytes: int) -> Any:
        """Return an array of `nbytes` bytes (uint8) to work in."""
        return self.target.empty(nbytes, as_dtype("uint8"))
