"""Every kind of kernel, through the real NVRTC and hiprtc. Nothing is run."""

import collections
import contextlib
import re
from unittest import mock

import attrs
import numpy as np
import pytest

from gpu.kernels.checking import normal, traced
from gpu.kernels.test_compiling import SCALE
from opdock import Functional as F
from opdock import KernelError, Registry, Session
from opdock_cuda._toolchain import TOOLCHAIN as NVIDIA
from opdock_gpu._kernels import launch_config, program
from opdock_gpu._kernels.arguments import arguments
from opdock_gpu._kernels.codegen import terms
from opdock_gpu._kernels.codegen.kernel import kernel_source
from opdock_gpu._kernels.codegen.library import header
from opdock_gpu._kernels.module_cache import Kernel, ModuleCache
from opdock_gpu._kernels.runtime_compiler import RuntimeCompiler
from opdock_graph.fuser import SCALAR_OPS
from opdock_rocm._toolchain import TOOLCHAIN as AMD
from opdock_simulator import _cupy as cupy
from opdock_simulator import _dnn as dnn_libraries
from opdock_simulator import _kernels as host_gpu
from opdock_simulator._machine import CARDS, Machine

pytestmark = pytest.mark.toolchains
LAST = np.array([-1])
UNARY = [row.onnx for row in SCALAR_OPS.values() if row.onnx]
PERIODIC = ("Cos", "Sin")
BARE_SINE = 'extern "C" __global__ void sine(float* x) { *x = cosf(sinf(*x)); }'


def every_function(x, y):
    for op in ("Elu", *(op for op in UNARY if op not in PERIODIC)):
        x = F[op](x)
    x = F.Pow(F.Min(F.Max(F.Softplus(x), y), F.HardSigmoid(y)), 2.5)
    low, high = F.Or(F.Less(x, y), F.IsNaN(x)), F.And(F.GreaterOrEqual(x, y), F.Equal(x, y))
    high = F.Or(high, F.Greater(y, x))
    return F.Where(F.Not(F.Xor(low, high)), F.Div(x, y), F.Cast(F.LessOrEqual(x, y), to=1))


def every_integer_function(x, y):
    x = F.BitwiseNot(F.BitwiseXor(F.Div(F.Abs(x), y), F.BitShift(x, y, direction="LEFT")))
    return F.BitShift(F.Sub(F.Mul(x, y), F.Max(x, y)), y, direction="RIGHT")


def every_cast(x):
    for to in (13, 11, 7, 1, 3, 16, 12):
        x = F.Cast(x, to=to)
    return x


def pool(op, size):
    return lambda x: F[op](x, kernel_shape=[size, size], pads=[1, 1, 1, 1])


