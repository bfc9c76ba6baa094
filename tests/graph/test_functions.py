"""Functions that a model defines for itself, and Gradient."""

import numpy as np
import pytest

import opdock
from one_node import assert_same, normal
from onnx_suite import assert_all_same, floats, parse, run
from opdock_graph import ModelError

HEAD = '<domain: "local", opset_import: ["": 21, "local": 1]>'
X = floats(-2, 3)


def test_attributes_are_passed_defaulted_or_left_unset():
    model = parse(f"""g (float[n] x) => (float[n] a, float[n] b, float[n] c) {{
            a = local.f <slope = 0.5, gain = 3.0> (x)
            b = local.f (x)
            c = local.outer <amount = 0.25> (a)
        }}
        {HEAD} f <slope, gain: float = 2.0> (x) => (a) {{
            b = LeakyRelu <alpha: float = @slope> (x)
            c = Constant <value_float: float = @gain> ()
            a = Mul(b, c)
        }}
        {HEAD} outer <amount> (a) => (x) {{
            b = local.f <slope: float = @amount> (a)
            x = local.f <gain: float = @amount> (b)
        }}""")
    expected = [floats(-3, 9), floats(-0.04, 6), floats(-0.00375, 4.5)]
    assert_all_same(run(model, x=X), expected)


def test_overloads_are_told_apart():
    model = parse(f"""g (float[n] x) => (float[n] a, float[n] b) {{
            a = local.f:neg (x)
            b = local.f (x)
        }}
        <domain: "local", overload: "neg", opset_import: ["": 21]> f (x) => (y) {{ y = Neg(x) }}
        {HEAD} f (x) => (y) {{ y = Abs(x) }}""")
    assert_all_same(run(model, x=X), [-X, abs(X)])


def test_a_function_has_its_own_opset():
    model = parse("""g (float[2, 2, 2] x) => (float[] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 11]> f (x) => (y) { y = Softmax(x) }""")
    assert_same(run(model, x=np.zeros((2, 2, 2), "f"))[0], np.full((2, 2, 2), 0.25, "f"))


def test_inputs_and_outputs_may_be_left_out():
    model = parse(f"""g (float[n] x, float top) => (float[n] a, float[n] b, float[n] c) {{
            a = local.f(x)
            b, c = local.f(x, , top)
        }}
        {HEAD} f (x, low, high) => (y, z) {{ y = Clip(x, low, high)  z = Neg(y) }}""")
    assert_all_same(run(model, x=X, top=np.float32(1)), [X, floats(-2, 1), floats(2, -1)])


def test_subgraphs_in_functions_and_functions_in_subgraphs():
    model = parse(f"""g (float[n] x, bool c, int64 m) => (float[n] y) {{
            y = Loop (m, , x) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] w) {{
                on = Identity(go)
                w = local.f <step = 1.5> (v, c)
            }}>
        }}
        {HEAD} f <step> (x, c, top) => (y) {{
            y = If (c) <
                then_branch = t () => (float[] v) {{
                    s = Constant <value_float: float = @step> ()
                    u = Add(x, s)
                    v = Clip(u, , top)
                }},
                else_branch = e () => (float[] w) {{ w = local.twice(x) }}
            >
        }}
        {HEAD} twice (x) => (y) {{ y = Add(x, x) }}""")
    for c, expected in ((True, X + 4.5), (False, X * 8)):
        assert_same(run(model, x=X, c=np.array(c), m=np.array(3))[0], expected)


def test_a_graph_passed_to_a_function_captures_the_callers_values():
    model = parse(f"""g (float[2] x, bool c) => (float[2] y) {{
            n = Neg(x)
            y = local.f <branch = t () => (float[2] z) {{ z = Add(x, x) }}> (n, c)
        }}
        {HEAD} f <branch> (x, c) => (y) {{
            y = If (c) <
                then_branch: graph = @branch,
                else_branch = e () => (float[2] w) {{ w = Identity(x) }}
            >
        }}""")
    assert_same(run(model, x=X, c=np.array(True))[0], 2 * X)
    assert_same(run(model, x=X, c=np.array(False))[0], -X)


def test_a_function_may_stand_in_for_an_operator_that_its_opset_lacks():
    model = parse(
        """g (float[2] x) => (float[2] y) { y = Gelu(x) }
        <domain: "", opset_import: ["": 17]> Gelu (x) => (y) { y = Neg(x) }""",
        opset=17,
    )
    assert_same(run(model, x=X)[0], -X)


