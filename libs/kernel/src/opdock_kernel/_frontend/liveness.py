"""Which of a function's variables may still be read, where control flow joins."""

import ast
import functools
from collections.abc import Iterable, Sequence

Names = frozenset[str]


def assigned_in(*nodes: ast.AST) -> Names:
    return _names(nodes, ast.Store)


def _names(nodes: Iterable[ast.AST], context: type) -> Names:
    return frozenset(x.id for node in nodes for x in _names_in(node) if isinstance(x.ctx, context))


@functools.lru_cache(1024)
def _names_in(node: ast.AST) -> list[ast.Name]:
    return [x for x in ast.walk(node) if isinstance(x, ast.Name)]


def _read_in(*nodes: ast.AST) -> Names:
    return _names(nodes, ast.Load)


def live_at_joins(function: ast.FunctionDef) -> dict[ast.stmt, Names]:
    """Return the variables that are live after each `if`, and at the head of each loop."""
    joins: dict[ast.stmt, Names] = {}

    def before(body: Sequence[ast.stmt], live: Names, broken: Names, continued: Names) -> Names:
        for node in reversed(body):
            match node:
                case ast.If():
                    joins[node] = live
                    either = (before(x, live, broken, continued) for x in (node.body, node.orelse))
                    live = _read_in(node.test).union(*either)
                case ast.For() | ast.While():
                    # What is live at the head stays so around the loop, so two passes are enough.
                    head = live | _read_in(node.test) if isinstance(node, ast.While) else live
                    own = assigned_in(node.target) if isinstance(node, ast.For) else frozenset()
                    head |= before(node.body, head, live, head) - own
                    before(node.body, head, live, head)
                    joins[node] = head
                    live = head | _read_in(node.iter) if isinstance(node, ast.For) else head
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = continued
                case ast.Return() | ast.Raise():
                    live = _read_in(node)
                case ast.AugAssign():
                    live = live | _read_in(node) | assigned_in(node)
                case ast.AnnAssign(value=None):
                    pass
                case _:
                    live = live - assigned_in(node) | _read_in(node)
        return live

    before(function.body, frozenset(), frozenset(), frozenset())
    return joins
