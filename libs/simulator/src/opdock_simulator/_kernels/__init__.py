"""Runs GPU kernels on the host, from the very source that the vendors' compilers get.

It models blocks, warps, shuffles, barriers and alignment. It does not model the ordering of memory,
the rounding of a GPU's mathematical library, or dynamic shared memory.
"""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import attrs

from opdock_gpu._kernels import module_cache, runtime_compiler
from opdock_simulator import _cupy as cupy
from opdock_simulator._kernels.compiler import Compiler
from opdock_simulator._kernels.modules import Module
from opdock_simulator._machine import Machine


@attrs.define(eq=False)
class Host:
    machine: Machine
    #: Whether the last block, and in each block the last warp, runs first.
    backwards: bool = False
    #: Each source that reached the compiler, and so was not in opdock's cache.
    sources: Any = attrs.Factory(list)
    launches: Any = attrs.Factory(list)


@contextlib.contextmanager
def playing(machine: Machine, keeps_records: bool = True) -> Iterator[Any]:
    """Be the runtime compiler of both vendors, and the stand-in's `cuda.Module`."""
    host = Host(machine)
    if not keeps_records:
        host.sources = host.launches = collections.deque(maxlen=0)
    compilers = {prefix: Compiler(prefix, host) for prefix in ("nvrtc", "hiprtc")}

    def open_library(toolchain: Any) -> Any:
        return compilers[toolchain.prefix].library()

    # Card 0 of one test's machine is not card 0 of the next.
    module_cache.module_cache_of.cache_clear()
    try:
        with (
            mock.patch.object(runtime_compiler, "open_library", open_library),
            mock.patch.object(cupy.cuda, "Module", functools.partial(Module, host)),
        ):
            yield host
    finally:
        module_cache.module_cache_of.cache_clear()
    assert not any(compiler.programs for compiler in compilers.values()), "a program was not freed"