def kinds():
    """Yield a name, a function and its inputs. "wide" ones must load and store 16 bytes at once."""
    yield "wide_every_function", every_function, [normal(1003)] * 2
    for dtype in ("float32", "float16", "bfloat16"):
        x, row = normal(5, 4096, dtype=dtype), normal(4096, dtype=dtype)
        yield f"wide_chain_{dtype}", lambda x, y: F.Mul(F.Gelu(x), y), [row[:-1]] * 2
        yield f"wide_broadcast_{dtype}", lambda x, y: F.Relu(F.Add(x, y)), [x, row]
        yield f"wide_norm_{dtype}", lambda x, y: F.LayerNormalization(x, y, y), [x, row]
        yield f"transpose_{dtype}", lambda x: F.Transpose(x), [x]
    for length in (8, 128, 1024, 4096):
        yield f"wide_softmax_{length}", lambda x: F.Softmax(x), [normal(3, length)]
    yield "wide_logic", lambda x, y: F.And(x, y), [normal(99) > 0] * 2
    for dtype in ("uint8", "int32", "int64"):
        yield f"cast_{dtype}", lambda x: F.Cast(x, to=10), [np.zeros(99, dtype)]
    for dtype in ("int8", "uint32", "int64"):
        yield f"integers_{dtype}", every_integer_function, [np.ones(99, dtype)] * 2
    for dtype in ("int64", "float64"):
        yield f"sum_{dtype}", lambda x: F.ReduceSum(x, LAST), [np.ones((3, 4096), dtype)]
    yield "casts", every_cast, [normal(99)]
    yield "cast_bool", lambda x: F.Cast(x, to=9), [normal(99)]
    yield "trigonometry", lambda x: F.Cos(F.Sin(x)), [normal(99)]
    yield "triangle", lambda x: F.Trilu(x), [normal(64, 64)]
    yield "gather", lambda x, y: F.Gather(x, y), [normal(9, 64), np.arange(5)]
    yield "odd_rows", lambda x: F.LogSoftmax(x), [normal(3, 1001)]
    yield "columns", lambda x: F.ReduceMin(x, [0]), [normal(700, 64)]
    yield "long_row", lambda x: F.ReduceMean(x, LAST), [normal(140_003)]
    yield "max_pool", pool("MaxPool", 3), [normal(2, 16, 9, 9)]
    yield "largest_pool", pool("AveragePool", 8), [normal(2, 16, 9, 9)]
    yield "wide_64_bit_chain", lambda x, y: F.Add(x, y), [normal(3, 5, 64), normal(5, 1)]
    yield "wide_64_bit_softmax", lambda x: F.Softmax(x), [normal(3, 4096)]


def sources_for(architecture):
    """Return each kernel that the generator writes for this card, by name."""
    machine, sources, functions = Machine(architecture), {}, set()
    device, registry = "hip" if machine.is_hip else "cuda", Registry(plugins=True)
    numbers = collections.Counter()

    def record(gpu, wanted):
        for variant, nest in wanted.items():
            numbers[kind] += 1
            name = f"{kind}_{numbers[kind]}"
            sources[name] = kernel_source(name, variant, arguments(nest, variant))
            functions.update(term.op for term in nest.terms)
        return dict.fromkeys(wanted, Kernel(lambda *launch: None))

    with cupy.playing(machine), host_gpu.playing(machine):
        for kind, function, arrays in kinds():
            inputs = dict(zip("xy", arrays, strict=False))
            limit = 0 if "64_bit" in kind else launch_config._MAX_FOR_32_BITS
            with (
                mock.patch.object(program, "_kernels_for", record),
                mock.patch.object(launch_config, "_MAX_FOR_32_BITS", limit),
            ):
                graph = traced(function, **inputs)
                options = {"device_option": device, "registry": registry, "engine": "JIT"}
                Session(graph, **options).run(None, inputs)
    # Only attention, which a GPU does not fuse, lowers to that one. The language's tests have it.
    assert functions >= terms.TERMS - {"!="}
    return sources


def compiled(toolchain, architecture, source, *options):
    source = header(toolchain.prelude, CARDS[architecture]["warpSize"]) + source
    options = [*toolchain.options(architecture), toolchain.no_contraction, *options]
    return RuntimeCompiler(toolchain).compile(source, options)


