import operator

import numpy as np
import pytest

from one_node import assert_agrees, assert_same, run, run_everywhere
from opdock import OpdockError

REGRESSOR, CLASSIFIER = "ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier"
NAN = float("nan")
f32 = np.float32
X = f32([[0], [0.1], [1], [-np.inf], [np.inf]])


def stump(prefix="target", weights=(1.0, 2.0), column=0, **changes):
    """One test of the first feature against 0.1; the first weight is for when it holds."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.1, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0, 0],
        f"{prefix}_nodeids": [1, 2],
        f"{prefix}_ids": [column, column],
        f"{prefix}_weights": list(weights),
    } | changes


@pytest.mark.parametrize(
    ("mode", "holds"),
    [
        *(("LEQ", operator.le), ("LT", operator.lt), ("GTE", operator.ge)),
        *(("GT", operator.gt), ("EQ", operator.eq), ("NEQ", operator.ne)),
    ],
)
@pytest.mark.parametrize("missing_is_true", [0, 1])
def test_each_test_is_exact_at_its_threshold_and_nan_goes_where_told(mode, holds, missing_is_true):
    tree = stump(
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"],
        nodes_missing_value_tracks_true=[missing_is_true, 0, 0],
    )
    y = run_everywhere(REGRESSOR, f32([*X, [NAN]]), **tree)
    assert_same(y, 2 - f32([*holds(X, f32(0.1)), [missing_is_true]]))


def test_thresholds_in_double_precision_are_not_rounded():
    tree = stump(nodes_values=None, nodes_values_as_tensor=np.float64([0.1, 0, 0]))
    assert_same(run(REGRESSOR, np.float64([[0.1], [0.1 + 1e-12]]), **tree), f32([[1], [2]]))


def test_nodes_may_come_in_any_order_with_any_ids():
    tree = stump(
        nodes_nodeids=[30, 10, 20],
        nodes_modes=["LEAF", "LEAF", "BRANCH_LEQ"],
        nodes_values=[0.0, 0.0, 0.1],
        nodes_truenodeids=[0, 0, 30],
        nodes_falsenodeids=[0, 0, 10],
        target_nodeids=[30, 10],
    )
    assert_same(run(REGRESSOR, X[:3], **tree), f32([[1], [1], [2]]))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_votes_for_several_targets_combine_as_in_onnx_runtime(aggregate):
    # The second tree is a lone leaf with two votes, and nothing votes for the third target.
    trees = {
        name: [*values, "LEAF" if name == "nodes_modes" else values[-1] * 0]
        for name, values in stump().items()
        if name.startswith("nodes")
    }
    assert_agrees(
        REGRESSOR,
        X,
        **trees | {"nodes_treeids": [0, 0, 0, 1]},
        target_treeids=[0, 0, 1, 1],
        target_nodeids=[1, 2, 0, 0],
        target_ids=[0, 1, 0, 1],
        target_weights=[1.0, -2.0, 4.0, -8.0],
        n_targets=3,
        base_values=[0.5, 0.25, 0.0],
        aggregate_function=aggregate,
    )


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((0.25, 0.75), {}),
        ((0.5, 0.5), {}),
        ((-1.0, 0.25), {}),
        ((-1.0, 0.25), {"post_transform": "LOGISTIC"}),
        ((-1.0, 0.25), {"post_transform": "LOGISTIC", "base_values": [-0.5]}),
    ],
)
def test_a_binary_model_with_one_score_agrees_with_onnx_runtime(weights, attributes):
    tree = stump("class", weights, classlabels_strings=["no", "yes"], **attributes)
    assert_agrees(CLASSIFIER, X, runner=run, num_outputs=2, tolerance=1e-6, **tree)


@pytest.mark.parametrize("column", [0, 1])
def test_a_margin_is_a_margin_even_if_no_weight_is_negative(column):
    tree = stump("class", (0.0, 0.25), column, classlabels_int64s=[4, 8], post_transform="LOGISTIC")
    labels, scores = run(CLASSIFIER, f32([[1]]), **tree)
    assert labels == 8
    assert_same(scores, 1 / (1 + np.exp(f32([[0.25, -0.25]]))), 1e-6)


def test_batches_may_be_empty_a_bare_row_or_larger_than_one_pass():
    assert run(REGRESSOR, X[:0], **stump()).shape == (0, 1)
    assert_same(run(REGRESSOR, np.int64([1]), **stump()), f32([[2]]))
    x = np.tile(X, (20000, 2))[:, :1]
    assert_same(run(REGRESSOR, x, **stump()), 1 + f32(x > f32(0.1)))


def test_models_that_differ_in_one_weight_are_not_confused():
    for last in (1.0, 2.0):
        votes = {"target_treeids": [0] * 20, "target_nodeids": [2] * 20, "target_ids": [0] * 20}
        assert run(REGRESSOR, f32([[1]]), **stump(weights=[0.0] * 19 + [last], **votes)) == last


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_featureids": [1, 0, 0]}, "features that the trees read"),
        ({"nodes_truenodeids": [5, 0, 0]}, "refers to node 5"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LEQ", "LEAF"]}, "do not form trees"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "has 'BRANCH'"),
        ({"nodes_values": [0.1]}, "must be equal"),
        ({"target_ids": [0, 1], "n_targets": 1}, "targets or classes"),
    ],
)
def test_broken_trees_are_named(changes, message):
    with pytest.raises(OpdockError, match=message):
        run(REGRESSOR, X, **stump(**changes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_each_membership_test_has_its_own_set(dtype):
    y = run_everywhere(
        "ai.onnx.ml.TreeEnsemble",
        np.array([[1], [2], [3], [4], [NAN]], dtype),
        tree_roots=[0],
        nodes_featureids=[0, 0],
        nodes_modes=np.uint8([6, 6]),
        nodes_splits=np.array([NAN, 0], dtype),
        membership_values=np.array([3, 1, NAN, 2, 3, NAN], dtype),
        nodes_missing_value_tracks_true=[0, 1],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 0, 0],
        leaf_weights=np.array([10, 20, 30], dtype),
    )
    assert_same(y, np.array([[10], [20], [10], [30], [20]], dtype))
