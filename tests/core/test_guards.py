"""`infer=` is held to on every call, and what opdock says of a call is true."""

import json
import subprocess
import sys

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional
from opdock._cli import main
from opdock.testing import check
from standins.zeta import ZETA


def same_length(a, b):
    if a.shape != b.shape:
        raise ValueError("a and b must have one shape")
    return a.dtype, a.shape


@pytest.fixture(params=["eager", "model"])
def dot(request, registry):
    """Return a function that registers a kernel, and gives the way to call it."""
    registry.declare("acme.Zip", infer=same_length)(lambda a, b: ...)

    def with_kernel(kernel):
        registry.kernel("acme.Zip", CPU, engine="ACME", contiguous=False)(kernel)
        if request.param == "eager":
            return Functional["acme.Zip"]
        graph = opdock.trace(Functional["acme.Zip"], a=("float64", ["n"]), b=("float64", ["m"]))
        session = opdock.Session(graph)
        return lambda a, b: session.run(None, {"a": a, "b": b})[0]

    return with_kernel


def test_the_rule_refuses_a_call_before_the_kernel_sees_it(dot):
    seen = []
    call = dot(lambda a, b: seen.append(len(b)) or a * 2)
    call(np.ones(3), np.ones(3))
    with pytest.raises(ValueError, match="a and b must have one shape"):
        call(np.ones(3), np.ones(2))
    assert seen == [3]


@pytest.mark.parametrize("spoil", [lambda a: a[1:].copy(), np.float32])
def test_a_result_is_held_to_the_rule_on_every_call(dot, spoil):
    call = dot(lambda a, b: spoil(a) if a[0] else a + b)
    for _ in range(3):
        call(np.zeros(3), np.ones(3))
    with pytest.raises(opdock.KernelError, match=r"but infer= says float64\[3\]"):
        call(np.ones(3), np.ones(3))


@pytest.mark.parametrize(("period", "status"), [(16, "failed"), (256, "failed"), (999, "passed")])
def test_the_check_grows_a_sample_s_sizes(registry, period, status):
    @registry.op("acme.Running", types=["float32"])
    def body(x, gate):
        assert x.ndim == 3 and gate.shape == x.shape[1:2]
        return Functional.CumSum(x * gate[:, None], 1)

    @registry.kernel("acme.Running", CPU, engine="ACME")
    def forgetful(x, gate):
        parts = np.split(x * gate[:, None], range(period, len(gate), period), axis=1)
        return np.concatenate([part.cumsum(1) for part in parts], axis=1)

    sample = "acme.Running", [np.ones((2, 5, 3), "f"), np.ones(5, "f")]
    (result,) = [x for x in check(__name__, samples=[sample]).results if x.kind == "kernel"]
    assert result.status == status
    assert status == "failed" or "x up to [259, 259, 259]" in result.detail


@pytest.mark.parametrize("engine", ["ACME", "JIT", "NUMPY", "ACME,DEFAULT"])
def test_explain_agrees_with_the_call(registry, engine):
    registry.op("acme.Wave")(lambda x: Functional.Det(Functional.Sin(x)))
    registry.kernel("Sin", CPU, engine="ACME")(lambda x: np.sin(x))
    said = registry.explain("acme.Wave", x := np.eye(2), engine=engine)
    if engine in ("ACME", "JIT"):
        with pytest.raises(opdock.NoKernelError) as caught:
            Functional["acme.Wave"](x, engine=engine)
        assert (said.plugin, str(said)) == (None, str(caught.value))
    else:
        assert "runs as its body" in str(said)
        assert Functional["acme.Wave"](x, engine=engine) == pytest.approx(np.sin(1) ** 2)


def test_a_body_that_lacks_an_operator_says_why_its_kernel_declined(registry, zeta):
    registry.op("acme.Wave")(lambda x: Functional.Cos(x))
    registry.kernel("Cos", ZETA, engine="ACME", dtypes=["float64"])(lambda x: x)
    graph = opdock.trace(Functional["acme.Wave"], x=("float32", [2, 2]))
    with pytest.raises(opdock.NoKernelError, match=r"its body needs Cos \(ACME .*takes float64"):
        opdock.Session(graph, ZETA)


def test_doctor_reports_a_tie_between_plugins(registry, capsys):
    for module, dtypes in (("one", ["float32"]), ("two", None), ("three", ["int8"])):
        scope = {"__name__": module}
        exec("def neg(x): return -x", scope)
        accepts = (lambda call: None) if module == "three" else None
        registry.kernel("Neg", CPU, engine=module, dtypes=dtypes, accepts=accepts)(scope["neg"])
    assert main(["doctor", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    ties = [(tie["plugins"], tie["certain"]) for tie in report["ties"]]
    assert ties == [(["one", "two"], True), (["three", "two"], False)]
    assert report["problems"][0].startswith("one and two tie for Neg on cpu")


def test_an_allocator_s_own_words_are_in_the_error(registry):
    class Quota(opdock.Allocator):
        def allocate(self, nbytes, index):
            raise MemoryError("the team's quota is spent")

        def free(self, handle, index): ...

    registry.set_allocator(CPU, Quota())
    with pytest.raises(opdock.OutOfMemoryError, match="Quota says: the team's quota is spent"):
        opdock.empty(4)


def test_an_array_without_a_numpy_dtype_is_reported_as_such(zeta, monkeypatch):
    x = opdock.to_device(np.ones(2, "f"), ZETA)
    monkeypatch.setattr(type(x), "dtype", property(lambda self: "f32"), raising=False)
    with pytest.raises(opdock.ArgumentError, match=r"has 'f32' as its \.dtype.*NumPy dtype"):
        Functional.Neg(x)


def test_help_says_what_each_operator_does():
    assert Functional.Conv.__doc__.startswith("A convolution: slides the filters")
    empty = opdock.Registry()
    assert all(len(empty.schema(op).doc.partition("\n")[0]) > 9 for op in empty.list_ops())


@pytest.mark.slow
def test_mypy_knows_the_results_and_the_names(tmp_path):
    program = """import numpy as np
from opdock import Functional
reveal_type(Functional.Relu(np.ones(2)))
reveal_type(Functional.Relu(np.ones(2), device_option="hip"))
Functional.Rellu(np.ones(2))
"""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "-c",
        program,
    ]
    first, second, third, _ = subprocess.run(
        command, capture_output=True, text=True
    ).stdout.splitlines()
    assert "numpy.ndarray" in first and '"Any"' in second and 'no attribute "Rellu"' in third
