"""`Graph.prune`, and asking a session for inner values."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import opdock
from one_node import session_of
from onnx_suite import assert_all_same, floats, parse
from opdock import CPU, ArgumentError, ModelError, Session, Value
from opdock_graph._session import plan_variants
from opdock_graph._session.source import Source

X = floats([1, -2], [3, 4])
LAYERS = parse("""g (float[n, 2] x, float[n, 2] skip) => (float[n, 2] y)
    <float[2] first = {2, 3}, float[2] second = {10, 20}> {
    scaled = Mul(x, first)
    middle = Relu(scaled)
    shifted = Add(middle, second)
    y = Sub(shifted, skip)
}""")
MIDDLE = floats([2, 0], [6, 12])


def names(values):
    return [value.name for value in values]


@pytest.fixture
def check(tmp_path):
    """The saved graph passes the checker, and gives these outputs here and in ONNX Runtime."""

    def run(graph, feeds, expected):
        assert names(graph.inputs) == list(feeds)
        graph.save(path := tmp_path / "part.onnx")
        onnx.checker.check_model(path, full_check=True)
        feeds = {name: x if isinstance(x, list) else np.asarray(x) for name, x in feeds.items()}
        for session in (Session(graph, engine="NUMPY,DEFAULT"), session_of(onnx.load(path))):
            assert_all_same(session.run(None, feeds), expected)

    return run


def test_a_head_drops_the_nodes_weights_and_inputs_after_it(check):
    head = opdock.load(LAYERS).prune(outputs=["middle"])
    assert ([node.op for node in head.nodes], list(head.constants)) == (["Mul", "Relu"], ["first"])
    assert head.outputs == (Value("middle", X.dtype, ("n", 2)),)
    check(head, {"x": X}, [MIDDLE])


def test_a_tail_takes_the_named_inputs_and_then_those_that_it_still_needs(check):
    tail = opdock.load(LAYERS).prune(inputs=["middle"])
    assert list(tail.constants) == ["second"]
    check(tail, {"middle": MIDDLE, "skip": X}, [MIDDLE + floats(10, 20) - X])


def test_pruning_orders_both_lists_and_can_make_a_weight_an_input(check):
    part = opdock.load(LAYERS).prune(["middle", "second", "x", "scaled"], ["first", "x"])
    check(part, {"first": floats(1, 1), "x": X}, [np.maximum(X, 0), floats(10, 20), X, X])


def test_a_named_input_that_nothing_reads_stays_unless_strict():
    graph = opdock.load(LAYERS)
    assert names(graph.prune(["middle"], ["skip"]).inputs) == ["skip", "x"]
    with pytest.raises(ModelError, match="Nothing reads the input 'skip'"):
        graph.prune(["middle"], ["skip"], strict=True)


def test_a_cut_at_one_output_of_a_node_leaves_its_other_output(check):
    proto = parse("""g (float[2, 2] x) => (float[1, 2] y) {
        a, b = Split <num_outputs = 2> (x)  y = Sub(a, b)
    }""")
    check(opdock.load(proto).prune(inputs=["a"]), {"a": X[:1] * 0, "x": X}, [-X[1:]])


def test_a_cut_may_be_at_a_sequence_or_at_arithmetic_on_shapes(check):
    proto = parse("""g (float[n, 2] x) => (float[m, 2] y) {
        list = SequenceConstruct(x, x)  y = ConcatFromSequence <axis = 0> (list)  shape = Shape(y)
    }""")
    graph = opdock.load(proto)
    check(graph.prune(["list", "shape"]), {"x": X}, [[X, X], np.array([4, 2])])
    check(graph.prune(inputs=["list"]), {"list": [X]}, [X])


def test_a_size_that_is_not_an_inputs_gets_no_name():
    proto = parse("g (float[n] a, float[n] b) => (y) { s = Add(a, b)  y = Concat <axis=0> (s, a) }")
    assert [v.shape for v in opdock.load(proto).prune(["s", "y"]).outputs] == [("n",), (None,)]


def test_a_type_that_cannot_be_inferred_comes_from_the_file_or_from_the_caller():
    text = "g (float[2] x) => (float[2] y) <{}> {{ a = local.Unknown(x)  y = Neg(a) }}"
    stated = Value("a", X.dtype, (2,))
    assert opdock.load(parse(text.format("float[2] a"))).prune(inputs=["a"]).inputs == (stated,)
    bare = opdock.load(parse(text.format("")))
    with pytest.raises(ArgumentError, match=r"dtype of 'a' cannot be inferred.*opdock\.Value"):
        bare.prune(inputs=["a"])
    assert bare.prune(inputs=[stated]).inputs == (stated,)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"outputs": ["midle"]}, "no value 'midle'. Did you mean 'middle'"),
        ({"inputs": [3]}, "no value 3"),
        ({"outputs": "middle"}, r"Pass outputs=\['middle'\]"),
        ({"outputs": 3}, "outputs is a list of names"),
        ({"inputs": ["x", "x"]}, "'x' twice"),
    ],
)
def test_a_wrong_name_is_explained(keywords, message):
    with pytest.raises(ArgumentError, match=message):
        opdock.load(LAYERS).prune(**keywords)


IF = parse("""g (bool c, float[2, 2] x, float[2, 2] other) => (float[2, 2] y, float[2, 2] z)
    <float w = {3}, float idle = {4}> {
    inner = Neg(x)
    y, z = If (c) <
        then_branch = t () => (float[2, 2] a, float[2, 2] b) {
            a = Mul(inner, w)  b = Neg(other)  dead = Add(a, idle)
        },
        else_branch = e () => (float[2, 2] p, float[2, 2] q) { p = Abs(inner)  q = Abs(other) }
    >
}""")


def test_pruning_sees_what_each_output_of_an_if_captures(check):
    graph = opdock.load(IF)
    assert list(graph.prune(["y"]).constants) == ["w"]
    check(graph.prune(["y"]), {"c": True, "x": X}, [-3 * X])
    check(graph.prune(["z"]), {"c": False, "other": X}, [abs(X)])
    check(graph.prune(["y"], ["inner"]), {"inner": X, "c": True}, [3 * X])


def test_pruning_follows_the_values_that_a_loop_carries(check):
    graph = opdock.load(
        parse("""g (int64 n, float a0, float b0, float c0, float step, float gain)
            => (float a, float b, float c, float[k] trail) {
        a, b, c, trail = Loop (n, , a0, b0, c0) <body = body
            (int64 i, bool go, float ai, float bi, float ci)
            => (bool on, float ao, float bo, float co, float seen) {
            on = Identity(go)  ao = Add(ai, bi)  bo = Add(bi, step)  co = Mul(ci, gain)
            seen = Neg(ci)
        }>
    }""")
    )
    one, two = np.float32(1), np.float32(2)
    check(graph.prune(["a"]), {"n": 3, "a0": one, "b0": one, "step": two}, [np.float32(10)])
    check(graph.prune(["b"]), {"n": 3, "b0": one, "step": two}, [np.float32(7)])
    check(graph.prune(["trail"]), {"n": 3, "c0": one, "gain": two}, [floats(-1, -2, -4)])


def test_pruning_drops_the_states_and_the_rows_that_a_scan_does_not_need(check):
    graph = opdock.load(
        parse("""g (float[2] s0, float[2, 2] a, float[2, 2] b)
            => (float[2] s, float[2, 2] sums, float[2, 2] flipped) {
        s, sums, flipped = Scan (s0, a, b) <
            num_scan_inputs = 2, scan_input_axes = [0, 1], scan_output_directions = [0, 1],
            body = body (float[2] si, float[2] ai, float[2] bi)
                => (float[2] so, float[2] sum, float[2] bo) {
                so = Add(si, ai)  sum = Identity(so)  bo = Neg(bi)
        }>
    }""")
    )
    check(graph.prune(["s"]), {"s0": X[0], "a": X}, [X[0] + X.sum(0)])
    check(graph.prune(["flipped"]), {"b": X}, [-X.T[::-1]])


@pytest.fixture
def log(registry):
    """What `local.Log`, which has side effects, has been called with."""
    calls = []
    registry.declare("local.Log", side_effects=True)(lambda x: ...)
    registry.kernel("local.Log", CPU, engine="ACME")(lambda x: calls.append(x.tolist()) or x)
    return calls


def test_side_effects_survive_with_all_that_they_read(log):
    proto = parse("""g (float[1] x, float[1] other, bool c) => (float[1] y, float[1] z) {
        inner = Abs(x)  y = Neg(inner)  z = Neg(other)  a = local.Log(z)
        b = If (c) <then_branch = t () => (p) { p = Neg(x)  unread = local.Log(x) },
                    else_branch = e () => (q) { q = Neg(x) }>
    }""")
    feeds = {"x": floats(1), "other": floats(2), "c": np.array(True)}
    Session(opdock.load(proto).prune(outputs=[])).run(None, feeds)
    session = Session(proto)
    session.run(["inner"], feeds)
    session.run(["y"], feeds)
    assert log == [[-2], [1]] * 3


def test_a_random_value_is_drawn_once_in_each_run_that_asks_for_it():
    proto = parse("""g () => (float[8] y) {
        a = RandomUniform <shape = [8]> ()  b = RandomUniform <shape = [8]> ()  y = Sub(a, b)
    }""")
    assert len(opdock.load(proto).prune().nodes) == 3
    session = Session(proto)
    (a, b, y), (again,) = session.run(["a", "b", "y"], {}), session.run(["a"], {})
    assert_all_same([y], [a - b])
    assert len({x.tobytes() for x in (a, b, again, *session.run(["a"], {}))}) == 4


def test_an_inner_value_needs_only_its_own_nodes_and_inputs(registry):
    registry.kernel("Add", CPU, engine="ACME")(lambda a, b: pytest.fail("Add is not needed."))
    session = Session(LAYERS)
    for feeds in ({"x": X}, {"x": X, "skip": X}):
        results = session.run(["middle", "first", "x", "middle"], feeds)
        assert_all_same(results, [MIDDLE, floats(2, 3), X, MIDDLE])
    with pytest.raises(ArgumentError, match=r"Missing input 'x'\. The model takes x: \S+\.$"):
        session.run(["middle"], {"skip": X})
    with pytest.raises(ArgumentError, match="no input 'typo'"):
        session.run(["middle"], {"x": X, "typo": X})
    with pytest.raises(ArgumentError, match="Did you mean 'middle'"):
        session.run(["midle"], {"x": X})


def test_one_of_the_outputs_needs_only_its_own_steps_and_inputs(registry, tmp_path):
    registry.kernel("Abs", CPU, engine="ACME")(lambda x: pytest.fail("Abs is not needed."))
    proto = parse("g (float[2] a, float[2] b) => (y, z) { y = Neg(a)  z = Abs(b) }")
    assert_all_same(Session(proto).run(["y"], {"a": X[0]}), [-X[0]])
    onnx.save(proto, path := tmp_path / "model.onnx")
    session = Session(path)
    path.unlink()
    assert_all_same(session.run(["y"], {"a": X[0], "b": X[1]}), [-X[0]])


@pytest.fixture
def plans_made(monkeypatch):
    made, plan_graph = [], Source.plan

    def recording(*arguments):
        made.append(weakref.ref(plan := plan_graph(*arguments)))
        return plan

    monkeypatch.setattr(Source, "plan", recording)
    return made


def test_a_further_plan_is_made_once_however_many_threads_ask(plans_made):
    session = Session(LAYERS.SerializeToString(), engine="NUMPY")
    orders = [["middle", "scaled"], ["scaled", "middle"]] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda order: session.run(order, {"x": X}), orders))
    assert_all_same(
        [r[o.index("middle")] for o, r in zip(orders, results, strict=True)], [MIDDLE] * 16
    )
    assert len(plans_made) == 2


def test_only_the_plans_that_were_used_last_are_kept(plans_made):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(20))
    session = Session(parse(f"g (float[2] v0) => (float[2] v20) {{ {nodes} }}"), engine="NUMPY")
    for i in range(1, 20):
        assert_all_same(session.run([f"v{i}"], {"v0": X[0]}), [X[0] * (-1) ** i])
        session.run(["v1"], {"v0": X[0]})
    gc.collect()
    assert len(plans_made) == 20
    assert sum(plan() is not None for plan in plans_made) == 1 + plan_variants.MAX_PLANS


def test_the_file_is_read_again_from_any_folder_but_not_if_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(LAYERS, "model.onnx")
    session, graph = Session("model.onnx"), opdock.load("model.onnx")
    holding = Session(graph)
    monkeypatch.chdir(os.sep)
    assert_all_same(session.run(["middle"], {"x": X}), [MIDDLE])
    graph.prune(["scaled"]).save(tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=r"model\.onnx has changed.*Make a new Session"):
        session.run(["scaled"], {"x": X})
    assert_all_same(session.run(["middle"], {"x": X}), [MIDDLE])
    assert_all_same(holding.run(["shifted"], {"x": X}), [MIDDLE + floats(10, 20)])
