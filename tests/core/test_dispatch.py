import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional, KernelError, NoKernelError, RegistrationError
from small_models import assert_close, ramp

X = ramp(2, 3)


def mark(registry, engine, value, op="Relu", **details):
    """Register a kernel whose result tells that it ran."""
    registry.kernel(op, CPU, engine=engine, **details)(lambda x: np.full_like(x, value))


def ran(x=X, op="Relu", **keywords):
    return Functional[op](x, **keywords).flat[-1]


def test_a_strangers_kernel_wins_by_default_even_after_earlier_calls(registry):
    assert ran() == ran() == 2
    mark(registry, "acme", 7)
    assert ran() == ran() == 7
    best = registry.kernels("Relu")[0]
    assert (best.device_type, best.engine, best.plugin) == (CPU, "ACME", __name__)


def test_the_highest_priority_that_accepts_wins(registry):
    mark(registry, "LOW", 5, priority=-1)
    mark(registry, "NARROW", 6, priority=200, dtypes=["float16"])
    mark(registry, "BIG", 7, accepts=lambda call: "too small" if call.inputs[0].ndim < 3 else None)
    assert [ran(), ran(X.astype(np.float16)), ran(X[None]), ran()] == [2, 6, 7, 2]


def test_engines_are_tried_in_the_order_given(registry):
    mark(registry, "A", 5, priority=-2, dtypes=["float16"])
    mark(registry, "B", 6, priority=-1, dtypes=["float16", "float32"])
    assert ran(X.astype(np.float16), engine="a,b,default") == 5
    assert ran(engine="A, B,DEFAULT") == 6
    assert ran(X.astype(np.float64), engine="A,B,DEFAULT") == 2


def test_a_named_engine_that_cannot_serve_is_an_error_that_says_why(registry):
    mark(registry, "ACME", 7, dtypes=["float16", "bfloat16"])
    with pytest.raises(NoKernelError) as caught:
        ran(engine="ACME,NOPE")
    lines = str(caught.value).splitlines()
    assert lines[0] == "Relu(X: float32[2,3]) cannot run on cpu:0 with engine ACME,NOPE"
    assert lines[1].endswith("takes bfloat16 or float16")
    assert "was not asked for" in next(line for line in lines if "NUMPY (opdock-cpu" in line)
    assert any(line.startswith("  NOPE: is not an engine of cpu") for line in lines)
    assert 'engine="ACME,NOPE,DEFAULT"' in lines[-1]


def test_an_alias_means_another_engine_on_one_device_type(registry, zeta):
    mark(registry, "MIOPEN", 7, priority=-1)
    registry.alias_engine(CPU, "CUDNN", "MIOPEN")
    assert ran(engine="cudnn") == 7
    assert registry.list_ops(device=CPU, engine="CUDNN") == ["Relu"]
    with pytest.raises(NoKernelError):
        Functional.Relu(X, device_option="zeta", engine="CUDNN")


def test_the_call_outranks_the_operators_preference_which_outranks_the_devices(registry):
    for op in ("Relu", "Abs"):
        mark(registry, "A", 5, op, priority=-1)
        mark(registry, "B", 6, op, priority=-2)
    registry.prefer_engine(CPU, "A")
    registry.prefer_engine(CPU, "B", op="Relu")
    assert [ran(op="Abs"), ran(), ran(engine="NUMPY"), ran(op="Neg")] == [5, 6, 2, -2]
    registry.prefer_engine(CPU, None)
    assert ran(op="Abs") == 2


@pytest.mark.parametrize("value", ["acme", "OTHER,cpu:ACME"])
def test_an_engine_can_be_switched_off_by_the_environment(monkeypatch, value):
    monkeypatch.setenv("OPDOCK_DISABLE_ENGINES", value)
    own = opdock.Registry(plugins=True)
    mark(own, "ACME", 7)
    assert_close(own.functional.Relu(X), np.maximum(X, 0))
    with pytest.raises(NoKernelError, match="switched off by OPDOCK_DISABLE_ENGINES"):
        own.functional.Relu(X, engine="ACME")


def test_a_tie_fails_only_the_calls_that_both_kernels_accept(registry):
    mark(registry, "A", 5)
    mark(registry, "B", 6, dtypes=["float32"])
    with pytest.raises(opdock.AmbiguousKernelError, match=r"A from .* and B from"):
        ran()
    assert [ran(engine="B"), ran(X.astype(np.float64))] == [6, 5]


def test_explain_names_the_winner_and_why_the_others_lost(registry):
    mark(registry, "FUSSY", 6, priority=200, accepts=lambda call: "needs rank 4")
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: 1 / 0)
    explanation = registry.explain("Relu", X, device_option="cpu")
    assert explanation.engine == "ACME"
    assert "needs rank 4" in str(explanation)
    assert "has the lower priority 0" in str(explanation)


def test_a_kernel_that_omits_an_attribute_or_input_declines_calls_that_set_it(registry):
    mark(registry, "ACME", 7, "Elu")
    mark(registry, "ACME", 7, "Clip")
    assert [ran(op="Elu"), ran(op="Elu", alpha=1.0), ran(op="Elu", alpha=0.5)] == [7, 7, 2]
    assert [ran(op="Clip"), ran(op="Clip", max=1)] == [7, 1]


def test_a_kernel_for_the_newest_form_serves_older_opsets(registry):
    registry.kernel("Squeeze", CPU, engine="ACME")(lambda x, axes: axes.astype(x.dtype))
    assert Functional.opset(11).Squeeze(X[:, None], axes=[1]).tolist() == [1]


