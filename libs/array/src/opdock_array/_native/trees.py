"""Tree ensembles. On the CPU several walks are in flight, so that their loads overlap."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdock_array._arguments import check_range
from opdock_array._native import Empty
from opdock_array._native.scores import TRANSFORMS, apply_transform, best_of, label_numbers
from opdock_array._numeric import widen
from opdock_array._scores import AGGREGATES, as_rows, transform
from opdock_array._table import Array, Namespace
from opdock_kernel import jit, parallel

_IN_FLIGHT = 8
#: The rows that go through one tree before the next is begun, while it is in the cache.
_BLOCK = 128
_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)


@jit
def _vote(scores: Array, target: int, weight: Any, aggregate: str) -> None:
    if aggregate == "MIN":
        scores[target] = np.minimum(scores[target], weight)
    elif aggregate == "MAX":
        scores[target] = np.maximum(scores[target], weight)
    else:
        scores[target] = scores[target] + weight


@functools.cache
def _kernel(rows: int, abreast: int, aggregate: str, post_transform: str, pair: int | None) -> Any:
    """Return the kernel that walks `abreast` trees for each of `rows` rows at once.

    `pair` is what the two scores of a binary classifier add up to, if only the second has votes.
    """
    walks, block, start = rows * abreast, _BLOCK if rows > 1 else 1, AGGREGATES[aggregate][1]

    @jit
    def descend(x: Array, row: int, links: Array, splits: Array, depth: int, at: Array) -> None:
        for _ in range(depth):
            moved = 0
            for k in range(walks):
                slot = at[k]
                link = links[slot]
                feature = x[min(row + k // abreast, len(x) - 1), link & 0xFFFFFFFF]
                at[k] = (link >> 32) + int(feature * splits[slot, 0] <= splits[slot, 1])
                moved |= at[k] ^ slot
            if moved == 0:
                break

    @jit
    def finish(scores: Array, base: Array, count: int) -> None:
        for target in range(len(scores)):
            score = scores[target]
            if aggregate == "AVERAGE":
                score = score / max(count, 1)
            elif start != 0 and score == start:
                score = scores.dtype.type(0)
            scores[target] = score + base[target]
        if pair is not None:
            scores[0] = 1 - scores[1] if pair else -scores[1]

    @jit
    def score_trees(
        x: Array,
        trees: Array,
        links: Array,
        splits: Array,
        starts: Array,
        targets: Array,
        weights: Array,
        base: Array,
        classes: Array,
        labels: Array,
        scores: Array,
    ) -> None:
        for (part,) in parallel((len(x) + block - 1) // block):
            first, end = part * block, min(part * block + block, len(x))
            at = np.empty(walks, np.int64)
            for row in range(first, end):
                for target in range(scores.shape[1]):
                    scores[row, target] = start
            for tree in range(0, len(trees), abreast):
                for row in range(first, end, rows):
                    depth = 0
                    for k in range(walks):
                        root = trees[min(tree + k % abreast, len(trees) - 1)]
                        at[k], depth = root[0], max(depth, root[1])
                    descend(x, row, links, splits, depth, at)
                    for k in range(min(abreast, len(trees) - tree) * min(rows, end - row)):
                        own, leaf = scores[row + k // abreast], at[k]
                        if starts is None:
                            _vote(own, trees[tree + k % abreast, 2], splits[leaf, 0], aggregate)
                        else:
                            for v in range(starts[leaf], starts[leaf + 1]):
                                _vote(own, targets[v], weights[v], aggregate)
            for row in range(first, end):
                finish(scores[row], base, len(trees))
                if labels is not None:
                    labels[row] = classes[best_of(scores[row])]
                apply_transform(scores[row], post_transform)

    return score_trees


class _Scoring(NamedTuple):
    """All of an ensemble but its trees."""

    labels: Any
    width: int
    aggregate: str
    post_transform: str
    pair: int | None
    keeps_dtype: bool
    #: The lowest and the highest feature that the trees read; none if they read none.
    features: Any


def _scorer(
    xp: Namespace, empty: Empty, model: _Scoring, tabulate: Callable[[np.dtype[Any]], Any]
) -> Callable[[Array], Any]:
    """`tabulate` gives the tables for features of a dtype, and the dtype of the sums."""
    names, width = model.labels, model.width
    is_text = names is not None and names.dtype == object
    classes = None if names is None else xp.asarray(label_numbers(names))
    inside = model.post_transform if model.post_transform in TRANSFORMS else "NONE"
    kernel = functools.partial(
        _kernel, aggregate=model.aggregate, post_transform=inside, pair=model.pair
    )
    if xp is np:
        for_few, for_many = kernel(1, _IN_FLIGHT), kernel(_IN_FLIGHT, 1)
    else:
        for_few = for_many = kernel(1, 1)
    tabulated: dict[np.dtype[Any], Any] = {}

    @functools.cache
    def plan_for(given: np.dtype[Any], features: int) -> tuple[Any, ...]:
        """Return the tables, the dtype of the sums, and what is left to do to those."""
        check_range("the features that the trees read", model.features, features)
        if (wide := as_rows(widen(np.empty(0, given))).dtype) not in tabulated:
            tables, total = tabulate(wide)
            tabulated[wide] = [x if x is None else xp.asarray(x) for x in tables], total
        tables, total = tabulated[wide]
        dtype = given if model.keeps_dtype else _FLOAT32
        rest = "NONE" if inside == model.post_transform else model.post_transform
        return (
            (*tables, classes),
            total,
            (rest, dtype) if rest != "NONE" or total != dtype else None,
        )

    def run(given: Array) -> Any:
        x = given if given.dtype is _FLOAT32 and given.ndim == 2 else as_rows(widen(given))
        count, features = x.shape
        tables, total, rest = plan_for(given.dtype, features)
        scores = empty((count, width), total)
        labels = None if classes is None else empty((count,), _INT64)
        (for_few if count < _IN_FLIGHT else for_many)(x, *tables, labels, scores)
        if rest:
            scores = transform(xp, scores, *rest)
        if names is None:
            return scores
        return names[labels] if is_text else labels, scores

    # A node's input has one dtype, so these are all that a stored plan needs for attributes.
    vars(run)["digested"] = lambda: (
        {"digested": [model, *tabulated.values()]} if tabulated else None
    )
    return run


def _prepare(reader: str, xp: Namespace, empty: Empty, **attributes: Any) -> Callable[[Array], Any]:
    if digested := attributes.get("digested"):
        return _scorer(xp, empty, _Scoring(*digested[0]), lambda dtype: digested[1])
    from opdock_array._native import tree_tables
    from opdock_array._ops import ml_trees

    model = getattr(ml_trees, reader)(xp, **attributes)
    forest, width = model.forest, model.forest.target_count
    pair = None if model.voted is None else model.pair_total

    def tabulate(dtype: np.dtype[Any]) -> tuple[list[Any], np.dtype[Any]]:
        renumbered = np.arange(width + 1) if pair is None else np.ones(3, np.int64)
        total = np.result_type(dtype, forest.weights.dtype)
        base = np.broadcast_to(model.base if model.base.size else total.type(0), width).copy()
        tables = tree_tables.tabulate(forest, dtype, renumbered)
        return [*attrs.astuple(tables, recurse=False), base], total

    read = np.array(
        [forest.features.min(), forest.features.max()] if forest.depth else [], np.int64
    )
    details = model.aggregate, model.post_transform, pair, model.keeps_dtype, read
    return _scorer(xp, empty, _Scoring(model.labels, width, *details), tabulate)


ensemble = functools.partial(_prepare, "tree_ensemble")
classifier = functools.partial(_prepare, "tree_ensemble_classifier")
regressor = functools.partial(_prepare, "tree_ensemble_regressor")
