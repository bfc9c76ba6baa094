"""Python's operators on numbers. NumPy itself is asked what kind each result has."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.conversions import cast, converted, expression_of, widened
from opdock_kernel._frontend.source import Unsupported
from opdock_kernel._frontend.values import (
    WEAK,
    Number,
    apply,
    constant,
    described,
    dtype_of,
    is_float,
    is_integer,
    kind_of,
    limits,
)
from opdock_kernel._ir import Assign, Block, Body, Const, Expression, Forever, If, Leave, Let, Libm
from opdock_kernel.scalar_ops import FLOATS

_MAX_FOLDED_BITS = 4096


def libm(name: str, *operands: Expression) -> Expression:
    """Call C's function on doubles, and round the result to the first operand's dtype."""
    return cast(Libm(name, tuple(cast(x, "float64") for x in operands)), operands[0].dtype)


def _scalar(op: str, on_bools: str | None = None) -> Callable[..., Expression]:
    return lambda builder, a, b: apply(on_bools or op if a.dtype == "bool" else op, a, b)


def _divmod(builder: Builder, a: Expression, b: Expression) -> tuple[Expression, Expression]:
    """Divide, rounding down. For integers, a divisor of 0 gives 0 and 0."""
    a, b = builder.bind(a), builder.bind(b)
    if a.dtype in FLOATS:
        return _float_divmod(builder, a, b)
    if isinstance(b, Const) and b.value > 0 and int(b.value).bit_count() == 1:
        return apply(">>", a, int(b.value).bit_length() - 1), apply("and", a, b.value - 1)
    quotient = builder.bind(apply("/", a, b))
    rest = builder.bind(
        apply("where", apply("==", b, 0), b, apply("-", a, apply("*", quotient, b)))
    )
    if a.dtype.startswith("u"):
        return quotient, rest
    wrong = builder.bind(apply("and", apply("!=", rest, 0), apply("<", apply("xor", rest, b), 0)))
    lowered = apply("-", quotient, cast(wrong, a.dtype))
    return lowered, apply("where", wrong, apply("+", rest, b), rest)


def _float_divmod(builder: Builder, a: Expression, b: Expression) -> tuple[Expression, Expression]:
    bind, zero = builder.bind, constant(a.dtype, 0)
    rest = bind(libm("fmod", a, b))
    wrong = bind(
        apply("and", apply("!=", rest, 0), apply("xor", *(apply("<", x, 0) for x in (rest, b))))
    )
    exact = bind(apply("-", apply("/", apply("-", a, rest), b), cast(wrong, a.dtype)))
    floor, plain = bind(apply("floor", exact)), bind(apply("/", a, b))
    whole = apply("+", floor, cast(apply(">", apply("-", exact, floor), 0.5), a.dtype))
    quotient = apply("where", apply("==", exact, 0), libm("copysign", zero, plain), whole)
    moved = apply("where", wrong, apply("+", rest, b), rest)
    remainder = apply("where", apply("==", rest, 0), libm("copysign", zero, b), moved)
    return apply("where", apply("==", b, 0), plain, quotient), remainder


def _shift(op: str) -> Callable[..., Expression]:
    def shift(builder: Builder, x: Expression, count: Expression) -> Expression:
        """A count of the width or more shifts every bit out."""
        x, count, bits = builder.bind(x), builder.bind(count), 8 * np.dtype(x.dtype).itemsize
        is_signed = not x.dtype.startswith("u")
        beyond = apply(">>", x, bits - 1) if op == ">>" and is_signed else constant(x.dtype, 0)
        fits = apply("<", cast(count, f"uint{bits}"), bits)
        return apply("where", fits, apply(op, x, count), beyond)

    return shift


def power(builder: Builder, base: Expression, exponent: Expression) -> Expression:
    if base.dtype in FLOATS:
        if exponent == constant(base.dtype, 2):
            return apply("*", square := builder.bind(base), square)
        if (
            exponent in (constant(base.dtype, 3), constant(base.dtype, 4))
            and base.dtype == "float32"
        ):
            # Doubles hold these products well enough to round as `pow` does.
            wide = builder.bind(cast(base, "float64"))
            count = int(exponent.value) if isinstance(exponent, Const) else 0
            return cast(functools.reduce(functools.partial(apply, "*"), [wide] * count), "float32")
        return libm("pow", base, exponent)
    exponent = builder.bind(exponent)
    problem = "an integer cannot be raised to a negative power. Make it a float"
    builder.check(apply(">=", exponent, 0), ValueError, problem)
    if isinstance(exponent, Const):
        product: Expression = constant(base.dtype, 1)
        base = builder.bind(base)
        for bit in f"{max(int(exponent.value), 0):b}":
            product = apply("*", product, product)
            product = builder.bind(apply("*", product, base) if bit == "1" else product)
        return product
    result, square, left = (builder.variable(base.dtype) for _ in range(3))
    done = builder.name("done")
    step: Body = [
        If(apply("<=", left, 0), [Leave(done)]),
        If(apply("!=", apply("and", left, 1), 0), [Assign(result, apply("*", result, square))]),
        Assign(square, apply("*", square, square)),
        Assign(left, apply(">>", left, 1)),
    ]
    builder.body += [Let(result, constant(base.dtype, 1)), Let(square, base), Let(left, exponent)]
    builder.body.append(Block(done, [Forever(step)]))
    return result


#: By operator: what it is in Python, and how it is computed on operands of the result's dtype.
BINARY: dict[type, tuple[Callable[[Any, Any], Any], Callable[..., Expression]]] = {
    ast.Add: (operator.add, _scalar("+", "or")),
    ast.Sub: (operator.sub, _scalar("-")),
    ast.Mult: (operator.mul, _scalar("*", "and")),
    ast.Div: (operator.truediv, _scalar("/")),
    ast.FloorDiv: (operator.floordiv, lambda builder, a, b: _divmod(builder, a, b)[0]),
    ast.Mod: (operator.mod, lambda builder, a, b: _divmod(builder, a, b)[1]),
    ast.Pow: (operator.pow, power),
    ast.BitAnd: (operator.and_, _scalar("and")),
    ast.BitOr: (operator.or_, _scalar("or")),
    ast.BitXor: (operator.xor, _scalar("xor")),
    ast.LShift: (operator.lshift, _shift("<<")),
    ast.RShift: (operator.rshift, _shift(">>")),
}
RELATIONS: dict[type, tuple[Callable[[Any, Any], Any], str]] = {
    ast.Lt: (operator.lt, "<"),
    ast.LtE: (operator.le, "<="),
    ast.Gt: (operator.gt, ">"),
    ast.GtE: (operator.ge, ">="),
    ast.Eq: (operator.eq, "=="),
    ast.NotEq: (operator.ne, "!="),
}
UNARY: dict[type, tuple[Callable[[Any], Any], str | None]] = {
    ast.USub: (operator.neg, "neg"),
    ast.UAdd: (operator.pos, None),
    ast.Invert: (lambda x: ~(int(x) if type(x) is bool else x), "not"),
}


def result_kind(function: Callable[..., Any], *operands: Any) -> type:
    kinds: list[Any] = [kind_of(x) for x in operands]
    try:
        return _result_kind(function, *kinds)
    except TypeError:
        raise Unsupported(
            f"This is not defined for {' and '.join(map(described, operands))}. "
            "Convert with int() or float()."
        ) from None


@functools.cache
def _result_kind(function: Callable[..., Any], *kinds: Any) -> type:
    with np.errstate(all="ignore"):
        return kind_of(function(*[kind(1) for kind in kinds]))


def folded(function: Callable[..., Any], *operands: Any) -> Any:
    """Return the result for constants. None means that it, or its error, waits for run time."""
    if any(isinstance(x, Number) for x in operands):
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*operands)
    except (ArithmeticError, ValueError):
        return None
    return None if isinstance(result, complex) else result


def binary(builder: Builder, op: type, left: Any, right: Any) -> Any:
    if op not in BINARY:
        raise Unsupported("The operator @ is not in the language. Write the loops.")
    function, compute = BINARY[op]
    kind = result_kind(function, left, right)
    is_known = not isinstance(right, Number)
    is_huge = op in (ast.Pow, ast.LShift) and kind is int and is_known and right > _MAX_FOLDED_BITS
    if not is_huge and (known := folded(function, left, right)) is not None:
        return known
    if op is ast.Pow and kind is int and is_known and right < 0:
        kind = float
    a, b = (widened(converted(builder, x, kind)) for x in (left, right))
    if kind in WEAK and op in (ast.Div, ast.FloorDiv, ast.Mod):
        builder.check(apply("!=", b := builder.bind(b), 0), ZeroDivisionError, "division by zero")
    if kind in WEAK and op in (ast.LShift, ast.RShift):
        builder.check(apply(">=", b := builder.bind(b), 0), ValueError, "negative shift count")
    return Number(cast(compute(builder, a, b), dtype_of(kind)), kind)


def unary(builder: Builder, op: type, value: Any) -> Any:
    function, name = UNARY[op]
    kind = result_kind(function, value)
    if (known := folded(function, value)) is not None:
        return known
    x = widened(converted(builder, value, kind))
    return Number(cast(apply(name, x) if name else x, dtype_of(kind)), kind)


def compare(builder: Builder, op: type, left: Any, right: Any) -> Any:
    function, relation = RELATIONS[op]
    kinds = kind_of(left), kind_of(right)
    if (known := folded(function, left, right)) is not None:
        return known
    result = bool if all(kind in WEAK for kind in kinds) else np.bool_
    if any(map(is_float, kinds)):
        common = result_kind(operator.add, left, right)
        a, b = (widened(converted(builder, x, common)) for x in (left, right))
        return Number(apply(relation, a, b), result)
    return Number(_compare_integers(builder, op, left, right), result)


def _compare_integers(builder: Builder, op: type, left: Any, right: Any) -> Expression:
    """Integers compare by value, whatever their dtypes."""
    function, relation = RELATIONS[op]
    dtypes = [dtype_of(kind_of(x)) for x in (left, right) if isinstance(x, Number)]
    dtypes = ["uint8" if dtype == "bool" else dtype for dtype in dtypes]
    if len(dtypes) == 1:
        least, most = limits(dtypes[0])
        values = [least if isinstance(x, Number) else int(x) for x in (left, right)]
        if not all(least <= x <= most for x in values):
            return Const("bool", function(*values))
        sides = [x if isinstance(x, Number) else int(x) for x in (left, right)]
        kind = np.dtype(dtypes[0]).type
        return apply(
            relation,
            *(
                cast(x.expression, dtypes[0])
                if isinstance(x, Number)
                else converted(builder, x, kind)
                for x in sides
            ),
        )
    a, b = expression_of(left), expression_of(right)
    if is_integer(common := np.result_type(*dtypes).type):
        return apply(relation, cast(a, dtype_of(common)), cast(b, dtype_of(common)))
    a, b = builder.bind(a), builder.bind(b)
    signed, if_negative = (b, function(0, -1)) if a.dtype == "uint64" else (a, function(-1, 0))
    unsigned = apply(relation, cast(a, "uint64"), cast(b, "uint64"))
    return apply("where", apply("<", signed, 0), Const("bool", if_negative), unsigned)
