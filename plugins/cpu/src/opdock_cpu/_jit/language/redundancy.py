"""Common subexpressions: drop a computation, a load or a check that has been made already.

LLVM does this for scalars, but cannot see that two gathers under different masks read the same.
"""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import attrs

from opdock_cpu._jit.language.affine import assigned_in
from opdock_kernel.emitting import (
    Access,
    Apply,
    Array,
    AtomicAdd,
    Body,
    Check,
    Expression,
    For,
    Forever,
    Let,
    Libm,
    Load,
    Statement,
    Store,
    Var,
    expressions_of,
    variables_in,
    walk,
    with_bodies,
)

#: By what a statement computes: the statement, and all that would make it stale by changing.
_Known = dict[Hashable, tuple[Statement, frozenset[Var | Array]]]


def changed_in(body: Body) -> set[Var | Array]:
    return {*assigned_in(body), *(x.array for x in walk(body) if isinstance(x, Store | AtomicAdd))}


def read_by(statement: Statement) -> frozenset[Var | Array]:
    arrays = [statement.array] if isinstance(statement, Load) else []
    return frozenset([*variables_in(*expressions_of(statement)), *arrays])


def _renamed(x: Expression, same: Mapping[Var, Var]) -> Expression:
    if isinstance(x, Apply | Libm):
        return attrs.evolve(x, operands=tuple(_renamed(y, same) for y in x.operands))
    return same.get(x, x) if isinstance(x, Var) else x


def _reading(statement: Statement, same: Mapping[Var, Var]) -> Statement:
    """Return a statement that reads the first of equal variables. Its bodies are as they were."""
    changes: dict[str, Any] = {
        name: _renamed(getattr(statement, name), same)
        for name in ("value", "condition", "start", "stop", "index", "size")
        if hasattr(statement, name)
    }
    if isinstance(statement, Access):
        changes["indices"] = tuple(_renamed(x, same) for x in statement.indices)
    return attrs.evolve(statement, **changes)


def without_repeats(body: Body) -> Body:
    changing, same = assigned_in(body), dict[Var, Var]()

    def visit(outer: _Known, statements: Body) -> Body:
        known, result = dict(outer), list[Statement]()
        for original in statements:
            x, key = _reading(original, same), tuple[Any, ...]()
            if isinstance(x, Check | Load) or (isinstance(x, Let) and x.var not in changing):
                key = type(x), getattr(x, "array", None), expressions_of(x)
            if key in known:
                if isinstance(first := known[key][0], Let | Load) and isinstance(x, Let | Load):
                    same[x.var] = first.var
                continue
            before = known
            if changed := changed_in([x]):
                known = {k: v for k, v in known.items() if changed.isdisjoint(v[1])}
            inside = known if isinstance(x, For | Forever) else before
            result.append(with_bodies(x, functools.partial(visit, inside)))
            if key:
                known[key] = x, read_by(x)
        return result

    return visit({}, body)
