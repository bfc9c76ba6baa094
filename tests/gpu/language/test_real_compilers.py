"""Kernels of the language, through the real NVRTC and hiprtc. Nothing is run."""

import pytest

from gpu.kernels.test_real_compilers import AMD, NVIDIA, compiled
from gpu.language import every_operator
from opdock_gpu._language.statements import stage_source
from opdock_kernel.scalar_ops import DTYPES

pytestmark = pytest.mark.toolchains
each_vendor = pytest.mark.parametrize(
    ("toolchain", "architecture"), [(NVIDIA, "sm_90"), (AMD, "gfx942")], ids=["nvrtc", "hiprtc"]
)


@each_vendor
def test_each_operator_compiles_in_each_dtype(toolchain, architecture):
    programs = [every_operator.program_of(dtype) for dtype in sorted(DTYPES)]
    source = "".join(stage_source(program, n, 128) for program in programs for n in (0, 1))
    binary = compiled(toolchain, architecture, source).binary
    assert all(f"every_{dtype}_stage1\0".encode() in binary for dtype in DTYPES)
