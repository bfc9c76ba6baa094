"""A forest as tables that are walked with no branch.

Every test becomes `feature * factor <= threshold`, which is false for NaN, so the factor's sign
says where a missing value goes. A node's two children lie in neighbouring slots, and the outcome
is added to the first. A leaf leads to its own slot, so a walk may overshoot.
"""

from typing import Any

import numpy as np

from opdock_array._forest import Forest, distinct
from opdock_array._table import Array
from opdock_kernel.classes import frozen


@frozen
class Tables:
    #: For each tree: its root's slot, its depth, and the target that its leaves vote for.
    trees: Array
    #: For each slot: `first child's slot << 32 | feature`.
    links: Array
    #: For each slot: the factor and the threshold.
    splits: Array
    #: Where each slot's votes start among the next two. If each tree has one target these three
    #: are None, and a leaf has its weight in place of a factor.
    starts: Array = None
    targets: Array = None
    weights: Array = None


@frozen
class _Cuts:
    """Nodes that send a value low if it is below, or unless `is_strict` equal to, a threshold."""

    features: Array
    thresholds: Array
    is_strict: Array
    low: Array
    high: Array
    is_missing_low: Array


def _as_cuts(forest: Forest) -> _Cuts:
    """A test for equality becomes two cuts, of which the second is a new node."""
    missing, below, above, equal = forest.children.T
    (twice,) = np.nonzero((equal != below) & (equal != above))
    low, is_strict = below.copy(), equal != below
    is_missing_low = missing == below
    low[twice], is_strict[twice] = len(below) + np.arange(len(twice)), False
    is_missing_low[twice] = missing[twice] == equal[twice]
    return _Cuts(
        np.concatenate([forest.features, forest.features[twice]]),
        np.concatenate([forest.thresholds, forest.thresholds[twice]]),
        np.concatenate([is_strict, np.ones(len(twice), bool)]),
        np.concatenate([low, below[twice]]),
        np.concatenate([above, equal[twice]]),
        np.concatenate([is_missing_low, np.zeros(len(twice), bool)]),
    )


def _splits(cuts: _Cuts, dtype: np.dtype[Any]) -> Array:
    """Return factors and thresholds that give each cut's exact answer for any value of `dtype`."""
    factors = np.where(cuts.is_missing_low, -1, 1).astype(dtype)
    bounds, is_strict = cuts.thresholds * factors, cuts.is_strict != cuts.is_missing_low
    thresholds = bounds.astype(dtype)
    too_high = np.where(is_strict, thresholds >= bounds, thresholds > bounds)
    thresholds[too_high] = np.nextafter(thresholds[too_high], dtype.type(-np.inf))
    thresholds[is_strict & (bounds == -np.inf)] = np.nan
    # The number just below 0 is subnormal, and a process may have asked to read those as 0.
    below_zero = is_strict & (bounds == 0)
    thresholds[below_zero] = -np.finfo(dtype).smallest_normal
    factors[below_zero] *= 2.0**60
    return np.column_stack([factors, thresholds])


def _depths_and_targets(forest: Forest, cuts: _Cuts, is_leaf: Array) -> tuple[Array, Array]:
    """Return each node's height, and the one target that all leaves under it vote for, or -1."""
    heights, targets = np.zeros(len(is_leaf), np.int64), np.full(len(is_leaf), -1, np.int64)
    if forest.targets.shape[1] == 1:
        only = forest.targets[:, 0]
        targets[: len(only)] = np.where(only < forest.target_count, only, -1)
    levels, level = [], forest.roots
    while (level := level[~is_leaf[level]]).size:
        levels.append(level)
        level = distinct(np.concatenate([cuts.low[level], cuts.high[level]]))
    for level in reversed(levels):
        low, high = cuts.low[level], cuts.high[level]
        heights[level] = 1 + np.maximum(heights[low], heights[high])
        targets[level] = np.where(targets[low] == targets[high], targets[low], -1)
    return heights, targets


def tabulate(forest: Forest, dtype: np.dtype[Any], renumbered: Array) -> Tables:
    """Lay out a forest for features of `dtype`. A vote for target t goes to `renumbered[t]`."""
    cuts = _as_cuts(forest)
    numbers = np.arange(len(cuts.low))
    is_leaf = (cuts.low == numbers) & (cuts.high == numbers)
    heights, only_targets = _depths_and_targets(forest, cuts, is_leaf)
    branches, roots = numbers[~is_leaf], forest.roots
    if_false = np.where(cuts.is_missing_low, cuts.low, cuts.high)[branches]
    if_true = np.where(cuts.is_missing_low, cuts.high, cuts.low)[branches]
    # The node that each slot holds a copy of.
    nodes = np.concatenate([roots, np.column_stack([if_false, if_true]).ravel()])
    first_child = len(roots) + 2 * (np.cumsum(~is_leaf) - 1)
    at_leaf = is_leaf[nodes]
    leaves = nodes[at_leaf]
    links = np.where(at_leaf, np.arange(len(nodes)), first_child[nodes]) << 32
    links |= cuts.features[nodes]
    splits = _splits(cuts, dtype)[nodes]
    splits[at_leaf, 1] = np.nan
    trees = np.column_stack(
        [np.arange(len(roots)), heights[roots], renumbered[only_targets[roots]]]
    )
    if (only_targets[roots] >= 0).all() and np.can_cast(forest.weights.dtype, dtype):
        splits[at_leaf, 0] = forest.weights[leaves, 0]
        return Tables(trees, links, splits)
    targets, counts = forest.targets[leaves], np.zeros(len(nodes) + 1, np.int64)
    is_vote = targets < forest.target_count
    counts[1:][at_leaf] = is_vote.sum(axis=1)
    voted = renumbered[targets[is_vote]].astype(np.int32)
    return Tables(trees, links, splits, np.cumsum(counts), voted, forest.weights[leaves][is_vote])
