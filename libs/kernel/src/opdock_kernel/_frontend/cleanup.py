"""Drop from a body what has no effect: unread variables, and blocks that nothing leaves."""

from opdock_kernel._frontend.builder import Grid
from opdock_kernel._ir import (
    Assign,
    Block,
    Body,
    For,
    If,
    Leave,
    Let,
    Statement,
    Var,
    expressions_of,
    variables_in,
    walk,
    with_bodies,
)


def cleaned(body: Body) -> Body:
    """Return the body as tuples."""
    while True:
        size, body = sum(1 for _ in walk(body)), _pruned(body, _needed(body))
        if sum(1 for _ in walk(body)) == size:
            return body


def _needed(body: Body) -> set[Var]:
    sources: dict[Var, list[Var]] = {}
    pending: list[Var] = []
    for statement in walk(body):
        is_copy = isinstance(statement, Let | Assign)
        readers = sources.setdefault(statement.var, []) if is_copy else pending  # type: ignore[union-attr]
        extents = statement.extents if isinstance(statement, Grid) else ()
        readers += variables_in(*expressions_of(statement), *extents)
    needed: set[Var] = set()
    while pending:
        if (var := pending.pop()) not in needed:
            needed.add(var)
            pending += sources.get(var, [])
    return needed


def _pruned(body: Body, needed: set[Var]) -> Body:
    kept: list[Statement] = []
    for original in body:
        match statement := with_bodies(original, lambda inner: _pruned(inner, needed)):
            case Let(var) | Assign(var) if var not in needed:
                pass
            case If(body=(), otherwise=()) | For(body=()):
                pass
            case Block(label, inner) if type(statement) is Block:
                inner = inner[:-1] if inner and inner[-1] == Leave(label) else inner
                is_left = any(type(x) is Leave and x.label == label for x in walk(inner))
                kept += [Block(label, inner)] if is_left else inner
            case _:
                kept.append(statement)
        if kept and isinstance(kept[-1], Leave):
            break
    return tuple(kept)
