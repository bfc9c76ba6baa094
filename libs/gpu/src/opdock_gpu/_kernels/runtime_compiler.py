"""Drive NVRTC or hiprtc, which have one C interface under two prefixes.

CuPy could compile for us, but it flushes subnormal numbers to zero, and on ROCm it needs hipcc.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdock_core import DeviceUnavailableError, KernelError
from opdock_gpu._kernels.toolchain import Toolchain
from opdock_kernel.classes import frozen

# nvrtcResult and hiprtcResult agree on this.
_INVALID_OPTION = 5


class OptionError(KernelError):
    """The compiler refuses an option, as it does an architecture that it does not know."""


@frozen
class Compiled:
    binary: bytes
    log: str


@functools.cache
def open_library(toolchain: Toolchain) -> Any:
    try:
        return ctypes.CDLL(toolchain.find())
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceUnavailableError(
            f"Engine JIT cannot load {toolchain.prefix}, the compiler of its kernels: {error}\n"
            f"{toolchain.remedy}, or set OPDOCK_DISABLE_ENGINES=JIT to run on the other engines."
        ) from error


class RuntimeCompiler:
    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._library = open_library(toolchain)
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        # hiprtc reports a version that does not follow ROCm's, but the name of its file does.
        file = Path(self._library._name).resolve().name
        self.version = f"{toolchain.prefix} {major.value}.{minor.value} ({file})"

    def compile(self, source: str, options: Sequence[str], binary: str | None = None) -> Compiled:
        program = ctypes.c_void_p()
        text = source.encode()
        self._call("CreateProgram", ctypes.byref(program), text, b"opdock.cu", 0, None, None)
        try:
            flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
            status = self._function("CompileProgram")(program, len(options), flags)
            log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise (OptionError if status == _INVALID_OPTION else KernelError)(
                    f"{self.version} cannot compile a kernel with {' '.join(options)}: "
                    f"{self._describe(status)}\n{log.strip()}"
                )
            return Compiled(self._fetch(program, binary or self._toolchain.binary), log)
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        # hiprtc calls it an error to fetch an empty log.
        if size.value:
            self._call(f"Get{what}", program, buffer)
        return buffer.raw[: size.value]

    def _function(self, name: str) -> Any:
        return getattr(self._library, self._toolchain.prefix + name)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._function(name)(*arguments):
            raise KernelError(f"{self._toolchain.prefix}{name} failed: {self._describe(status)}")

    def _describe(self, status: int) -> str:
        describe = self._function("GetErrorString")
        describe.restype = ctypes.c_char_p
        return (describe(status) or b"").decode() or f"status {status}"
