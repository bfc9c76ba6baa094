"""Turn the storing of a tensor into a loop: order its axes, merge them, and choose its row."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal, TypeAlias

from opdock_graph._fusion.expressions import Expr, View
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import (
    ACCESSING,
    INDEXING,
    Access,
    Address,
    Formula,
    Lookup,
    Loop,
    Term,
)
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen

Estimate: TypeAlias = Callable[[Dim], int]
#: The work of starting a row, in elements that are moved one by one.
_ROW_COST = 24
_STEPS: dict[Dim, Literal["zero", "unit"]] = {0: "zero", 1: "unit"}


@frozen
class _Axis:
    size: Dim
    #: One for each view.
    strides: tuple[Dim, ...]


def make_loop(
    source: Tensor,
    target: View,
    estimate: Estimate,
    locate: Callable[[View], Address],
    row_order: View | None = None,
) -> Loop:
    """Return the loop of a store. With `row_order`, rows are taken as they lie in that view."""
    parts = list(source.expr.walk())
    matmul = source.expr.matmul()
    read = dict.fromkeys(_access(part) for part in parts if part.op in ACCESSING)
    views = [target, *(view for view, _ in read), *(matmul.views if matmul else ())]
    b = matmul.views[matmul.detail[0].b.access] if matmul else None

    if matmul and matmul.detail[1].image:
        row_order = matmul.views[matmul.detail[0].a]

    def axis(index: int, size: "Dim | None" = None) -> _Axis:
        strides = tuple(view.strides[index] for view in views)
        return _Axis(source.shape[index] if size is None else size, strides)

    def place(index: int) -> tuple[bool, int]:
        # A matmul's batch axes, along which B moves, go outside its rows.
        is_row = b is not None and not row_order and b.strides[index] == 0
        return is_row, -abs(estimate((row_order or target).strides[index]))

    others = [i for i, size in enumerate(source.shape) if size != 1 and i != source.axis]
    outer = _merged([axis(index) for index in sorted(others, key=place)])
    if source.axis is not None:
        inner = axis(source.axis, source.extent)
    elif outer:
        indices = {x for p in parts if p.op == "gather" for x in p.arguments[0].all_views()}
        costs = [_cost(each, [view in indices for view in views], estimate) for each in outer]
        inner = outer.pop(min(reversed(range(len(outer))), key=costs.__getitem__))
    else:
        inner = _Axis(1, (0,) * len(views))
    groups: dict[tuple[Dim, ...], int] = {}
    accesses, steps = [], []
    for index, view in enumerate(views):
        buffer, stride = view.buffer, inner.strides[index]
        strides = tuple(axis.strides[index] * buffer.itemsize for axis in outer)
        group = groups.setdefault(strides, len(groups))
        accesses.append(Access(buffer.dtype, _STEPS.get(stride, "any"), group))
        steps.append(stride * buffer.itemsize)
    terms, lookups = _terms(parts, {access: n for n, access in enumerate(read, 1)})
    return Loop(
        Formula(terms, tuple(accesses), len(outer), len(groups)),
        inner.size,
        tuple(axis.size for axis in outer),
        tuple(groups),
        tuple(map(locate, views)),
        tuple(steps),
        lookups,
        matmul.detail[1] if matmul else None,
    )


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = _Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged


def _cost(axis: _Axis, are_indices: Sequence[bool], estimate: Estimate) -> float:
    """The cost for each element, were this axis the row."""
    pairs = zip(axis.strides, are_indices, strict=True)
    scattered = sum(
        (stride not in (0, 1)) + (is_index and stride != 0) for stride, is_index in pairs
    )
    return scattered + _ROW_COST / max(estimate(axis.size), 1)


def _access(part: Expr) -> tuple[View, Lookup | None]:
    """Return the key that tells a part's access from the others.

    Each gather has an access of its own.
    """
    return part.views[0], part.detail


def _terms(
    parts: list[Expr], accesses: Mapping[Hashable, int]
) -> tuple[tuple[Term, ...], tuple[Lookup, ...]]:
    """Number the parts, so that those which are alike become one term."""
    terms: dict[tuple[Term, Lookup | None], int] = {}
    numbers: dict[Expr, int] = {}
    for part in parts:
        detail = part.detail if part.op == "constant" else None
        if part.op in ACCESSING:
            detail = accesses[_access(part)]
        elif part.op == "matmul":
            detail = part.detail[0].renumbered(1 + len(accesses))
        arguments = tuple(numbers[argument] for argument in part.arguments)
        term = Term(part.op, part.dtype, arguments, detail)
        lookup = part.detail if part.op in INDEXING else None
        numbers[part] = terms.setdefault((term, lookup), len(terms))
    return tuple(term for term, _ in terms), tuple(lookup for _, lookup in terms if lookup)
