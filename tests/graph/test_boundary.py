"""A graph knows its inputs and outputs, and so what is dead, and what a region may hide."""

import itertools

import numpy as np
import onnx
import pytest

import opdock
from one_node import session_of
from onnx_suite import assert_all_same, floats, parse
from opdock import CPU, ArgumentError, Graph, ModelError, Node, Session, Value
from small_models import assert_close, model, node, ramp, steps

X = floats(1, -2)
BRANCHES = parse("g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Neg(a) z = Abs(b) }")


def boundary(graph):
    return [[value.name for value in side] for side in (graph.inputs, graph.outputs)]


def ops(graph):
    return [each.op for each in graph.nodes]


def saved(graph, folder):
    graph.save(path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return path


def test_an_output_that_is_read_inside_keeps_its_place_through_a_round_trip(tmp_path):
    proto = parse("""g (float[2] X) => (float[2] Y, float[2] W) {
        Y = Neg(X)  Z = Relu(Y)  W = Add(Z, X)
    }""")
    graph = opdock.load(saved(opdock.load(proto).prune(), tmp_path))
    assert boundary(graph) == [["X"], ["Y", "W"]]
    assert ops(graph) == ["Neg", "Relu", "Add"]
    assert_all_same(Session(graph).run(None, {"X": X}), [-X, floats(1, 0)])


def test_outputs_may_be_inputs_weights_and_duplicates(tmp_path):
    proto = parse("""g (float[2] z, float[2] a) => (float[2] y, float[2] a, float[2] w, float[2] y)
        <float[2] w = {5, 6}> { y = Sub(z, a) }""")
    path = saved(opdock.load(proto).prune(), tmp_path)
    assert boundary(opdock.load(path)) == [["z", "a"], ["y", "a", "w", "y"]]
    results = Session(path).run(None, {"z": 3 * X, "a": X})
    assert_all_same(results, [2 * X, X, floats(5, 6), 2 * X])
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([X, *results], 2))
    assert_all_same(session_of(onnx.load(path)).run(None, {"z": 3 * X, "a": X}), results)


def test_with_no_outputs_nothing_survives():
    nothing = opdock.load(BRANCHES).prune(outputs=[])
    assert (nothing.nodes, boundary(nothing)) == ((), [[], []])
    session = Session(Graph([Node("Neg", ["x"], ["y"])], [Value("x")], []))
    assert (session.placement(), session.run(None, {"x": X})) == ([], [])


def test_of_two_branches_the_declared_one_survives():
    part = opdock.load(BRANCHES).prune(outputs=["z"])
    assert (ops(part), boundary(part)) == (["Abs"], [["b"], ["z"]])


def test_an_unused_input_is_allowed_but_not_in_strict_mode():
    proto = parse("g (float[2] x, float[2] idle) => (float[2] y) { y = Neg(x) }")
    assert boundary(opdock.load(proto)) == [["x", "idle"], ["y"]]
    assert_all_same(Session(proto).run(None, {"x": X, "idle": X}), [-X])
    with pytest.raises(ModelError, match="Nothing reads the input 'idle'"):
        opdock.load(proto, strict=True)
    assert boundary(opdock.load(opdock.load(proto).prune(), strict=True)) == [["x"], ["y"]]


def test_strict_mode_counts_an_input_that_is_returned_or_captured_as_used():
    proto = parse("""g (bool c, float[2] x, float[2] same) => (float[2] y, float[2] same) {
        y = If (c) <then_branch = t () => (a) { a = Neg(x) },
                    else_branch = e () => (b) { b = Abs(x) }>
    }""")
    assert boundary(opdock.load(proto, strict=True))[0] == ["c", "x", "same"]


@pytest.mark.parametrize("use", [Session, Graph.prune, lambda graph: graph.save("never.onnx")])
@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([Node("Neg", ["z"], ["y"]), Node("Neg", ["y"], ["z"])], "cycle: 'y' -> 'z' -> 'y'"),
        ([Node("Neg", ["lost"], ["y"])], "Node 'y' reads 'lost'"),
        ([Node("Neg", ["x"], ["z"])], "returns 'y'"),
        ([Node("Neg", ["x"], ["x"]), Node("Neg", ["x"], ["y"])], "writes 'x'"),
    ],
)
def test_a_fault_is_named_wherever_a_graph_is_used(use, nodes, problem):
    with pytest.raises(ModelError, match=problem):
        use(Graph(nodes, [Value("x")], [Value("y")]))


