"""Limits on nesting, expansion, rank and folding."""

import numpy as np
import pytest

import opdock
from onnx_suite import floats, parse, run
from opdock import Graph, Node, Value
from small_models import model, node, ops_run

ONE = np.ones((1, 1), np.float32)


def calls(depth, width=1):
    """Each function calls the next `width` times, and the last one negates."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    texts = [
        "m (float[1] x) => (y) { y = local.F1(x) }",
        f"{header} F{depth} (a) => (b) {{ b = Neg(a) }}",
    ]
    for level in range(1, depth):
        body = " ".join(f"v{i + 1} = local.F{level + 1}(v{i})" for i in range(width))
        texts.append(f"{header} F{level} (v0) => (v{width}) {{ {body} }}")
    return parse("\n".join(texts))


def branches(depth):
    graph = Graph([Node("Neg", ["x"], ["y"])], [], [Value("y")])
    for _ in range(depth):
        ways = {"then_branch": graph, "else_branch": Graph([], [], [Value("x")])}
        graph = Graph([Node("If", ["c"], ["y"], ways)], [], [Value("y")])
    inputs = [Value("x", np.dtype("float32"), (1,)), Value("c", np.dtype(bool), ())]
    return Graph(graph.nodes, inputs, graph.outputs)


def test_nesting_up_to_the_limit_runs():
    assert run(calls(64), x=floats(2)) == [-2]
    assert run(branches(64), x=floats(2), c=True) == [-2]


@pytest.mark.parametrize("make", [calls, branches])
@pytest.mark.parametrize("depth", [65, 1500])
def test_deeper_nesting_is_refused(make, depth):
    with pytest.raises(opdock.ModelError, match=r"more than 64 deep.*OPDOCK_MAX_NESTING"):
        opdock.Session(make(depth))


def test_a_raised_limit_holds_until_the_stack_ends(monkeypatch):
    monkeypatch.setenv("OPDOCK_MAX_NESTING", "1M")
    assert run(calls(70), x=floats(2)) == [-2]
    with pytest.raises(opdock.ModelError, match="setrecursionlimit"):
        opdock.Session(calls(1500))


def test_functions_that_expand_exponentially_are_refused_unexpanded():
    with pytest.raises(opdock.ModelError, match=r"1,000,000 nodes.*OPDOCK_MAX_NODES"):
        opdock.load(calls(50, width=2))


def test_a_graph_that_is_passed_to_a_function_counts_each_time_that_it_is_used(monkeypatch):
    uses = "If<then_branch: graph = @g, else_branch: graph = @g>(c)"
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(10))
    proto = parse(f"""m (float[1] v0, bool c) => (y) {{
        y = local.F<g = g () => (v10) {{ {chain} }}>(c) }}
        <domain: "local", opset_import: ["": 21]> F <g> (c) => (b) {{ b = {uses} }}""")
    assert run(proto, v0=floats(2), c=True) == [2]
    monkeypatch.setenv("OPDOCK_MAX_NODES", "20")
    graph = opdock.load(proto)
    with pytest.raises(opdock.ModelError, match="OPDOCK_MAX_NODES"):
        opdock.Session(graph)


def test_nested_loops_that_each_change_a_rank_are_not_planned_exponentially_often():
    text = "Identity(z)"
    for d in range(25):
        body = f"q{d} = {text} s{d} = Size(q{d}) b{d} = Unsqueeze(z, axes)"
        text = f"Loop<body = g (i{d}, c{d}, a{d}) => (c{d}, b{d}, s{d}) {{ {body} }}>(k, , z)"
    proto = parse(f"m (int64 k, float z) => (y) <int64[1] axes = {{0}}> {{ y = {text} }}")
    assert run(proto, k=1, z=3.0)[0].tolist() == [3]


@pytest.mark.parametrize("engine", ["NUMPY", "JIT"])
def test_sizes_that_are_squared_again_and_again_are_not_multiplied_out(engine):
    nodes = []
    for i in range(30):
        nodes += [node("Transpose", f"x{i}", f"t{i}"), node("Mul", f"x{i} t{i}", f"a{i}")]
        nodes.append(node("Flatten", f"a{i}", f"x{i + 1}", axis=0))
    session = opdock.Session(model(nodes, {"x0": [1, "n"]}, "x30"), engine=engine)
    assert session.run(None, {"x0": ONE})[0].tolist() == [[1]]
    with pytest.raises(opdock.OutOfMemoryError):
        session.run(None, {"x0": np.ones((1, 1000), np.float32)})


def test_arithmetic_on_a_shape_wraps_however_high_its_degree():
    nodes = [node("Mul", f"s{i} s{i}", f"s{i + 1}") for i in range(60)]
    proto = model([node("Shape", "x", "s0"), *nodes], {"x": ["n"]}, "s60")
    assert run(proto, x=floats(0, 0, 0))[0].astype(np.uint64).tolist() == [pow(3, 2**60, 2**64)]


def test_rank_has_a_limit_that_can_be_raised(monkeypatch):
    proto = model([node("Reshape", "x s", "y")], {"x": [1, 1]}, "y", {"s": [1] * 33})
    with pytest.raises(opdock.ModelError, match="'y' has 33 axes, but OPDOCK_MAX_RANK allows 32"):
        opdock.Session(proto)
    monkeypatch.setenv("OPDOCK_MAX_RANK", "40")
    assert run(proto, x=ONE)[0].ndim == 33


@pytest.mark.parametrize("op", ["Reshape", "Expand"])
def test_a_shape_of_very_many_sizes_is_refused(op):
    proto = model([node(op, "x s", "y")], {"x": [1, 1]}, "y", {"s": np.full(100_000, 3)})
    with pytest.raises(opdock.ModelError, match="100000 axes"):
        opdock.Session(proto)


def test_a_size_beyond_64_bits_is_refused():
    proto = model([node("Tile", "x r", "y")], {"x": [4]}, "y", {"r": [1 << 62]})
    with pytest.raises(opdock.ModelError, match="too long for 64 bits"):
        opdock.Session(proto)


def test_nodes_beyond_the_total_for_folding_wait_for_the_run(monkeypatch):
    nodes = [node("Concat", f"x{i} x{i}", f"x{i + 1}", axis=0) for i in range(12)]
    proto = model(nodes, {}, "x12", {"x0": floats(7)})
    assert ops_run(opdock.Session(proto)) == []
    # 8 + 16 + ... + 1024 bytes fit, with the 256 that the weight brings.
    monkeypatch.setenv("OPDOCK_MAX_FOLDED_BYTES", "2K")
    session = opdock.Session(proto, engine="NUMPY")
    assert ops_run(session) == ["Concat"] * 4
    assert session.run(None, {})[0].tolist() == [7] * 4096


def test_a_long_range_of_floats_waits_for_the_run():
    bounds = dict(zip("abc", floats(0, 2e6, 1), strict=True))
    session = opdock.Session(model([node("Range", "a b c", "y")], {}, "y", bounds))
    assert ops_run(session) == ["Range"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("NESTING", "deep"), ("NODES", "-1"), ("RANK", "65"), ("FOLDED_BYTES", "1.5G")],
)
def test_a_bad_limit_is_explained(monkeypatch, name, value):
    monkeypatch.setenv(f"OPDOCK_MAX_{name}", value)
    with pytest.raises(opdock.ArgumentError, match=f"OPDOCK_MAX_{name} is '{value}'"):
        opdock.Session(calls(1))
