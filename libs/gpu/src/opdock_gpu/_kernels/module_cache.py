"""One GPU: what kernels must know of it, and the kernels that are loaded on it."""

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.codegen.library import header
from opdock_gpu._kernels.runtime_compiler import OptionError, RuntimeCompiler
from opdock_gpu._kernels.toolchain import Toolchain
from opdock_graph.compiling import cached_binary
from opdock_kernel.classes import frozen

#: For each card, besides those that a program still holds.
MAX_KERNELS = 1024


@frozen(eq=False)
class Kernel:
    """It stays loaded for as long as this is held."""

    launch: Callable[..., None]

    def call(self, *arguments: Any) -> Callable[[], None]:
        """Return a launch that is ready to be queued, and that holds this."""
        ready = functools.partial(self.launch, *arguments)
        vars(ready)["kernel"] = self
        return ready


class ModuleCache:
    def __init__(self, toolchain: Toolchain, index: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.toolchain = toolchain
        self.architecture = toolchain.architecture(properties)
        self.warp: int = properties["warpSize"]
        self._compiler = RuntimeCompiler(toolchain)
        self._lock = threading.Lock()
        self._recent: collections.OrderedDict[Hashable, Kernel] = collections.OrderedDict()
        #: CuPy unloads a module with its last function, though a launch may still be queued, or
        #: another card be current. So the functions of dropped kernels wait here.
        self._functions: dict[weakref.ref[Kernel], Any] = {}
        self._dropped: list[weakref.ref[Kernel]] = []

    def find(self, key: Hashable) -> Kernel | None:
        with self._lock:
            if (kernel := self._recent.get(key)) is not None:
                self._recent.move_to_end(key)
            return kernel

    def kernel(self, source: str, name: str) -> Kernel:
        """Return the one kernel of a source. The card must be current."""
        return self.find(source) or self.load(source, {source: name}, ())[0]

    def load(self, source: str, names: Mapping[Any, str], options: Sequence[str]) -> list[Kernel]:
        """Return the kernels of a source, and keep each under its key. The card must be current."""
        self._unload_dropped()
        # A RawModule would never be unloaded: CuPy remembers every one.
        module = cupy.cuda.Module()
        module.load(self._binary(source, options))
        kernels = [Kernel(module.get_function(name)) for name in names.values()]
        for kernel in kernels:
            # The callback runs no Python, so it cannot swallow what a signal's handler raises.
            reference = weakref.ref(kernel, self._dropped.append)
            self._functions[reference] = kernel.launch
        with self._lock:
            self._recent.update(zip(names, kernels, strict=True))
            while len(self._recent) > MAX_KERNELS:
                self._recent.popitem(last=False)
        return kernels

    def _binary(self, source: str, options: Sequence[str]) -> bytes:
        source = header(self.toolchain.prelude, self.warp) + source
        native = [*self.toolchain.options(self.architecture), *options]

        def build() -> bytes:
            try:
                return self._compiler.compile(source, native).binary
            except OptionError:
                if self.toolchain.portable is None:
                    raise
                binary, general = self.toolchain.portable
                return self._compiler.compile(source, [*general, *options], binary).binary

        return cached_binary("\n".join([self._compiler.version, *native, source]), build)

    def _unload_dropped(self) -> None:
        with self._lock:
            # Finalisers may append meanwhile, and the wait would not cover those.
            if count := len(self._dropped):
                cupy.cuda.runtime.deviceSynchronize()
                for _ in range(count):
                    del self._functions[self._dropped.pop(0)]


module_cache_of = functools.cache(ModuleCache)
