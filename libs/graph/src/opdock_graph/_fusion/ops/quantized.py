"""The operators that convert between real numbers and 8-bit codes."""

import functools
import math
import operator

from opdock_core import Call, dtype_code
from opdock_graph._fusion.expressions import FLOAT, Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.codes import CODES, ZERO, along, centred, encoded
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule


def _quantized(schedule: Schedule, x: Tensor, scale: Tensor, zero: Tensor, dtype: str) -> Tensor:
    return encoded(schedule, schedule.elementwise(operator.truediv, x, scale), zero, dtype)


def _is_unblocked(call: Call) -> str | None:
    codes, reals = (2, 0) if call.op == "QuantizeLinear" else (0, 1)
    if call.attributes["block_size"] or any(x and (x.ndim or 0) > 1 for x in call.inputs[1:]):
        return "takes one scale, or one for each index of an axis"
    names = [x.type_name if x else "uint8" for x in (call.inputs[i] for i in (codes, reals, 1))]
    gives = names[0] if call.op == "QuantizeLinear" else FLOAT
    if names[0] not in CODES or set(names[1:]) != {"float32"}:
        return "converts between float32 and 8-bit integers"
    stated = call.attributes["output_dtype"] not in (0, dtype_code(gives))
    return (
        "takes no other dtype as an attribute"
        if stated or call.attributes.get("precision")
        else None
    )


def _scale_and_zero(ctx: LoweringContext, x: Tensor, *values: Tensor | None) -> list[Tensor]:
    shaped = functools.partial(along, ctx.schedule, x, ctx.attributes["axis"])
    return list(map(shaped, values, ("scale", "zero point")))


@lowers("QuantizeLinear", dtypes=CODES | {FLOAT}, check=_is_unblocked, fuses=True)
def _quantize(ctx: LoweringContext, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    dtype = "uint8" if zero is None else zero.dtype
    scale, zero = _scale_and_zero(ctx, x, scale, zero)
    return _quantized(ctx.schedule, x, scale, zero, dtype)


@lowers("DequantizeLinear", dtypes=CODES | {FLOAT}, check=_is_unblocked, fuses=True)
def _dequantize(ctx: LoweringContext, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    scale, zero = _scale_and_zero(ctx, x, scale, zero)
    return ctx.schedule.elementwise(operator.mul, centred(ctx.schedule, x, zero, FLOAT), scale)


@lowers("DynamicQuantizeLinear")
def _quantize_dynamically(ctx: LoweringContext, x: Tensor) -> list[Tensor]:
    schedule = ctx.schedule
    x = schedule.materialize(x)
    flat = schedule.reshape(x.permuted(schedule.order_of(x)), [math.prod(x.shape)])

    def extreme(op: str, relation: str) -> Tensor:
        found = schedule.reduce(op, flat, 0)
        bounded = schedule.elementwise(lambda x: call("where", call(relation, x, 0), x, 0), found)
        return schedule.materialize(bounded).permuted([])

    def step(low: Expr, high: Expr) -> Expr:
        return call("where", call("==", low, high), 1, (high - low) / 255)

    low = extreme("min", "<")
    scale = schedule.materialize(schedule.elementwise(step, low, extreme("max", ">")))
    negated = schedule.elementwise(lambda x: call("neg", x), low)
    zero = schedule.materialize(_quantized(schedule, negated, scale, ZERO, "uint8"))
    return [_quantized(schedule, x, scale, zero, "uint8"), scale, zero]
