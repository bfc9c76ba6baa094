"""Exact matmuls of 8-bit codes."""

from typing import Any

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.codes import CODES, along, requantized
from opdock_graph._fusion.ops.integer_operands import corrected, factors, let_go
from opdock_graph._fusion.ops.matmul import matmul
from opdock_graph._fusion.ops.table import LoweringContext, lowers


def _takes_matrices(call: Call) -> str | None:
    ranks = [0 if x is None else x.ndim or 0 for x in call.inputs]
    b = ranks.pop(1 if call.op == "MatMulInteger" else 3)
    fits = min(ranks[0], b) >= 2 and max(ranks[1:]) <= 1
    return None if fits else "takes matrices, and scales and zero points of rank 0 or 1"


def _sums(ctx: LoweringContext, a: Tensor, a_zero: Any, b: Tensor, b_zero: Any) -> Tensor:
    schedule = ctx.schedule
    a_zero = along(schedule, a, -2, a_zero, "zero point")
    b_zero = along(schedule, b, -1, b_zero, "zero point")
    both = factors(ctx, a, a_zero, b, b_zero, len(b.shape) - 2)
    rows = both.a
    if spare := schedule.reasoner.integer(-a.shape[-1] % both.k_pack):
        rows = schedule.padded(rows, [*[(0, 0)] * (len(a.shape) - 1), (0, spare)], 0.0, None)
    return corrected(schedule, matmul(schedule, rows, both.b), both.padding, both.sums, None)


@lowers("MatMulInteger", dtypes=CODES, check=_takes_matrices, needs=[Panels, "pair"])
def _matmul_integer(ctx: LoweringContext, a: Tensor, b: Tensor, a_zero: Any, b_zero: Any) -> Tensor:
    result = _sums(ctx, a, a_zero, b, b_zero)
    let_go(ctx, b, 1, 3)
    return result


@lowers("QLinearMatMul", dtypes=CODES | {FLOAT}, check=_takes_matrices, needs=[Panels, "pair"])
def _qlinear_matmul(ctx: LoweringContext, *inputs: Tensor) -> Tensor:
    schedule, (a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero) = ctx.schedule, inputs
    sums = _sums(ctx, a, a_zero, b, b_zero)
    let_go(ctx, b, 3, 5)
    scales = (
        along(schedule, a, -2, a_scale, "scale"),
        along(schedule, b, -1, b_scale, "scale"),
        along(schedule, b, -1, y_scale, "scale"),
    )
    return requantized(schedule, sums, scales, along(schedule, b, -1, y_zero, "zero point"))
