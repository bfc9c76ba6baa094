"""Where control flow joins, give each variable one kind and one place."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_kernel._frontend.arithmetic import result_kind
from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.conversions import cast, converted, expression_of, truth
from opdock_kernel._frontend.source import MISSING, Unsupported
from opdock_kernel._frontend.values import (
    WEAK,
    Number,
    Unsure,
    apply,
    constant,
    described,
    dtype_of,
    is_integer,
    is_number,
    kind_of,
    limits,
)
from opdock_kernel._ir import Assign, Const, Expression, If, Let, Statement, Var, variables_in

#: A body that ends at the join, and the value that it brings of each variable. MISSING is none.
Edge: TypeAlias = tuple[list[Statement], Sequence[Any]]


def common_kind(values: Sequence[Any]) -> type:
    """Return the kind for any of these numbers. A Python number takes that of a NumPy one."""
    kinds = list(dict.fromkeys(map(kind_of, values)))
    if len(kinds) == 1:
        return kinds[0]
    kind = functools.reduce(lambda a, b: result_kind(operator.add, a(1), b(1)), kinds)
    if kind not in WEAK and is_integer(kind):
        least, most = limits(dtype_of(kind))
        if any(type(x) is int and not least <= x <= most for x in values):
            return np.int64
    return kind


def place_for(builder: Builder, name: str, values: Sequence[Any]) -> Any:
    """Return a value like any of these, with a new variable for each number in it."""
    bound = [x.value if isinstance(x, Unsure) else x for x in values if x is not MISSING]
    if not bound:
        return MISSING
    first = bound[0]
    if any(x is MISSING or isinstance(x, Unsure) for x in values):
        return Unsure(place_for(builder, name, bound), builder.variable("bool", "bound"))
    if all(map(is_number, bound)):
        kind = common_kind(bound)
        return Number(builder.variable(dtype_of(kind), name), kind)
    if all(isinstance(x, tuple) and len(x) == len(first) for x in bound):
        return tuple(place_for(builder, name, column) for column in zip(*bound, strict=True))
    if all(type(x) is type(first) and x == first for x in bound) and not _is_scoped(first):
        return first
    options = " or ".join(dict.fromkeys(map(described, bound)))
    raise Unsupported(
        f"{name} may be {options} here, by the path taken, but only a number can vary so. Make an "
        "array before the branch or the loop, and to choose among rows, vary an index."
    )


def _is_scoped(value: Any) -> bool:
    return hasattr(value, "prefix") and bool(value.prefix or value.array.shape is not None)


def layout_of(place: Any) -> Any:
    """Return a place without its variables' names, so that two can be compared."""
    if isinstance(place, Unsure):
        return [layout_of(place.value)]
    if isinstance(place, tuple):
        return tuple(map(layout_of, place))
    return place.kind if isinstance(place, Number) else place


def copies(builder: Builder, place: Any, value: Any) -> Iterator[tuple[Var, Expression]]:
    """Yield each variable of a place, with its part of a value."""
    if isinstance(place, Unsure):
        is_bound = (
            value.is_bound if isinstance(value, Unsure) else Const("bool", value is not MISSING)
        )
        assert isinstance(place.is_bound, Var)
        yield place.is_bound, is_bound
        yield from copies(builder, place.value, value.value if isinstance(value, Unsure) else value)
    elif isinstance(place, tuple):
        for index, part in enumerate(place):
            yield from copies(builder, part, value if value is MISSING else value[index])
    elif isinstance(place, Number) and isinstance(var := place.expression, Var):
        yield (
            var,
            constant(var.dtype, 0) if value is MISSING else converted(builder, value, place.kind),
        )


def declare(builder: Builder, places: Sequence[Any], values: Sequence[Any] | None = None) -> None:
    for place, value in zip(places, values or [MISSING] * len(places), strict=True):
        for var, first in copies(builder, place, value):
            builder.body.append(Let(var, first))


def assign(builder: Builder, places: Sequence[Any], edge: Edge) -> None:
    """End an edge's body by filling the places, as if all at once."""
    with builder.writing(edge[0]) as body:
        pairs = [*copies(builder, tuple(places), tuple(edge[1]))]
        pairs = [(var, value) for var, value in pairs if var != value]
        for index, (var, value) in enumerate(pairs):
            if not {earlier for earlier, _ in pairs[:index]}.isdisjoint(variables_in(value)):
                body.append(Let(saved := builder.variable(var.dtype), value))
                pairs[index] = var, saved
        body += [Assign(var, value) for var, value in pairs]


def join(builder: Builder, names: Sequence[str], edges: Sequence[Edge]) -> list[Any]:
    """Declare places in the current body, fill them on each edge, and return them."""
    columns = zip(*[values for _, values in edges], strict=True)
    places = [place_for(builder, *pair) for pair in zip(names, columns, strict=True)]
    declare(builder, places)
    for edge in edges:
        assign(builder, places, edge)
    return places


def choose(builder: Builder, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """Return `yes() if test else no()`."""
    test = truth(test)
    if not isinstance(test, Number):
        return yes() if test else no()
    with builder.writing([]) as first:
        a = yes()
    with builder.writing([]) as second:
        b = no()
    if is_number(a) and is_number(b) and all(_is_pure(builder, x) for x in first + second):
        builder.body += first + second
        return select(builder, test.expression, a, b)
    [place] = join(builder, ["The result"], [(first, [a]), (second, [b])])
    builder.body.append(If(test.expression, first, second))
    return place


def _is_pure(builder: Builder, statement: Statement) -> bool:
    return isinstance(statement, Let) and statement.var in builder.definitions


def select(builder: Builder, test: Expression, a: Any, b: Any) -> Number:
    kind = common_kind([a, b])
    if (
        kind is not int
        and is_integer(kind)
        and int in [x.kind for x in (a, b) if isinstance(x, Number)]
    ):
        # Only the one that is chosen need fit.
        wide = apply("where", test, *(cast(expression_of(x), "int64") for x in (a, b)))
        if dtype_of(kind) == "uint64":
            return Number(cast(wide, "uint64"), kind)
        return Number(converted(builder, Number(wide, int), kind), kind)
    return Number(
        apply("where", test, converted(builder, a, kind), converted(builder, b, kind)), kind
    )
