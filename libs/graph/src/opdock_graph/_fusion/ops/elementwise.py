"""Elementwise operators: each is a formula."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opdock_core import Call, as_dtype
from opdock_graph._fusion.expressions import Expr, call, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, lowers
from opdock_graph._shapes.facts import Fact
from opdock_kernel.scalar_ops import (
    BOOLS,
    COSTLY,
    DTYPES,
    HALVES,
    INTEGERS,
    NUMBERS,
    SCALAR_OPS,
)

Formula: TypeAlias = Callable[..., Expr]
REALS = NUMBERS | HALVES
_LARGEST = {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2**127}


def _named(function: str) -> Formula:
    return lambda *inputs: call(function, *inputs)


def _elu(x: Expr, alpha: float) -> Expr:
    return call("where", call("<", x, 0), call("expm1_negative", x) * alpha, x)


def _leaky(x: Expr, alpha: Expr | float) -> Expr:
    return call("where", call("<", x, 0), x * alpha, x)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return call("at_most", call("at_least", x * alpha + beta, 0), 1)


def _softplus(x: Expr) -> Expr:
    return call("at_least", x, 0) + call("log1p", call("exp", call("neg", call("abs", x))))


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the tail.
        return x * call("sigmoid", (x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    return x * 0.5 * (call("erf", x * math.sqrt(0.5)) + 1)


def _bit_shift(x: Expr, count: Expr, direction: str) -> Expr:
    """Shift. A count beyond the width shifts all the bits out, in two steps."""
    op, last = "<<" if direction == "LEFT" else ">>", 8 * as_dtype(x.dtype).itemsize - 1
    beyond = call("or", call("<", count, 0), call(">", count, last))
    return call(op, call(op, x, call("where", beyond, last, count)), beyond.cast(x.dtype))


def _one_of(attribute: str, *known: str) -> Callable[[Call], str | None]:
    reason = f"knows {' and '.join(map(repr, known))}"
    return lambda node: None if node.attributes[attribute] in known else reason


#: By operator: a function of expressions and attributes.
FORMULAS: dict[str, Formula] = {}


def apply(formula: Formula, ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    operands = map(_spelled_out, inputs, ctx.inputs)
    return ctx.schedule.elementwise(functools.partial(formula, **ctx.attributes), *operands)


def _spelled_out(x: Tensor, fact: Fact | None) -> Tensor:
    """Put a single integer into the code, where a division by it becomes a multiplication."""
    if x.dtype in INTEGERS and fact and fact.constant is not None and fact.constant.size == 1:
        return Tensor(constant(fact.constant.item(), x.dtype), x.shape)
    return x


def _add(table: dict[str, Formula], dtypes: frozenset[str], **fields: Any) -> None:
    FORMULAS.update(table)
    for op, formula in table.items():
        lowers(op, dtypes=dtypes, fuses=True, **fields)(functools.partial(apply, formula))


def _terms(**terms: str) -> dict[str, Formula]:
    return {op: _named(term) for op, term in terms.items()}


for _term, _row in SCALAR_OPS.items():
    if _row.onnx:
        _cost = "costly" if _row.cost >= COSTLY else "cheap"
        _add({_row.onnx: _named(_term)}, _row.takes | HALVES, needs=[_term], cost=_cost)
_add(_terms(Add="+", Div="/", Mul="*", Sub="-"), REALS, cost="cheap")
_add({"Relu": lambda x: call("at_least", x, 0)}, REALS, cost="cheap")
_add(_terms(Where="where"), DTYPES, cost="cheap")
_add(_terms(Equal="==", Greater=">", GreaterOrEqual=">=", Less="<", LessOrEqual="<="), DTYPES)
_add(_terms(And="and", Not="not", Or="or", Xor="xor"), BOOLS)
_add(_terms(BitwiseAnd="and", BitwiseNot="not", BitwiseOr="or", BitwiseXor="xor"), INTEGERS)
_add(
    {"BitShift": _bit_shift},
    INTEGERS,
    needs=["<<", ">>"],
    check=_one_of("direction", "LEFT", "RIGHT"),
)
_add({"Gelu": _gelu}, SINGLES, cost="costly", check=_one_of("approximate", "none", "tanh"))
# The bodies of these are ONNX's, and reading them would make a lone call import `onnx`.
_ACTIVATIONS: dict[str, Formula] = {
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": _leaky,
    "Mish": lambda x: x * call("tanh", _softplus(x)),
    "PRelu": _leaky,
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Softplus": _softplus,
    "Swish": lambda x, alpha: x * call("sigmoid", x * alpha),
}
_add(_ACTIVATIONS, SINGLES, cost="costly")

_VARIADIC = {"Max": "maximum", "Mean": "+", "Min": "minimum", "Sum": "+"}


@lowers(" ".join(_VARIADIC), dtypes=REALS, fuses=True, cost="cheap")
def _variadic(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    """Fold the inputs two at a time, so that the schedule can cut a long formula."""
    elementwise, step = ctx.schedule.elementwise, _named(_VARIADIC[ctx.node.op])
    result = functools.reduce(functools.partial(elementwise, step), inputs)
    return elementwise(lambda x: x / len(inputs), result) if ctx.node.op == "Mean" else result


@lowers("Clip", dtypes=REALS, fuses=True, cost="cheap")
def _clip(ctx: LoweringContext, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """Clip. An absent bound is the dtype's largest finite value, which an integer never passes."""
    for function, bound, sign in (("maximum", low, -1), ("minimum", high, 1)):
        if bound is None and ctx.dtype not in INTEGERS:
            largest = _LARGEST.get(ctx.dtype) or float(np.finfo(ctx.dtype).max)
            bound = Tensor(constant(sign * largest, ctx.dtype), ())
        if bound is not None:
            x = ctx.schedule.elementwise(_named(function), x, ctx.schedule.reshape(bound, ()))
    return x


def _one_exponent(call: Call) -> str | None:
    shape = call.inputs[1] and call.inputs[1].shape
    return None if isinstance(shape, tuple) and set(shape) <= {1} else "takes a single exponent"


@lowers("Pow", dtypes=SINGLES, check=_one_exponent, fuses=True)
def _pow(ctx: LoweringContext, x: Tensor, exponent: Tensor) -> Tensor:
    def formula(base: Expr, power: Expr) -> Expr:
        for count in (1, 2, 3, 4):
            if power.op == "constant" and power.detail == constant(count).detail:
                return functools.reduce(_named("*"), [base] * count)
        return call("pow", base, power)

    return ctx.schedule.elementwise(formula, x, exponent)


@lowers("Cast", dtypes=DTYPES, fuses=True)
def _cast(ctx: LoweringContext, x: Tensor) -> Tensor:
    """Convert. A cast to a half rounds, even where its result is never stored."""
    return x if x.dtype == ctx.dtype else ctx.schedule.elementwise(lambda x: x.cast(ctx.dtype), x)
