"""Read repeated matrices where they came from, as the keys of grouped-query attention can be.

Models spell that as Expand and then a Reshape that joins the repeats with the heads. No strides can
express it, so it is a copy. A matmul can split that axis again, and leave the copy unread.
"""

import itertools
import math
from collections.abc import Mapping

import attrs

from opdock_graph._fusion.expressions import Buffer, View
from opdock_graph._fusion.lazy_tensor import Tensor, dense_strides


def has_repeats(x: Tensor) -> bool:
    return x.is_stored and any(
        s == 0 and n != 1 for s, n in zip(x.view.strides, x.shape, strict=True)
    )


def without_head_copies(x: Tensor, sources: Mapping[Buffer, Tensor]) -> Tensor | None:
    """Return `x` on the source of the copy that it reads, with its batch in more axes."""
    views = {view for view in x.expr.all_views() if view.buffer in sources}
    if len(views) != 1:
        return None
    (view,) = views
    source = sources[view.buffer]
    runs = _runs(view, x, source)
    if runs is None or max(map(len, runs[-2:])) > 1:
        return None
    sizes = [[source.shape[a] for a in run] or [n] for run, n in zip(runs, x.shape, strict=True)]
    strides = [[source.view.strides[axis] for axis in run] or [0] for run in runs]
    if (split := x.reshaped([*itertools.chain(*sizes)])) is None:
        return None
    direct = attrs.evolve(source.view, strides=tuple(itertools.chain(*strides)))
    expr = split.expr.with_views(lambda each: direct if each.buffer is view.buffer else each)
    return attrs.evolve(split, expr=expr)


def _runs(view: View, x: Tensor, source: Tensor) -> list[list[int]] | None:
    """Return for each axis of `x` the whole axes of the source that it runs through."""
    if view.offset != 0 or 0 in source.shape:
        return None
    dense, axes = dense_strides(source.shape), [a for a, n in enumerate(source.shape) if n != 1]
    spans = (axes[first:stop] for first, stop in itertools.combinations(range(len(axes) + 1), 2))
    known = {(math.prod(source.shape[a] for a in run), dense[run[-1]]): run for run in spans}
    runs = []
    for size, stride in zip(x.shape, view.strides, strict=True):
        if stride != 0 and (size, stride) not in known:
            return None
        runs.append(known.get((size, stride), []))
    # Two axes that run through the same one would add up to places beyond it.
    used = [*itertools.chain(*runs)]
    return runs if len(set(used)) == len(used) else None
