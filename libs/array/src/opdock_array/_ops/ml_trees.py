"""The tree ensembles of ai.onnx.ml: TreeEnsemble, and the two older operators that it replaces."""

import functools
from typing import Any

import attrs
import numpy as np

from opdock_array._arguments import check_range
from opdock_array._forest import (
    TESTS,
    Forest,
    Sets,
    build_forest,
    distinct,
    score,
    uploaded,
)
from opdock_array._numeric import widen
from opdock_array._scores import AGGREGATES, TRANSFORMS, as_rows, class_labels, transform
from opdock_array._table import Array, Namespace, kernel
from opdock_array._vocabulary import Vocabulary
from opdock_kernel.classes import frozen

_Ints = list[int] | None
_Floats = list[float] | None
_Tensor = np.ndarray | None
_TEST_NUMBERS = {name: number for number, name in enumerate(TESTS)} | {"LEAF": -1}


def _columns(prefix: str, *columns: Any) -> list[np.ndarray]:
    """Parallel attributes as arrays: lists hold integers, and arrays keep their dtype."""
    arrays = [c if isinstance(c, np.ndarray) else np.fromiter(c or (), np.int64) for c in columns]
    if len({array.shape for array in arrays}) != 1:
        lengths = sorted({array.size for array in arrays})
        raise ValueError(f"the {prefix}_* attributes have lengths {lengths}: they must be equal")
    return arrays


def _reals(values: _Floats | np.ndarray) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else np.fromiter(values or (), np.float32)


def _either(listed: _Floats, tensor: _Tensor) -> _Floats | np.ndarray:
    return listed if tensor is None else tensor


def _forest_by_ids(*attributes: Any, target_count: int) -> Forest:
    """Read the older form, where a node is known by its tree's id and its own."""
    trees, ids, features, modes, missing, true_ids, false_ids, thresholds, *votes = attributes
    if unknown := set(modes or ()) - _TEST_NUMBERS.keys():
        raise ValueError(f"nodes_modes has {min(unknown)!r}: use {', '.join(_TEST_NUMBERS)}")
    tests = np.fromiter(map(_TEST_NUMBERS.__getitem__, modes or ()), np.int64)
    missing = missing or np.zeros_like(tests)
    trees, ids, features, test_numbers, missing, true_ids, false_ids, thresholds = _columns(
        "nodes", trees, ids, features, tests, missing, true_ids, false_ids, _reals(thresholds)
    )
    vote_trees, vote_ids, targets, weights = _columns("leaves'", *votes[:3], _reals(votes[3]))
    numbers = distinct(trees)
    # Keys that lie close together are found without a search.
    least, span = int(ids.min(initial=0)), int(ids.max(initial=0)) - int(ids.min(initial=0)) + 1
    if span * len(numbers) >= 2**63:
        raise ValueError(f"nodes_nodeids span {span} values: number each tree's nodes from 0")
    tree_places = Vocabulary.of(numbers)

    def keys(of_trees: np.ndarray, of_ids: np.ndarray) -> Array:
        places = tree_places.find(np, of_trees)
        is_known = (places >= 0) & (of_ids >= least) & (of_ids <= least + span - 1)
        return np.where(is_known, places * span + (of_ids - least), -1)

    known = Vocabulary.of(keys(trees, ids))

    def find(of_trees: np.ndarray, of_ids: np.ndarray) -> Array:
        nodes = known.find(np, keys(of_trees, of_ids))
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
    if len(firsts) != len(numbers):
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