def overridable(ir_version=10):
    proto = parse("""g (float[2] x, float[n] w) => (float[2] y) <float[2] w = {1, 4}> {
        root = Sqrt(w)  y = Mul(x, root)
    }""")
    proto.ir_version = ir_version
    return proto


def test_a_weight_that_doubles_as_an_input_can_be_overridden_as_in_onnx_runtime(tmp_path):
    path = saved(opdock.load(overridable()).prune(), tmp_path)
    ours, theirs = Session(path), session_of(onnx.load(path))
    for session in (ours, theirs):
        assert [each.name for each in session.get_inputs()] == ["x"]
        assert [(w.name, w.shape) for w in session.get_overridable_initializers()] == [("w", ["n"])]
        for w, root in ((floats(9, 16), floats(3, 4)), (None, floats(1, 2)), (floats(25), 5)):
            feeds = {"x": X} if w is None else {"x": X, "w": w}
            assert_all_same(session.run(None, feeds), [X * root])
    with pytest.raises(ArgumentError, match=r"'w' must be float32\[n\]"):
        ours.run(None, {"x": X, "w": np.int64([1])})


def test_a_cut_takes_no_size_from_a_weight_that_can_be_overridden():
    graph = opdock.load(overridable())
    head, tail = graph.prune(["root"]), graph.prune(inputs=["root"])
    assert (head.outputs[0].shape, len(head.overridable), tail.overridable) == (("n",), 1, ())


def test_before_ir_version_4_a_listed_weight_is_a_constant():
    session = Session(overridable(ir_version=3))
    assert session.get_overridable_initializers() == []
    with pytest.raises(ArgumentError, match="no input 'w'"):
        session.run(None, {"x": X, "w": X})


def compile_for_test(registry, ops):
    """Give these operators to a compiler that runs them one by one. Return what it is given."""
    regions = []

    def compile(region, options):
        regions.append(region)
        session, names = Session(region, engine="NUMPY"), [value.name for value in region.inputs]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    opdock.add_compiler(registry, CPU, compile, engine="ACME", ops=ops)
    return regions


def test_a_region_absorbs_its_weights(registry):
    regions = compile_for_test(registry, ["Conv"])
    weights = {"w": ramp(2, 1, 1, 1), "b": ramp(2)}
    Session(model([node("Conv", "x w b", "y")], {"x": [1, 1, 3, 3]}, "y", weights))
    assert [(boundary(r), set(r.constants)) for r in regions] == [([["x"], ["y"]], {"w", "b"})]


def test_a_region_keeps_what_is_read_outside_or_returned_and_hides_the_rest(registry):
    regions = compile_for_test(registry, ["Neg", "Abs"])
    nodes = [
        node("Neg", "x", "hidden"),
        node("Abs", "hidden", "returned"),
        node("Neg", "returned", "read"),
        node("Neg", "read", "last"),
        node("Sub", "read last", "y"),
    ]
    results = Session(model(nodes, {"x": [2]}, "y returned")).run(None, {"x": X})
    assert [boundary(region) for region in regions] == [[["x"], ["returned", "read", "last"]]]
    assert_all_same(results, [-2 * abs(X), abs(X)])


def test_a_region_makes_no_cycle_through_a_node_that_it_cannot_take(registry):
    compile_for_test(registry, ["Neg", "Add"])
    nodes = [node("Neg", "x", "a"), node("Cos", "a", "b"), node("Add", "a b", "y")]
    session = Session(model(nodes, {"x": [2]}, "y"))
    assert [ops for ops, _ in steps(session)] == [("Neg",), ("Cos",), ("Add",)]
    assert_close(session.run(None, {"x": X})[0], np.cos(X) - X)


def test_a_fusion_hides_no_value_that_is_an_output_or_is_read_elsewhere():
    nodes = [
        node("MatMul", "x w", "product"),
        node("Add", "product b", "sum"),
        node("Relu", "sum", "y"),
        node("Det", "sum", "d"),
    ]
    x, w, b = ramp(2, 3), ramp(3, 2), ramp(2)
    session = Session(model(nodes, {"x": [2, 3]}, "y product d", {"w": w, "b": b}))
    assert (("MatMul", "Add"), "JIT") in [(ops[:2], engine) for ops, engine in steps(session)]
    expected = [np.maximum(x @ w + b, 0), x @ w, np.linalg.det(x @ w + b)]
    assert_all_same(session.run(None, {"x": x}), expected)
