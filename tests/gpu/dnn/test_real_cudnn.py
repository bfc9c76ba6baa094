"""The real cuDNN, with no card: its headers, its descriptors and its planner. Nothing is run.

The device profile is approximate. It was not dumped from a card.
"""

import contextlib
import ctypes
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

from gpu.dnn.checks import random_window
from opdock_core import Spec, as_dtype
from opdock_cuda._cudnn import LIBRARY, backend, convolution, enums, layers, loading
from opdock_gpu._dnn.convolution import ConvolutionOperator
from opdock_gpu._dnn.runtime import Runtime
from opdock_gpu.dnn import Activation, BatchNorm, Convolution, FusedConvolution, Pooling, Softmax

pytestmark = pytest.mark.toolchains

PROFILE = Path(__file__).with_name("h100-approximate-profile.json")
C_TYPES = {
    "void": None,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
}


@pytest.fixture(scope="module")
def headers():
    wheel = importlib.metadata.distribution("nvidia-cudnn-cu13")
    folder = Path(wheel.locate_file("nvidia/cudnn/include"))
    text = "".join((folder / f"cudnn_{part}_v9.h").read_text() for part in ("graph", "ops"))
    return re.sub(r"/\*.*?\*/|CUDNN_DEPRECATED\w*", " ", text, flags=re.S)


@pytest.fixture(scope="module")
def constants(headers):
    return {name: int(n) for name, n in re.findall(r"\bCUDNN_(\w+)\s*=\s*(\d+)\s*[,}]", headers)}


@pytest.fixture(scope="module")
def api():
    return LIBRARY.load()


@pytest.fixture
def owner():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def card(api, owner, constants, monkeypatch):
    monkeypatch.setitem(backend.C_TYPES, constants["TYPE_CHAR"], ctypes.c_char)
    text = constants["TYPE_CHAR"], PROFILE.read_bytes() + b"\0"
    settings = {constants["ATTR_DEVICEPROP_JSON_REPRESENTATION"]: text}
    device = backend.build(api, owner, constants["BACKEND_DEVICEPROP_DESCRIPTOR"], settings)
    return convolution.Card(
        graph={},
        heuristics={constants["ATTR_ENGINEHEUR_DEVICEPROP"]: backend.link(device)},
        plan={constants["ATTR_EXECUTION_PLAN_DEVICEPROP"]: backend.link(device)},
    )


def test_our_enums_are_those_of_the_headers(constants):
    ours = {n: v for n, v in vars(enums).items() if n.isupper() and isinstance(v, int)}
    assert len(ours) > 60
    assert ours == {name: constants[name] for name in ours}


def test_the_enums_of_the_stand_in_are_those_of_the_headers(constants):
    source = Path(__file__).parents[3] / "libs/simulator/src/opdock_simulator/_dnn/cudnn.c"
    text = subprocess.check_output(["gcc", "-E", "-fpreprocessed", source], text=True)
    theirs = {name: int(n) for name, n in re.findall(r"\bCUDNN_(\w+) = (\d+)", text)}
    assert len(theirs) > 60
    assert theirs == {name: constants[name] for name in theirs}


@pytest.mark.parametrize("name", loading.SIGNATURES)
def test_our_signatures_are_those_of_the_headers(headers, name):
    pointers = set(re.findall(r"typedef [\w ]+\*\s*(\w+)\s*;", headers))
    enum_types = set(re.findall(r"typedef enum[^{;]*{[^}]*}\s*(\w+)", headers))

    def c_type(declaration):
        base = declaration.replace("const ", " ").split()[0]
        if "*" in declaration or "[" in declaration or base in {*pointers, "cudaStream_t"}:
            return ctypes.c_void_p
        return ctypes.c_int if base in enum_types else C_TYPES[base]

    pattern = rf"(\w+[ *]*)\s*CUDNNWINAPI\s+cudnn{name}\(([^)]*)\)"
    result, parameters = re.search(pattern, headers).groups()
    expected = ctypes.c_char_p if result.startswith("char") else c_type(result)
    assert loading.SIGNATURES[name] == (expected, [c_type(p) for p in parameters.split(",")])