def sections(text, start):
    """Cut a listing at each match of a pattern that captures a kernel's name."""
    _, *parts = re.split(start, text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def local_memory(result):
    """Return what NVIDIA's assembler says of each kernel's stack and spills."""
    return dict(re.findall(r"Function properties for (\w+)\n\D*(.*)", result.log))


def assert_wide(listings, sources, *patterns):
    assert set(listings) == set(sources)
    wide = {name: text for name, text in listings.items() if name.startswith("wide")}
    lacking = [(n, p) for n, text in wide.items() for p in patterns if not re.search(p, text)]
    assert wide and not lacking


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_gives_wide_loads_with_no_spills_and_no_stack(architecture):
    sources = sources_for(architecture)
    as_ptx = attrs.evolve(NVIDIA, binary="PTX")
    result = compiled(as_ptx, architecture, "".join(sources.values()), "--ptxas-options=-v")
    ptx = result.binary.decode()
    bits_128 = r"\.global(\.nc)?\.(v4\.[fub]32|v2\.[ub]64)"
    assert_wide(sections(ptx, r"\.entry (\w+)\("), sources, "ld" + bits_128, "st" + bits_128)
    usage = local_memory(result)
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    # NVIDIA's own sinf and cosf reduce a huge angle in an array on the stack.
    bare = local_memory(compiled(NVIDIA, architecture, BARE_SINE, "--ptxas-options=-v"))["sine"]
    expected = dict.fromkeys(sources, clean) | {"trigonometry_1": bare}
    assert {name: usage[name] for name in sources} == expected


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx1100"])
def test_hiprtc_gives_wide_loads_with_no_spills_and_no_stack(architecture, tmp_path, monkeypatch):
    sources = sources_for(architecture)
    monkeypatch.chdir(tmp_path)
    compiled(AMD, architecture, "".join(sources.values()), "-save-temps")
    (listing,) = (path.read_text() for path in tmp_path.rglob("*.s"))
    patterns = [f"global_{verb}_(dwordx4|b128)" for verb in ("load", "store")]
    assert_wide(sections(listing, r"^\t\.type\t(\w+),@function"), sources, *patterns)
    described = sections(listing.partition(".amdgpu_metadata")[2], r"^    \.name: +(\w+)$")
    fields = "private_segment_fixed_size|vgpr_spill_count|wavefront_size"
    usage = {name: re.findall(rf"\.(?:{fields}): +(\d+)", described[name]) for name in sources}
    assert usage == {name: ["0", "0", str(CARDS[architecture]["warpSize"])] for name in sources}


@pytest.mark.parametrize(("toolchain", "architecture"), [(NVIDIA, "sm_90"), (AMD, "gfx942")])
def test_an_authors_source_gives_a_binary_or_the_compilers_own_words(toolchain, architecture):
    binary = compiled(toolchain, architecture, SCALE, "-DSHIFT=1").binary
    assert binary.startswith(b"\x7fELF") and b"scale\0" in binary
    with pytest.raises(KernelError, match=r"(?s)_ERROR_COMPILATION.*[:(]4[:)].*SHIFT"):
        compiled(toolchain, architecture, f"#line 1\n{SCALE}")


def hand_written_sources(architecture):
    """Return the source of attention and of a convolution's epilogue, in each form."""
    machine, sources = Machine(architecture), set()
    options = {"device_option": "hip" if machine.is_hip else "cuda"}
    functional = Registry(plugins=True).functional

    def record(gpu, source, name):
        sources.add(source)
        return Kernel(lambda *launch: None)

    with (
        cupy.playing(machine),
        host_gpu.playing(machine),
        dnn_libraries.playing(machine) as library,
        contextlib.nullcontext() if machine.is_hip else library.setting("fuses", 0),
        mock.patch.object(ModuleCache, "kernel", record),
    ):
        for dtype, channels in ("float32", 64), ("float16", 256), ("bfloat16", 20):
            x, mask = normal(1, 2, 3, channels, dtype=dtype), normal(3, 3, dtype=dtype)
            functional.Attention(x, x, x, mask, **options)
            functional.Conv(x, x, normal(1, dtype=dtype), **options)
    return sources


@pytest.mark.parametrize(("toolchain", "architecture"), [(NVIDIA, "sm_90"), (AMD, "gfx942")])
def test_attention_and_a_convolutions_epilogue_compile(toolchain, architecture):
    sources = hand_written_sources(architecture)
    assert len(sources) == 6
    for source in sources:
        assert compiled(toolchain, architecture, source).binary.startswith(b"\x7fELF")


def test_a_card_that_is_newer_than_nvrtc_gets_ptx():
    with cupy.playing(Machine("sm_990")):
        binary = ModuleCache(NVIDIA, 0)._binary(BARE_SINE, ())
    assert b".target sm_75" in binary and b".entry sine" in binary
