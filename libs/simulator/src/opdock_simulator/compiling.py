"""Give each kernel to the vendor's real compiler, and launch none. It serves `opdock check`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import attrs

from opdock_core import KernelError
from opdock_gpu._kernels import module_cache
from opdock_gpu._kernels.runtime_compiler import RuntimeCompiler
from opdock_gpu._kernels.toolchain import TOOLCHAINS
from opdock_simulator._cupy import cuda
from opdock_simulator._machine import device_type_of
from opdock_simulator._simulation import cards

__all__ = ["Compilations", "compiling_for", "device_type_of"]


@attrs.define
class Compilations:
    device_type: str
    #: Its name and version.
    compiler: str
    #: Each kernel that was launched, and would have run.
    launched: set[object] = attrs.Factory(set)
    #: What the compiler said of each source that it refused.
    errors: list[str] = attrs.Factory(list)


@contextlib.contextmanager
def compiling_for(architecture: str) -> Iterator[Compilations]:
    """Have a card whose kernels do nothing, so that their results are junk."""
    with cards(architecture):
        name = device_type_of(architecture)
        found = Compilations(name, RuntimeCompiler(TOOLCHAINS[name]).version)

        class Noting(RuntimeCompiler):
            def compile(self, source: str, options: Sequence[str], binary: Any = None) -> Any:
                try:
                    return super().compile(source, options, binary)
                except KernelError as error:
                    found.errors.append(str(error))
                    raise

        class Module:
            def load(self, binary: bytes) -> None:
                self.binary = binary

            def get_function(self, name: str) -> Any:
                if name.encode() + b"\0" not in self.binary:
                    found.errors.append(f'There is no kernel {name}. Declare it extern "C".')
                    raise KernelError(found.errors[-1])
                return lambda *_, **__: found.launched.add((self, name))

        module_cache.module_cache_of.cache_clear()
        try:
            with (
                mock.patch.object(module_cache, "RuntimeCompiler", Noting),
                mock.patch.object(cuda, "Module", Module),
            ):
                yield found
        finally:
            module_cache.module_cache_of.cache_clear()