def test_accepts_is_asked_once_for_each_shape_and_sees_no_data(registry):
    calls = []
    mark(registry, "ACME", 7, "Elu", accepts=calls.append)
    for x in (X, X, X[0], X + 1):
        Functional.Elu(x)
    assert [call.inputs for call in calls] == [
        (opdock.Spec(X.dtype, (2, 3)),),
        (opdock.Spec(X.dtype, (3,)),),
    ]
    assert calls[0].attributes == {"alpha": 1.0}


@pytest.mark.parametrize("accepts", [lambda call: 1 / 0, lambda call: True, lambda call: False])
def test_a_faulty_accepts_is_an_error_and_never_a_refusal(registry, accepts):
    mark(registry, "ACME", 7, accepts=accepts)
    with pytest.raises(KernelError, match=r"accepts\(\) of the ACME kernel"):
        ran()


@pytest.mark.parametrize("contiguous", [True, False])
def test_inputs_are_contiguous_unless_the_kernel_waives_that(registry, contiguous):
    seen = []

    @registry.kernel("Relu", CPU, engine="ACME", contiguous=contiguous)
    def relu(x):
        seen.append(x.flags.c_contiguous)
        return x

    for x in (X.T.copy(), X.T, X.T):
        assert_close(Functional.Relu(x), X.T)
    assert seen == [True, contiguous, contiguous]


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        ("Add", lambda a: a, "does not take the input 'B'"),
        ("Relu", lambda a, b: a, "needs the input 'b'"),
        ("Elu", lambda x, alpha: x, "takes 'alpha' by position"),
        ("Elu", lambda x, *, alhpa: x, "Did you mean 'alpha'"),
        ("Concat", lambda *xs: xs, "required attribute 'axis'"),
    ],
)
def test_a_wrong_signature_is_refused_at_registration(registry, op, function, message):
    with pytest.raises(RegistrationError, match=message):
        registry.kernel(op, CPU, engine="ACME")(function)
    assert "ACME" not in [kernel.engine for kernel in registry.kernels(op)]


def test_a_partial_may_bind_keywords_of_its_own(registry):
    kernel = functools.partial(lambda x, *, value: np.full_like(x, value), value=7)
    registry.kernel("Relu", CPU, engine="ACME")(kernel)
    assert ran() == 7


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (X.astype(np.float64), "returned float64 for 'Y', which must be float32"),
        ((X, X), "returned 2 output"),
        (None, "returned None"),
        (1.5, "returned a float"),
    ],
)
def test_a_wrong_result_is_caught_on_any_call(registry, wrong, message):
    answers = [wrong, X.copy(), wrong]
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: answers.pop())
    with pytest.raises(KernelError, match=message):
        ran()
    ran()
    with pytest.raises(KernelError, match=message):
        ran()


def test_a_kernels_exception_names_the_operator_and_the_plugin(registry):
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: x[9])
    with pytest.raises(IndexError, match=f"Relu.*ACME kernel from {__name__}") as caught:
        ran()
    assert type(caught.value.__cause__) is IndexError
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, KernelError)
    assert isinstance(copy, IndexError)


def test_a_kernel_without_a_schema_lies_dormant(registry):
    mark(registry, "ACME", 7, "acme.Later")
    assert "acme.Later" not in registry.list_ops(device=CPU)
    registry.declare("acme.Later")(lambda x: ...)
    assert ran(op="acme.Later") == 7


def test_a_kernel_may_call_other_operators(registry):
    registry.kernel("Relu", CPU, engine="ACME")(lambda x: Functional.Relu(-x, engine="NUMPY"))
    assert_close(Functional.Relu(X), np.maximum(-X, 0))


def test_listing_is_sorted_and_filtered(registry):
    names = registry.list_ops()
    assert names == sorted(names)
    assert {"Conv", "EluGradient", "ai.onnx.ml.Scaler"} <= set(names)
    assert "Conv" in registry.list_ops(device="CPU", engine="numpy", domain="")
    assert "ai.onnx.ml.Scaler" not in registry.list_ops(domain="")


def test_threads_can_register_and_call_at_once(registry):
    def work(number):
        name = f"acme.Op{number}"
        registry.declare(name)(lambda x: ...)
        mark(registry, "ACME", number, name)
        return ran(op=name) + ran()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(64))) == [number + 2 for number in range(64)]
    assert len(registry.list_ops(device=CPU, domain="acme")) == 64


def test_one_kernel_serves_several_device_types_even_if_some_are_absent(registry, zeta):
    registry.kernel("Relu", [CPU, "ZETA", "absent", "cpu"], engine="ACME", priority=200)(
        lambda x: x
    )
    ours = [kernel.device_type for kernel in registry.kernels("Relu") if kernel.engine == "ACME"]
    assert ours == [CPU, "zeta"]
    assert registry.explain("Relu", X, device_option="zeta").engine == "ACME"


@pytest.mark.parametrize("device_types", [[], [CPU, "cuda:0"], [CPU, None], None])
def test_a_bad_list_of_device_types_registers_nothing(registry, device_types):
    with pytest.raises(opdock.ArgumentError, match="is not a device type"):
        registry.kernel("Relu", device_types, engine="ACME")(lambda x: x)
    assert "ACME" not in [kernel.engine for kernel in registry.kernels("Relu")]
