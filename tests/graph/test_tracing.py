import math

import numpy as np
import pytest

import opdock
from onnx_suite import parse
from opdock import ArgumentError, Functional, Session, trace
from small_models import assert_close, ramp

X = ramp(4, 8)
BATCH = ("float32", ["batch", 8])


def test_a_function_becomes_a_graph_with_ordered_inputs_and_outputs():
    weight = ramp(8, 2)

    def layer(x, unused):
        Functional.Exp(x)
        h = Functional.MatMul(x, weight)
        return Functional.Relu(h), h

    graph = trace(layer, x=BATCH, unused=X)
    weight[...] = 0
    assert [value.name for value in graph.inputs] == ["x", "unused"]
    assert [(v.name, v.shape) for v in graph.outputs] == [
        ("output_0", ("batch", 2)),
        ("output_1", ("batch", 2)),
    ]
    assert [node.op for node in graph.nodes] == ["MatMul", "Relu"]
    assert_close(Session(graph).run(None, {"x": X, "unused": X})[1], X @ ramp(8, 2))


def test_outputs_may_be_named_repeated_inputs_or_constants():
    def function(x):
        y = Functional.Neg(x)
        return {"a": y, "b": y, "c": x, "d": np.float32([1]), "e": x.shape[0]}

    session = Session(trace(function, x=BATCH))
    assert [output.name for output in session.get_outputs()] == list("abcde")
    expected = [-X, -X, X, np.float32([1]), np.array(4)]
    for pair in zip(session.run(None, {"x": X}), expected, strict=True):
        assert_close(*pair)


def test_a_named_tuple_names_the_outputs():
    graph = trace(lambda x: Functional.TopK(x, [2]), x=BATCH)
    assert [(v.name, v.dtype) for v in graph.outputs] == [("Values", "f4"), ("Indices", "i8")]


@pytest.mark.parametrize("batch", [1, 4, 7])
def test_arithmetic_on_sizes_is_recorded(batch):
    def function(x):
        n = x.shape[0]
        scaled = Functional.Div(Functional.Reshape(x, [2 * n, -1]), n)
        return scaled, Functional.Identity([(n - 5) // 2, n % 3, n * n + 1])

    scaled, sizes = Session(trace(function, x=BATCH)).run(None, {"x": ramp(batch, 8)})
    assert_close(scaled, ramp(2 * batch, 4) / batch)
    assert sizes.tolist() == [(batch - 5) // 2, batch % 3, batch * batch + 1]


def test_a_size_that_many_layers_have_changed_takes_a_few_nodes_for_each():
    def function(x):
        for _ in range(12):
            x = Functional.Slice(x, [1], [2**63 - 1])
        return x.shape[0]

    graph = trace(function, x=BATCH)
    assert len(graph.nodes) < 12 * 10
    assert [Session(graph).run(None, {"x": ramp(n, 8)})[0] for n in (5, 20)] == [0, 8]


def test_a_product_of_sizes_too_long_to_multiply_out_is_recorded():
    graph = trace(lambda x: math.prod([x.shape[0]] * 40), x=BATCH)
    assert Session(graph, engine="NUMPY").run(None, {"x": ramp(2, 8)}) == [2**40]


def test_a_branch_that_nothing_reads_may_call_a_function_of_its_own():
    branch = opdock.load(
        parse("""g () => (float[1] y) <float[1] c = {1}> { y = local.F(c) }
        <domain: "local", opset_import: ["": 21]>
        F (x) => (y) { y = Neg(x) }""")
    )

    def function(x):
        Functional.If(True, then_branch=branch, else_branch=branch, num_outputs=1)
        return Functional.Abs(x)

    assert [node.op for node in trace(function, x=BATCH).nodes] == ["Abs"]


def test_a_third_partys_operator_stays_one_node(registry):
    @registry.op("acme.Pair", outputs=("A", "B"))
    def pair(x, bias=None, *, flip: bool = False, names: list[str] = ()):
        return (Functional.Neg(x), x) if flip else (x, Functional.Neg(x))

    graph = trace(lambda x: Functional["acme.Pair"](x, flip=True, names=["a"]).A, x=BATCH)
    assert [node.op for node in graph.nodes] == ["acme.Pair"]
    assert graph.outputs[0].shape == ("batch", 8)
    assert_close(Session(graph).run(None, {"x": X})[0], -X)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (lambda x: np.exp(x), {"x": BATCH}, "Functional calls"),
        (lambda x: x if x.shape[0] > 1 else None, {"x": BATCH}, "only when the graph runs"),
        (lambda x: None, {"x": BATCH}, "returned None"),
        (lambda x: {0: x}, {"x": BATCH}, "cannot be named 0"),
        (lambda x: {"": x}, {"x": BATCH}, "cannot be named ''"),
        (lambda x, y: x, {"x": BATCH}, "a keyword for each parameter"),
        (lambda x: x, {"x": "float32"}, r"\(dtype, shape\)"),
        (lambda x: Functional.Add(x, ramp(3)), {"x": BATCH}, "do not broadcast"),
        (lambda x: Functional.Neg(x, engine="NUMPY"), {"x": BATCH}, "engine= cannot be used"),
    ],
)
def test_what_cannot_be_traced_says_why(function, inputs, message):
    with pytest.raises(opdock.OpdockError, match=message):
        trace(function, **inputs)
    assert_close(Functional.Neg(X), -X)


def test_a_traced_value_is_of_no_use_afterwards():
    kept = []
    trace(lambda x: kept.append(x) or x, x=BATCH)
    with pytest.raises(ArgumentError, match="placeholder"):
        Functional.Neg(kept[0])
