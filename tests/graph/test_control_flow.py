"""If, Loop, Scan and SequenceMap, mostly beside ONNX Runtime."""

import numpy as np
import pytest

import opdock
from one_node import assert_same, normal
from onnx_suite import assert_all_same, assert_runs_like_onnx_runtime, floats, parse, run
from opdock import Functional
from opdock_graph import ModelError
from standins.strict_device import STRICT, strict_registry

X = floats(1, -2, 3)
BOTH_WAYS = [{"c": True, "x": X}, {"c": False, "x": X}, {"c": True, "x": floats(5)}]
ITERATIONS = [{"m": m, "x": x} for m, x in ((3, X), (0, X), (1, floats(4, 5)), (-1, X), (4, X))]

MODELS = {
    "captures at depth, of inputs, weights, results and sizes": (
        """g (int64 m, float[n] x) => (float[] y, float[] all) <float w = {2}, bool yes = {1}> {
            shape = Shape(x)
            neg = Neg(x)
            y, all = Loop (m, yes, x) <body = outer (int64 i, bool go, float[] v)
            => (bool on, float[] v2, float row) {
                on = Identity(go)
                one = Constant <value_int = 1> ()
                first = Less(i, one)
                v2 = Loop (i, yes, v) <body = inner (int64 j, bool go2, float[] u)
                => (bool on2, float[] u2) {
                    on2 = Identity(yes)
                    same = Equal(j, one)
                    u2 = If (same) <
                        then_branch = t () => (float[] a) { p = Mul(u, w)  a = Add(p, neg) },
                        else_branch = e () => (float[] b) { q = Expand(w, shape)  b = Sub(u, q) }
                    >
                }>
                row = ReduceSum <keepdims = 0> (v2)
            }>
        }""",
        ITERATIONS,
    ),
    "a captured weight starts an inner loop": (
        """g (int64 m, float[n] x) => (float[] y) <float[1] w = {2}, bool yes = {1}> {
            y = Loop (m, yes, x) <body = outer (int64 i, bool go, float[] v)
            => (bool on, float[] v2) {
                on = Identity(go)
                v2 = Loop (i, yes, w) <body = inner (int64 j, bool go2, float[] u)
                => (bool on2, float[] u2) { on2 = Identity(go2)  u2 = Add(u, v) }>
            }>
        }""",
        ITERATIONS,
    ),
    "an input of the body shadows an outer name": (
        """g (int64 m, float[n] x) => (float[] y) <bool yes = {1}> {
            z = Loop (m, yes, x) <body = b (int64 m, bool yes, float[] x) => (bool on, float[] w) {
                on = Identity(yes)
                iteration = Cast <to = 1> (m)
                w = Add(x, iteration)
            }>
            y = Mul(z, x)
        }""",
        ITERATIONS,
    ),
    "a carried value grows": (
        """g (int64 m, float[n] x) => (float[] y, int64[1] size) <bool yes = {1}> {
            y = Loop (m, yes, x) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w) {
                on = Identity(go)
                w = Concat <axis = 0> (v, x)
            }>
            size = Shape(y)
        }""",
        ITERATIONS,
    ),
    "carried values change rank and swap places": (
        """g (int64 m, float[n] x) => (float[] y, float[] z, int64[] size)
        <bool yes = {1}, int64[1] zero = {0}> {
            y, z = Loop (m, yes, x, x) <body = b (int64 i, bool go, float[] u, float[] v)
            => (bool on, float[] u2, float[] v2) {
                on = Identity(go)
                u2 = Neg(v)
                v2 = Unsqueeze(u, zero)
            }>
            size = Shape(y)
        }""",
        ITERATIONS,
    ),
    "a while loop": (
        """g (bool c, float[n] x) => (float[] y, int64[] iterations) <float top = {40}> {
            y, iterations = Loop (, c, x) <body = b (int64 i, bool go, float[] v)
            => (bool on, float[] w, int64 iteration) {
                w = Add(v, v)
                most = ReduceMax <keepdims = 0> (w)
                on = Less(most, top)
                iteration = Identity(i)
            }>
        }""",
        BOTH_WAYS,
    ),
    "the iteration is declared as a vector": (
        """g (int64 m, float[n] x) => (int64[] y) <bool[1] yes = {1}, int64[1] start = {7}> {
            y = Loop (m, yes, start) <body = b (int64[1] i, bool[1] go, int64[] v)
            => (bool[1] on, int64[] w) { on = Identity(go)  w = Concat <axis = 0> (v, i) }>
        }""",
        ITERATIONS,
    ),
    "a sequence is carried": (
        """g (int64 m, float[n] x) => (seq(float[]) all, float[] y, int64 count) <bool yes = {1}> {
            start = SequenceConstruct(x)
            all = Loop (m, yes, start) <body = b (int64 i, bool go, seq(float[]) s)
            => (bool on, seq(float[]) t) {
                on = Identity(go)
                last = SequenceAt(s, i)
                next = Add(last, x)
                t = SequenceInsert(s, next)
            }>
            y = ConcatFromSequence <axis = -1, new_axis = 1> (all)
            count = SequenceLength(start)
        }""",
        ITERATIONS,
    ),
    "branches differ in shape and rank": (
        """g (bool c, float[n] x) => (float[] y, float[] z, int64[] a, int64[] b) {
            y, z = If (c) <
                then_branch = t () => (float[] p, float[] q) {
                    p = Concat <axis = 0> (x, x)
                    q = ReduceSum <keepdims = 0> (x)
                },
                else_branch = e () => (float[] p, float[] q) <float[1] w = {9}> {
                    p = Identity(w)
                    q = Identity(x)
                }
            >
            a = Shape(y)
            b = Shape(z)
        }""",
        BOTH_WAYS,
    ),
    "a constant condition, with names that the outer graph uses later": (
        """g (bool c, float[n] x) => (float[] y) <bool no = {0}> {
            z = If (no) <
                then_branch = t () => (float[] p) { p = Neg(x) },
                else_branch = e () => (float[] p) { q = Abs(x)  p = Add(q, x) }
            >
            w = If (c) <
                then_branch = t () => (float[] p) { q = Neg(z)  p = Add(q, x) },
                else_branch = e () => (float[] p) { p = Identity(z) }
            >
            y = Mul(w, z)
        }""",
        BOTH_WAYS,
    ),
    "Scan along other axes and backwards": (
        """g (float[a, b] x, float[b, a] y, float[a] s) => (float[] last, float[] p, float[] q) {
            last, p, q = Scan <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [1, 0],
                body = b (float[a] total, float[a] u, float[a] v)
                => (float[a] next, float[a] seen, float most) {
                    product = Mul(u, v)
                    next = Add(total, product)
                    seen = Sub(next, s)
                    most = ReduceMax <keepdims = 0> (next)
                }
            > (s, x, y)
        }""",
        [{"x": normal(a, b), "y": normal(b, a), "s": normal(a)} for a, b in ((2, 3), (4, 1))],
    ),
    "SequenceMap with a shared tensor and a capture": (
        """g (seq(float[]) s, float k, float x) => (seq(float[]) y, seq(int64[]) z) {
            y, z = SequenceMap (s, k) <body = b (float[] v, float f) => (float[] w, int64[] n) {
                p = Mul(v, f)
                w = Add(p, x)
                n = Shape(v)
            }>
        }""",
        [{"s": s, "k": np.float32(2), "x": np.float32(1)} for s in ([X, normal(2, 2)], [X])],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_control_flow_runs_as_in_onnx_runtime(name):
    text, runs = MODELS[name]
    assert_runs_like_onnx_runtime(parse(text), *runs)


@pytest.mark.parametrize("name", MODELS)
def test_control_flow_runs_the_same_on_another_device(name):
    text, runs = MODELS[name]
    session = opdock.Session(parse(text), STRICT, registry=strict_registry())
    for feeds in runs:
        assert_all_same(session.run(None, feeds), run(parse(text), **feeds))


def test_scan_of_opset_8_has_a_batch_and_lengths():
    model = parse(
        """g (int64[b] n, float[b, 2] s, float[b, t, 2] x) => (float[] last, float[] all) {
            last, all = Scan <num_scan_inputs = 1, directions = [1],
                body = b (float[2] total, float[2] row) => (float[2] next, float[2] seen) {
                    next = Add(total, row)
                    seen = Identity(next)
                }
            > (n, s, x)
        }""",
        opset=8,
    )
    feeds = {"n": np.array([3, 2]), "s": normal(2, 2), "x": normal(2, 3, 2)}
    assert_runs_like_onnx_runtime(model, feeds)
    with pytest.raises(opdock.OpdockError, match="a length up to 3"):
        run(model, **feeds | {"n": np.array([4, 2])})


def test_a_subgraph_may_return_what_it_is_given_or_captures():
    model = parse("""g (int64 m, float[n] x) => (float[] y, float[] ws, float[] xs)
        <float[2] w = {1, 2}> {
            y, ws, xs = Loop (m, , x) <body = b (int64 i, bool go, float[] v)
            => (bool go, float[] v, float[] w, float[] x) {}>
        }""")
    results = run(model, m=2, x=X)
    assert_all_same(results, [X, floats([1, 2], [1, 2]), np.stack([X, X])])
    assert not np.shares_memory(results[0], X)
    assert_same(run(model, m=0, x=X)[1], np.empty((0, 2), np.float32))


def test_a_loop_with_only_a_count_ignores_the_condition_of_its_body():
    model = parse("""g (int64 m, float[n] x) => (float[] y) {
        y = Loop (m, , x) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w) {
            on = Not(go)
            w = Add(v, v)
        }>
    }""")
    assert_same(run(model, m=3, x=X)[0], 8 * X)


def test_scanning_nothing_gives_the_state_and_an_empty_output():
    model = parse("""g (float[2] s, float[t, 2] x) => (float[] last, int64[] all) {
        last, all = Scan <num_scan_inputs = 1, body = b (a, row) => (next, seen) {
            next = Add(a, row)
            seen = Cast <to = 7> (row)
        }> (s, x)
    }""")
    expected = [floats(1, 2), np.empty((0, 2), np.int64)]
    assert_all_same(run(model, s=floats(1, 2), x=normal(0, 2)), expected)


def test_a_fault_in_a_branch_waits_until_the_branch_runs():
    model = parse("""g (bool c, float[3] x) => (float[] y) <int64[1] bad = {2}> {
        y = If (c) <
            then_branch = t () => (float[] p) { p = Reshape(x, bad) },
            else_branch = e () => (float[] p) { p = Neg(x) }
        >
    }""")
    assert_same(run(model, c=False, x=X)[0], -X)
    with pytest.raises(opdock.OpdockError, match="Reshape"):
        run(model, c=True, x=X)


def test_the_steps_of_a_loop_have_their_engines_before_it_runs():
    session = opdock.Session(parse(MODELS["a while loop"][0]))
    assert all(step.engine for step in session.placement())


def test_control_flow_runs_eagerly_on_traced_graphs():
    body = opdock.trace(
        lambda total, row: (Functional.Add(total, row), Functional.Neg(row)),
        total=("float32", []),
        row=("float32", []),
    )
    found = Functional.Scan(np.float32(0), X, body=body, num_scan_inputs=1, num_outputs=2)
    assert_all_same(found, [np.float32(2), -X])


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        ("y = Loop (, , x) <body = b (i, go) => (go, i) {}>", "must take 3 input"),
        ("y, z = Loop (, , x) <body = b (i, go, v) => (go, v) {}>", "give 3 output"),
        ("y = Scan <num_scan_inputs = 2, body = b (v) => (v) {}> (x)", "num_scan_inputs is 2"),
        (
            "y = Scan <num_scan_inputs = 1, scan_input_axes = [0, 0], body = b (v) => (v) {}> (x)",
            "scan_input_axes must have 1",
        ),
        ("y = Loop (, , x) <body = b (i, go, v) => (go, lost) {}>", "reads 'lost'"),
    ],
)
def test_a_subgraph_that_does_not_fit_its_node_is_refused(node, problem):
    with pytest.raises(ModelError, match=problem):
        opdock.Session(parse(f"g (float[3] x) => (float[] y) {{ {node} }}"))


def test_a_scan_output_that_changes_shape_is_named():
    model = parse("""g (int64 n, float[?] x) => (y, z) {
        y, z = Loop (n, , x) <body = b (int64 i, bool c, float[?] v) => (c, w, kept) {
            w = Concat <axis = 0> (v, v)  kept = Neg(w)
        }>
    }""")
    with pytest.raises(opdock.KernelError, match=r"'kept' must have the same .* \[2\] and \[4\]"):
        run(model, n=np.array(2), x=floats(1))


def test_a_short_entry_of_a_batched_scan_of_strings_ends_in_empty_ones():
    model = parse(
        """g (int64[2] n, string[2, 2] x) => (string[2, 2] y) {
            y = Scan <num_scan_inputs = 1, body = b (string v) => (string w) { w = Identity(v) }>
                (n, x)
        }""",
        8,
    )
    (y,) = run(model, n=np.array([2, 1]), x=np.array([["a", "b"], ["c", "d"]], object))
    assert y.tolist() == [["a", "b"], ["c", ""]]
