"""Runs GPU kernels on the host, from the very source that the vendors' compilers get.

It models blocks, warps, shuffles, barriers and alignment. It does not model the ordering of memory,
the rounding of a GPU's mathematical library, or dynamic shared memory.
"""

import contextlib
import functools
from unittest import mock

import attrs

from opdock_gpu._kernels import module_cache, runtime_compiler
from standins import cupy
from standins.host_gpu.compiler import Compiler
from standins.host_gpu.modules import Module


@attrs.define(eq=False)
class Host:
    machine: cupy.machine.Machine
    #: Whether the last block, and in each block the last warp, runs first.
    backwards: bool = False
    #: Each source that reached the compiler, and so was not in opdock's cache.
    sources: list = attrs.Factory(list)
    launches: list = attrs.Factory(list)


@contextlib.contextmanager
def playing(machine):
    """Be the runtime compiler of both vendors, and the stand-in's `cuda.Module`."""
    host = Host(machine)
    compilers = {prefix: Compiler(prefix, host) for prefix in ("nvrtc", "hiprtc")}

    def open_library(toolchain):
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
