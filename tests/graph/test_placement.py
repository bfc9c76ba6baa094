from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from onnx_suite import parse
from opdock import Functional, Session, to_device, to_numpy
from small_models import assert_close, model, node, ramp, steps
from standins.zeta import ZETA, ZetaArray, install

pytestmark = pytest.mark.usefixtures("zeta")
X, W = ramp(2, 3), ramp(3, 4)
DYNAMIC = {"x": ["n", 3]}
NETWORK = model(
    [node("MatMul", "x w", "h"), node("Sub", "h b", "s"), node("Tanh", "s", "y")],
    DYNAMIC,
    "y",
    {"w": W, "b": W[0]},
)
MIXED = model(
    [node("Relu", "x", "a"), node("Cos", "a", "b"), node("Sin", "b", "c"), node("Add", "a c", "y")],
    DYNAMIC,
    "y",
)


def network(x):
    return np.tanh(x @ W - W[0])


def devices(session):
    return {op: str(step.device) for step in session.placement() for op in step.ops}


def test_weights_go_over_once_and_a_run_copies_only_its_ends(zeta):
    session = Session(NETWORK, device_option="zeta:1")
    assert steps(session) == [(("MatMul",), "ZETA"), (("Sub", "Tanh"), "ZETAC")]
    assert set(devices(session).values()) == {"zeta:1"}
    assert zeta.uploads == 1
    for rows in (2, 5):
        assert_close(session.run(None, {"x": ramp(rows, 3)})[0], network(ramp(rows, 3)))
    assert (zeta.uploads, zeta.downloads, len(zeta.compiled)) == (3, 2, 1)


def test_on_device_skips_the_copy_and_later_runs_leave_the_result_alone(zeta):
    session = Session(NETWORK, ZETA)
    (first,) = session.run(None, {"x": to_device(X, ZETA)}, on_device=True)
    session.run(None, {"x": -X}, on_device=True)
    assert (type(first), zeta.downloads) == (ZetaArray, 0)
    assert_close(to_numpy(first), network(X))


@pytest.mark.parametrize("device", ["cpu", "zeta:0"])
def test_a_feed_may_be_on_any_device(device):
    assert_close(Session(NETWORK, device).run(None, {"x": to_device(X, "zeta:1")})[0], network(X))


def test_results_on_the_device_alias_no_input_weight_or_other_result():
    nodes = [node("Reshape", "x flat", "view"), node("Reshape", "w like", "weight")]
    inputs = DYNAMIC | {"like": ("int64", [1])}
    session = Session(model(nodes, inputs, "x view w weight", {"w": W, "flat": [-1]}), ZETA)
    feeds = {"x": to_device(X, ZETA), "like": [12]}
    for _ in range(2):
        results = session.run(None, feeds, on_device=True)
        for result, expected in zip(results, [X, X.reshape(6), W, W.reshape(12)], strict=True):
            assert_close(to_numpy(result), expected)
            Functional.Mul(result, 0, out=result)


def test_every_missing_operator_is_in_one_message():
    with pytest.raises(opdock.NoKernelError, match=r"(?s)zeta:0.*Cos.*Sin.*fallback=True"):
        Session(MIXED, ZETA)


def test_fallback_runs_only_the_missing_nodes_on_the_cpu_and_shows_it(zeta):
    session = Session(MIXED, ZETA, fallback=True)
    assert devices(session) == {"Relu": "zeta:0", "Cos": "cpu:0", "Sin": "cpu:0", "Add": "zeta:0"}
    a = np.maximum(X, 0)
    assert_close(session.run(None, {"x": X})[0], a + np.sin(np.cos(a)))
    assert (zeta.uploads, zeta.downloads) == (2, 2)


def test_a_refusal_at_run_time_falls_back_only_if_that_was_asked_for():
    proto = model([node("MatMul", "x w", "y")], {"x": None}, "y", {"w": W})
    with pytest.raises(opdock.NoKernelError, match="takes only matrices"):
        Session(proto, ZETA).run(None, {"x": X[0]})
    session = Session(proto, ZETA, fallback=True)
    for x, device in ((X, "zeta:0"), (X[0], "cpu:0"), (X, "zeta:0")):
        assert_close(to_numpy(session.run(None, {"x": x}, on_device=True)[0]), x @ W)
        assert devices(session) == {"MatMul": device}


