import numpy as np
import pytest

import opdock
from opdock import CPU, Functional, Session
from small_models import assert_close, model, node, ramp, steps

FUNCTIONS = {"Add": np.add, "Identity": np.copy, "Neg": np.negative, "Tanh": np.tanh}
X = ramp(2, 3)
DYNAMIC = {"x": ["n", 3]}


@pytest.fixture
def add_compiler(registry):
    """Register a compiler that interprets its regions, and return the list of those."""

    def add(**details):
        regions = []

        def compile(region, options):
            regions.append(region)

            def run(*inputs):
                values = {v.name: x for v, x in zip(region.inputs, inputs, strict=True)}
                values |= region.constants
                for each in region.nodes:
                    values[each.outputs[0]] = FUNCTIONS[each.op](*map(values.get, each.inputs))
                return [values[value.name] for value in region.outputs]

            return run

        opdock.add_compiler(registry, CPU, compile, engine="TOY", ops=list(FUNCTIONS), **details)
        return regions

    return add


def boundary(region):
    return [v.name for v in region.inputs], [v.name for v in region.outputs]


def test_neighbours_make_one_region_that_absorbs_its_weights(add_compiler):
    regions = add_compiler()
    nodes = [node("Add", "x w", "a"), node("Tanh", "a", "y")]
    session = Session(model(nodes, DYNAMIC, "y", {"w": X[0]}))
    for rows in (2, 5):
        assert_close(session.run(None, {"x": ramp(rows, 3)})[0], np.tanh(ramp(rows, 3) + X[0]))
    (region,) = regions
    assert (boundary(region), list(region.constants)) == ((["x"], ["y"]), ["w"])
    assert steps(session) == [(("Add", "Tanh"), "TOY")]


def test_a_region_keeps_each_value_that_is_read_outside_or_is_an_output(add_compiler):
    regions = add_compiler()
    nodes = [
        node("Neg", "x", "a"),
        node("Tanh", "a", "b"),
        node("Neg", "b", "c"),
        node("Tanh", "c", "d"),
        node("Mul", "a d", "y"),
    ]
    y, b = Session(model(nodes, DYNAMIC, "y b")).run(None, {"x": X})
    assert [boundary(region) for region in regions] == [(["x"], ["a", "b", "d"])]
    assert_close(b, np.tanh(-X))
    assert_close(y, -X * np.tanh(-b))


def test_a_region_never_makes_a_cycle_through_another_node(add_compiler):
    add_compiler()
    nodes = [node("Neg", "x", "a"), node("Abs", "a", "b"), node("Add", "a b", "y")]
    session = Session(model(nodes, DYNAMIC, "y"))
    assert [step.ops for step in session.placement()] == [("Neg",), ("Abs",), ("Add",)]
    assert_close(session.run(None, {"x": X})[0], np.abs(X) - X)


@pytest.mark.parametrize("accepts", [None, lambda call: None if call.inputs[0].shape[0] else "no"])
def test_a_strangers_kernel_is_never_fused_away(registry, add_compiler, accepts):
    add_compiler(priority=60)
    registry.kernel("Tanh", CPU, engine="ACME", accepts=accepts)(lambda x: x * 10)
    registry.op("acme.Inner")(lambda x: Functional.Neg(Functional.Tanh(Functional.Neg(x))))
    session = Session(model([node("acme.Inner", "x", "y")], DYNAMIC, "y"))
    assert [engine for _, engine in steps(session)] == ["TOY", "ACME", "TOY"]
    assert_close(session.run(None, {"x": X})[0], X * 10)
    assert_close(Functional["acme.Inner"](X), X * 10)


def test_an_eager_call_is_a_region_of_one_node_compiled_once_for_all_sizes(add_compiler):
    regions = add_compiler()
    for rows in (1, 2, 2):
        assert_close(Functional.Neg(ramp(rows, 3)), -ramp(rows, 3))
    assert [len(region.nodes) for region in regions] == [1]
    assert opdock.registry.explain("Neg", X).engine == "TOY"


def test_static_shapes_compiles_once_for_each_set_of_shapes(add_compiler):
    regions = add_compiler(static_shapes=True)
    session = Session(model([node("Neg", "x", "a"), node("Tanh", "a", "y")], DYNAMIC, "y"))
    for rows in (2, 5, 2):
        assert_close(session.run(None, {"x": ramp(rows, 3)})[0], np.tanh(-ramp(rows, 3)))
    shapes = [(region.inputs[0].shape, region.outputs[0].shape) for region in regions]
    assert shapes == [((2, 3), (2, 3)), ((5, 3), (5, 3))]


def test_a_node_that_the_compiler_declines_goes_to_another_engine(add_compiler):
    add_compiler(accepts=lambda call: "no" if call.op == "Tanh" else None)
    session = Session(model([node("Neg", "x", "a"), node("Tanh", "a", "y")], DYNAMIC, "y"))
    assert [engine == "TOY" for _, engine in steps(session)] == [True, False]


def test_an_accepts_that_needs_real_sizes_is_asked_at_each_run(add_compiler):
    add_compiler(accepts=lambda call: None if call.inputs[0].shape[0] > 2 else "too small")
    session = Session(model([node("Neg", "x", "y")], DYNAMIC, "y"))
    for rows in (1, 4):
        assert_close(session.run(None, {"x": ramp(rows, 3)})[0], -ramp(rows, 3))
        assert (steps(session)[0][1] == "TOY") == (rows == 4)


def test_a_compiler_is_not_given_sequences(add_compiler):
    regions = add_compiler()
    assert len(Functional.Identity([X, X[0]])) == 2
    assert not regions


def test_a_compiler_gets_the_sessions_options(registry):
    seen = []

    def compile(region, options):
        seen.append((str(options.device), options.threads, dict(options)))
        return np.negative

    opdock.add_compiler(registry, CPU, compile, engine="TOY", ops=["Neg"])
    proto = model([node("Neg", "x", "y")], DYNAMIC, "y")
    Session(proto, threads=3, engine_options={"toy": {"level": 2}})
    assert seen == [("cpu:0", 3, {"level": 2})]


@pytest.mark.parametrize(
    ("compile", "message"),
    [
        (lambda region, options: 1 / 0, "ZeroDivisionError"),
        (lambda region, options: lambda x: x[9], "IndexError"),
        (lambda region, options: lambda x: (x, x), "2 outputs for 1"),
        (lambda region, options: lambda x: x.astype(float), "returned float64"),
        (lambda region, options: lambda x: x[0], r"returned float32\[3\]"),
        (lambda region, options: lambda x: "x", "not an array on cpu:0"),
    ],
)
def test_a_faulty_compiler_is_named(registry, compile, message):
    opdock.add_compiler(registry, CPU, compile, engine="TOY", ops=["Neg"])
    with pytest.raises(opdock.KernelError, match=f"TOY region .Neg. from {__name__}.*{message}"):
        Session(model([node("Neg", "x", "y")], DYNAMIC, "y")).run(None, {"x": X})
