import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import opdock
from opdock import CPU, ArgumentError, Graph, Node, Session, Value
from small_models import assert_close, model, node, ops_run, ramp, steps

W = ramp(3, 4)
LAYER = model(
    [node("MatMul", "x w", "h"), node("Relu", "h", "y")], {"x": ["batch", 3]}, "y h", {"w": W}
)
X = ramp(2, 3)


def test_a_model_is_a_path_bytes_a_proto_or_a_graph(tmp_path):
    path = tmp_path / "layer.onnx"
    path.write_bytes(LAYER.SerializeToString())
    for source in (path, str(path), path.read_bytes(), LAYER, opdock.load(path)):
        y, h = Session(source, device_option="cpu", threads=2).run(None, {"x": X})
        assert_close(y, np.maximum(X @ W, 0))
        assert_close(h, X @ W)


def test_outputs_come_in_the_order_asked_for():
    h, y = Session(LAYER).run(["h", "y"], {"x": X})
    assert_close(y, np.maximum(h, 0))
    with pytest.raises(ArgumentError, match="no output 'z'"):
        Session(LAYER).run(["z"], {"x": X})


def test_one_session_serves_every_size():
    session = Session(LAYER)
    for batch in (1, 5, 0, 1):
        assert_close(session.run(["h"], {"x": ramp(batch, 3)})[0], ramp(batch, 3) @ W)


def test_inputs_are_described_as_onnx_runtime_does():
    inputs = {"ids": ("int64", ["batch", None, 2]), "x": []}
    session = Session(model([node("Relu", "x", "y")], inputs, "y"))
    assert [(x.name, x.shape, x.type) for x in session.get_inputs()] == [
        ("ids", ["batch", None, 2], "tensor(int64)"),
        ("x", [], "tensor(float)"),
    ]
    assert [y.name for y in session.get_outputs()] == ["y"]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"Missing input 'x'. The model takes x: float32\[batch,3\]"),
        ({"X": X}, "no input 'X'. Did you mean 'x'"),
        ({"x": X.astype(np.float64)}, r"astype\('float32'\)"),
        ({"x": X[0]}, "2 axes"),
        ({"x": X.T}, "Axis 1 must have the size 3"),
        ([X], "as a dict"),
    ],
)
def test_feeds_are_checked(feeds, message):
    with pytest.raises(ArgumentError, match=message):
        Session(LAYER).run(None, feeds)


@pytest.mark.parametrize("x", [X.tolist(), np.asfortranarray(X), X.astype(">f4")])
def test_a_feed_may_be_a_list_or_in_any_layout(x):
    assert_close(Session(LAYER).run(["h"], {"x": x})[0], X @ W)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"threads": -1}, "positive integer"),
        ({"engine": "NOPE"}, "NOPE: is not an engine of cpu"),
        ({"engine_options": {"NOPE": {}}}, "The engines here are"),
        ({"device_option": "nope"}, "No plugin provides"),
    ],
)
def test_a_wrong_option_fails_when_the_session_is_made(keywords, message):
    with pytest.raises(opdock.OpdockError, match=message):
        Session(LAYER, **keywords)


def test_two_sizes_with_one_name_may_differ():
    nodes = [node("Concat", "a b", "c", axis=0), node("Shape", "c", "y")]
    session = Session(model(nodes, {"a": ["n"], "b": ["n"]}, "y"))
    assert session.run(None, {"a": ramp(2), "b": ramp(5)})[0].tolist() == [7]


def test_results_alias_no_input_weight_or_other_result():
    nodes = [
        node("Identity", "x", "same"),
        node("Flatten", "w", "weight"),
        node("Neg", "x", "new"),
        node("Flatten", "new", "view"),
    ]
    session = Session(model(nodes, {"x": ["n", 3]}, "x same w weight view new", {"w": W}))
    names = ["x", "same", "w", "weight", "view", "new", "new"]
    first, second = (session.run(names, {"x": X}) for _ in range(2))
    for a, b in itertools.combinations([X, *first, *second], 2):
        assert not np.shares_memory(a, b)
    for result in first:
        result[...] = 0
    for result, expected in zip(
        session.run(names, {"x": X}), [X, X, W, W, -X, -X, -X], strict=True
    ):
        assert_close(result, expected)


def test_concurrent_runs_have_their_own_memory():
    session = Session(LAYER)
    feeds = [ramp(1 + n % 5, 3) + n for n in range(100)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: session.run(["h"], {"x": x})[0], feeds))
    for x, h in zip(feeds, results, strict=True):
        np.testing.assert_allclose(h, x @ W, atol=1e-3)


def test_a_session_keeps_what_was_registered_when_it_was_made(registry):
    old = Session(LAYER)
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: np.full_like(x, 7))
    assert_close(old.run(["y"], {"x": X})[0], np.maximum(X @ W, 0))
    assert (Session(LAYER).run(["y"], {"x": X})[0] == 7).all()


