"""Run a random kernel on the CPU in each form that its emitter has, against guard pages."""

import functools
from unittest import mock

import opdock
from jit.comparing import LANES
from jit.guarded_memory import GuardedAllocator
from opdock_cpu._jit import language
from random_kernels.checking import check_kernel

#: The lanes of a vector, and whether the parallel index goes across them. None lets it choose.
FORMS = [*((lanes, True) for lanes in LANES), (8, False), (None, None)]


def _guarded(x, at_start):
    allocator = GuardedAllocator()
    allocator.at_start = at_start
    copy = allocator.copy_of(x)
    copy.flags.writeable = True
    return copy


def check_on_cpu(seed, forms=FORMS):
    def runs(kernel):
        for lanes, across in forms:
            emit = functools.partial(language.CpuExecutable, lanes=lanes, across=across)
            fresh = opdock.jit(kernel.py_func)
            with mock.patch.object(language, "CpuExecutable", emit):
                for at_start in (False, True):
                    place = functools.partial(_guarded, at_start=at_start)
                    yield f"{lanes=}, {across=}, {at_start=}", fresh, place

    check_kernel(seed, runs)
