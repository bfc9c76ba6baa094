"""Decision trees as flat tables, walked a level at a time for many samples and trees at once."""

import functools

import attrs
import numpy as np

from opdock_array._allocation_check import check_allocation
from opdock_array._arguments import check_range
from opdock_array._scores import AGGREGATES
from opdock_array._table import Array, Namespace
from opdock_array._vocabulary import Vocabulary
from opdock_kernel.classes import frozen

#: Whether a test holds when the feature is below, above and equal to the threshold.
#: The order is that in which TreeEnsemble numbers them.
TESTS = {
    "BRANCH_LEQ": (True, False, True),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, True, False),
    "BRANCH_EQ": (False, False, True),
    "BRANCH_NEQ": (True, True, False),
    "BRANCH_MEMBER": (False, False, True),
}
_MISSING, _BELOW, _ABOVE, _EQUAL = range(4)
# Pairs of a sample and a tree in one pass: few enough for a cache, or enough to fill a GPU.
_HOST_PAIRS, _DEVICE_PAIRS = 2**15, 2**22


@frozen
class Sets:
    """The values that membership tests accept."""

    values: Vocabulary
    #: Holds `value's place * number of nodes + node` for each accepted value of each node.
    pairs: Vocabulary
    is_tested: np.ndarray


@frozen
class Forest:
    """Branches and leaves in one numbering. A leaf is its own child, so walks may overshoot."""

    roots: np.ndarray
    depth: int
    features: np.ndarray
    thresholds: np.ndarray
    #: [nodes, 4]: where to go for each outcome of comparing the feature with the threshold.
    children: np.ndarray
    #: [nodes, most votes of a leaf]. A vote that only fills a row goes to `target_count`.
    targets: np.ndarray
    weights: np.ndarray
    target_count: int
    sets: Sets | None = None

    @functools.cached_property
    def _extreme_features(self) -> tuple[int, int]:
        return int(self.features.min()), int(self.features.max())

    def check_width(self, count: int) -> None:
        """Refuse samples of `count` features, if the trees read any other."""
        if self.depth and not 0 <= self._extreme_features[0] <= self._extreme_features[1] < count:
            check_range("the features that the trees read", self.features, count)


def distinct(x: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose first call imports `numpy.ma` and so outlasts loading most forests."""
    x = np.sort(x)
    return np.concatenate([x[:1], x[1:][x[1:] != x[:-1]]])


def build_forest(
    *,
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    tests: np.ndarray,
    missing_is_true: np.ndarray,
    if_true: np.ndarray,
    if_false: np.ndarray,
    votes: tuple[np.ndarray, np.ndarray, np.ndarray],
    target_count: int,
) -> Forest:
    """`tests` index TESTS. `votes` are parallel nodes, targets and weights."""
    holds = np.column_stack([missing_is_true != 0, np.array(list(TESTS.values()))[tests]])
    children = np.where(holds, if_true[:, None], if_false[:, None])
    is_leaf = (if_true == np.arange(len(children))) & (if_false == if_true)
    depth, level = 0, roots
    while (level := level[~is_leaf[level]]).size:
        depth, level = depth + 1, distinct(np.concatenate([if_true[level], if_false[level]]))
        if depth > len(children):
            raise ValueError("a branch leads back to itself, so the nodes do not form trees")

    order = np.argsort(votes[0], kind="stable")
    nodes, voted, amounts = (column[order] for column in votes)
    check_range("the targets or classes of leaves", voted, target_count)
    slots = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
    targets = np.full((len(children), slots.max(initial=0) + 1), target_count)
    weights = np.zeros(targets.shape, amounts.dtype)
    targets[nodes, slots], weights[nodes, slots] = voted, amounts
    features = np.where(is_leaf, 0, features)
    return Forest(roots, depth, features, thresholds, children, targets, weights, target_count)


def uploaded(xp: Namespace, forest: Forest) -> Forest:
    """Return the forest with its tables on the device, as `score` takes it."""
    tables = ("roots", "features", "thresholds", "children", "targets", "weights")
    return attrs.evolve(forest, **{name: xp.asarray(getattr(forest, name)) for name in tables})


def _walk(xp: Namespace, forest: Forest, x: Array) -> Array:
    """The leaf of each sample in each tree. The tables of `forest` are on the device."""
    starts = xp.arange(len(x))[:, None] * x.shape[1]
    flat, nodes = x.reshape(-1), xp.broadcast_to(forest.roots, (len(x), len(forest.roots)))
    sets = forest.sets
    places = sets.values.find(xp, flat) if sets else flat
    for _ in range(forest.depth):
        cells = starts + forest.features.take(nodes)
        values, thresholds = flat.take(cells), forest.thresholds.take(nodes)
        outcome = (values >= thresholds).view(np.int8) * _ABOVE + (values <= thresholds)
        if sets:
            member = sets.pairs.find(xp, places.take(cells) * len(forest.features) + nodes) >= 0
            tested = xp.asarray(sets.is_tested).take(nodes) & (outcome != _MISSING)
            outcome = xp.where(tested, xp.where(member, _EQUAL, _BELOW), outcome)
        nodes = forest.children.take(4 * nodes + outcome)
    return nodes


def score(xp: Namespace, forest: Forest, x: Array, aggregate: str) -> Array:
    """Combine the votes for each of the rows of `x`. A target without votes scores 0."""
    name, start = AGGREGATES[aggregate]
    width, dtype = forest.target_count + 1, np.result_type(x.dtype, forest.weights.dtype)
    check_allocation(xp, [len(x), width], 8)
    scores = xp.full((len(x), width), start, dtype)
    step = (_HOST_PAIRS if xp is np else _DEVICE_PAIRS) // max(len(forest.roots), 1) + 1
    for first in range(0, len(x), step):
        leaves = _walk(xp, forest, x[first : first + step])
        rows = xp.arange(first, first + len(leaves))[:, None, None]
        cells = rows * width + forest.targets.take(leaves, axis=0)
        weights = forest.weights.take(leaves, axis=0).astype(dtype, copy=False)
        getattr(xp, name).at(scores.reshape(-1), cells.reshape(-1), weights.reshape(-1))
    scores = xp.where(scores == start, 0, scores)[:, :-1]
    return scores / max(len(forest.roots), 1) if aggregate == "AVERAGE" else scores
