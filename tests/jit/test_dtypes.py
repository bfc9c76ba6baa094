"""Integers, bools, doubles and halves in fused loops."""

import random

import numpy as np
import pytest

import opdock
from jit import typed
from jit.cases import CASES
from jit.comparing import LANES, call, seeds
from one_node import normal
from opdock import Functional as F
from opdock_core.planning import Target
from opdock_graph.fuser import DTYPES

RETYPED = [op for op in sorted(CASES) if any(typed.retyped_calls(op, 0))]


@pytest.mark.parametrize(("index", "dtype"), list(enumerate(sorted(DTYPES))))
def test_each_emitter_agrees_with_the_table(registry, monkeypatch, index, dtype):
    options = {"JIT": {"lanes": LANES[(index + seeds()[0]) % 3]}}
    typed.check_scalar_ops(registry, monkeypatch, dtype, engine_options=options)


def _check_some_dtypes(op, seed, count):
    calls = list(typed.retyped_calls(op, seed))
    for inputs, attributes in random.Random(op).sample(calls, min(count, len(calls))):
        typed.check_retyped(op, inputs, attributes, call(op, inputs, attributes, "JIT"))


@pytest.mark.parametrize("op", RETYPED)
def test_an_operator_agrees_with_numpy_in_another_dtype(op):
    _check_some_dtypes(op, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", RETYPED)
def test_an_operator_agrees_with_numpy_in_every_dtype(op, seed):
    _check_some_dtypes(op, seed + 1, len(DTYPES))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("fixed", [False, True])
def test_division_by_zero_and_the_least_integer_do_not_trap(dtype, fixed):
    least = np.iinfo(dtype).min
    a = np.array([least, 7, -7, 0], dtype)
    for divisor, quotients in [(0, [0, 0, 0, 0]), (-1, [least, -7, 7, 0])]:
        b = np.array(divisor, dtype)

        def both(a, given, b=b):
            return F.Div(a, b if fixed else given), F.Mod(a, b if fixed else given)

        session = opdock.Session(opdock.trace(both, a=a, given=b), engine="JIT")
        found = session.run(None, {"a": a, "given": b})
        assert [y.tolist() for y in found] == [quotients, [0] * 4]


def test_a_mask_from_ids_that_chooses_between_sin_and_cos_is_one_step():
    typed.check_masked_wave(opdock.Session)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_softmax_of_halves_is_one_step(dtype):
    x = normal(5, 70).astype(opdock.as_dtype(dtype))
    session = opdock.Session(opdock.trace(lambda x: F.Softmax(x), x=x))
    typed.check_retyped("Softmax", [x], {}, session.run(None, {"x": x}))
    assert [(step.engine, step.ops) for step in session.placement()] == [("JIT", ("Softmax",))]


@pytest.mark.parametrize("step", [1, -1, 3])
def test_gathering_by_a_range_reads_no_index_past_its_end(step):
    def model(x):
        first, stop = (0, x.shape[0]) if step > 0 else (x.shape[0] - 1, -1)
        return F.Gather(x, F.Range(first, stop, step))

    session = opdock.Session(opdock.trace(model, x=("int64", ["n"])), engine="JIT")
    for x in map(np.arange, (0, 1, 5, 37)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x[::step])


def test_a_mask_made_of_positions_is_never_stored(monkeypatch):
    def model(q, lengths):
        at = F.Range(0, q.shape[2], 1)
        visible = F.And(F.LessOrEqual(at, F.Unsqueeze(at, [1])), F.Less(at, lengths))
        return F.Attention(F.Attention(q, q, q, visible), q, q, visible)

    graph = opdock.trace(model, q=("float32", [1, 2, "t", 4]), lengths=("int64", [1, 1, 1, 1]))
    feeds = {"q": normal(1, 2, 40, 4), "lengths": np.full((1, 1, 1, 1), 30)}
    session = opdock.Session(graph, threads=1)
    (expected,) = opdock.Session(graph, engine="NUMPY").run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-5)
    asked, empty = [], Target.empty
    monkeypatch.setattr(Target, "empty", lambda *given: asked.append(y := empty(*given)) or y)
    session.run(None, feeds | {"q": normal(1, 2, 3000, 4)})
    assert 0 < sum(array.nbytes for array in asked) < 3000**2 / 2
