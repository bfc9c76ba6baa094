"""A body's values take Python's operators and slices, and a subgraph may be a function."""

import numpy as np
import onnxruntime
import pytest

import opdock
from opdock import Functional as F

FLOATS = np.random.default_rng(0).uniform(0.5, 4, (3, 4, 5)).astype("f") * np.float32(
    [1, -1, 1, -1, 1]
)
INTEGERS = np.arange(-30, 30).reshape(3, 4, 5)


@pytest.fixture(params=["eager", "model", "call by call"])
def run(request, registry):
    def run(function, x):
        def body(x):
            if request.param == "call by call":
                assert F.NonZero(x).shape[1] >= 0
            return function(x)

        if request.param == "model":
            graph = opdock.trace(function, x=(x.dtype, ["n", *x.shape[1:]]))
            return opdock.Session(graph).run(None, {"x": x})[0]
        registry.op("acme.Body")(body)
        return F["acme.Body"](x)

    return run


@pytest.mark.parametrize(
    ("text", "x"),
    [
        *(
            (text, FLOATS)
            for text in ["-(1 - x) * 2 + abs(x) / 3", "2**x + x**2", "x // 0.7", "x % 0.7"]
        ),
        *((text, FLOATS) for text in ["x @ x.mT", "x.T", "np.float32(2) * x", "FLOATS[0] < x"]),
        *(
            (text, FLOATS)
            for text in ["(x > 1) & ~(x >= 3) | (x == x[0]) ^ (x != 2)", "x.shape[0] * x"]
        ),
        *((text, INTEGERS) for text in ["x // 7", "x // -7", "x % -7", "(x & 5) | ~x", "x << 2"]),
        *((f"x[{index}]", FLOATS) for index in ["1", "-1, 2", "1:, ::2", "..., ::-1", ":, -3:-1"]),
        *(
            (f"x[{index}]", FLOATS)
            for index in ["None, :, None", "0, ..., None, 1", ":, 3:0:-2, 1"]
        ),
        *((f"x[{index}]", FLOATS) for index in [":, [[0, 3]], 1:", ": x.shape[0] - 1", "..., :0"]),
        ("x[x[0, 0] % 3]", INTEGERS),
        ("sum(x[0])", INTEGERS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_means_what_it_does_in_numpy(run, text, x):
    function = eval(f"lambda x: {text}")
    np.testing.assert_allclose(run(function, x), function(x), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x / 2", "Use // for integers"),
        ("x[x > 0]", "Compress"),
        ("x[0, 0, 0, 0]", "too few axes"),
        ("x[[0], :, [0]]", "GatherND"),
        ("x if x > 0 else -x", "no data"),
        ("np.exp(x)", "no data"),
    ],
)
def test_what_cannot_be_traced_says_what_to_do(text, message):
    with pytest.raises(opdock.ArgumentError, match=message):
        opdock.trace(eval(f"lambda x: {text}"), x=INTEGERS)


def smoothed(x):
    rate = F.Sigmoid(x[0])

    def step(level, row):
        level = level + rate * (row - level)
        return level, level

    return F.Scan(x[0] * 0, x, body=step, num_scan_inputs=1)[1]


def test_a_scan_s_function_captures_the_values_around_it(run):
    rate, level, expected = 1 / (1 + np.exp(-FLOATS[0])), 0, []
    for row in FLOATS:
        expected.append(level := level + rate * (row - level))
    np.testing.assert_allclose(run(smoothed, FLOATS), expected, 1e-5, 1e-6)


def nested(x):
    def step(i, go, kept):
        row = F.If(i % 2 == 0, then_branch=lambda: x[i], else_branch=lambda: -x[i])[0]
        return go, F.Concat(kept, row, axis=0)

    return F.Loop(x.shape[0], None, x[0, :1], body=step)[0]


def test_a_loop_may_grow_what_it_carries_and_hold_a_branch(run):
    expected = np.concatenate([INTEGERS[0, :1], INTEGERS[0], -INTEGERS[1], INTEGERS[2]])
    np.testing.assert_array_equal(run(nested, INTEGERS), expected)


@pytest.mark.parametrize("function", [smoothed, nested])
def test_such_a_graph_is_saved_for_other_runtimes(function):
    graph = opdock.trace(function, x=("float32", ["n", 4, 5]))
    peer = onnxruntime.InferenceSession(graph.to_onnx().SerializeToString())
    expected = opdock.Session(graph).run(None, {"x": FLOATS})[0]
    np.testing.assert_allclose(peer.run(None, {"x": FLOATS})[0], expected, 1e-5, 1e-6)


def test_a_loop_that_forgets_a_value_is_refused():
    with pytest.raises(opdock.ArgumentError, match="its condition, then each of its 1"):
        opdock.trace(lambda x: F.Loop(2, None, x, body=lambda i, go, y: y), x=FLOATS)
