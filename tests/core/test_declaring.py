import numpy as np
import pytest

import opdock
from opdock import CPU, ArgumentError, Functional, RegistrationError
from small_models import assert_close, ramp, sigmoid

X = ramp(2, 3)


def swish(x, *, beta: float = 1.0):
    return Functional.Mul(x, Functional.Sigmoid(Functional.Mul(x, beta)))


def rope(q, pos=None, *tables, sections: list[int], mode: str = "neox", flip: bool = False): ...


def test_a_body_runs_until_a_kernel_accepts(registry):
    registry.op("acme.Swish")(swish)
    assert_close(Functional["acme.Swish"](X, beta=2), X * sigmoid(2 * X))
    assert registry.explain("acme.Swish", X).engine is None

    @registry.kernel("acme.Swish", CPU, engine="ACME", dtypes=["float32"])
    def marked(x, *, beta):
        return np.full_like(x, beta)

    assert_close(Functional["acme.Swish"](X), np.ones_like(X))
    wide = X.astype(np.float64)
    assert_close(Functional["acme.Swish"](wide), wide * sigmoid(wide))


def test_core_alone_runs_a_body_call_by_call():
    bare = opdock.Registry()
    bare.add_device(next(d.device for d in opdock.registry.list_devices() if d.name == CPU))
    bare.kernel("Mul", CPU, engine="E")(lambda a, b: a * b)
    bare.kernel("Sigmoid", CPU, engine="E")(sigmoid)
    bare.op("acme.Swish")(swish)
    assert_close(bare.functional["acme.Swish"](X, beta=2.0), X * sigmoid(2 * X))


def test_a_body_sees_types_but_no_data(registry):
    seen = set()

    @registry.op("acme.Peek")
    def peek(x):
        seen.add((x.dtype.name, x.ndim, x.shape))
        return float(x)

    with pytest.raises(ArgumentError, match="no data"):
        Functional["acme.Peek"](X)
    assert seen == {("float32", 2, (2, 3))}


def test_a_body_may_return_its_input_or_a_constant(registry):
    registry.op("acme.Plain", outputs=("A", "B"))(lambda x: (x, np.float32([7])))
    for _ in range(2):
        same, constant = Functional["acme.Plain"](X)
        assert not np.shares_memory(same, X)
        assert constant.tolist() == [7]
        constant[0] = 0


def test_a_body_never_expands_into_itself(registry):
    registry.op("acme.Ping")(lambda x: Functional["acme.Pong"](x))
    registry.op("acme.Pong")(lambda x: Functional["acme.Ping"](x))
    with pytest.raises(opdock.NoKernelError, match=r"acme\.P"):
        Functional["acme.Ping"](X)
    assert "acme.Ping" not in registry.list_ops(device=CPU)


def test_a_body_can_cast_and_call_its_own_kernel(registry):
    @registry.op("acme.Half")
    def half(x):
        return Functional.CastLike(Functional["acme.Half"](Functional.Cast(x, to=1)), x)

    registry.kernel("acme.Half", CPU, engine="ACME", dtypes=["float32"])(lambda x: x / 2)
    assert_close(Functional["acme.Half"](np.float64([3])), np.float64([1.5]))


def test_a_declared_operator_has_the_signature_of_its_function(registry):
    registry.declare("acme.nn.Rope", outputs=("Y", "Norm"))(rope)
    assert registry.list_ops(domain="acme.nn") == ["acme.nn.Rope"]
    assert "acme.nn.Rope" not in registry.list_ops(device=CPU)
    with pytest.raises(opdock.NoKernelError, match=r"registry\.kernel"):
        Functional["acme.nn.Rope"](X, sections=[1])
    calls = []

    @registry.kernel("acme.nn.Rope", CPU, engine="ACME")
    def kernel(q, pos, *tables, sections, mode, flip):
        calls.append(repr((pos, len(tables), sections, mode, flip)))
        return -q, np.abs(q).max()

    result = Functional["acme.nn.Rope"](X, sections=(1, np.int64(2)))
    Functional["acme.nn.Rope"](X, None, X, X, sections=[], mode="gptj", flip=1)
    assert_close(result.Y, -X)
    assert_close(result.Norm, np.array(2, np.float32))
    assert calls == ["(None, 0, [1, 2], 'neox', False)", "(None, 2, [], 'gptj', True)"]


