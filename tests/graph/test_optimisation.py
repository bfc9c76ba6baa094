"""A planned graph gives what its nodes give one by one, at each size that it is run at."""

import numpy as np
import pytest

import opdock
from jit.comparing import engines, seeds
from jit.random_graphs import check_graph
from opdock import Functional


@pytest.mark.parametrize("seed", seeds(24))
def test_a_fused_graph_agrees_with_its_nodes_at_many_sizes(seed):
    session = check_graph(seed, 4)
    fusible = {"Conv", "LayerNormalization", "MatMul", "ReduceSum", "Relu", "Softmax"}
    assert all(step.engine == "JIT" for step in session.placement() if fusible & set(step.ops))


@pytest.mark.parametrize("seed", seeds(12))
def test_a_fused_graph_agrees_with_its_nodes_at_fixed_sizes(seed):
    check_graph(seed, 1)


@pytest.mark.parametrize("seed", seeds(60))
def test_folding_and_arithmetic_on_shapes_change_no_result(seed):
    assert engines(check_graph(seed, 4, engine="NUMPY")) <= {"NUMPY"}


def test_what_a_graph_computes_twice_runs_once():
    def model(x):
        twins = [Functional.Exp(Functional.Mul(x, 2.0)) for _ in range(2)]
        return Functional.Sum(*twins, Functional.Mul(x, 3.0))

    session = opdock.Session(opdock.trace(model, x=("float32", ["n"])), engine="NUMPY")
    assert sorted(step.ops[0] for step in session.placement()) == ["Exp", "Mul", "Mul", "Sum"]
    x = np.float32([0, 1])
    np.testing.assert_allclose(session.run(None, {"x": x})[0], 2 * np.exp(2 * x) + 3 * x, 1e-6)


def test_two_random_nodes_stay_two():
    def model(x):
        return Functional.Sub(Functional.RandomNormalLike(x), Functional.RandomNormalLike(x))

    session = opdock.Session(opdock.trace(model, x=("float32", ["n"])))
    assert session.run(None, {"x": np.zeros(50, np.float32)})[0].any()
