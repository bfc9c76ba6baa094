"""The least and the greatest value of an index over a whole stage, from the arguments alone.

A check that these settle is made once for each launch, as an assumption of the stage's code. Bounds
are float64 expressions, which are exact below 2**53 and cannot wrap around.
"""

import functools
from collections.abc import Sequence

from opdock_cpu._jit.language.affine import call, cast, definitions_in, integer
from opdock_cpu._jit.language.bounds_checks import InBounds, may_stop
from opdock_kernel.classes import frozen
from opdock_kernel.emitting import (
    Apply,
    Array,
    Body,
    Const,
    Expression,
    For,
    If,
    Size,
    Stage,
    Statement,
    Var,
    variables_in,
    walk,
    with_bodies,
)

_EXACT = 2.0**52
#: A wider mask takes a field from a word, and says nothing of the size of a table.
_MAX_MASK = 0xFFF


@frozen(eq=False)
class Interval:
    low: Expression
    high: Expression
    #: The loops' indices that it depends on.
    indices: frozenset[Var] = frozenset()
    #: Those that it was computed from. If one is too large, an int64 may have wrapped.
    parts: "tuple[Interval, ...]" = ()


def real(value: float) -> Const:
    return Const("float64", float(value))


def _compute(op: str, *operands: Expression) -> Expression:
    match op, operands:
        case "+" | "-" | "*", [Const(value=a), Const(value=b)]:
            return real({"+": a + b, "-": a - b, "*": a * b}[op])
        case "minimum" | "maximum", [Const(value=a), Const(value=b)]:
            return real(min(a, b) if op == "minimum" else max(a, b))
    return call(op, *operands)


class Intervals:
    def __init__(self, parameters: Sequence[Array | Var], stage: Stage) -> None:
        self._numbers = {x for x in parameters if isinstance(x, Var)}
        self._definitions = definitions_in(stage.body)
        self._ranges: dict[Var, tuple[Expression, Expression]] = {
            x.index: (x.start, x.stop) for x in walk(stage.body) if isinstance(x, For)
        }
        self._ranges |= {
            i: (integer(0), n) for i, n in zip(stage.indices, stage.extents, strict=True)
        }
        self.of = functools.cache(self._of)
        #: Bools that must all hold, if the checks that `without_settled` drops are to pass.
        self.assumptions: dict[Expression, None] = {}
        self._exact: set[Interval] = set()

    def _of(self, x: Expression) -> Interval | None:
        if x.dtype != "int64" and x not in self._numbers:
            return None
        match x:
            case Const(value=value):
                return Interval(real(value), real(value))
            case Var() if x in self._definitions:
                return self.of(self._definitions[x])
            case Var() if x in self._ranges:
                start, stop = map(self.of, self._ranges[x])
                if start is None or stop is None:
                    return None
                last = _compute("-", stop.high, real(1))
                return Interval(start.low, last, start.indices | stop.indices | {x}, (start, stop))
            case Apply() if not self._is_argument(x):
                return self._of_operator(x)
        if not self._is_argument(x):
            return None
        return Interval(exact := cast(x, "float64"), exact)

    def _is_argument(self, x: Expression) -> bool:
        """Whether it is computed from the arguments alone, as a stage's extents are."""
        if isinstance(x, Apply):
            return all(map(self._is_argument, x.operands))
        return isinstance(x, Const | Size) or x in self._numbers

    def _of_operator(self, x: Apply) -> Interval | None:
        op, operands = x.op, x.operands
        match op, operands:
            case "and", [_, Const(value=mask)] if 0 <= mask <= _MAX_MASK:
                return Interval(real(0), real(mask))
            case "neg", [value]:
                op, operands = "-", (integer(0), value)
            case "where", [Apply(op="<" | ">" as relation, operands=compared), *pair] if [
                *compared
            ] == pair:
                op, operands = "minimum" if relation == "<" else "maximum", compared
        if op not in ("+", "-", "*", ">>", "minimum", "maximum"):
            return None
        a, b = map(self.of, operands)
        # For such as `i - j` with j below i, the bounds would be too wide to be of use.
        if a is None or b is None or (a.indices & b.indices and op in ("-", "*")):
            return None
        ends: list[Expression]
        if op == ">>":
            if not isinstance(count := operands[1], Const) or not 0 <= count.value < 64:
                return None
            ends = [
                call("floor", call("*", end, real(2.0**-count.value))) for end in (a.low, a.high)
            ]
        elif op == "*":
            corners = [_compute(op, p, q) for p in (a.low, a.high) for q in (b.low, b.high)]
            corners = list(dict.fromkeys(corners))
            ends = [
                functools.reduce(functools.partial(_compute, name), corners)
                for name in ("minimum", "maximum")
            ]
        else:
            others = (b.high, b.low) if op == "-" else (b.low, b.high)
            ends = [_compute(op, *pair) for pair in zip((a.low, a.high), others, strict=True)]
        return Interval(ends[0], ends[1], a.indices | b.indices, (a, b))

    def most_trips(self, loop: For) -> Expression | None:
        start, stop = self.of(loop.start), self.of(loop.stop)
        if start is None or stop is None:
            return None
        return _compute("maximum", _compute("-", stop.high, start.low), real(0))

    def without_settled(self, body: Body, guarded: frozenset[Var] = frozenset()) -> Body:
        """Drop the checks that become assumptions. An `if` has tested the `guarded` indices."""
        result: list[Statement] = []
        for x in body:
            if isinstance(x, InBounds) and self._assume(x, guarded):
                continue
            tested = guarded | self._tested(x) if isinstance(x, If) else guarded
            result.append(with_bodies(x, functools.partial(self.without_settled, guarded=tested)))
            if may_stop(x):
                guarded = guarded.union(*(self._tested(y) for y in walk([x]) if isinstance(y, If)))
        return result

    def _tested(self, statement: If) -> set[Var]:
        found, pending = set(), [*variables_in(statement.condition)]
        while pending:
            if (var := pending.pop()) not in found:
                found.add(var)
                pending += variables_in(self._definitions.get(var, var))
        return found

    def _assume(self, check: InBounds, guarded: frozenset[Var]) -> bool:
        interval, size = self.of(check.index), self.of(check.size)
        if interval is None or size is None:
            return False
        # An author who tests an index expects it to be out of range at times.
        is_whole_axis = (
            isinstance(check.index, Var)
            and len(interval.indices) == 1
            and check.index in self._ranges
        )
        if interval.indices & guarded and not (is_whole_axis and interval.low == real(0)):
            return False
        match interval.low, interval.high, size.low:
            case Const(value=low), _, _ if low < 0:
                return False
            case _, Const(value=high), Const(value=most) if high >= most:
                return False
        self.assumptions |= dict.fromkeys(
            [call(">=", interval.low, real(0)), call("<", interval.high, size.low)]
        )
        pending = [interval]
        while pending:
            if (part := pending.pop()) not in self._exact:
                self._exact.add(part)
                pending += part.parts
                for end in (part.low, part.high):
                    self.assumptions[call("<", call("abs", end), real(_EXACT))] = None
        return True
