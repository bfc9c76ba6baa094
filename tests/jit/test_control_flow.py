"""Loop and Scan as one region, held to the same models run step by step on NUMPY."""

import os
import signal
import threading

import numpy as np
import pytest

import opdock
from jit.comparing import assert_close, session_of
from onnx_suite import parse
from opdock_graph import fuser
from opdock_graph.inspecting import run_checked

CONSTANTS = """bool yes = {1}, int64 one = {1}, int64 two = {2}, int64 zero = {0},
    float half = {0.5}, float limit = {40}, int64[1] rest = {-1}, int64[1] first = {0}"""
# Each takes a count k, a bool go, x [n,4] and w [4,4].
FUSED = {
    "a matmul of a captured matrix": """y = Loop<body = b (i, c, h) => (d, g) {
        d = Identity(c) p = MatMul(h, w) q = Add(p, x) g = Tanh(q) }>(k, yes, x)""",
    "states that swap, and a scan of each": """
        y, z, s, t = Loop<body = b (i, c, a, e) => (c, e, g, a, g) {
        g = Add(a, e) }>(k, , x, x)""",
    "the iteration as a value and an index": """y = Loop<body = b (i, c) => (c, g) {
        j = Mod(i, two) r = Gather(w, j) f = Cast<to=1>(i) g = Mul(r, f) }>(k, yes)""",
    "a condition that is fed": """
        y, z = Loop<body = b (i, c, h) => (c, g, g) { g = Neg(h) }>(k, go, x)""",
    "a condition that ends it": """y, z = Loop<body = b (i, c, h) => (d, g, i) {
        g = Add(h, h) d = Less(i, two) }>(k, go, x)""",
    "no trip count": """y, z = Loop<body = b (i, c, v, h) => (d, u, g) {
        u = Add(v, v) d = Less(u, limit) g = Sin(h) }>(, go, half, x)""",
    "a condition that is passed on, but ignored": """y = Loop<body = b (i, c, h) => (d, g) {
        d = Not(c) e = Neg(h) g = Where(c, e, x) }>(k, , x)""",
    "counters that are vectors": """y, z = Loop<body = b (int64[1] i, bool[1] c, h) => (d, g, c) {
        d = Less(i, one) g = Neg(h) }>(k, yes, x)""",
    "arithmetic on shapes": """y, z = Loop<body = b (i, c, h) => (c, g, s) {
        s = Shape(h) f = Reshape(h, rest) e = Softmax(f) g = Reshape(e, s) }>(k, yes, x)""",
    "a window that moves": """y, z = Loop<body = b (i, c, h) => (c, g, float[?, 2] v) {
        j = Mod(i, two) s = Unsqueeze(j, first) e = Add(s, one) r = Slice(w, s, e) g = Add(h, r)
        m = Mul(two, s) n = Mul(e, two) v = Slice(h, m, n, rest) }>(k, yes, x)""",
    "a branch": """y = Loop<body = b (i, c, h) => (c, g) {
        j = Mod(i, two) odd = Equal(j, one)
        g = If<then_branch = t () => (u) { u = MatMul(h, w) }, else_branch = e () => (x) {}>(odd)
        }>(k, yes, x)""",
    "a loop in a loop": """y, z = Loop<body = b (i, c, h) => (c, g, s) {
        g, s = Loop<body = inner (j, d, a) => (d, u, n) {
            m = Mul(i, k) n = Add(m, j) p = MatMul(a, w) u = Cos(p) }>(k, yes, h)
        }>(k, yes, x)""",
    "scans along other axes, and backwards": """v = ReduceSum<keepdims=0>(w, first) t = Transpose(x)
        y, z, u = Scan<num_scan_inputs=2, scan_input_axes=[0, -1], scan_input_directions=[1, 0],
        scan_output_axes=[-1, 0], scan_output_directions=[0, 1], body = b (h, r, q) => (g, g, r) {
        p = MatMul(h, w) e = Sub(r, q) a = Add(p, e) g = Tanh(a) }>(v, x, t)""",
    "a scan in a scan": """y = Scan<num_scan_inputs=1, body = b (r) => (s) {
        e, s = Scan<num_scan_inputs=1, body = inner (a, q) => (u, u) {
            d = Sub(q, r) m = ReduceSumSquare<keepdims=0>(d) u = Add(a, m) }>(half, w) }>(x)""",
}
STEPWISE = {
    "a state that grows": """
        y = Loop<body = b (i, c, h) => (c, g) { g = Concat<axis=0>(h, w) }>(k, yes, x)""",
    "a slice that the iteration decides": """y = Loop<body = b (i, c, h) => (c, g) {
        e = Unsqueeze(i, first) s = Slice(w, first, e) t = ReduceSum(s)
        g = Add(h, t) }>(k, yes, x)""",
    "a window that runs off its axis": """y = Loop<body = b (i, c, h) => (c, g) {
        m = Mul(i, two) n = Add(m, one) s = Unsqueeze(n, first) e = Add(s, two) r = Slice(w, s, e)
        t = ReduceSum(r) g = Add(h, t) }>(k, yes, x)""",
    "a window that counts from the end": """y = Loop<body = b (i, c, h) => (c, g) {
        s = Add(i, rest) e = Add(s, one) r = Slice(w, s, e)
        t = ReduceSum(r) g = Add(h, t) }>(k, yes, x)""",
    "a fault in a branch that is not taken": """y = Loop<body = b (i, c, h) => (c, g) {
        never = Less(i, zero) v = Slice(x, first, rest, first)
        g = If<then_branch = t () => (u) { u = MatMul(v, h) }, else_branch = e () => (h) {}>(never)
        }>(k, yes, x)""",
}


