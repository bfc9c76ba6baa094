import numpy as np
import pytest

import opdock
from opdock import CPU, Functional, Session
from small_models import assert_close, model, node, ops_run, ramp, sigmoid

X = ramp(2, 3)


def run(nodes, shape=("n", 3), outputs="y", **details):
    return Session(model(nodes, {"x": list(shape)}, outputs, **details)).run(None, {"x": X})


def test_a_body_in_a_model_becomes_its_nodes(registry):
    @registry.op("acme.Swish")
    def swish(x, *, beta: float = 1.0):
        return Functional.Mul(x, Functional.Sigmoid(Functional.Mul(x, beta)))

    session = Session(model([node("acme.Swish", "x", "y", beta=2.0)], {"x": ["n", 3]}, "y"))
    assert ops_run(session) == ["Mul", "Mul", "Sigmoid"]
    assert_close(session.run(None, {"x": X})[0], X * sigmoid(2 * X))


def test_a_kernel_gets_the_same_arguments_from_a_file_as_from_a_call(registry):
    calls = []

    @registry.declare("acme.Rope", outputs=("Y", "Norm"))
    def rope(q, pos=None, *tables, sections: list[int], mode="neox", flip=False, scale=1.0): ...

    @registry.kernel("acme.Rope", CPU, engine="ACME")
    def kernel(q, pos, *tables, sections, mode, flip, scale, ctx):
        calls.append(repr((pos, len(tables), sections, mode, flip, scale, ctx.wanted)))
        return -q, q.max()

    attributes = {"sections": [1, 2], "mode": b"gptj", "flip": 1}
    y, norm = run([node("acme.Rope", "x - x x", "y norm", **attributes)], outputs="y norm")
    run([node("acme.Rope", "x", "- y", sections=[3])])
    assert_close(y, -X)
    assert_close(norm, np.array(2, np.float32))
    assert calls == [
        "(None, 2, [1, 2], 'gptj', True, 1.0, (True, True))",
        "(None, 0, [3], 'neox', False, 1.0, (False, True))",
    ]


@pytest.mark.parametrize(("opset", "step"), [(1, 1), (2, 1), (3, 3), (9, 3)])
def test_the_models_opset_picks_the_version(registry, opset, step):
    registry.op("acme.Step")(lambda x: Functional.Add(x, 1))
    registry.op("acme.Step", version=3)(lambda x: Functional.Add(x, 3))
    assert_close(run([node("acme.Step", "x", "y")], acme=opset)[0], X + step)


def test_what_follows_an_operator_without_infer_is_resolved_at_run_time(registry):
    registry.declare("acme.Positives")(lambda x: ...)
    registry.kernel("acme.Positives", CPU, engine="ACME")(lambda x: x[x > 0].astype(np.float64))
    registry.op("acme.Mean")(lambda x: Functional.Div(Functional.ReduceSum(x), x.shape[0]))
    nodes = [
        node("acme.Positives", "x", "p"),
        node("Softmax", "p", "soft"),
        node("Shape", "soft", "shape"),
        node("acme.Mean", "p", "mean"),
    ]
    soft, shape, mean = run(nodes, outputs="soft shape mean", opset=11)
    p = X[X > 0].astype(np.float64)
    assert shape.tolist() == [3]
    assert_close(mean, p.mean(keepdims=True))
    assert soft.dtype == np.float64


def test_infer_lets_the_planner_see_past_an_operator(registry):
    def infer(x, *, times):
        return x.dtype, (x.shape[0] * times, x.shape[1])

    registry.declare("acme.Repeat", infer=infer)(lambda x, *, times=2: ...)
    registry.kernel("acme.Repeat", CPU, engine="ACME")(lambda x, *, times: x.repeat(times, 0))
    nodes = [node("acme.Repeat", "x", "r", times=3), node("Shape", "r", "y")]
    session = Session(model(nodes, {"x": ["n", 3]}, "y"))
    assert session.run(None, {"x": X})[0].tolist() == [6, 3]
    assert ops_run(session) == []


def test_a_kernel_that_contradicts_its_infer_is_caught(registry):
    registry.declare("acme.Wide", infer=lambda x: (x.dtype, x.shape))(lambda x: ...)
    registry.kernel("acme.Wide", CPU, engine="ACME")(lambda x: x.astype(np.float64))
    with pytest.raises(opdock.KernelError, match=r"returned float64.*infer= says float32"):
        run([node("acme.Wide", "x", "y")])


@pytest.mark.parametrize("shape", [(2, 3), ("n", "m")])
@pytest.mark.parametrize(
    ("body", "formula"),
    [
        (lambda x: Functional.Div(x, x.shape[0]), lambda x: x / 2),
        (lambda x: Functional.Mul(x, Functional.Div(1.0, x.shape[0])), lambda x: x / 2),
        (lambda x: Functional.Mul(x, x.shape[1] ** -0.5), lambda x: x * 3**-0.5),
        (lambda x: Functional.Add(x, [0.5, x.shape[0], 0]), lambda x: x + np.float32([0.5, 2, 0])),
        (lambda x: Functional.Reshape(x, [x.shape[1], -1]), lambda x: x.reshape(3, 2)),
        (lambda x: Functional.Reshape(x, x.shape[::-1]), lambda x: x.reshape(3, 2)),
        (lambda x: Functional.Neg(x) if x.shape[0] == 2 else x, lambda x: -x),
        (lambda x: Functional.Flatten(x, axis=x.shape[0]), lambda x: x.reshape(6, 1)),
        (lambda x: Functional.Split(x, num_outputs=x.shape[0])[1], lambda x: x[1:]),
        (lambda x: Functional.Split(x, [1, x.shape[0] - 1])[1], lambda x: x[1:]),
    ],
)
def test_a_body_means_the_same_whether_or_not_its_sizes_are_fixed(registry, shape, body, formula):
    registry.op("acme.Sized")(body)
    assert_close(run([node("acme.Sized", "x", "y")], shape)[0], formula(X))


def test_a_models_names_never_clash_with_those_that_a_body_makes(registry):
    registry.op("acme.Twice")(lambda x: Functional.Neg(Functional.Mul(x, -2)))
    names = [f"{stem}_{n}" for n in range(6) for stem in ("Mul", "constant", "Neg")]
    nodes = [node("acme.Twice", a, b) for a, b in zip(["x", *names], names, strict=False)]
    for power, result in enumerate(run(nodes, outputs=" ".join(names)), 1):
        assert_close(result, X * 2**power)
