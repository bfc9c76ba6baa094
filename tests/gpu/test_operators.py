"""What a vendor lists, it runs; what CuPy cannot hold is declined."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import opdock
from gpu.contrib_cases import CONTRIB_CASES
from kernel_checks import assert_same, f32
from one_node import model_of
from onnx_suite import data_of, node_cases, parse
from opdock import ArgumentError, Functional, Graph, Node, NoKernelError, Value
from opdock_core import dtype_code
from operator_cases import cases

FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)


def assert_all_same(gpu, actual, expected, *, values=True):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_all_same(gpu, *pair, values=values)
    elif expected is None:
        assert actual is None
    else:
        assert isinstance(actual, gpu.cupy.ndarray)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if values:
            assert_same(gpu.to_numpy(actual), expected, rtol=1e-3, atol=1e-6)


def check_call(gpu, op, opset, inputs, keywords):
    on_card, on_host = (
        (functional.opset(opset) if opset else functional)[op]
        for functional in (gpu.functional, Functional)
    )
    result = on_card(*inputs, device_option=gpu.option, **keywords)
    # CuPy's generators give other numbers than NumPy's for one seed.
    is_random = op.startswith(("Random", "Bernoulli", "Multinomial"))
    assert_all_same(gpu, result, on_host(*inputs, engine="NUMPY", **keywords), values=not is_random)


def check_operator(gpu, op):
    if op in CONTRIB_CASES:
        check_call(gpu, op, None, *CONTRIB_CASES[op])
        return
    assert cases()[op], f"{op} is listed, but has no case"
    name, opset, inputs, keywords = cases()[op][0]
    if any(isinstance(value, onnx.GraphProto) for value in keywords.values()):
        case = next(case for case in node_cases() if case.name == name)
        feeds, expected = data_of(case)
        assert_all_same(gpu, gpu.session(case.model).run(None, feeds, on_device=True), expected)
    else:
        check_call(gpu, op, opset, inputs, keywords)


@pytest.mark.slow
def test_every_listed_operator_runs_and_agrees_with_the_cpu(gpu):
    listed = gpu.registry.list_ops(device=gpu.option)
    assert len(listed) >= 185
    for op in listed:
        try:
            check_operator(gpu, op)
        except Exception as error:
            error.add_note(f"in {op}")
            raise


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "lacking"),
    [
        ("Transpose", [np.array([["a", "b"]], object)], {}, "strings"),
        ("Cast", [f32([1])], {"to": dtype_code("string")}, "strings"),
        ("Cast", [f32([1])], {"to": dtype_code(FLOAT8)}, FLOAT8.name),
        ("QuantizeLinear", [f32([1]), f32(2), np.zeros((), FLOAT8)], {}, FLOAT8.name),
        ("QuantizeLinear", [f32([1]), f32(2)], {"output_dtype": dtype_code("int4")}, "int4"),
    ],
)
def test_a_dtype_that_cupy_lacks_is_declined_so_that_fallback_works(
    gpu, op, inputs, attributes, lacking
):
    model, feeds = model_of(op, *inputs, **attributes)
    with pytest.raises(NoKernelError, match=f"has no arrays of {lacking}"):
        gpu.session(model)
    session = gpu.session(model, fallback=True)
    assert_same(session.run(None, feeds)[0], Functional[op](*inputs, engine="NUMPY", **attributes))
    assert {str(step.device) for step in session.placement()} == {"cpu:0"}


@pytest.mark.parametrize("shape", [["n"], None], ids=["any length", "any rank"])
@pytest.mark.parametrize("dtype", ["string", FLOAT8.name])
def test_such_a_dtype_stays_on_the_host_whatever_is_known_of_the_shape(gpu, dtype, shape):
    nodes = [
        Node("Neg", ["x"], ["a"]),
        Node("Cast", ["a"], ["b"], {"to": dtype_code(dtype)}),
        Node("CastLike", ["x", "fixed"], ["c"]),
        Node("Transpose", ["given"], ["d"]),
        *(Node("CastLike", [name, "x"], [name.upper()]) for name in "bcd"),
        Node("Concat", ["B", "C", "D"], ["y"], {"axis": 0}),
    ]
    given, fixed = (Functional.Cast(f32([x]), to=dtype_code(dtype)) for x in (3, 4))
    inputs = [Value("x", np.dtype("f4"), shape), Value("given", given.dtype, shape)]
    graph = Graph(nodes, inputs, [Value("y")], {"fixed": fixed})
    session = gpu.session(graph, fallback=True)
    assert session.run(None, {"x": f32([2]), "given": given})[0].tolist() == [-2, 2, 3]
    on_card = [step.ops for step in session.placement() if step.device == gpu.option]
    assert on_card == [("Neg",), ("Concat",)]
    if shape:
        with pytest.raises(NoKernelError, match=f"(?s)Cast on float32.*CastLike on {dtype}"):
            gpu.session(graph)


def test_a_bad_index_in_a_run_that_fails_otherwise_does_not_fail_the_next(gpu):
    session = gpu.session(
        parse("""
        g (float[3] x, int64[n] i) => (float[2] y) {
            picked = Gather(x, i)
            a = Hardmax(picked)
            two = Constant <value_ints = [2]> ()
            y = Reshape(a, two)
        }""")
    )
    with pytest.raises(opdock.KernelError, match="Reshape") as info:
        session.run(None, {"x": f32([1, 2, 3]), "i": np.array([7])})
    assert "an earlier Gather had an index out of range" in info.value.__notes__[-1]
    assert session.run(None, {"x": f32([1, 2, 3]), "i": np.array([2, 0])})[0].tolist() == [1, 0]


def test_only_the_nodes_that_need_it_fall_back(gpu):
    model = parse("""
        g (string[2] text) => (float[2] y) {
            x = Cast <to = 1> (text)
            y = Neg(x)
        }""")
    session = gpu.session(model, fallback=True)
    assert session.run(None, {"text": np.array(["1", "2.5"], object)})[0].tolist() == [-1, -2.5]
    assert [step.device for step in session.placement()] == [opdock.DeviceOption(), gpu.option]


def test_an_array_that_cupy_cannot_hold_is_refused_with_the_remedy(gpu):
    with pytest.raises(ArgumentError, match=r"CuPy has no arrays of float8_e4m3fn.* Use the CPU"):
        gpu.to_device(np.zeros(2, FLOAT8))