def model(nodes):
    names = [name for name in ("y", "z") if f"{name}," in nodes or f"{name} =" in nodes]
    names += ["s", "t"] * ("y, z, s, t" in nodes) + ["u"] * ("y, z, u" in nodes)
    inputs = "int64 k, bool go, float[n,4] x, float[4,4] w"
    return parse(f"m ({inputs}) => ({', '.join(names)}) <{CONSTANTS}> {{ {nodes} }}")


def feeds(count, go=True, rows=3):
    x, w = (np.random.default_rng(n).standard_normal((n, 4), np.float32) for n in (rows, 4))
    return {"k": np.array(count), "go": np.array(go), "x": x, "w": w / 2}


def loop_engines(session):
    return [step.engine for step in session.placement() if step.ops[0] in ("Loop", "Scan")]


@pytest.mark.parametrize("name", FUSED)
def test_a_loop_of_steady_shapes_is_one_region_and_agrees_with_numpy(name):
    proto = model(FUSED[name])
    session, plain = session_of(proto, len(name)), opdock.Session(proto, engine="NUMPY")
    for given in [(5,), (1,), (0,), (-2,), (4, False, 7), (3, True, 1), (2, True, 0)]:
        assert_close(session.run(None, feeds(*given)), plain.run(None, feeds(*given)))
        assert loop_engines(session) == ["JIT"]


@pytest.mark.parametrize("name", FUSED)
def test_the_interpreter_runs_repeats_and_branches(registry, name):
    capabilities = fuser.Capabilities(
        terms=frozenset([*fuser.SCALAR_OPS, "gather", "index"]),
        dtypes=fuser.DTYPES,
        matmul=fuser.MatmulSupport(frozenset([fuser.Panels]), lambda columns: 8),
        steps=frozenset([fuser.Branch, fuser.Repeat]),
    )

    @fuser.with_control_flow
    def compile(region, options):
        return fuser.FusedRegion(region, options, fuser.interpret, capabilities)

    ops = fuser.ops_for(capabilities)
    opdock.add_compiler(registry, opdock.CPU, compile, engine="REFERENCE", ops=ops)
    session, plain = (opdock.Session(model(FUSED[name]), engine=x) for x in (None, "NUMPY"))
    assert_close(session.run(None, feeds(4)), plain.run(None, feeds(4)))
    assert loop_engines(session) == ["REFERENCE"]


@pytest.mark.parametrize("name", STEPWISE)
def test_any_other_loop_runs_step_by_step(name):
    session, plain = (opdock.Session(model(STEPWISE[name]), engine=x) for x in (None, "NUMPY"))
    for given in (feeds(3), feeds(2, rows=6)):
        assert_close(session.run(None, given), plain.run(None, given))
        assert loop_engines(session) == ["GRAPH"]


