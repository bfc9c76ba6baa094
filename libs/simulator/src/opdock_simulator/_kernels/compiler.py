"""The C interface of NVRTC and hiprtc, over g++. A binary is an architecture and a library."""

import ctypes
import itertools
import re
import types
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from opdock_simulator._kernels import building

_INVALID_OPTION, _COMPILATION = 5, 6
_TARGETS = {"nvrtc": r"-arch=(sm_\d+)", "hiprtc": r"--offload-arch=(gfx\w+)"}
_MESSAGE = ctypes.create_string_buffer(b"the stand-in refused it")


class Compiler:
    def __init__(self, prefix: str, host: Any) -> None:
        self._prefix = prefix
        self._host = host
        self._handles = itertools.count(1)
        self.programs: dict[int, dict[str, Any]] = {}

    def library(self) -> Any:
        """Return real C functions, so that what calls them meets ctypes' own conversions."""
        handle, texts = POINTER(c_void_p), POINTER(c_char_p)
        table: dict[str, Any] = {
            "Version": (self._version, POINTER(c_int), POINTER(c_int)),
            "CreateProgram": (self._create, handle, c_char_p, c_char_p, c_int, texts, texts),
            "CompileProgram": (self._compile, c_void_p, c_int, texts),
            "DestroyProgram": (self._destroy, handle),
        }
        for part in ("ProgramLog", "CUBIN" if self._prefix == "nvrtc" else "Code"):
            size, content = self._getters("log" if part == "ProgramLog" else "binary")
            table[f"Get{part}Size"] = size, c_void_p, POINTER(c_size_t)
            table[f"Get{part}"] = content, c_void_p, c_void_p
        functions = {
            name: ctypes.CFUNCTYPE(c_int, *parameters)(lambda *a, f=function: f(*a) or 0)
            for name, (function, *parameters) in table.items()
        }
        describe = ctypes.CFUNCTYPE(c_void_p, c_int)
        functions["GetErrorString"] = describe(lambda status: ctypes.addressof(_MESSAGE))
        prefixed = {self._prefix + name: function for name, function in functions.items()}
        return types.SimpleNamespace(_name="stand-in", **prefixed)

    def _version(self, major: Any, minor: Any) -> None:
        # No real compiler has this version, so ours and theirs never share a cached binary.
        major[0], minor[0] = 0, building.digest()

    def _create(
        self, handle: Any, source: bytes, name: bytes, headers: Any, contents: Any, names: Any
    ) -> None:
        handle[0] = next(self._handles)
        self.programs[handle[0]] = {"source": source.decode(), "log": b"", "binary": b""}

    def _destroy(self, handle: Any) -> None:
        del self.programs[handle[0]]

    def _compile(self, handle: Any, count: int, options: Any) -> int:
        program, flags = self.programs[handle], b" ".join(options[:count]).decode()
        if not (target := re.search(_TARGETS[self._prefix], flags)):
            return _INVALID_OPTION
        self._host.sources.append(program["source"])
        defines = [f"#define {n} {v or 1}\n" for n, v in re.findall(r"-D(\w+)=?(\S*)", flags)]
        source = "".join([*defines, program["source"]])
        try:
            library = building.build_kernels(source, self._prefix == "hiprtc")
        except (building.BuildError, OSError) as error:
            program["log"] = f"{error}\0".encode()
            return _COMPILATION
        program["binary"] = f"{target[1]}\n".encode() + library
        return 0

    def _getters(self, part: str) -> Any:
        def size(handle: Any, result: Any) -> None:
            result[0] = len(self.programs[handle][part])

        def content(handle: Any, result: Any) -> None:
            ctypes.memmove(result, self.programs[handle][part], len(self.programs[handle][part]))

        return size, content
