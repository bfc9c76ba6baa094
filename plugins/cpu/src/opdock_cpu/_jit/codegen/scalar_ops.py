"""The emitter of each scalar operator. It takes the operands' dtype, and then the operands."""

import operator
from collections.abc import Callable
from typing import TypeAlias

from opdock_cpu._jit.codegen import vector_math
from opdock_cpu._jit.codegen.dtypes import is_signed
from opdock_cpu._jit.codegen.ir import Value, byte_size

Emitter: TypeAlias = Callable[..., Value]


def _any_dtype(function: Callable[..., Value]) -> Emitter:
    return lambda dtype, *operands: function(*operands)


def _intrinsic(name: str) -> Emitter:
    return lambda dtype, x, *others: x.intrinsic(name, *others)


def _comparison(relation: str) -> Emitter:
    return lambda dtype, a, b: a.compare(relation, b, is_signed(dtype))


def _extreme(relation: str) -> Emitter:
    def choose(dtype: str, a: Value, b: Value) -> Value:
        chosen = a.compare(relation, b, is_signed(dtype)).choose(b, a)
        return b.compare("!=", b).choose(b, chosen) if b.is_float else chosen

    return choose


def _divide(dtype: str, a: Value, b: Value) -> Value:
    """Divide. The processor would trap on 0, and on the least integer over -1."""
    if a.is_float:
        return a / b
    by_zero = b.compare("==", 0)
    if not is_signed(dtype):
        return by_zero.choose(0, a / by_zero.choose(1, b))
    negates = b.compare("==", -1)
    quotient = a.binary("sdiv", (by_zero | negates).choose(1, b))
    return by_zero.choose(0, negates.choose(-a, quotient))


def _magnitude(dtype: str, x: Value) -> Value:
    return x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x) if is_signed(dtype) else x


def _saturate(x: Value) -> Value:
    """Round by adding 2**23, which leaves the integer in the lowest bits."""
    # A bound of 0 would round alike, but LLVM makes two instructions of it.
    bounded = (x > 0.25).choose(x, 0.25).at_most(255)
    return (bounded + 2.0**23).cast("bitcast", "i32").cast("trunc", "i8")


def _shift(if_signed: str, if_unsigned: str) -> Emitter:
    return lambda dtype, x, count: x.binary(
        if_signed if is_signed(dtype) else if_unsigned, count & (8 * byte_size(x.element) - 1)
    )


_SAME_FOR_ALL: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "neg": operator.neg,
    "fma": Value.fma,
    "and": operator.and_,
    "or": operator.or_,
    "xor": lambda a, b: a.binary("xor", b),
    "not": operator.invert,
    "saturate": _saturate,
    "where": Value.choose,
}
EMITTERS: dict[str, Emitter] = {
    "/": _divide,
    "abs": _magnitude,
    "maximum": _extreme("<"),
    "minimum": _extreme(">"),
    "<<": _shift("shl", "shl"),
    ">>": _shift("ashr", "lshr"),
    **{relation: _comparison(relation) for relation in ("<", "<=", ">", ">=", "==", "!=")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "roundeven", "pow")},
    **{op: _any_dtype(f) for op, f in (_SAME_FOR_ALL | vector_math.FUNCTIONS).items()},
}