@pytest.mark.parametrize(
    ("position", "condition", "engine"),
    [("", "Identity(c)", "JIT"), ("", "Less(i, two)", "JIT"), (", zero", "Identity(c)", "GRAPH")],
)
def test_sequences_that_only_gain_an_item_are_filled_by_one_region(position, condition, engine):
    proto = model(f"""e = SequenceEmpty<dtype=7>() f = SequenceConstruct(w)
        y, z, s, t = Loop<body = b (i, c, p, h, q) => (d, u, g, v, h) {{
            d = {condition} u = SequenceInsert(p, i) g = MatMul(h, w)
            v = SequenceInsert(q, g{position}) }}>(k, yes, e, x, f)""")
    session, plain = (opdock.Session(proto, engine=x) for x in (None, "NUMPY"))
    for count in (5, 1, 0):
        (y, z, s, t), wanted = (each.run(None, feeds(count)) for each in (session, plain))
        assert_close([*y, z, *s, t], [*wanted[0], wanted[1], *wanted[2], wanted[3]])
        assert loop_engines(session) == [engine]


def test_an_item_of_another_dtype_is_still_refused():
    nodes = """f = SequenceConstruct(w)
        y = Loop<body = b (i, c, p) => (c, u) { j = Neg(i) u = SequenceInsert(p, j) }>(k, yes, f)"""
    with pytest.raises(opdock.KernelError, match="holds float32"):
        opdock.Session(model(nodes)).run(None, feeds(2))


def test_the_shapes_of_each_run_decide_whether_it_is_fused():
    session = opdock.Session(
        parse("""m (int64 k, float[a] x, float[b] w) => (y) {
            y = Loop<body = b (i, c, h) => (c, g) { g = Add(h, w) }>(k, , x) }""")
    )
    for size, engine in [(1, "GRAPH"), (3, "JIT"), (1, "GRAPH")]:
        (y,) = session.run(None, {"k": 2, "x": np.ones(size, np.float32), "w": [1.0, 2.0, 3.0]})
        assert (y.tolist(), loop_engines(session)) == ([3, 5, 7], [engine])


def test_a_strangers_kernel_in_a_body_is_called_in_every_iteration(registry):
    calls = []
    registry.kernel("Cos", opdock.CPU, engine="MINE")(lambda x: calls.append(1) or np.cos(x))
    session = opdock.Session(model(FUSED["a loop in a loop"]))
    session.run(None, feeds(3))
    assert (len(calls), loop_engines(session)) == (9, ["GRAPH", "GRAPH"])


def test_an_index_is_checked_only_in_iterations_that_run():
    nodes = "y = Loop<body = b (i, c) => (c, g) { g = Gather(x, i) }>(k, yes)"
    session = opdock.Session(model(nodes))
    assert_close(session.run(None, feeds(3)), [feeds(3)["x"]])
    with pytest.raises(IndexError, match="node 'g' has an index outside -3 to 2"):
        session.run(None, feeds(4))
    session = opdock.Session(model(nodes.replace("Gather(x, i)", "Gather(x, two)")))
    assert session.run(None, feeds(0, rows=2))[0].shape == (0, 4)


def test_scan_outputs_meet_the_limit_on_memory(monkeypatch):
    monkeypatch.setenv("OPDOCK_MAX_BYTES", "4M")
    session = opdock.Session(model("y = Loop<body = b (i, c) => (c, g) { g = Neg(x) }>(k, yes)"))
    with pytest.raises(opdock.OutOfMemoryError, match="scan outputs"):
        session.run(None, feeds(1 << 20))


def test_a_run_goes_on_rightly_after_its_pauses():
    nodes = """y = Loop<body = b (i, c, h) => (c, g) {
        g = Loop<body = inner (j, d, a) => (d, u) { m = Mul(i, j) u = Add(a, m) }>(k, yes, h)
        }>(k, yes, zero)"""
    session, pauses = opdock.Session(model(nodes)), []
    (y,) = run_checked(lambda: session.run(None, feeds(1500)), lambda: pauses.append(1))
    assert y == (1500 * 1499 // 2) ** 2
    assert len(pauses) > 10


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_an_endless_loop_and_the_session_goes_on():
    session = opdock.Session(model("y = Loop<body = b (i, c, h) => (c, g) { g = Neg(h) }>(k, , x)"))
    session.run(None, feeds(2))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        session.run(None, feeds((1 << 63) - 1))
    assert_close(session.run(None, feeds(3)), [-feeds(3)["x"]])
    assert loop_engines(session) == ["JIT"]
