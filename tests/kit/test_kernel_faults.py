"""Each kind of fault, planted in a kernel, makes the check fail."""

import numpy as np
import pytest

import opdock
from kit.planted import only_failure, results
from opdock import CPU, Functional
from opdock.testing import assert_conforms, check

FLOATS = ["float32", "float64"]
OUTPUTS, SCRATCH = {}, []


@pytest.fixture
def plant(registry):
    """Add a kernel for a * x + y, which has a body unless the test says otherwise."""

    def add(kernel, body=True, infer=None, types=None, **options):
        @(registry.op if body else registry.declare)("kit.Axpy", infer=infer, types=types)
        def axpy(x, y, *, a: float = 1.0):
            return Functional.Add(Functional.Mul(x, a), y)

        registry.kernel("kit.Axpy", CPU, engine="KIT", **{"dtypes": FLOATS, **options})(kernel)

    return add


def right(x, y, *, a):
    return a * x + y


def writes_its_input(x, y, *, a):
    x *= a
    return x + y


def reuses_its_output(x, y, *, a):
    z = np.asarray(a * x + y)
    kept = OUTPUTS.setdefault((z.shape, z.dtype), z)
    kept[...] = z
    return kept


def keeps_its_scratch(x, y, *, a, ctx):
    SCRATCH.append(ctx.scratch(100))
    return a * x + y


def ignores_strides(x, y, *, a):
    return a * x.ravel("K").reshape(x.shape) + y


