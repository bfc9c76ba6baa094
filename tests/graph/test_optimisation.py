"""A planned graph gives what its nodes give one by one, at each size that it is run at."""

import pytest

from jit.comparing import engines, seeds
from jit.random_graphs import check_graph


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