def test_outputs_can_be_optional_or_variadic(registry):
    registry.declare("acme.Some", outputs=("Y", "Mask?"))(lambda x: ...)
    registry.declare("acme.Many", outputs="*Parts")(lambda x: ...)

    def copies(x, *, ctx):
        return tuple(x + i for i in range(len(ctx.wanted)))

    registry.kernel("acme.Some", CPU, engine="ACME")(copies)
    registry.kernel("acme.Many", CPU, engine="ACME")(copies)
    assert_close(Functional["acme.Some"](X), X)
    assert_close(Functional["acme.Some"](X, num_outputs=2).Mask, X + 1)
    assert len(Functional["acme.Many"](X, num_outputs=3)) == 3


def test_types_constrain_inputs_and_tie_python_data(registry):
    types = {"x": ["float16", "float32"], "scale": "x", "Y": "x"}
    registry.op("acme.Scale", types=types)(lambda x, scale: Functional.Mul(x, scale))
    assert_close(Functional["acme.Scale"](np.float16([2]), 3), np.float16([6]))
    with pytest.raises(ArgumentError, match="expects float16 or float32"):
        Functional["acme.Scale"](np.int32([2]), 3)


def test_each_version_has_its_own_schema_and_kernels(registry):
    registry.declare("acme.Step")(lambda x: ...)
    registry.declare("acme.Step", version=3)(lambda x, *, by=2: ...)
    registry.kernel("acme.Step", CPU, engine="ACME", opsets=[1])(lambda x: x + 1)
    registry.kernel("acme.Step", CPU, engine="ACME")(lambda x, *, by: x + by)
    assert_close(Functional["acme.Step"](X), X + 2)
    assert_close(Functional.opset(2)["acme.Step"](X), X + 1)
    assert registry.schema("acme.Step").version == 3


@pytest.mark.parametrize("name", ["acme.Swish", "Relu"])
def test_a_duplicate_schema_is_refused_and_changes_nothing(registry, name):
    registry.op("acme.Swish")(swish)
    with pytest.raises(RegistrationError, match="already has"):
        registry.op(name)(lambda x: x)
    assert_close(Functional["acme.Swish"](X), X * sigmoid(X))


@pytest.mark.parametrize(
    ("function", "details", "message"),
    [
        (lambda x, beta=1.0: ..., {}, r"put `\*` before it"),
        (lambda x, *, beta: ..., {}, "annotate the attribute 'beta'"),
        (lambda x, *, engine="a": ..., {}, "cannot have the parameter"),
        (lambda x, **rest: ..., {}, "Name each attribute"),
        (lambda x: ..., {"outputs": ("Y", "Y")}, "distinct names"),
        (lambda x: ..., {"version": 0}, "positive integer"),
        (lambda x: ..., {"types": {"z": ["float32"]}}, "mentions 'z'"),
        (lambda x: ..., {"types": ["flaot32"]}, "Did you mean 'float32'"),
    ],
)
def test_a_faulty_declaration_is_refused(registry, function, details, message):
    with pytest.raises(opdock.OpdockError, match=message):
        registry.declare("acme.Bad", **details)(function)
    assert "acme.Bad" not in registry.list_ops()


def test_a_body_is_listed_only_where_all_that_it_calls_can_run(registry, zeta):
    erf = Functional.Erf

    def inner(x):
        return Functional.Erf(x)

    registry.op("acme.Swish")(swish)
    registry.op("acme.ByItem")(lambda x: Functional["Erf"](x))
    registry.op("acme.ByAlias")(lambda x: erf(x))
    registry.op("acme.ByClosure")(lambda x: inner(x))
    assert registry.list_ops(device="zeta", domain="acme") == ["acme.Swish"]
    assert len(registry.list_ops(device=CPU, domain="acme")) == 4
