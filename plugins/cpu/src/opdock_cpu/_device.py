"""The CPU device, whose arrays are NumPy's."""

from typing import TYPE_CHECKING, Any

import numpy as np

from opdock_core import CPU, Buffer, Device
from opdock_cpu._fast_path import shortcut

if TYPE_CHECKING:
    from opdock_kernel.emitting import Executable, Program


class _Bytes:
    """Shows a buffer to NumPy, which keeps this object, and so the buffer, as the array's base."""

    __slots__ = ("__array_interface__", "base")

    def __init__(self, buffer: Buffer) -> None:
        # Core follows `.base` to tell which arrays share memory.
        self.base = buffer
        self.__array_interface__ = {
            "data": (int(buffer.handle), False),
            "shape": (buffer.nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


class Cpu(Device):
    name = CPU
    array_type, repeat_call = np.ndarray, staticmethod(shortcut)

    @property
    def plan_store(self) -> str | None:
        """A plan that was made while no generated code could run must not outlast that."""
        from opdock_cpu._jit.engine import obstacle

        return None if obstacle.cache_info().currsize and obstacle() else "opdock_cpu._plan_store"

    def probe(self) -> int:
        return 1

    def locate(self, x: Any) -> int | None:
        return 0 if isinstance(x, np.ndarray) else None

    def view(
        self, buffer: Buffer, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        return np.ndarray(shape, dtype, np.asarray(_Bytes(buffer)), offset)

    def copy(self, source: Any, target: Any) -> None:
        np.copyto(target, source, casting="no")

    def contiguous(self, x: Any) -> Any:
        return np.asarray(x, order="C")

    def may_overlap(self, a: Any, b: Any) -> bool:
        return np.may_share_memory(a, b)

    def emit_kernel(self, program: "Program") -> "Executable":
        from opdock_cpu._jit.language import CpuExecutable

        return CpuExecutable(program)