def test_a_registered_operator_wins_where_it_can_run():
    registry = opdock.Registry(plugins=True)
    registry.declare("local.f")(lambda x, *, gain=1.0: None)
    registry.kernel("local.f", "cpu", engine="MINE", dtypes=["float32"])(
        lambda x, *, gain: x * gain
    )
    for name, dtype, expected in (("float", "f", 5 * X), ("double", "d", -X)):
        model = parse(f"""g ({name}[2] x) => ({name}[2] y) {{ y = local.f(x) }}
            {HEAD} f <gain: float = 5.0> (x) => (y) {{ y = Neg(x) }}""")
        (y,) = opdock.Session(model, registry=registry).run(None, {"x": X.astype(dtype)})
        assert_same(y, expected.astype(dtype))


def test_a_side_effect_in_a_function_is_kept():
    registry, seen = opdock.Registry(plugins=True), []
    registry.declare("local.log", side_effects=True)(lambda x: None)
    registry.kernel("local.log", "cpu", engine="MINE")(lambda x: seen.append(x.copy()) or x)
    model = parse(f"""g (float[2] x) => (float[2] y) {{ y = Neg(x)  unused = local.f(x) }}
        {HEAD} f (x) => (y) {{ y = Abs(x)  z = local.log(x) }}""")
    opdock.Session(model, registry=registry).run(None, {"x": X})
    assert_all_same(seen, [X])


def test_the_graph_keeps_its_functions():
    graph = opdock.load(
        parse(f"""g (float[2] x) => (float[2] y) {{ y = local.f(x) }}
        {HEAD} f (x) => (y) {{ y = local.h(x) }}
        {HEAD} h (x) => (y) {{ y = Neg(x) }}""")
    )
    assert [node.op for node in graph.nodes] == ["local.f"]
    assert [function.op for function in graph.functions()] == ["local.h", "local.f"]


@pytest.mark.parametrize(
    ("call", "body", "problem"),
    [
        ("y = local.f(x)", "y = local.h(a)", "local.f -> local.h -> local.f"),
        ("y = local.f:other(x)", "y = Neg(a)", "overload 'other'"),
        ("y = local.f(x, x, x)", "y = Neg(a)", "has 2 input"),
        ("y, z = local.f(x)", "y = Neg(a)", "1 output"),
        ("y = local.f(x)", "y = Add(a, b)", "Add needs its input 'B'"),
        ("y = local.f(x)", "y = Neg(x)", "reads 'x'"),
    ],
)
def test_a_faulty_function_or_call_is_explained(call, body, problem):
    model = parse(f"""g (float[2] x) => (float[2] y) {{ {call} }}
        {HEAD} f (a, b) => (y) {{ {body} }}
        {HEAD} h (a) => (y) {{ y = local.f(a) }}""")
    with pytest.raises(ModelError, match=problem):
        opdock.Session(model)


def _with_gradient(body):
    return parse(
        f"""g (double[] a, double[] b, double[] a1, double[] b1)
        => (double[] y, double[] da, double[] db) {{
            {body}
            da, db = ai.onnx.preview.training.Gradient <xs = ["a", "b"], y = "y"> (a1, b1)
        }}""",
        **{"ai.onnx.preview.training": 1},
    )


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("p = Mul(a, b)  q = Sub(p, a)  r = Tanh(q)  y = Add(r, p)", (3,)),
        ("p = Exp(b)  q = Div(a, p)  r = Sigmoid(q)  s = Log(r)  y = Neg(s)", (2, 2, 1)),
        ("p = MatMul(a, b)  q = Relu(p)  r = Flatten(q)  s = Exp(r)  y = Sqrt(s)", (4, 3, 2)),
        ("y = Mul(a, a)", ()),
        ("p = MatMul(a, b)  y = Tanh(p)", (3,)),
        ("p = MatMul(b, a)  y = Tanh(p)", (2,)),
        ("p = MatMul(b, b)  y = Mul(p, a)", (4,)),
        ("n = Constant <value_ints = [6]> ()  v = Reshape(a, n)  y = MatMul(v, b)", (2, 6, 4)),
    ],
)
def test_gradient_agrees_with_finite_differences(body, shape):
    session = opdock.Session(_with_gradient(body))
    point = {"a": normal(2, 3).astype(float), "b": np.asarray(normal(*shape), float)}
    fed = {"a1": point["a"], "b1": point["b"]}
    gradients = session.run(["da", "db"], {name: x * 0 for name, x in point.items()} | fed)
    for (name, x), gradient in zip(point.items(), gradients, strict=True):
        step = np.asarray(1e-6 * normal(*x.shape, seed=1).astype(float))
        up, down = (session.run(["y"], point | fed | {name: x + d})[0] for d in (step, -step))
        assert gradient.shape == x.shape
        assert (gradient * step).sum() == pytest.approx((up - down).sum() / 2, rel=1e-5)


def test_gradient_names_an_operator_that_it_cannot_go_through():
    with pytest.raises(ModelError, match="cannot go through Det"):
        opdock.Session(_with_gradient("y = Det(a)"))
