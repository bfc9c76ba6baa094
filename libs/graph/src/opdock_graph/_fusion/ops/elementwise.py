"""Elementwise operators: each is a formula."""

import functools
import math
from collections.abc import Callable
from typing import Any

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import BOOL, FLOAT, Expr, Tensor, call, constant
from opdock_graph._fusion.ops.table import LoweringContext, lowers

Formula = Callable[..., Expr]
_LARGEST = {"float32": (2 - 2**-23) * 2**127, "float16": 65504.0, "bfloat16": (2 - 2**-7) * 2**127}


def _named(function: str) -> Formula:
    return lambda *inputs: call(function, *inputs)


def _folded(function: str) -> Formula:
    return lambda *inputs: functools.reduce(_named(function), inputs)


def _by_sign(x: Expr, positive: Expr | float, otherwise: Expr | float) -> Expr:
    return call("where", call(">", x, 0), positive, otherwise)


def _elu(x: Expr, alpha: float) -> Expr:
    return call("where", call("<", x, 0), call("expm1_negative", x) * alpha, x)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return call("at_most", call("at_least", x * alpha + beta, 0), 1)


def _softplus(x: Expr) -> Expr:
    return call("at_least", x, 0) + call("log1p", call("exp", call("neg", call("fabs", x))))


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the tail.
        return x * call("sigmoid", (x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    return x * 0.5 * (call("erf", x * math.sqrt(0.5)) + 1)


_ARITHMETIC: dict[str, Formula] = {
    "Abs": _named("fabs"),
    "Add": _named("+"),
    "Ceil": _named("ceil"),
    "Div": _named("/"),
    "Floor": _named("floor"),
    "Mul": _named("*"),
    "Neg": _named("neg"),
    "Reciprocal": lambda x: call("/", 1, x),
    "Relu": lambda x: call("at_least", x, 0),
    "Round": _named("roundeven"),
    "Sqrt": _named("sqrt"),
    "Sub": _named("-"),
}
_ACTIVATIONS: dict[str, Formula] = {
    "Elu": _elu,
    "EluGradient": lambda y, dy, alpha: _by_sign(y, dy, dy * (y + alpha)),
    "Erf": _named("erf"),
    "Exp": _named("exp"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": lambda x, alpha: call("where", call("<", x, 0), x * alpha, x),
    "Log": _named("log"),
    "Mish": lambda x: x * call("tanh", _softplus(x)),
    "PRelu": lambda x, slope: call("where", call("<", x, 0), x * slope, x),
    "ReluGradient": lambda y, dy: _by_sign(y, dy, 0),
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Sigmoid": _named("sigmoid"),
    "SigmoidGradient": lambda y, dy: dy * y * call("-", 1, y),
    "Softplus": _softplus,
    "Swish": lambda x, alpha: x * call("sigmoid", x * alpha),
    "Tanh": _named("tanh"),
    "TanhGradient": lambda y, dy: dy * call("-", 1, y * y),
}
_TESTS: dict[str, Formula] = {
    "Equal": _named("=="),
    "Greater": _named(">"),
    "GreaterOrEqual": _named(">="),
    "IsNaN": lambda x: call("!=", x, x),
    "Less": _named("<"),
    "LessOrEqual": _named("<="),
}
_LOGIC: dict[str, Formula] = {name: _named(name.lower()) for name in ("And", "Not", "Or", "Xor")}


def _apply(formula: Formula, dtype: Any, ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    bound = functools.partial(formula, **ctx.attributes)
    return ctx.schedule.elementwise(bound, *inputs, dtype=dtype)


def _add_all(table: dict[str, Formula], takes: str, gives: Any) -> None:
    for op, formula in table.items():
        lowers(op, dtypes=[takes], fuses=True)(functools.partial(_apply, formula, gives))


_add_all(_ARITHMETIC | _ACTIVATIONS, "float32", FLOAT)
_add_all(_TESTS, "float32", BOOL)
_add_all(_LOGIC, "bool", BOOL)


_VARIADIC = {"Max": "maximum", "Mean": "+", "Min": "minimum", "Sum": "+"}


def _variadic(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    """Two at a time, so that the schedule can cut a long formula."""
    elementwise, step = ctx.schedule.elementwise, _named(_VARIADIC[ctx.node.op])
    result = functools.reduce(functools.partial(elementwise, step), inputs)
    return elementwise(lambda x: x / len(inputs), result) if ctx.node.op == "Mean" else result


lowers(" ".join(_VARIADIC), fuses=True)(_variadic)


def _known_approximation(call: Call) -> str | None:
    return None if call.attributes["approximate"] in ("none", "tanh") else "knows 'none' and 'tanh'"


lowers("Gelu", check=_known_approximation, fuses=True)(functools.partial(_apply, _gelu, FLOAT))


def _chooses_floats(call: Call) -> str | None:
    return None if call.inputs[1] and call.inputs[1].dtype != BOOL else "chooses among floats"


lowers("Where", dtypes=["bool", "float32"], check=_chooses_floats, fuses=True)(
    functools.partial(_apply, _named("where"), FLOAT)
)


@lowers("Clip", fuses=True)
def _clip(ctx: LoweringContext, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    largest = _LARGEST[x.dtype.name]
    for function, bound, default in (("maximum", low, -largest), ("minimum", high, largest)):
        limit = Tensor(constant(default), ()) if bound is None else ctx.schedule.reshape(bound, ())
        x = ctx.schedule.elementwise(_named(function), x, limit)
    return x


def _one_exponent(call: Call) -> str | None:
    shape = call.inputs[1] and call.inputs[1].shape
    return None if isinstance(shape, tuple) and set(shape) <= {1} else "takes a single exponent"


@lowers("Pow", dtypes=["float32"], check=_one_exponent, fuses=True)
def _pow(ctx: LoweringContext, x: Tensor, exponent: Tensor) -> Tensor:
    def formula(base: Expr, power: Expr) -> Expr:
        for count in (1, 2, 3, 4):
            if power.op == "constant" and power.detail == constant(count).detail:
                return _folded("*")(*[base] * count)
        return call("pow", base, power)

    return ctx.schedule.elementwise(formula, x, exponent)


@lowers("Cast", dtypes=["bool", "float32", "int32", "int64", "uint8"], fuses=True)
def _cast(ctx: LoweringContext, x: Tensor) -> Tensor:
    return x if x.dtype == FLOAT else ctx.schedule.elementwise(_named("to_float"), x)
