"""A kernel takes the places where a model spells its operator out."""

import json
import math

import numpy as np
import onnx.parser
import pytest

import opdock
from onnx_suite import parse
from opdock import CPU
from opdock import Functional as F
from opdock._cli import main
from opdock_graph._planning.patterns import seeking, spellings

RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape, np.float32) for shape in [(2, 3, 4), (4, 4), (4,)])


def gelu(x):
    return x * (F.Erf(x / math.sqrt(2)) + 1) * 0.5


def traced(function, **inputs):
    return opdock.trace(function, **(inputs or {"x": ("float32", ["n", "t", 4])}))


def stand_in(registry, op, **options):
    """Register a kernel that asks the reference, and return the attributes of its calls."""
    calls, plain = [], opdock.Registry(plugins=True)
    body = registry.target(CPU).snapshot.bodies.get((op, 1))
    if "." in op:
        plain.op(op, outputs=[x.name for x in registry.schema(op).outputs])(body.function)

    def kernel(*inputs, **attributes):
        calls.append(attributes)
        given = {name: value for name, value in attributes.items() if value is not None}
        results = plain.functional[op](*inputs, **given)
        return tuple(results) if isinstance(results, tuple) else results

    registry.kernel(op, CPU, **{"engine": "ACME", **options})(kernel)
    return calls


def taken(graph, feeds=None, tolerance=1e-5, **options):
    """Return the operators that engine ACME runs, once the answer is seen to be unchanged."""
    feeds, session = feeds or {"x": X}, opdock.Session(graph, **options)
    expected = opdock.Session(graph, engine="NUMPY").run(None, feeds)
    for found, wanted in zip(session.run(None, feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)
    return [step.ops[0] for step in session.placement() if step.engine == "ACME"]


@pytest.fixture
def linear_gelu(registry):
    @registry.op("acme.LinearGelu", match=True)
    def body(x, w, b):
        return F.Gelu(x @ w + b)

    return registry


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.Gelu(x @ W + B),
        lambda x: F.Gelu(B + F.Identity(x @ W)),
        lambda x: gelu(x @ W + B),
        lambda x: gelu(F.Gemm(F.Flatten(x, axis=2), W, B, transB=1)),
        lambda x: F.Gelu(F.opset(6).Add(x @ W, B, broadcast=1)),
    ],
)
def test_a_body_finds_its_places_however_they_are_spelled(linear_gelu, model):
    graph = traced(model)
    assert taken(graph) == []
    stand_in(linear_gelu, "acme.LinearGelu")
    assert taken(graph) == ["acme.LinearGelu"]
    assert not {"MatMul", "Gemm"} & {op for s in opdock.Session(graph).placement() for op in s.ops}


def test_another_spelling_can_be_added(linear_gelu):
    stand_in(linear_gelu, "acme.LinearGelu")
    graph = traced(lambda x: F.Gelu(F.Sum(x @ W, B)))
    assert taken(graph) == []
    linear_gelu.pattern("acme.LinearGelu")(lambda x, w, b: F.Gelu(F.Sum(x @ w, b)))
    assert taken(graph) == ["acme.LinearGelu"]


def near_misses(graph, tmp_path, capsys):
    graph.save(tmp_path / "model.onnx")
    assert main(["inspect", str(tmp_path / "model.onnx"), "--json"]) == 0
    return [each["reason"] for each in json.loads(capsys.readouterr().out)["near_misses"]]


def leaking(x):
    inner = x @ W
    return F.Gelu(inner + B), inner


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (leaking, {}, "is also read by"),
        (lambda x: F.Gelu(x @ W + B, approximate="tanh"), {}, "approximate='tanh'"),
        (lambda x: F.Gelu(x * B + B), {}, "Mul where the pattern has MatMul"),
        (lambda x: F.Gelu(x @ W + B), {"dtypes": ["float64"]}, "takes float64"),
        (lambda x: F.Gelu(x @ W + B), {"accepts": lambda call: "not today"}, "not today"),
    ],
)
def test_a_near_miss_stays_and_says_why(linear_gelu, tmp_path, capsys, model, options, reason):
    stand_in(linear_gelu, "acme.LinearGelu", **options)
    assert taken(traced(model)) == []
    (said,) = near_misses(traced(model), tmp_path, capsys)
    assert reason in said


