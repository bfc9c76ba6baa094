"""A compiler takes an operator through its body."""

import numpy as np
import pytest

import opdock
from one_node import normal
from opdock import CPU
from opdock import Functional as F

W = normal(8, 8)
BETWEEN = {
    "CastLike": lambda x: F.CastLike(F.CastLike(x, np.float64(0)), x),
    "Celu": lambda x: F.Celu(x, alpha=0.7),
    "DepthToSpace": lambda x: F.DepthToSpace(F.Tile(x, [1, 1, 1, 1]), blocksize=2, mode="CRD"),
    "Dropout": lambda x: F.Dropout(x, 0.5),
    "GeGLU": lambda x: F.GeGLU(x, F.Neg(x)),
    "Softsign": F.Softsign,
    "SpaceToDepth": lambda x: F.SpaceToDepth(x, blocksize=2),
    "SwiGLU": lambda x: F.SwiGLU(x, F.Neg(x), alpha=1.5),
    "ThresholdedRelu": lambda x: F.ThresholdedRelu(x, alpha=0.25),
    "Tile": lambda x: F.Tile(x, [2, 1, 3, 1]),
}


def sandwich(middle):
    def model(x):
        return F.MatMul(F.Reshape(middle(F.MatMul(x, W)), [-1, 8]), W)

    return opdock.trace(model, x=("float32", ["n", 4, "h", 8]))


def steps(session):
    return [(step.engine, *step.ops) for step in session.placement()]


@pytest.mark.parametrize("op", BETWEEN)
def test_it_joins_the_matmuls_on_each_side_in_one_step(op):
    graph, feeds = sandwich(BETWEEN[op]), {"x": normal(3, 4, 6, 8)}
    session = opdock.Session(graph)
    (expected,) = opdock.Session(graph, engine="NUMPY").run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-4, atol=1e-4)
    assert [step.engine for step in session.placement()] == ["JIT"]


def test_a_third_partys_kernel_still_wins(registry):
    registry.kernel("Softsign", CPU, engine="ACME")(lambda x: x / (1 + abs(x)))
    assert ("ACME", "Softsign") in steps(opdock.Session(sandwich(F.Softsign)))


def test_the_next_kernel_runs_it_if_another_engine_wins_a_part_of_the_body(registry):
    registry.kernel("Abs", CPU, engine="ACME")(lambda x: abs(x))
    assert ("NUMPY", "Softsign") in steps(opdock.Session(sandwich(F.Softsign)))


def test_a_body_that_does_not_cover_the_node_leaves_it_to_a_kernel():
    graph = sandwich(lambda x: F.Dropout(x, 0.5, True))
    assert ("NUMPY", "Dropout") in steps(opdock.Session(graph))


def test_any_compiler_gets_the_nodes_of_the_body(registry):
    regions = []

    def compile_region(region, options):
        regions.append([node.op for node in region.nodes])
        return lambda x: [x / (1 + abs(x))]

    ops = ["Abs", "Add", "Div"]
    opdock.add_compiler(
        registry, CPU, compile_region, engine="ACME", ops=ops, decomposes=["Softsign"]
    )
    session = opdock.Session(opdock.trace(lambda x: F.Softsign(x), x=("float32", ["n"])))
    assert session.run(None, {"x": np.float32([1, -3])})[0].tolist() == [0.5, -0.75]
    assert regions == [ops]
    assert "runs on engine NUMPY" in str(registry.explain("Softsign", np.float32([1])))


@pytest.mark.parametrize(("decomposes", "message"), [("Softsign", "a list"), (["Abs"], "in both")])
def test_a_wrong_list_is_refused(registry, decomposes, message):
    with pytest.raises(opdock.RegistrationError, match=message):
        opdock.add_compiler(registry, CPU, print, engine="ACME", ops=["Abs"], decomposes=decomposes)
