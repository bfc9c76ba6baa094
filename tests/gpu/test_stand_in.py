"""The stand-in for CuPy catches the mistakes that it is there to catch."""

import ctypes

import numpy as np
import pytest

from kernel_checks import f32
from opdock_core import KernelError, as_dtype
from opdock_simulator import _cupy as cupy
from opdock_simulator._machine import Machine


def test_numpy_cannot_see_into_an_array_but_compiled_code_can(stand_in_gpu):
    x = stand_in_gpu.to_device(f32([1, 2, 3]))
    with pytest.raises(TypeError):
        np.asarray(x)
    assert ctypes.c_float.from_address(x[::-1].data.ptr).value == 3


def test_new_and_reused_memory_is_junk(stand_in_gpu):
    gpu = stand_in_gpu
    gpu.to_device(np.zeros(4, np.float32))
    reused = gpu.registry.target(gpu.option).empty(4, as_dtype("float32"))
    assert np.isnan([gpu.to_numpy(reused), gpu.to_numpy(cupy.empty(4, "float32"))]).all()


def test_a_write_just_past_a_buffer_is_seen_although_the_pool_rounds_up(stand_in_gpu):
    x = stand_in_gpu.to_device(f32([1, 2, 3]))
    ctypes.memset(x.data.ptr + x.nbytes, 0, 1)
    del x
    assert stand_in_gpu.machine.faults.pop() == "something wrote past a buffer of 12 bytes"


def test_a_write_just_before_a_block_fails_the_test():
    with pytest.raises(KernelError, match="outside a block"), cupy.playing(Machine()):
        x = cupy.zeros(3)
        ctypes.memset(x.data.ptr - 1, 0, 1)


def test_computing_on_a_card_that_is_not_current_is_refused(stand_in_gpu):
    with pytest.raises(ValueError, match="different from the current device"):
        stand_in_gpu.to_device(f32([1]), 1) + 1
