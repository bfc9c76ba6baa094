"""Weights of halves and of 8 bits stay narrow, and QDQ groups multiply integers."""

import ml_dtypes
import numpy as np
import pytest

import opdock
from jit.comparing import engines, session_of
from opdock import Functional as F
from opdock import Graph, Node, Session, Value
from opdock_cpu._jit import code_cache, control_flow
from opdock_graph.fuser import BlockQuantized, HalfPanels

RNG = np.random.default_rng(0)
on_integers = pytest.mark.skipif(
    not code_cache.host().byte_method, reason="float32 is the faster on this processor"
)


@pytest.fixture
def matmuls(monkeypatch):
    """The dtype of A and the format of B, for each matmul that is compiled."""
    found, make_steps = [], control_flow.make_steps

    def recording(loops, *rest):
        formulas = [loop.formula for loop in loops if loop.contraction]
        found.extend((x.accesses[x.matmul.a].dtype, x.matmul.b) for x in formulas)
        return make_steps(loops, *rest)

    monkeypatch.setattr(control_flow, "make_steps", recording)
    return found


def _graph(nodes, x, constants, outputs=("y",)):
    inputs = [Value("x", x.dtype, ("n", *x.shape[1:]))]
    return Graph(nodes, inputs, map(Value, outputs), constants)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("casts", [False, True])
def test_weights_of_halves_are_widened_in_the_microkernel(dtype, casts, seed, matmuls):
    w = RNG.standard_normal((1100, 37)).astype(dtype)
    x = RNG.standard_normal((13, 1100)).astype(np.float32 if casts else dtype)
    nodes = [Node("Cast", ["w"], ["wide"], {"to": 1})] * casts
    nodes.append(Node("MatMul", ["x", "wide" if casts else "w"], ["y"]))
    session = session_of(_graph(nodes, x, {"w": w}), seed)
    for rows in (x, x[:1]):
        (y,) = session.run(None, {"x": rows})
        expected = rows.astype(float) @ w.astype(float)
        rtol = 1e-5 if casts else float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(y.astype(float), expected, rtol=rtol, atol=2e-4)
    assert {(type(b), b.dtype) for _, b in matmuls} == {(HalfPanels, np.dtype(dtype).name)}
    assert [step.ops for step in session.placement()] == [("MatMul",)]