@frozen(eq=False)
class Ensemble:
    """A forest, and what becomes of its votes. Calling it gives the operator's outputs."""

    xp: Namespace
    forest: Forest
    aggregate: str
    post_transform: str
    #: Added to the scores: none, one for all, or one for each.
    base: np.ndarray = attrs.Factory(lambda: np.empty(0, np.float32))
    #: Those of a classifier.
    labels: np.ndarray | None = None
    #: The one class that a binary classifier votes for, if it leaves the other out.
    voted: int | None = None
    #: The scores have the dtype of the input, and not float32.
    keeps_dtype: bool = False

    def __attrs_post_init__(self) -> None:
        if self.aggregate not in AGGREGATES:
            names = ", ".join(AGGREGATES)
            raise ValueError(f"aggregate_function is {self.aggregate!r}: use one of {names}")
        count = self.forest.target_count if self.voted is None else 1
        if self.base.size not in (0, 1, count):
            raise ValueError(f"there are {self.base.size} base values, but {count} scores")

    @functools.cached_property
    def pair_total(self) -> int:
        """What the two scores of a binary classifier add up to.

        Converters give such a model one score, under either class id, and mean the second class
        by it. It is a probability if no weight is negative, and a margin otherwise.
        """
        return int(self.post_transform in ("NONE", "PROBIT") and self.forest.weights.min() >= 0)

    @functools.cached_property
    def _on_device(self) -> tuple[Forest, Array]:
        return uploaded(self.xp, self.forest), self.xp.asarray(self.base)

    def __call__(self, x: Array) -> Any:
        xp, (forest, base) = self.xp, self._on_device
        rows = as_rows(widen(x))
        self.forest.check_width(rows.shape[1])
        scores = score(xp, forest, rows, self.aggregate)
        scores = scores if self.voted is None else scores[:, self.voted, None]
        scores = scores + base if base.size else scores
        if self.voted is not None:
            scores = np.concatenate([1 - scores if self.pair_total else -scores, scores], axis=1)
        y = transform(xp, scores, self.post_transform, x.dtype if self.keeps_dtype else np.float32)
        return y if self.labels is None else (self.labels[scores.argmax(axis=1)], y)


@kernel("ai.onnx.ml.TreeEnsembleRegressor", prepares=True)
def tree_ensemble_regressor(
    xp: Namespace,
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
) -> Ensemble:
    forest = _forest_by_ids(
        *(nodes_treeids, nodes_nodeids, nodes_featureids, nodes_modes),
        *(nodes_missing_value_tracks_true, nodes_truenodeids, nodes_falsenodeids),
        _either(nodes_values, nodes_values_as_tensor),
        *(target_treeids, target_nodeids, target_ids),
        _either(target_weights, target_weights_as_tensor),
        target_count=n_targets or max(target_ids or [0]) + 1,
    )
    base = _reals(_either(base_values, base_values_as_tensor))
    return Ensemble(xp, forest, aggregate_function, post_transform, base)


@kernel("ai.onnx.ml.TreeEnsembleClassifier", host_only=True, prepares=True)
def tree_ensemble_classifier(
    xp: Namespace,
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
) -> Ensemble:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    forest = _forest_by_ids(
        *(nodes_treeids, nodes_nodeids, nodes_featureids, nodes_modes),
        *(nodes_missing_value_tracks_true, nodes_truenodeids, nodes_falsenodeids),
        _either(nodes_values, nodes_values_as_tensor),
        *(class_treeids, class_nodeids, class_ids),
        _either(class_weights, class_weights_as_tensor),
        target_count=len(labels),
    )
    base = _reals(_either(base_values, base_values_as_tensor))
    voted = [index for index in range(2) if len(labels) == 2 and (forest.targets == index).any()]
    if len(voted) != 1:
        return Ensemble(xp, forest, "SUM", post_transform, base, labels)
    base = base[voted] if base.size == 2 else base
    return Ensemble(xp, forest, "SUM", post_transform, base, labels, voted[0])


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


@kernel("ai.onnx.ml.TreeEnsemble", prepares=True)
def tree_ensemble(
    xp: Namespace,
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
) -> Ensemble:
    forest = _forest_by_position(
        *(tree_roots, leaf_targetids, leaf_weights, nodes_missing_value_tracks_true),
        *(nodes_featureids, nodes_modes, nodes_splits),
        *(nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs),
        members=membership_values,
        target_count=n_targets or max(leaf_targetids, default=0) + 1,
    )
    aggregate = _numbered("aggregate_function", aggregate_function, AGGREGATES)
    name = _numbered("post_transform", post_transform, TRANSFORMS)
    return Ensemble(xp, forest, aggregate, name, keeps_dtype=True)
