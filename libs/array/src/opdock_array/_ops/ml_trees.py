"""The tree ensembles of ai.onnx.ml: TreeEnsemble, and the two older operators that it replaces."""

from typing import Any

import attrs
import numpy as np

from opdock_array._forest import AGGREGATES, TESTS, Forest, Sets, build_forest, check_range, score
from opdock_array._memo import memoized
from opdock_array._numeric import widen
from opdock_array._scores import TRANSFORMS, as_rows, class_labels, transform
from opdock_array._table import Array, Namespace, kernel
from opdock_array._vocabulary import Vocabulary

_Ints = list[int] | None
_Floats = list[float] | None
_Tensor = np.ndarray | None
_TEST_NUMBERS = {name: number for number, name in enumerate(TESTS)} | {"LEAF": -1}


def _columns(prefix: str, *columns: Any) -> list[np.ndarray]:
    """Parallel attributes as arrays: lists hold integers, and arrays keep their dtype."""
    arrays = [c if isinstance(c, np.ndarray) else np.array(c or (), np.int64) for c in columns]
    if len({array.shape for array in arrays}) != 1:
        lengths = sorted({array.size for array in arrays})
        raise ValueError(f"the {prefix}_* attributes have lengths {lengths}: they must be equal")
    return arrays


def _reals(values: _Floats | np.ndarray) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else np.array(values or (), np.float32)


def _either(listed: _Floats, tensor: _Tensor) -> _Floats | np.ndarray:
    return listed if tensor is None else tensor


@memoized
def _forest_by_ids(*attributes: Any, target_count: int) -> Forest:
    """Read the older form, where a node is known by its tree's id and its own."""
    trees, ids, features, modes, missing, true_ids, false_ids, thresholds, *votes = attributes
    if unknown := set(modes or ()) - _TEST_NUMBERS.keys():
        raise ValueError(f"nodes_modes has {min(unknown)!r}: use {', '.join(_TEST_NUMBERS)}")
    tests = [_TEST_NUMBERS[mode] for mode in modes or ()]
    missing = missing or [0] * len(tests)
    trees, ids, features, test_numbers, missing, true_ids, false_ids, thresholds = _columns(
        "nodes", trees, ids, features, tests, missing, true_ids, false_ids, _reals(thresholds)
    )
    vote_trees, vote_ids, targets, weights = _columns("leaves'", *votes[:3], _reals(votes[3]))
    known = Vocabulary.of(trees << 32 | ids)

    def find(of_trees: np.ndarray, of_ids: np.ndarray) -> Array:
        nodes = known.find(np, of_trees << 32 | of_ids)
        if (nodes < 0).any():
            lost = nodes.argmin()
            raise IndexError(f"tree {of_trees[lost]} refers to node {of_ids[lost]}, but lacks it")
        return nodes

    is_leaf = test_numbers < 0
    if_true, if_false = (find(trees, np.where(is_leaf, ids, to)) for to in (true_ids, false_ids))
    is_root = np.ones(len(ids), bool)
    is_root[if_true[~is_leaf]] = is_root[if_false[~is_leaf]] = False
    # Pruned trees may keep nodes that nothing leads to; the root is the first of those.
    _, firsts = np.unique(trees[is_root], return_index=True)
    if len(firsts) != len(np.unique(trees)):
        raise ValueError("a branch leads back to its root, so the nodes do not form trees")
    return build_forest(
        roots=np.flatnonzero(is_root)[firsts],
        features=features,
        thresholds=thresholds,
        tests=test_numbers,
        missing_is_true=missing,
        if_true=if_true,
        if_false=if_false,
        votes=(find(vote_trees, vote_ids), targets, weights),
        target_count=target_count,
    )


def _add_base(xp: Namespace, scores: Array, base_values: _Floats | np.ndarray) -> Array:
    base = _reals(base_values)
    if base.size not in (0, 1, scores.shape[1]):
        raise ValueError(f"there are {base.size} base values, but {scores.shape[1]} scores")
    return scores + xp.asarray(base) if base.size else scores


