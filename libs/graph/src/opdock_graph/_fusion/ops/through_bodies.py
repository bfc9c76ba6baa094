"""Elementwise operators whose formula is their own body, run on expressions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from opdock_core import Call, Schema, Spec, as_dtype
from opdock_core.planning import Interceptor, Placeholder
from opdock_graph._bodies.standard import BODIES
from opdock_graph._fusion.expressions import Expr, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.elementwise import FORMULAS, REALS, apply
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, lowers
from opdock_kernel.scalar_ops import FLOATS, HALVES, INTEGERS


class _Element(Placeholder):
    def __init__(self, expr: Expr) -> None:
        super().__init__(Spec(as_dtype(expr.dtype), ()))
        self.expr = expr


class _OnExpressions(Interceptor):
    """Answers each `Functional` call of a body with that operator's formula."""

    def call(
        self,
        schema: Schema,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        wanted: tuple[bool, ...],
    ) -> Sequence[Any]:
        return [_Element(self.formula(schema.name, *map(self._operand, inputs), **attributes))]

    def _operand(self, x: Any) -> Expr:
        if isinstance(x, _Element):
            return x.expr
        return constant(self.target.place(x, host=True).item(), x.dtype.name)

    def formula(self, op: str, /, *operands: Expr, **attributes: Any) -> Expr:
        if op in FORMULAS:
            return FORMULAS[op](*operands, **attributes)
        result: _Element = self.run(BODIES[op], *map(_Element, operands), **attributes)
        return result.expr


def _through_body(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    formula = _OnExpressions(ctx.schedule.weights.target).formula
    return apply(functools.partial(formula, ctx.node.op), ctx, *inputs)


def _known_mode(call: Call) -> str | None:
    return None if call.attributes["fmod"] in (0, 1) else "knows fmod 0 and 1"


_add = functools.partial(lowers, fuses=True)
_add("IsInf IsNaN", dtypes=FLOATS | HALVES)(_through_body)
_add("Mod", dtypes=INTEGERS, check=_known_mode)(_through_body)
_add("Reciprocal", dtypes=FLOATS | HALVES, cost="cheap")(_through_body)
_add("Sign", dtypes=REALS)(_through_body)
_add("Cosh Sinh", dtypes=SINGLES, needs=["expm1"])(_through_body)
_add("Tan", dtypes=SINGLES, needs=["cos", "sin"])(_through_body)
_GRADIENTS = "EluGradient ReluGradient SigmoidGradient TanhGradient"
_add(_GRADIENTS, dtypes=SINGLES, cost="costly")(_through_body)
