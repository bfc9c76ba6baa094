"""Exact matmuls of 8-bit codes."""

import functools
import operator
from typing import Any

from opdock_core import Call
from opdock_graph._fusion import library_calls
from opdock_graph._fusion.expressions import FLOAT
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.codes import CODES, ZERO, along, requantized
from opdock_graph._fusion.ops.integer_operands import corrected, factors, let_go
from opdock_graph._fusion.ops.matmul import matmul
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed

#: float32 holds any sum of this many products of centred codes exactly.
_EXACT_DEPTH = 256


def _takes_matrices(call: Call) -> str | None:
    ranks = [0 if x is None else x.ndim or 0 for x in call.inputs]
    b = ranks.pop(1 if call.op == "MatMulInteger" else 3)
    fits = min(ranks[0], b) >= 2 and max(ranks[1:]) <= 1
    return None if fits else "takes matrices, and scales and zero points of rank 0 or 1"


def _centred(schedule: Schedule, x: Tensor, zero: Tensor) -> Tensor:
    """Return codes less their zero point, as float32. A weight is converted once."""
    parts = [x] if zero is ZERO else [x, zero]
    if all(map(is_fixed, parts)):
        return schedule.weights.computed(
            parts, "centred", x.shape, FLOAT, lambda x, zero=0: x.astype(FLOAT) - zero
        )
    real = [part.cast(FLOAT) for part in parts]
    return schedule.materialize(
        functools.reduce(functools.partial(schedule.elementwise, operator.sub), real)
    )


def _sums_of_floats(schedule: Schedule, a: Tensor, b: Tensor) -> Tensor:
    depth, parts = schedule.reasoner.integer(a.shape[-1]), []
    for start in range(0, max(depth, 1), _EXACT_DEPTH):
        count = min(_EXACT_DEPTH, depth - start)
        runs = a.sliced(len(a.shape) - 1, start, count), b.sliced(len(b.shape) - 2, start, count)
        parts.append(library_calls.matmul(schedule, *runs, FLOAT).cast("int32"))
    return functools.reduce(functools.partial(schedule.elementwise, operator.add), parts)


def _sums(ctx: LoweringContext, a: Tensor, a_zero: Any, b: Tensor, b_zero: Any) -> Tensor:
    schedule = ctx.schedule
    a_zero = along(schedule, a, -2, a_zero, "zero point")
    b_zero = along(schedule, b, -1, b_zero, "zero point")
    if schedule.capabilities.library_dtypes:
        return _sums_of_floats(
            schedule, _centred(schedule, a, a_zero), _centred(schedule, b, b_zero)
        )
    both = factors(ctx, a, a_zero, b, b_zero, len(b.shape) - 2)
    rows = both.a
    if spare := schedule.reasoner.integer(-a.shape[-1] % both.k_pack):
        rows = schedule.padded(rows, [*[(0, 0)] * (len(a.shape) - 1), (0, spare)], 0.0, None)
    return corrected(schedule, matmul(schedule, rows, both.b), both.padding, both.sums, None)


@lowers(
    "MatMulInteger",
    dtypes=CODES,
    library_dtypes=CODES,
    check=_takes_matrices,
    needs=[Panels, "pair"],
)
def _matmul_integer(ctx: LoweringContext, a: Tensor, b: Tensor, a_zero: Any, b_zero: Any) -> Tensor:
    result = _sums(ctx, a, a_zero, b, b_zero)
    let_go(ctx, b, 1, 3)
    return result


@lowers(
    "QLinearMatMul",
    dtypes=CODES | {FLOAT},
    library_dtypes=CODES | {FLOAT},
    check=_takes_matrices,
    needs=[Panels, "pair"],
)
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