@kernel("ai.onnx.ml.TreeEnsembleRegressor")
def tree_ensemble_regressor(
    xp: Namespace,
    x: Array,
    *,
    aggregate_function: str,
    base_values: _Floats,
    base_values_as_tensor: _Tensor,
    n_targets: int | None,
    nodes_falsenodeids: _Ints,
    nodes_featureids: _Ints,
    nodes_hitrates: _Floats,
    nodes_hitrates_as_tensor: _Tensor,
    nodes_missing_value_tracks_true: _Ints,
    nodes_modes: list[str] | None,
    nodes_nodeids: _Ints,
    nodes_treeids: _Ints,
    nodes_truenodeids: _Ints,
    nodes_values: _Floats,
    nodes_values_as_tensor: _Tensor,
    post_transform: str,
    target_ids: _Ints,
    target_nodeids: _Ints,
    target_treeids: _Ints,
    target_weights: _Floats,
    target_weights_as_tensor: _Tensor,
) -> Array:
    forest = _forest_by_ids(
        *(nodes_treeids, nodes_nodeids, nodes_featureids, nodes_modes),
        *(nodes_missing_value_tracks_true, nodes_truenodeids, nodes_falsenodeids),
        _either(nodes_values, nodes_values_as_tensor),
        *(target_treeids, target_nodeids, target_ids),
        _either(target_weights, target_weights_as_tensor),
        target_count=n_targets or max(target_ids or [0]) + 1,
    )
    scores = score(xp, forest, as_rows(x), aggregate_function)
    scores = _add_base(xp, scores, _either(base_values, base_values_as_tensor))
    return transform(xp, scores, post_transform)


@kernel("ai.onnx.ml.TreeEnsembleClassifier", host_only=True)
def tree_ensemble_classifier(
    xp: Namespace,
    x: Array,
    *,
    base_values: _Floats,
    base_values_as_tensor: _Tensor,
    class_ids: _Ints,
    class_nodeids: _Ints,
    class_treeids: _Ints,
    class_weights: _Floats,
    class_weights_as_tensor: _Tensor,
    classlabels_int64s: _Ints,
    classlabels_strings: list[str] | None,
    nodes_falsenodeids: _Ints,
    nodes_featureids: _Ints,
    nodes_hitrates: _Floats,
    nodes_hitrates_as_tensor: _Tensor,
    nodes_missing_value_tracks_true: _Ints,
    nodes_modes: list[str] | None,
    nodes_nodeids: _Ints,
    nodes_treeids: _Ints,
    nodes_truenodeids: _Ints,
    nodes_values: _Floats,
    nodes_values_as_tensor: _Tensor,
    post_transform: str,
) -> tuple[Array, Array]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    forest = _forest_by_ids(
        *(nodes_treeids, nodes_nodeids, nodes_featureids, nodes_modes),
        *(nodes_missing_value_tracks_true, nodes_truenodeids, nodes_falsenodeids),
        _either(nodes_values, nodes_values_as_tensor),
        *(class_treeids, class_nodeids, class_ids),
        _either(class_weights, class_weights_as_tensor),
        target_count=len(labels),
    )
    scores = score(xp, forest, as_rows(x), "SUM")
    base = _reals(_either(base_values, base_values_as_tensor))
    voted = [index for index in range(2) if len(labels) == 2 and (forest.targets == index).any()]
    if len(voted) == 1:
        # Converters give a binary model one score, under either class id, and mean the second
        # class by it. It is a probability if no weight is negative, and a margin otherwise.
        second = _add_base(xp, scores[:, voted], base[voted] if base.size == 2 else base)
        is_probability = post_transform in ("NONE", "PROBIT") and forest.weights.min() >= 0
        scores = np.concatenate([1 - second if is_probability else -second, second], axis=1)
    else:
        scores = _add_base(xp, scores, base)
    return labels[scores.argmax(axis=1)], transform(xp, scores, post_transform)