LAYERS = [
    *(Activation("", (1, 1, 1, 7), name, 0.5, False) for name in layers.ACTIVATIONS),
    Activation("", (1, 1, 1, 1), "Relu", 0.0, True),
    Activation("", (1, 1, 1, 2**31 - 1), "Relu", 0.0, False),
    *(Pooling("", (2, 3, 9, 9), (2, 3, 5, 5), m, (3, 3), (1, 1), (2, 2)) for m in layers.POOLINGS),
    Pooling("", (2, 3, 4, 6, 8), (2, 3, 3, 3, 3), "max", (2, 2, 4), (0, 0, 1), (1, 2, 3)),
    Softmax("", (4, 10, 3, 1), False),
    BatchNorm("", (4, 10, 3, 1), "float32", 1e-5),
]


@pytest.mark.parametrize("problem", LAYERS, ids=lambda problem: type(problem).__name__)
def test_it_accepts_the_descriptors_of_each_layer(api, owner, problem):
    for dtype in LIBRARY.dtypes[type(problem)]:
        planner = LIBRARY.planners[type(problem)]
        assert planner(api, None, attrs.evolve(problem, dtype=dtype), owner).workspace == 0


def test_its_refusal_of_a_descriptor_is_raised_in_its_own_words(api, owner):
    with pytest.raises(RuntimeError, match=r"cudnnSetTensorNdDescriptor .* CUDNN_STATUS_BAD_PARAM"):
        layers.softmax(api, None, Softmax("float32", (4, 0, 3, 1), False), owner)