def test_a_body_that_is_planned_at_run_time_can_fall_back(registry):
    registry.op("acme.Odd")(lambda x: Functional.Cos(x) if x.shape[0] > 1 else x)
    session = Session(model([node("acme.Odd", "x", "y")], DYNAMIC, "y"), ZETA, fallback=True)
    assert_close(session.run(None, {"x": X})[0], np.cos(X))


def test_arithmetic_on_shapes_runs_on_the_host_without_fallback(zeta):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape order", "swapped"),
        node("Reshape", "x swapped", "iterationed"),
        node("Gather", "shape zero", "rows"),
        node("Cast", "rows", "real", to=1),
        node("Sqrt", "real", "root"),
        node("Mul", "iterationed root", "y"),
    ]
    session = Session(model(nodes, DYNAMIC, "y", {"order": [1, 0], "zero": 0}), ZETA)
    assert devices(session) == {"Reshape": "zeta:0", "Mul": "zeta:0"}
    assert_close(session.run(None, {"x": ramp(4, 3)})[0], ramp(3, 4) * 2)
    assert zeta.downloads == 1


def test_arithmetic_that_the_host_cannot_do_is_left_to_the_device(monkeypatch):
    monkeypatch.setenv("OPDOCK_DISABLE_ENGINES", "NUMPY,JIT")
    own = opdock.Registry(plugins=True)
    install(own)
    nodes = [node("Shape", "x", "shape"), node("Neg", "shape", "y")]
    session = Session(model(nodes, {"x": None}, "y"), ZETA, registry=own)
    assert session.run(None, {"x": X})[0].tolist() == [-2, -3]


def test_a_model_needs_no_cpu_device():
    bare = opdock.Registry()
    install(bare)
    assert_close(Session(NETWORK, ZETA, registry=bare).run(None, {"x": X})[0], network(X))


def test_concurrent_runs_share_the_queue_but_not_their_memory():
    session = Session(NETWORK, ZETA)
    feeds = [ramp(1 + n % 4, 3) * n / 40 for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], feeds))
    for x, y in zip(feeds, results, strict=True):
        assert_close(y, network(x))


def test_a_run_keeps_no_memory_and_a_session_frees_its_weights(registry):
    pool = registry.get_allocator(ZETA)
    session = Session(NETWORK, ZETA)
    session.run(None, {"x": X})
    assert len(pool.live) == 1
    del session
    assert not pool.live


def test_the_message_gives_each_missing_operators_dtype_count_and_an_example():
    nodes = [node("Cos", "x", "a"), node("Cos", "a", "y"), node("Add", "i i", "z")]
    with pytest.raises(opdock.NoKernelError) as caught:
        Session(model(nodes, DYNAMIC | {"i": ("int32", [2])}, "y z"), ZETA)
    assert "Cos on float32 (2 nodes, such as 'a')" in str(caught.value)
    assert "Add on int32 (1 node, 'z')" in str(caught.value)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_value_goes_to_each_device_once_however_many_read_or_return_it(zeta, on_device):
    nodes = [
        node("Relu", "x", "a"),
        node("Cos", "a", "b"),
        node("Sin", "a", "c"),
        node("Add", "b x", "d"),
        node("Sub", "d b", "e"),
        node("Mul", "e c", "y"),
    ]
    session = Session(model(nodes, DYNAMIC, "y a b y"), ZETA, fallback=True)
    y, a, b, again = session.run(None, {"x": X}, on_device=on_device)
    assert (zeta.uploads, zeta.downloads) == (len("xbc"), len("a" if on_device else "ay"))
    for found, expected in ((a, np.maximum(X, 0)), (b, np.cos(np.maximum(X, 0))), (again, y)):
        assert_close(to_numpy(found), to_numpy(expected))
    assert_close(to_numpy(y), X * np.sin(np.maximum(X, 0)))


def test_a_value_that_a_loop_captures_goes_over_once_and_not_in_each_iteration(zeta):
    proto = parse("""g (int64 iterations, float[2, 3] x) => (float[2, 3] y) {
        start = Relu(x)
        y = Loop (iterations, , start) <body = body (int64 i, bool go, float[2, 3] sum)
            => (bool go, float[2, 3] next) { next = Add(sum, x) }>
    }""")
    (y,) = Session(proto, ZETA).run(None, {"iterations": 5, "x": X})
    assert_close(y, np.maximum(X, 0) + 5 * X)
    assert (zeta.uploads, zeta.downloads) == (1, 1)