def test_a_step_asks_accepts_again_when_its_shapes_change(registry):
    def accepts(call):
        return None if call.inputs[0].shape[0] > 2 else "too small"

    registry.kernel("Relu", CPU, engine="ACME", accepts=accepts)(lambda x: np.full_like(x, 7))
    session = Session(LAYER)
    for batch in (4, 1, 4):
        (y,) = session.run(["y"], {"x": ramp(batch, 3)})
        assert (y == 7).all() == (batch == 4)
        assert (steps(session)[-1][1] == "ACME") == (batch == 4)


def test_a_result_of_the_wrong_shape_is_caught(registry):
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: x[:, :1])
    session = Session(LAYER)
    for _ in range(2):
        with pytest.raises(opdock.KernelError, match=r"ACME.*float32\[2,1\].*float32\[\?,4\]"):
            session.run(None, {"x": X})


def test_a_kernels_exception_names_the_node(registry):
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="in node 'y': the ACME kernel"):
        Session(LAYER).run(None, {"x": X})


def test_an_invalid_node_is_named_when_the_session_is_made():
    for faulty in (node("Relu", "x", "y", alpha=1.0), node("MatMul", "x x", "y")):
        with pytest.raises(opdock.ModelError, match="'y'"):
            Session(model([faulty], {"x": [2, 3]}, "y"))


def test_every_unknown_operator_is_in_one_message():
    nodes = [node("acme.One", "x", "a"), node("Relu", "a", "b"), node("acme.Two", "b", "y")]
    with pytest.raises(opdock.NoKernelError, match=r"(?s)acme\.One.*acme\.Two"):
        Session(model(nodes, {"x": [2]}, "y"))


def test_a_graph_made_by_hand_is_sorted_and_checked():
    weight, x = np.float32([1, 2]), [Value("x", np.dtype("float32"), (2,))]
    nodes = [Node("Neg", ["a"], ["y"]), Node("Add", ["x", "w"], ["a"])]
    session = Session(Graph(nodes, x, [Value("y"), Value("w")], {"w": weight}))
    y, w = session.run(None, {"x": weight})
    assert y.tolist() == [-2, -4]
    assert weight.flags.writeable
    assert not np.shares_memory(w, weight)
    with pytest.raises(opdock.ModelError, match="'a'"):
        Session(Graph(nodes[:1], x, [Value("y")]))


def test_constants_are_folded_and_dead_nodes_dropped():
    nodes = [node("Exp", "w", "e"), node("Add", "x e", "y"), node("acme.Unknown", "x", "dead")]
    session = Session(model(nodes, {"x": [3, 4]}, "y", {"w": W}))
    assert ops_run(session) == ["Add"]
    assert_close(session.run(None, {"x": W})[0], W + np.exp(W))


def test_random_operators_are_neither_folded_nor_merged(registry):
    registry.op("acme.Noise")(lambda x: opdock.Functional.RandomUniformLike(x))
    nodes = [
        node("RandomUniformLike", "w", "a"),
        node("RandomUniformLike", "w", "b"),
        node("acme.Noise", "w", "c"),
    ]
    session = Session(model(nodes, {}, "a b c", {"w": W}))
    results = [*session.run(None, {}), *session.run(None, {})]
    assert len({result.tobytes() for result in results}) == 6


@pytest.mark.parametrize("op", ["acme.Log", "acme.Wrapped"])
def test_side_effects_happen_on_every_run_in_order_though_nothing_reads_them(registry, op):
    log = []
    registry.declare("acme.Log", side_effects=True)(lambda x: ...)
    registry.kernel("acme.Log", CPU, engine="ACME")(lambda x: log.append(x.item()) or x)
    registry.op("acme.Wrapped", side_effects=True)(lambda x: opdock.Functional["acme.Log"](x))
    nodes = [node("Neg", "x", "y"), node(op, "y", "a"), node(op, "w", "b"), node(op, "w", "c")]
    session = Session(model(nodes, {"x": [1]}, "y", {"w": np.float32([5])}))
    assert log == []
    for _ in range(2):
        session.run(None, {"x": np.float32([1])})
    assert log == [-1, 5, 5] * 2


def test_a_side_effect_that_cannot_run_is_not_dropped(registry):
    registry.declare("acme.Log", side_effects=True)(lambda x: ...)
    with pytest.raises(opdock.NoKernelError, match=r"acme\.Log"):
        Session(model([node("acme.Log", "x", "unread")], {"x": [1]}, "x"))


def test_the_onnx_backend_runs_models_and_nodes():
    assert opdock.backend.supports_device("CPU")
    assert not opdock.backend.supports_device("NOPE:0")
    outputs = opdock.backend.prepare(LAYER, "CPU").run([X])
    assert_close(outputs["h"], X @ W)
    assert_close(opdock.backend.run_model(LAYER, {"x": X})[1], X @ W)
    assert_close(opdock.backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [X])[0], -X)


@pytest.mark.parametrize("count", [1, 3])
def test_a_lone_node_takes_an_array_for_each_input_that_has_a_name(count):
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    with pytest.raises(opdock.ModelError, match=rf"reads \['x', 'most'\], but got {count}"):
        opdock.backend.run_node(clip, [X, np.float32(0), np.float32(5)][:count])