def misses_the_tail(x, y, *, a):
    z = np.array(a * x + y)
    z.reshape(-1)[z.size // 64 * 64 or z.size :] = 0
    return z


FAULTS = {
    "a value": (lambda x, y, *, a: (a * x + y) * 1.001, "value"),
    "an ignored attribute": (lambda x, y, *, a: x + y, "value"),
    "a lost NaN": (lambda x, y, *, a: np.nan_to_num(a * x + y), "value"),
    "one dtype only": (lambda x, y, *, a: a * x + y + (x.dtype == np.float64), "value"),
    "a remainder": (misses_the_tail, "value"),
    "strides": (ignores_strides, "value"),
    "a dtype": (lambda x, y, *, a: np.float32(a * x + y), "dtype"),
    "a shape": (lambda x, y, *, a: (a * x + y).ravel(), "shape"),
    "rank 0": (lambda x, y, *, a: np.atleast_1d(a * x + y), "shape"),
    "no broadcasting": (lambda x, y, *, a: a * x + y.reshape(x.shape), "error"),
    "an empty input": (lambda x, y, *, a: a * x + y + 0 * x.max(), "error"),
    "a written input": (writes_its_input, "written input"),
    "an aliased output": (reuses_its_output, "aliased output"),
    "a leak": (keeps_its_scratch, "leak"),
}


def test_a_right_kernel_passes(plant):
    plant(right, contiguous=False)
    report, found = results(__name__)
    assert (report.verdict, found["kernel"].status) == ("passed", "passed")
    assert found["kernel"].detail.endswith("agreed with its body; x up to [259, 259]")


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_named(plant, name):
    kernel, fault = FAULTS[name]
    plant(kernel, contiguous=False)
    assert only_failure(__name__).fault == fault


@pytest.mark.parametrize(("name", "size"), [("a value", 1), ("a lost NaN", 1), ("strides", 4)])
def test_the_call_that_is_printed_is_small_and_shows_the_fault(plant, name, size):
    plant(FAULTS[name][0], contiguous=False)
    call, scope = only_failure(__name__).call, {"np": np, "Functional": Functional}
    wrong = eval(call, scope)
    formula = {"kit.Axpy": lambda x, y, a=1.0, **_: a * x + y}
    assert wrong.size == size
    assert not np.allclose(wrong, eval(call, {"np": np, "Functional": formula}), equal_nan=True)


def test_a_view_of_an_input_is_allowed_since_callers_get_a_copy(registry):
    registry.op("kit.Same")(lambda x: Functional.Identity(x))
    registry.kernel("kit.Same", CPU, engine="KIT")(lambda x: x)
    assert check(__name__).verdict == "passed"


def test_a_kernel_is_never_its_own_reference(plant, registry):
    plant(right, body=False)
    registry.kernel("kit.Axpy", CPU, engine="TWIN", priority=1)(right)
    report, _ = results(__name__)
    assert [result.status for result in report.results] == ["not compared"] * 2
    assert "values were not compared" in str(report)


@pytest.mark.parametrize(
    "name", ["a dtype", "a shape", "a written input", "an aliased output", "a leak"]
)
def test_with_no_reference_the_rest_of_the_contract_is_still_held(plant, name):
    kernel, fault = FAULTS[name]

    def infer(x, y, *, a):
        return None, np.broadcast_shapes(x.shape, y.shape)

    plant(kernel, body=False, infer=infer, types=FLOATS)
    assert only_failure(__name__).fault == fault


def test_with_no_reference_the_guesses_that_raise_are_counted(plant):
    plant(lambda x, y, *, a: a * x + y + x.max(), body=False)
    kernel = results(__name__)[1]["kernel"]
    assert kernel.status == "not compared"
    assert "that may not be valid" in kernel.detail


def test_a_kernel_that_runs_only_by_name_is_held_to_the_same_values(plant):
    plant(FAULTS["a lost NaN"][0], accepts=lambda call: None if call.by_name else "loses NaN")
    assert results(__name__)[1]["kernel"].status == "failed"


def test_a_body_that_contradicts_its_shape_rule_fails(registry):
    registry.op("kit.Flat", infer=lambda x: (x.dtype, x.shape))(lambda x: Functional.ReduceSum(x))
    failure = only_failure(__name__)
    assert (failure.kind, failure.fault) == ("body", "shape")


@pytest.mark.parametrize("side_effects", [False, True])
def test_a_random_kernel_must_say_that_it_has_side_effects(registry, side_effects):
    random = np.random.default_rng(0)
    registry.declare("kit.Noise", side_effects=side_effects)(lambda x: ...)
    registry.kernel("kit.Noise", CPU, engine="KIT")(lambda x: random.random(x.shape))
    report, found = results(__name__)
    assert found["kernel"].status == ("not compared" if side_effects else "failed")
    assert ("side_effects=True" in str(report)) != side_effects


def test_a_kernel_for_a_standard_operator_is_compared_with_the_cpus(registry):
    @registry.kernel("Softmax", CPU, engine="KIT", dtypes=["float32"])
    def overflows(x, *, axis):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    failure = only_failure(__name__)
    assert failure.fault == "value"
    assert failure.detail.endswith("as from the CPU's NUMPY kernel")


@pytest.fixture
def unguessable(registry):
    @registry.op("kit.Pick")
    def pick(x, *, mode: str):
        return {"minus": Functional.Neg, "abs": Functional.Abs}[mode](x)

    registry.kernel("kit.Pick", CPU, engine="KIT")(lambda x, *, mode: -x)


def test_a_kernel_that_no_guess_reaches_does_not_pass(unguessable):
    report, found = results(__name__)
    assert (report.verdict, found["kernel"].status) == ("incomplete", "not exercised")
    with pytest.raises(AssertionError, match="opdock_samples"):
        assert_conforms(__name__)


@pytest.mark.parametrize(
    ("mode", "faults"), [("minus", set()), ("abs", {"value"}), ("other", {"error", "sample"})]
)
def test_a_sample_reaches_it(unguessable, mode, faults):
    report = check(__name__, samples=[("kit.Pick", [[1.0, -2.0]], {"mode": mode})])
    assert {result.fault for result in report.results} - {None} == faults
    assert report.verdict == ("failed" if faults else "passed")


def test_a_kernel_that_declines_all_or_lies_dormant_does_not_pass(plant, registry):
    plant(right, accepts=lambda call: "is shy")
    registry.kernel("kit.Absent", CPU, engine="KIT")(lambda x: x)
    report, _ = results(__name__)
    assert [r.status for r in report.results if r.kind == "kernel"] == ["not exercised"] * 2
    assert "is shy" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": ["kit.Axpy"]}, "A sample is"),
        ({"samples": [("kit.Axpy", [[1.0]])]}, "needs its input 'y'"),
        ({"ops": "kit.Axpy"}, "a list of operators"),
        ({"ops": ["kit.Axpi"]}, "Did you mean 'kit.Axpy'"),
        ({"calls": 0}, "1 or more"),
    ],
)
def test_bad_arguments_are_explained(plant, options, message):
    plant(right)
    with pytest.raises(opdock.OpdockError, match=message):
        check(__name__, **options)


def test_a_call_with_values_that_are_not_finite_can_be_pasted(registry):
    registry.op("kit.Edge")(lambda x, *, low=0.0: Functional.Identity(x))

    @registry.kernel("kit.Edge", CPU, engine="KIT", dtypes=["complex64"])
    def edge(x, *, low):
        return np.zeros_like(x) if low == -np.inf else x

    x = np.array([complex(1, np.inf)], "complex64")
    call = only_failure(__name__, samples=[("kit.Edge", [x], {"low": -np.inf})]).call
    given = {"kit.Edge": lambda x, low, **_: (x.tolist(), low)}
    assert eval(call, {"np": np, "Functional": given}) == (x.tolist(), -np.inf)


def test_a_module_that_gives_only_a_body_can_be_checked(registry):
    def bare(x): ...

    bare.__module__ = "elsewhere"
    registry.declare("kit.Bare")(bare)
    registry.body("kit.Bare")(lambda x: Functional.Neg(x))
    report, found = results(__name__)
    assert (report.verdict, found["body"].subject) == ("passed", "kit.Bare, its body")
