"""Collects the statements of a kernel as its Python is read."""

import contextlib
import itertools
import re
from collections.abc import Hashable, Iterator
from typing import Any

from opdock_kernel._frontend.source import Dependency
from opdock_kernel._frontend.values import Number
from opdock_kernel._ir import (
    Apply,
    Array,
    Block,
    Check,
    Const,
    Expression,
    Fault,
    Let,
    Libm,
    Statement,
    Var,
)
from opdock_kernel.classes import frozen


@frozen
class Grid(Block):
    """An outermost `parallel` loop, which will become a stage."""

    indices: tuple[Var, ...]
    extents: tuple[Expression, ...]
    where: str


class Builder:
    """The body that is being written, and all that one kernel's functions share."""

    def __init__(self) -> None:
        self.body: list[Statement] = []
        #: The file and line that are being read.
        self.where = ""
        self.faults: dict[Fault, int] = {}
        self.dependencies: dict[Hashable, Dependency] = {}
        #: Of each variable that keeps its first value.
        self.definitions: dict[Var, Expression] = {}
        #: Of each index that counts from 0.
        self.extents: dict[Var, Expression] = {}
        #: The indices of the `Grid` that is open, if one is.
        self.grid: tuple[Var, ...] | None = None
        #: Names numbered below this were declared outside the innermost `parallel` loop.
        self.parallel_start = 0
        self.grid_start = 0
        self.loop_depth = 0
        #: The `parallel` loops that will run on one thread, each with the reason.
        self.serial: dict[str, str] = {}
        self._numbers = itertools.count(1)

    def name(self, hint: str) -> str:
        return f"{re.sub('[^A-Za-z0-9]+', '', hint).lstrip('0123456789')[:24] or 'v'}_{self.mark()}"

    def mark(self) -> int:
        """Return a number above that of each name so far."""
        return next(self._numbers)

    def variable(self, dtype: str, hint: str = "t") -> Var:
        return Var(dtype, self.name(hint))

    def bind(self, expression: Expression, hint: str = "t") -> Expression:
        """Compute an expression once, so that it can be used several times."""
        if not isinstance(expression, Apply | Libm):
            return expression
        var = self.variable(expression.dtype, hint)
        self.definitions[var] = expression
        self.body.append(Let(var, expression))
        return var

    def keep(self, value: Any, hint: str = "t") -> Any:
        """Bind each run-time number in a value."""
        if isinstance(value, Number):
            return Number(self.bind(value.expression, hint), value.kind)
        return tuple(self.keep(x, hint) for x in value) if type(value) is tuple else value

    def resolved(self, expression: Expression) -> Expression:
        return self.definitions.get(expression, expression)  # type: ignore[arg-type]

    def fault(self, kind: type[Exception], problem: str) -> int:
        return self.faults.setdefault(
            Fault(kind, f"{problem} ({self.where})"), len(self.faults) + 1
        )

    def check(self, condition: Expression, kind: type[Exception], problem: str) -> None:
        if condition != Const("bool", True):
            self.body.append(Check(condition, self.fault(kind, problem)))

    @contextlib.contextmanager
    def writing(self, body: list[Statement]) -> Iterator[list[Statement]]:
        outer, self.body = self.body, body
        try:
            yield body
        finally:
            self.body = outer


def number_of(named: Var | Array) -> int:
    return int(named.name.rpartition("_")[2])
