"""Kernels of the language, through the real NVRTC and hiprtc. Nothing is run."""

import contextvars
import math
import re
import runpy

import numpy as np
import pytest

import opdock
from docs.pages import ROOT
from gpu.kernels.test_real_compilers import AMD, NVIDIA, compiled, local_memory
from gpu.language import every_operator
from jit.comparing import seeds
from opdock import Registry
from opdock_core.planning import TARGET
from opdock_gpu._language.statements import stage_source
from opdock_kernel._frontend import MAX_PRIVATE_BYTES
from opdock_kernel.scalar_ops import DTYPES
from opdock_simulator import _cupy as cupy
from opdock_simulator._machine import Machine
from random_kernels.cases import defined, kernel_and_cases
from random_kernels.checking import placed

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


def source_of(architecture, kernel, arguments_on):
    """Return what is written for a card. `arguments_on(place)` makes the arguments."""
    machine = Machine(architecture)
    with cupy.playing(machine):
        target = Registry(plugins=True).target("hip" if machine.is_hip else "cuda")
        context = contextvars.copy_context()
        context.run(TARGET.set, target)
        return context.run(kernel.generated_code, *arguments_on(target.place))


@each_vendor
def test_random_kernels_compile(toolchain, architecture):
    sources = []
    for seed in seeds(12):
        made, (case, *_) = kernel_and_cases(seed)
        source = source_of(architecture, defined(made), lambda place, c=case: placed(c, place)[1])
        sources.append(source.replace("kernel_stage", f"seed{seed}_stage"))
    binary = compiled(toolchain, architecture, "".join(sources)).binary
    assert all(f"seed{seed}_stage0\0".encode() in binary for seed in seeds(12))


@opdock.jit
def every_function(x, y):
    for (i,) in opdock.parallel(x.size):
        a = x[i]
        a = math.acos(math.acosh(math.asin(math.asinh(math.atan(math.atanh(math.cbrt(a)))))))
        a = math.cos(math.cosh(math.erf(math.erfc(math.exp(math.exp2(math.expm1(a)))))))
        a = math.gamma(math.lgamma(math.log(math.log10(math.log1p(math.log2(math.sin(a)))))))
        a = math.sinh(math.sqrt(math.tan(math.tanh(math.atan2(math.copysign(a, x[0]), x[1])))))
        y[i] = math.fmod(math.hypot(math.pow(a, x[2]), x[3]), x[4])


@opdock.jit
def largest_private_array(x, y):
    for (i,) in opdock.parallel(x.size):
        counts = np.zeros(MAX_PRIVATE_BYTES, np.uint8)
        counts[int(x[i])] += 1
        y[i] = counts[i]


@pytest.mark.parametrize("kernel", [every_function, largest_private_array], ids=repr)
@pytest.mark.parametrize(
    ("toolchain", "architecture"), [(NVIDIA, "sm_80"), (AMD, "gfx90a"), (AMD, "gfx1100")]
)
def test_the_vendors_have_all_that_the_language_offers(toolchain, architecture, kernel):
    source = source_of(architecture, kernel, lambda place: [place(np.zeros(5)) for _ in "xy"])
    binary = compiled(toolchain, architecture, source).binary
    assert f"{kernel.__name__}_stage0\0".encode() in binary


def scan_on(architecture):
    plugin = runpy.run_path(str(ROOT / "examples/ssm/acme_ssm.py"))
    _, inputs = next(plugin["opdock_samples"]())
    arrays = [*inputs, inputs[0].copy()]
    return source_of(architecture, plugin["scan"], lambda place: map(place, arrays))


def test_nvrtc_keeps_the_state_of_the_scan_in_registers():
    result = compiled(NVIDIA, "sm_90", scan_on("sm_90"), "--ptxas-options=-v")
    assert local_memory(result)["scan_stage0"].startswith("0 bytes stack frame, 0 bytes spill")


def test_hiprtc_keeps_the_state_of_the_scan_in_registers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled(AMD, "gfx942", scan_on("gfx942"), "-save-temps")
    (listing,) = (path.read_text() for path in tmp_path.rglob("*.s"))
    assert re.findall(r"\.private_segment_fixed_size: +(\d+)", listing) == ["0"]
