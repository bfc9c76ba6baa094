"""The operators that are written in the kernel language, on the CPU."""

import numpy as np
import pytest

import opdock
from kernel_checks import assert_same, i64
from native_cases import BAD_INDICES, CASES, ML, assert_agrees, forest, is_first, noise, samples
from opdock import Functional, registry
from opdock_array import NATIVE_OPERATORS


def test_every_operator_has_cases():
    assert {op for op, *_ in CASES} == set(NATIVE_OPERATORS)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{case[0]}-{at}", marks=[] if is_first(at) else pytest.mark.slow)
        for at, case in enumerate(CASES)
    ],
)
def test_a_call_agrees_with_numpy(case):
    assert_agrees(*case)


@pytest.mark.parametrize(("op", "inputs", "attributes"), BAD_INDICES)
def test_a_bad_index_is_named(op, inputs, attributes):
    with pytest.raises(IndexError, match=rf"{op}.*index -?4 is out of range"):
        Functional[op](*inputs, engine="JIT", **attributes)


def test_a_model_runs_neighbours_as_one_step_and_names_the_node_that_fails():
    trees = forest("target", 10, lambda tree: [2, 0, 2][: tree % 4]) | {"n_targets": 3}

    def model(x, k):
        return Functional.TopK(Functional[f"{ML}TreeEnsembleRegressor"](x, **trees), k)

    graph = opdock.trace(model, x=("float32", ["rows", "features"]), k=("int64", [1]))
    session, feeds = opdock.Session(graph), {"x": samples(30), "k": i64([2])}
    assert [(step.engine, len(step.ops)) for step in session.placement()] == [("JIT", 2)]
    expected = opdock.Session(graph, engine="NUMPY").run(None, feeds)
    for y, wanted in zip(session.run(None, feeds), expected, strict=True):
        assert_same(y, wanted)
    with pytest.raises(IndexError, match=r"TreeEnsembleRegressor in node.*there are only 2"):
        session.run(None, feeds | {"x": samples(30)[:, :2]})


def test_labels_may_be_text():
    trees = forest("class", 4, lambda tree: [0, 1]) | {"classlabels_strings": ["no", "yes"]}
    assert_agrees(f"{ML}TreeEnsembleClassifier", [samples(9)], trees)


def test_sums_of_a_scatter_have_the_same_bits_with_any_threads():
    indices = np.random.default_rng(0).integers(0, 7, (3000, 1))
    x, updates = noise(7, 1000), noise(3000, 1000)
    graph = opdock.trace(
        lambda x: Functional.ScatterND(x, indices, updates, reduction="add"), x=("float32", x.shape)
    )
    expected = x.copy()
    np.add.at(expected, indices[:, 0], updates)
    for threads in (1, 2):
        assert_same(opdock.Session(graph, threads=threads).run(None, {"x": x})[0], expected)


def test_a_long_sum_of_a_scatter_does_not_stall():
    count, start = 1 << 16, np.float32([2**24])
    inputs = start, np.zeros((count, 1), np.int64), np.ones(count, np.float32)
    assert_same(Functional.ScatterND(*inputs, reduction="add", engine="JIT"), start + count)


def test_what_it_declines_runs_on_numpy():
    small = registry.explain("TopK", noise(8), i64([1]))
    assert "runs on engine NUMPY" in str(small) and "fewer than 32,768" in str(small)
    mean = registry.explain("ScatterND", noise(1 << 16), i64([[0]]), noise(1), reduction="mean")
    assert "runs on engine NUMPY" in str(mean) and "knows the reductions" in str(mean)
