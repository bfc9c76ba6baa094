"""How an index moves with a loop's counter."""

from collections.abc import Callable
from typing import Final, TypeAlias

from opdock_kernel.emitting import (
    Apply,
    Assign,
    Body,
    Const,
    Expression,
    For,
    Let,
    Libm,
    Load,
    Var,
    variables_in,
    walk,
)

#: A slope that is the same all along, but is known only at run time.
STEADY: Final = "steady"
#: What a value gains with each step: a constant, `STEADY`, or None if it is not affine.
Slope: TypeAlias = int | str | None
_MAX_SLOPE, _MAX_TERMS = 1 << 12, 64


def integer(value: int) -> Const:
    return Const("int64", value)


def call(op: str, *operands: Expression) -> Apply:
    is_test = op in ("<", "<=", ">", ">=", "==", "!=")
    return Apply("bool" if is_test else operands[-1].dtype, op, operands)


def cast(x: Expression, dtype: str) -> Expression:
    return x if x.dtype == dtype else Apply(dtype, "cast", (x,))


def slope_of(x: Expression, of_variable: Callable[[Var], Slope]) -> Slope:
    if isinstance(x, Var):
        return of_variable(x)
    if not isinstance(x, Apply | Libm):
        return 0
    slopes = [slope_of(operand, of_variable) for operand in x.operands]
    if all(slope == 0 for slope in slopes):
        return 0
    if None in slopes or x.dtype != "int64" or not isinstance(x, Apply):
        return None
    result: Slope = STEADY
    match x.op, slopes, x.operands:
        case "+" | "-", [int(a), int(b)], _:
            result = a + b if x.op == "+" else a - b
        case "neg", [int(a)], _:
            result = -a
        case "*", [int(a), 0], [_, Const(value=int(factor))]:
            result = a * factor
        case "*", [0, int(a)], [Const(value=int(factor)), _]:
            result = a * factor
        case ("+" | "-" | "neg", _, _) | ("*", [0, _] | [_, 0], _):
            pass
        case _:
            return None
    return STEADY if isinstance(result, int) and abs(result) > _MAX_SLOPE else result


def assigned_in(body: Body) -> set[Var]:
    return {x.var for x in walk(body) if isinstance(x, Assign)}


def definitions_in(body: Body) -> dict[Var, Expression]:
    """Return the value of each variable that is never assigned again."""
    changing = assigned_in(body)
    return {x.var: x.value for x in walk(body) if isinstance(x, Let) and x.var not in changing}


def steady_definitions(body: Body) -> dict[Var, Expression]:
    """Return those of the definitions that would give the same again, wherever they are seen."""
    changing, definitions = assigned_in(body), definitions_in(body).items()
    return {var: value for var, value in definitions if changing.isdisjoint(variables_in(value))}


class LoopView:
    """Expressions in a loop's body, in terms of its index and of what it does not change."""

    def __init__(self, loop: For) -> None:
        self.loop, self._definitions = loop, definitions_in(loop.body)
        inner = list(walk(loop.body))
        self._changing = {x.var for x in inner if isinstance(x, Let | Assign | Load)}
        self._changing |= {x.index for x in inner if isinstance(x, For)}

    def at(self, x: Expression, index: Expression) -> Expression | None:
        """Return the value for one value of the index, if it can be computed outside the loop."""
        allowed = _MAX_TERMS

        def expanded(x: Expression) -> Expression | None:
            nonlocal allowed
            allowed -= 1
            if isinstance(x, Var) and x in self._changing:
                return expanded(self._definitions[x]) if x in self._definitions else None
            if not isinstance(x, Apply):
                return index if x == self.loop.index else None if isinstance(x, Libm) else x
            operands = tuple(y for z in x.operands if allowed > 0 and (y := expanded(z)))
            return Apply(x.dtype, x.op, operands) if len(operands) == len(x.operands) else None

        return expanded(x)

    def slope(self, x: Expression) -> Slope:
        index = self.loop.index
        expanded = self.at(x, index)
        return None if expanded is None else slope_of(expanded, lambda var: int(var == index))


def constant_trips(loop: For) -> int | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return max(int(loop.stop.value - loop.start.value), 0)
    return None


def difference(a: Expression, b: Expression, definitions: dict[Var, Expression]) -> int | None:
    """Return `a - b` if it is a constant. The definitions read no variable that changes."""
    terms: dict[Expression | None, int] = {}
    pending = [(a, 1), (b, -1)]
    for _ in range(_MAX_TERMS):
        if not pending:
            total = terms.pop(None, 0)
            return None if any(terms.values()) else total
        x, factor = pending.pop()
        match x:
            case Var() if x in definitions:
                pending.append((definitions[x], factor))
            case Const(value=value):
                terms[None] = terms.get(None, 0) + factor * int(value)
            case Apply(op="+" | "-", operands=[left, right]):
                pending += [(left, factor), (right, factor if x.op == "+" else -factor)]
            case Apply(op="*", operands=[y, Const(value=k)] | [Const(value=k), y]):
                pending.append((y, factor * int(k)))
            case _:
                terms[x] = terms.get(x, 0) + factor
    return None