def _sets(tests: np.ndarray, members: _Tensor) -> Sets | None:
    is_tested = tests == _TEST_NUMBERS["BRANCH_MEMBER"]
    if not is_tested.any():
        return None
    listed = widen(_reals(members))
    is_end = np.isnan(listed)
    owners, listed = np.cumsum(is_end)[~is_end], listed[~is_end]
    if members is None or owners.max(initial=0) >= is_tested.sum():
        raise ValueError(
            f"membership_values must hold {is_tested.sum()} sets, each ended by NaN: "
            "one for each BRANCH_MEMBER node"
        )
    values = Vocabulary.of(listed)
    pairs = values.find(np, listed) * len(tests) + np.flatnonzero(is_tested)[owners]
    return Sets(values, Vocabulary.of(pairs), is_tested)


@memoized
def _forest_by_position(*attributes: Any, members: _Tensor, target_count: int) -> Forest:
    """Read TreeEnsemble's form, which numbers branches and leaves apart."""
    roots, leaf_targets, leaf_weights, missing, *branches = attributes
    targets, weights = _columns("leaf", leaf_targets, widen(leaf_weights))
    missing, features, tests, splits, *ways = _columns(
        "nodes", missing or [0] * len(branches[0]), *branches
    )
    roots, leaves = np.array(roots, np.int64), len(tests) + np.arange(len(targets))
    check_range("tree_roots", roots, len(tests))
    check_range("nodes_modes", tests, len(TESTS))

    def children(ids: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
        check_range("the branches that nodes lead to", ids[is_leaf == 0], len(tests))
        check_range("the leaves that nodes lead to", ids[is_leaf != 0], len(leaves))
        return np.concatenate([ids + len(tests) * (is_leaf != 0), leaves])

    def extended(column: np.ndarray) -> np.ndarray:
        return np.pad(column, (0, len(leaves)))

    # A membership test ignores its threshold, but NaN there would make every value look missing.
    thresholds = np.where(tests == _TEST_NUMBERS["BRANCH_MEMBER"], 0, widen(splits))
    forest = build_forest(
        roots=roots,
        features=extended(features),
        thresholds=extended(thresholds),
        tests=extended(tests),
        missing_is_true=extended(missing),
        if_true=children(*ways[:2]),
        if_false=children(*ways[2:]),
        votes=(leaves, targets, weights),
        target_count=target_count,
    )
    return attrs.evolve(forest, sets=_sets(extended(tests), members))


def _numbered(attribute: str, number: int, names: dict[str, Any]) -> str:
    if not 0 <= number < len(names):
        raise ValueError(f"{attribute} is {number}: use one from 0 to {len(names) - 1}")
    return list(names)[number]


@kernel("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(
    xp: Namespace,
    x: Array,
    *,
    aggregate_function: int,
    leaf_targetids: list[int],
    leaf_weights: np.ndarray,
    membership_values: _Tensor,
    n_targets: int | None,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_hitrates: _Tensor,
    nodes_missing_value_tracks_true: _Ints,
    nodes_modes: np.ndarray,
    nodes_splits: np.ndarray,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    post_transform: int,
    tree_roots: list[int],
) -> Array:
    forest = _forest_by_position(
        *(tree_roots, leaf_targetids, leaf_weights, nodes_missing_value_tracks_true),
        *(nodes_featureids, nodes_modes, nodes_splits),
        *(nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs),
        members=membership_values,
        target_count=n_targets or max(leaf_targetids, default=0) + 1,
    )
    aggregate = _numbered("aggregate_function", aggregate_function, AGGREGATES)
    scores = score(xp, forest, as_rows(widen(x)), aggregate)
    return transform(xp, scores, _numbered("post_transform", post_transform, TRANSFORMS), x.dtype)