def test_inspect_shows_the_matches(linear_gelu, tmp_path, capsys):
    stand_in(linear_gelu, "acme.LinearGelu")
    traced(lambda x: gelu(gelu(x @ W + B) @ W + B)).save(tmp_path / "model.onnx")
    main(["inspect", str(tmp_path / "model.onnx")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "MatMul 2 within acme.LinearGelu" in lines
    assert any(line.startswith("acme.LinearGelu 2 places ACME") for line in lines)


@pytest.mark.parametrize(("priority", "ops"), [(101, ["Gelu"]), (100, ["acme.LinearGelu"])])
@pytest.mark.parametrize("activation", [gelu, F.Gelu])
def test_a_stranger_s_higher_kernel_is_not_fused_away(linear_gelu, priority, ops, activation):
    stand_in(linear_gelu, "acme.LinearGelu")
    stand_in(linear_gelu, "Gelu", priority=priority)
    assert taken(traced(lambda x: activation(x @ W + B))) == ops


def test_constants_become_attributes_and_must_agree_everywhere(registry):
    @registry.op("acme.SoftCap", match=True)
    def body(x, *, cap: float, axis: int = 0, negate: bool = False):
        y = F.Softmax(F.Tanh(x * (1 / cap)) * cap, axis=axis)
        return -y if negate else y

    calls = stand_in(registry, "acme.SoftCap")
    assert taken(traced(lambda x: -F.Softmax(F.Tanh(x * 0.25) * 4, axis=1))) == ["acme.SoftCap"]
    assert calls == [{"cap": 4.0, "axis": 1, "negate": True}]
    assert taken(traced(lambda x: F.Softmax(F.Tanh(x * 0.3) * 4, axis=1))) == []


def test_an_input_that_is_read_twice_must_be_one_value(registry):
    registry.op("acme.Square", match=True)(lambda x: F.Exp(x) * x)
    stand_in(registry, "acme.Square")
    assert taken(traced(lambda x: x * F.Exp(x))) == ["acme.Square"]
    assert taken(traced(lambda x: (x + 1) * F.Exp(x))) == []


def test_a_constant_that_broadcasts_to_a_higher_rank_is_no_match(registry):
    registry.op("acme.Next", match=True)(lambda x: F.Exp(x + 1))
    stand_in(registry, "acme.Next")
    assert taken(traced(lambda x: F.Exp(x + np.ones(1, "f")))) == ["acme.Next"]
    assert taken(traced(lambda x: F.Exp(x + np.ones((1,) * 5, "f")))) == []


def test_a_second_output_serves_later_readers(registry):
    @registry.op("acme.SkipTanh", outputs=("Y", "Sum"), match=True)
    def body(x, skip):
        total = x + skip
        return F.Tanh(total), total

    def model(x):
        total = x + B
        return F.Tanh(total) * total

    stand_in(registry, "acme.SkipTanh")
    assert taken(traced(model)) == ["acme.SkipTanh"]
    assert "Add" not in [op for s in opdock.Session(traced(model)).placement() for op in s.ops]


def test_an_inner_value_can_still_be_asked_for(linear_gelu):
    stand_in(linear_gelu, "acme.LinearGelu")
    graph = traced(lambda x: F.Gelu(x @ W + B))
    (inner,) = opdock.Session(graph).run([graph.nodes[0].outputs[0]], {"x": X})
    np.testing.assert_allclose(inner, X @ W, 1e-5)


def layer_norm(x, axes=(-1,), bias=True):
    shape = X.shape[axes[0] :]
    centred = x - F.ReduceMean(x, list(axes))
    y = (
        centred
        / F.Sqrt(F.ReduceMean(centred**2, list(axes)) + 1e-3)
        * np.resize(B, shape).astype(x.dtype)
    )
    return np.resize(W, shape).astype(x.dtype) + y if bias else y


def attention(x, scale, mask=None):
    q = x[:, None]
    scores = scale(q, F.Transpose(F.Tanh(q), perm=[0, 1, 3, 2]))
    return F.Softmax(scores if mask is None else scores + mask, axis=3) @ q


SPELLED = [
    ("Gelu", gelu, {"approximate": "none"}),
    ("Gelu", lambda x: 0.5 * x * (1 + F.Erf(x * 0.70710678)), {"approximate": "none"}),
    (
        "Gelu",
        lambda x: 0.5 * x * (1 + F.Tanh(0.797885 * (x + 0.044715 * x**3))),
        {"approximate": "tanh"},
    ),
    ("Swish", lambda x: F.Sigmoid(x) * x, {"alpha": 1.0}),
    ("Swish", lambda x: x * F.Sigmoid(1.75 * x), {"alpha": 1.75}),
    ("Softmax", lambda x: (e := F.Exp(x - F.ReduceMax(x, [1]))) / F.ReduceSum(e, [-2]), {}),
    ("LayerNormalization", layer_norm, {"axis": -1, "epsilon": pytest.approx(1e-3)}),
    ("LayerNormalization", lambda x: layer_norm(x, (1, 2)), {"axis": 1}),
    ("LayerNormalization", lambda x: layer_norm(x, bias=False) + x, {"axis": -1}),
    (
        "RMSNormalization",
        lambda x: B * (x * (1 / F.Sqrt(F.ReduceMean(x * x, [2]) + 0.5))),
        {"epsilon": 0.5},
    ),
    ("Attention", lambda x: attention(x, lambda q, k: q @ k / 4), {"scale": 0.25}),
    (
        "Attention",
        lambda x: attention(x, lambda q, k: (q * 0.5) @ (k * 0.5), B[:3]),
        {"scale": 0.25},
    ),
    ("Attention", lambda x: attention(x, lambda q, k: q @ k, B[:3, None]), {"scale": 1.0}),
]


@pytest.mark.parametrize(("op", "model", "attributes"), SPELLED)
@pytest.mark.parametrize("batch", [2, "n"])
def test_a_kernel_for_a_standard_operator_just_works(registry, op, model, attributes, batch):
    calls = stand_in(registry, op)
    assert taken(traced(model, x=("float32", [batch, 3, 4]))) == [op]
    assert {name: calls[0][name] for name in attributes} == attributes


def test_halves_reach_the_kernel_as_halves(registry):
    stand_in(registry, "LayerNormalization", dtypes=["float16"])
    graph = traced(layer_norm, x=("float16", ["n", 3, 4]))
    assert taken(graph, {"x": np.float16(X)}, 4e-3) == ["LayerNormalization"]


@pytest.mark.parametrize(
    ("op", "model"),
    [
        ("Gelu", lambda x: x * (F.Erf(x / 1.4) + 1) * 0.5),
        ("LayerNormalization", lambda x: layer_norm(x, (1,))),
        ("Softmax", lambda x: (e := F.Exp(x - F.ReduceMax(x, [1]))) / F.ReduceSum(e, [2])),
    ],
)
def test_what_only_looks_like_one_stays(registry, op, model):
    stand_in(registry, op)
    # The last is a Softmax of the shifted input, and must not lose that shift.
    assert taken(traced(model, x=("float32", [2, 3, 4]))) == ["Softmax"] * (op == "Softmax")


def test_places_in_functions_and_loops_are_found(registry):
    stand_in(registry, "Swish")
    looping = traced(lambda x: F.Loop(3, None, x, body=lambda i, go, y: (go, y * F.Sigmoid(y)))[0])
    assert taken(looping) == ["Swish"]
    model = parse("m (float[n,t,4] x) => (y) { y = local.silu(x) }")
    model.opset_import.add(domain="local", version=1)
    text = (
        '<domain: "local", opset_import: ["": 21]> silu (x) => (y) { s = Sigmoid(x) y = Mul(x, s) }'
    )
    model.functions.append(onnx.parser.parse_function(text))
    assert taken(model) == ["Swish"]


def test_the_work_is_linear_in_the_graph(linear_gelu, monkeypatch):
    from opdock_graph._planning.patterns import matching

    stand_in(linear_gelu, "acme.LinearGelu")
    steps, values = [], matching._Unifier.values
    monkeypatch.setattr(matching._Unifier, "values", lambda *a: steps.append(1) or values(*a))

    def work(count):
        def model(x):
            for _ in range(count):
                x = gelu(x @ W + B) + x
            return x

        steps.clear()
        opdock.Session(traced(model))
        return len(steps)

    assert work(20) <= 11 * work(2)


def test_a_weight_is_prepared_once_for_a_session_and_any_other_input_on_each_call(registry):
    packed = []

    def pack(w):
        packed.append(w)
        return w.T.copy()

    @registry.kernel("MatMul", CPU, engine="ACME", prepare={"b": pack})
    def matmul(a, b):
        return np.einsum("...k,nk->...n", a, b)

    session = opdock.Session(traced(lambda x: x @ W))
    for x in (X, X[:1], X):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ W, 1e-5)
    assert len(packed) == 1
    for w in (W, -W, W * 2):
        np.testing.assert_allclose(F.MatMul(X, w), X @ w, 1e-5)
    with pytest.raises(opdock.RegistrationError, match="prepares 'w'"):
        registry.kernel("MatMul", CPU, engine="OTHER", prepare={"w": pack})(matmul)


@pytest.mark.parametrize("static", [False, True])
def test_a_compiler_can_decline_a_region(registry, static):
    import onnxruntime

    def compile(region, options):
        if len(region.nodes) < 2:
            return "one node is not worth it"
        peer = onnxruntime.InferenceSession(region.to_onnx().SerializeToString())
        names = [value.name for value in region.inputs]
        return lambda *inputs: peer.run(None, dict(zip(names, inputs, strict=True)))

    opdock.add_compiler(
        registry, CPU, compile, engine="ACME", ops=["Exp", "Mul"], static_shapes=static
    )
    graph = traced(lambda x: F.Exp(F.Sin(F.Exp(x * B))))
    assert taken(graph) == ["Mul", "Exp"][: 1 + static]
    assert [op for step in opdock.Session(graph).placement() for op in step.ops][-1] == "Exp"
    np.testing.assert_allclose(F.Exp(X), np.exp(X), 1e-6)
    with pytest.raises(opdock.OpdockError, match="ACME has declined them: one node is not worth"):
        F.Exp(X, engine="ACME")


def test_an_operator_whose_body_gives_back_its_input_is_passed_over(registry):
    stand_in(registry, "Gelu")
    graph = traced(lambda x: gelu(F.Dropout(x)))
    assert taken(graph) == ["Gelu"]


def test_each_operator_that_has_spellings_is_sought():
    assert tuple(spellings._SPELLINGS) == seeking.SPELLED_OPS