def conv(x, w, *, group=1, before=None, after=None, stride=1, dilation=1, **others):
    rank = len(x) - 2
    before = before or (0,) * rank
    after = after or before
    ends = zip(x[2:], w[2:], before, after, strict=True)
    y = [(n + a + b - (k - 1) * dilation - 1) // stride + 1 for n, k, a, b in ends]
    steps = (stride,) * rank, (dilation,) * rank
    return Convolution("float32", x, w, (x[0], w[0], *y), group, before, after, *steps, **others)


CONVOLUTIONS = {
    "3x3": conv((8, 64, 56, 56), (64, 64, 3, 3), before=(1, 1)),
    "stem": conv((1, 3, 224, 224), (64, 3, 7, 7), before=(3, 3), stride=2),
    "line": conv((2, 80, 1, 300), (96, 80, 1, 3), before=(0, 1)),
    "volume": conv((1, 4, 8, 9, 10), (6, 4, 3, 3, 3), before=(1, 1, 1)),
    "uneven": conv((1, 8, 14, 14), (8, 8, 3, 3), before=(0, 0), after=(1, 1), stride=2),
    "uneven volume": conv((1, 4, 5, 6, 7), (6, 2, 2, 3, 2), group=2, after=(1, 0, 2)),
    "more before": conv((1, 3, 9, 9), (5, 3, 2, 2), before=(2, 1), after=(0, 0)),
    "groups": conv((2, 6, 11, 13), (9, 2, 3, 2), group=3),
    "depthwise": conv((1, 32, 28, 28), (32, 1, 3, 3), group=32, before=(1, 1)),
    "dilated": conv((1, 5, 17, 17), (7, 5, 3, 3), dilation=3, stride=2),
    "wide pads": conv((1, 2, 3, 3), (2, 2, 1, 1), before=(4, 4)),
    "one element": conv((1, 1, 1, 1), (1, 1, 1, 1)),
}


@pytest.mark.parametrize("dtype", LIBRARY.dtypes[Convolution])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_it_plans_our_convolutions(api, card, owner, name, dtype):
    problem = attrs.evolve(CONVOLUTIONS[name], dtype=dtype)
    plan, nbytes = convolution.execution_plan(api, card, problem, owner)
    assert plan.value and 0 <= nbytes <= 1 << 30


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("name", ["3x3", "stem"])
def test_it_plans_a_convolution_with_bias_and_relu(api, card, owner, name, residual, dtype):
    plain = attrs.evolve(CONVOLUTIONS[name], dtype=dtype)
    problem = FusedConvolution(plain, bias=True, residual=residual, relu=True)
    assert convolution.execution_plan(api, card, problem, owner)[0].value


def test_it_plans_whatever_random_convolution_we_accept(api, card):
    rng, operator = np.random.default_rng(3), ConvolutionOperator(Runtime(LIBRARY), "Conv")
    for dtype in map(as_dtype, [*LIBRARY.dtypes[Convolution]] * 50):
        sizes, taps, attributes = random_window(rng, dilated=True)
        batch, group, depth, maps = rng.choice([1, 2, 3, 8], 4).tolist()
        shapes = (batch, group * depth, *sizes), (group * maps, depth, *taps)
        attributes |= {"group": group, "kernel_shape": None}
        problem = operator.describe([Spec(dtype, shape) for shape in shapes], attributes)
        with contextlib.ExitStack() as owner:
            assert convolution.execution_plan(api, card, problem, owner)[0].value, problem


@pytest.mark.parametrize(("dtype", "alignment"), [("float32", 4), ("float16", 2), ("float64", 8)])
def test_it_plans_for_tensors_that_are_aligned_to_one_element(api, card, owner, dtype, alignment):
    problem = attrs.evolve(CONVOLUTIONS["3x3"], dtype=dtype, alignment=alignment)
    assert convolution.execution_plan(api, card, problem, owner)[0].value


@pytest.mark.parametrize("tf32", [False, True])
def test_float32_gets_tensor_cores_only_when_tf32_is_asked_for(api, card, owner, tf32):
    problem = attrs.evolve(CONVOLUTIONS["3x3"], tf32=tf32)
    plan, _ = convolution.execution_plan(api, card, problem, owner)
    source = enums.ATTR_EXECUTION_PLAN_ENGINE_CONFIG, enums.BACKEND_ENGINECFG_DESCRIPTOR
    (config,) = backend.read_links(api, owner, plan, *source, 1)
    assert (enums.NUMERICAL_NOTE_TENSOR_CORE in convolution.numerical_notes(api, config)) == tf32


def test_it_refuses_a_wrong_output_shape(api, card, owner):
    problem = attrs.evolve(CONVOLUTIONS["3x3"], y=(8, 64, 55, 56))
    with pytest.raises(RuntimeError, match="CUDNN_STATUS_BAD_PARAM"):
        convolution.execution_plan(api, card, problem, owner)


@pytest.mark.parametrize("workspace", [None, 4096])
def test_it_accepts_our_variant_pack(api, owner, workspace):
    pack = convolution.variant_pack(api, owner, (256, 512, 768), workspace)
    assert pack.value


@pytest.mark.parametrize("named", [False, True])
def test_one_cudnn_is_loaded_from_cudnn_path_or_else_from_pips_package(named, tmp_path):
    wheel = importlib.metadata.distribution("nvidia-cudnn-cu13")
    file = Path(wheel.locate_file("nvidia/cudnn/lib/libcudnn.so.9")).resolve()
    shutil.copy(file, tmp_path)
    program = "from opdock_cuda._cudnn import LIBRARY; LIBRARY.load(); "
    maps = subprocess.check_output(
        [sys.executable, "-c", program + "print(open('/proc/self/maps').read())"],
        env={**os.environ, "CUDNN_PATH": str(tmp_path) if named else ""},
        text=True,
    )
    loaded = set(re.findall(r"/\S*/libcudnn\.so\.9", maps))
    assert loaded == {str(tmp_path / file.name if named else file)}