@pytest.mark.parametrize(("channels", "group"), [(5, 1), (48, 1), (6, 2), (6, 6)])
def test_a_convolution_of_halves_agrees_with_float32(channels, group):
    w = RNG.standard_normal((channels, channels // group, 3, 3)).astype(np.float16)
    x = RNG.standard_normal((2, channels, 12, 12)).astype(np.float16)
    session = Session(_graph([Node("Conv", ["x", "w"], ["y"], {"group": group})], x, {"w": w}))
    for batch in (x, x[:1]):
        wide = F.Conv(batch.astype(np.float32), w.astype(np.float32), group=group, engine="NUMPY")
        np.testing.assert_allclose(session.run(None, {"x": batch})[0], wide, rtol=1e-3, atol=2e-4)


def test_matmul_n_bits_keeps_its_codes_for_float16_activations(matmuls):
    codes = RNG.integers(0, 256, (24, 2, 16), np.uint8)
    scales = RNG.random(48).astype(np.float16)
    x = RNG.standard_normal((9, 64)).astype(np.float16)
    given = {"K": 64, "N": 24, "block_size": 32}
    node = Node("com.microsoft.MatMulNBits", ["x", "codes", "scales"], ["y"], given)
    (y,) = Session(_graph([node], x, {"codes": codes, "scales": scales})).run(None, {"x": x})
    w = (np.stack([codes & 15, codes >> 4], -1).reshape(48, 32) - 8.0) * scales[:, None]
    np.testing.assert_allclose(y, x.astype(float) @ w.reshape(24, 64).T, rtol=1e-3, atol=1e-3)
    assert [type(b) for _, b in matmuls] == [BlockQuantized]


def test_a_weight_that_another_engine_multiplies_is_widened_only_once(registry):
    seen = []

    @registry.kernel("MatMul", opdock.CPU, engine="MINE")
    def multiply(a, b):
        seen.append(b)
        return a @ b

    w, x = RNG.standard_normal((80, 80)).astype(np.float16), np.ones((1, 80), np.float32)
    nodes = [Node("Cast", ["w"], ["wide"], {"to": 1}), Node("MatMul", ["x", "wide"], ["y"])]
    session = Session(_graph(nodes, x, {"w": w}), registry=registry)
    for _ in range(2):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ w.astype(np.float32))
    assert np.shares_memory(*seen)


def _qdq(op, attributes, shapes, dtype, axis, *, quantizes=True, bias=1.0):
    """Scales are powers of two, so float32 computes the group exactly too."""
    x = RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shapes[0], dtype)
    w = RNG.integers(-127, 128, shapes[1], np.int8)
    w_scale = np.exp2(-RNG.integers(6, 8, () if axis is None else w.shape[axis]), dtype=np.float32)
    constants = {
        "w": w,
        "w_scale": np.asarray(w_scale),
        "w_zero": np.zeros(np.shape(w_scale), np.int8),
        "x_scale": np.array(0.25, np.float32),
        "y_scale": np.array(4, np.float32),
        "zero": np.array(101 if dtype == np.uint8 else -27, dtype),
    }
    if op != "MatMul":
        outputs = w.shape[0 if op == "Conv" or attributes.get("transB") else 1]
        constants["bias"] = np.float32(RNG.integers(-999, 999, outputs) * bias / 256)
    inputs = ["real_x", "real_w", *["bias"] * (op != "MatMul")]
    nodes = [
        Node("DequantizeLinear", ["x", "x_scale", "zero"], ["real_x"]),
        Node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["real_w"], {"axis": axis or 0}),
        Node(op, inputs, ["real_y" if quantizes else "y"], attributes),
        *[Node("QuantizeLinear", ["real_y", "y_scale", "zero"], ["y"])] * quantizes,
    ]
    return _graph(nodes, x, constants), x


def _check_exactly(graph, x, seed=1):
    session, reference = session_of(graph, seed), Session(graph, engine="NUMPY")
    for batch in (x, x[:1]):
        found, expected = (each.run(None, {"x": batch})[0] for each in (session, reference))
        np.testing.assert_array_equal(found, expected, strict=True)
    assert engines(session) == {"JIT"}


GROUPS = [
    ("Conv", {"pads": [1, 0, 1, 2]}, [(2, 3, 9, 8), (20, 3, 3, 3)], 0),
    ("Conv", {"group": 2, "strides": [2]}, [(2, 10, 31), (6, 5, 4)], None),
    ("Gemm", {"transB": 1}, [(7, 33), (19, 33)], 0),
    ("Gemm", {}, [(7, 33), (33, 19)], None),
    ("MatMul", {}, [(2, 7, 33), (33, 19)], -1),
]


@on_integers
@pytest.mark.parametrize(("dtype", "quantizes"), [(np.uint8, True), (np.int8, False)])
@pytest.mark.parametrize(("op", "attributes", "shapes", "axis"), GROUPS)
def test_a_qdq_group_multiplies_integers(op, attributes, shapes, axis, dtype, quantizes, matmuls):
    _check_exactly(*_qdq(op, attributes, shapes, dtype, axis, quantizes=quantizes))
    assert {a for a, _ in matmuls} in ({"int16"}, {"uint8"})


def test_a_bias_between_two_steps_of_the_sums_is_not_rounded():
    _check_exactly(*_qdq("Conv", {}, [(2, 2, 40, 40), (20, 2, 1, 1)], np.int8, None, bias=0.125))


def test_a_depthwise_qdq_group_is_exact():
    attributes = {"group": 20, "pads": [1] * 4}
    _check_exactly(*_qdq("Conv", attributes, [(2, 20, 7, 6), (20, 1, 3, 3)], np.int8, 0))


def test_a_group_whose_scales_differ_along_the_inner_axis_stays_in_float32(matmuls):
    _check_exactly(*_qdq("MatMul", {}, [(7, 19), (19, 19)], np.uint8, 0))
    assert {a for a, _ in matmuls} == {"float32"}
