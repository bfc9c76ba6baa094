"""One GPU: what kernels must know of it, and the kernels that are loaded on it."""

import functools
import tempfile
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.codegen.library import header
from opdock_gpu._kernels.runtime_compiler import RuntimeCompiler
from opdock_gpu._kernels.toolchain import Toolchain
from opdock_graph.compiling import cached_binary


class Card:
    def __init__(self, toolchain: Toolchain, index: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.toolchain = toolchain
        self.architecture = toolchain.architecture(properties)
        self.warp: int = properties["warpSize"]
        #: Threads that race to fill an entry only repeat work, so no lock is needed.
        self.kernels: dict[Hashable, Any] = {}
        self._compiler = RuntimeCompiler(toolchain)

    def load(self, source: str, names: Iterable[str], options: Sequence[str]) -> list[Any]:
        """Compile a source, unless its binary is on disk. The card must be the current one."""
        source = header(self.toolchain.prelude, self.warp) + source
        options = [*self.toolchain.options(self.architecture), *options]
        binary = cached_binary(
            "\n".join([self._compiler.version, *options, source]),
            lambda: self._compiler.compile(source, options).binary,
        )
        # CuPy loads binaries only from files, and has read one once it has given a function.
        with tempfile.TemporaryDirectory(prefix="opdock-") as folder:
            path = Path(folder, "kernels.bin")
            path.write_bytes(binary)
            module = cupy.RawModule(path=str(path))
            return [module.get_function(name) for name in names]


card = functools.cache(Card)
