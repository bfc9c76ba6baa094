"""Choices that only arrays too large for a test would bring about."""

import numpy as np
import pytest

from opdock_cuda._toolchain import TOOLCHAIN
from opdock_gpu._kernels.arguments import arguments
from opdock_gpu._kernels.bound_loop import Nest, Operand
from opdock_gpu._kernels.launch_config import blocks_for, choose
from opdock_graph.compiling import Term


def copy(sizes, strides, read=None, dtype="float32", base=0):
    operands = Operand(dtype, 0, 0, strides), Operand(dtype, 1, 0, read or strides)
    nest = Nest((Term("load", (), 1),), operands, sizes, sizes[-1])
    return nest, choose(nest, [0, base], TOOLCHAIN.settings("sm_90"), 32)


@pytest.mark.parametrize(
    ("count", "step", "bits"),
    [(1 << 28, 4, 32), (1 << 29, 4, 64), (4, 1 << 30, 64), (4, -(1 << 30), 64), (1 << 29, 0, 64)],
)
def test_indices_have_64_bits_once_any_offset_might_need_them(count, step, bits):
    assert copy((count,), (4,), (step,))[1].index_bits == bits


@pytest.mark.parametrize(("base", "width"), [(0, 8), (8, 4), (12, 2), (6, 1)])
def test_a_load_is_as_wide_as_the_worst_pointer_allows(base, width):
    assert copy((1000,), (2,), dtype="float16", base=base)[1].width == width


def test_a_grid_never_has_more_threads_than_hip_can_count():
    nest, variant = copy((1 << 40,), (4,))
    assert blocks_for(nest, variant) * variant.threads < 1 << 32


@pytest.mark.parametrize("size", [2, 3, 7, 641, 65_535, 65_537, (1 << 27) - 1])
def test_multiplying_divides_exactly_up_to_the_largest_index(size):
    given = arguments(*copy((2, size), (4 * size, 4), (0, 4), base=4))
    factor, shift = int(given["Count factor1"]), int(given["Count shift1"])
    multiples = np.unique(np.linspace(1, (2**31 - 1) // size, 1000).astype(np.int64)) * size
    for n in [0, 2**31 - 1, *multiples.tolist(), *(multiples - 1).tolist()]:
        assert ((n * factor >> 32) + n) % 2**32 >> shift == n // size
