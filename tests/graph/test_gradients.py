"""The operator Gradient, against central differences."""

import attrs
import numpy as np
import onnxruntime
import pytest

import opdock
from onnx_suite import parse
from opdock import Functional as F
from opdock import Node, Value

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0.2, 2, (2, 3, 4)) * RANDOM.choice([-1, 1], (2, 3, 4))
W = RANDOM.standard_normal((4, 4))


def with_gradient(function, shape):
    graph = opdock.trace(lambda x: F.ReduceSum(F.Sin(function(x))), x=("float64", shape))
    node = Node("ai.onnx.preview.training.Gradient", ["x"], ["dx"], {"xs": ["x"], "y": "output"})
    return graph, attrs.evolve(graph, nodes=[*graph.nodes, node], outputs=[Value("dx")])


def scan(x):
    step = lambda h, row: (F.Tanh(h * x[0, 0] + row), h * row)  # noqa: E731
    axes = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    last, all_ = F.Scan(x[:, 0], x, body=step, num_scan_inputs=1, **axes)
    return all_ + last[:, None]


def loop(x):
    def step(i, go, h):
        return i < 1, F.If(i == 0, then_branch=lambda: h * x[i], else_branch=lambda: F.Cos(h))[0], h

    last, all_ = F.Loop(5, True, x[1], body=step)
    return all_ * last


FUNCTIONS = [
    *(
        f"F.{op}(x)"
        for op in ["Elu", "Relu", "Sigmoid", "Tanh", "Gelu", "Softplus", "Swish", "Abs"]
    ),
    *(
        f"F.{op}(x)"
        for op in ["LeakyRelu", "Softmax", "LogSoftmax", "Erf", "Mish", "Selu", "Floor"]
    ),
    *(
        "F.Elu(x, alpha=-0.5)",
        "F.Clip(x, -1, 1)",
        "F.Max(x, x[0] * 0.5)",
        "F.Where(x > 0, x, x * x)",
    ),
    *("x / x[:, :1] - x[0, 0]", "abs(x) ** x + x**3", "F.Sqrt(F.Exp(x)) + F.Log(x * x)"),
    *(
        "x @ W",
        "x @ x.mT",
        "x[0, 0] @ x.mT",
        "x @ x[0, 0]",
        "F.Gemm(x[0], x[1], x[0, :, 0], transB=1)",
    ),
    *("F.ReduceMean(x, [1], keepdims=0)", "F.ReduceMax(x, [0, 2])", "F.ReduceL2(x, [2])"),
    *(
        "x[:, [0, 0, 2], ::-2]",
        "F.Concat(x, x[:, :1] * 2, axis=1)",
        "F.Split(x, [1, 3], axis=2)[1]",
    ),
    *("F.Transpose(x, perm=[2, 0, 1]) * x[..., 0]", "F.Pad(x, [0, 1, 0, 0, 0, 2]) + 1"),
    *("F.LayerNormalization(x, x[0, 0], x[1, 1])", "F.opset(11).Softmax(x, axis=1)"),
    *("F.Conv(x, x[..., :2])", "F.MaxPool(x, kernel_shape=[2])", "scan(x)", "loop(x)"),
]


@pytest.mark.parametrize("text", FUNCTIONS)
@pytest.mark.parametrize("batch", [2, pytest.param("n", marks=pytest.mark.slow)])
def test_a_gradient_is_the_slope(text, batch):
    forward, graph = with_gradient(eval(f"lambda x: {text}"), [batch, 3, 4])
    (found,) = opdock.Session(graph, engine="NUMPY").run(None, {"x": X})
    session = opdock.Session(forward, engine="NUMPY")
    steps = np.eye(X.size).reshape(-1, *X.shape) * 1e-3
    ends = [[session.run(None, {"x": X + sign * h})[0].item() for sign in (1, -1)] for h in steps]
    slopes = -np.diff(ends).reshape(X.shape) / 2e-3
    np.testing.assert_allclose(found, slopes, 5e-3, 1e-3, strict=True)


def test_a_registered_gradient_serves_and_is_held_to_its_input_s_type(registry):
    registry.op("acme.Round")(lambda x: F.Round(x))
    registry.gradient("acme.Round")(lambda x, y, dy: dy * 3)
    graph = with_gradient(F["acme.Round"], ["n", 3, 4])[1]
    np.testing.assert_allclose(opdock.Session(graph).run(None, {"x": X})[0], 3 * np.cos(X.round()))
    registry.gradient("acme.Round")(lambda x, y, dy: dy[0])
    with pytest.raises(opdock.ModelError, match=r"returned float64\[3,4\] for 'x'"):
        opdock.Session(graph)


def test_an_operator_with_no_way_through_is_named(registry):
    registry.declare("acme.Opaque", infer=lambda x: x)(lambda x: ...)
    with pytest.raises(opdock.ModelError, match=r"through acme\.Opaque.*registry\.gradient"):
        opdock.Session(with_gradient(F["acme.Opaque"], [2])[1])


@pytest.mark.parametrize("opset", [11, 21])
def test_a_loaded_model_can_be_saved_with_its_operators_bodies(registry, opset, tmp_path):
    registry.op("acme.Gate")(lambda x, *, by=1.0: F.Softmax(x * by))
    model = parse("m (float[n,3] x) => (float[n,3] y) { t = Abs(x) y = acme.Gate<by=2.0>(t) }")
    model.opset_import[0].version = opset
    model.opset_import.add(domain="acme", version=1)
    graph, x = opdock.load(model), np.float32([[1, -2, 3]])
    assert not graph.to_onnx().functions
    graph.save(tmp_path / "whole.onnx", bodies=True)
    (found,) = onnxruntime.InferenceSession(tmp_path / "whole.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, np.exp(2 * abs(x)) / np.exp(2 * abs(x)).sum(), 1e-5)
