"""Exact matmuls of 8-bit codes, with two or four of them to a word along the inner axis."""

from typing import Any

import numpy as np

from opdock_core import Call
from opdock_graph._fusion.expressions import Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.matmul import matmul
from opdock_graph._fusion.ops.quantized import CODES, ZERO, along
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed


def _takes_matrices(call: Call) -> str | None:
    a, b, *zeros = (0 if x is None else x.ndim or 0 for x in call.inputs)
    return (
        None
        if min(a, b) >= 2 and max(zeros) <= 1
        else "takes matrices, and zero points of rank 0 or 1"
    )


@lowers("MatMulInteger", dtypes=CODES, check=_takes_matrices, needs=[Panels, "pair"])
def _matmul_integer(ctx: LoweringContext, a: Tensor, b: Tensor, a_zero: Any, b_zero: Any) -> Tensor:
    schedule, weights = ctx.schedule, ctx.schedule.weights
    a_zero = along(schedule, a, -2, a_zero, "zero point")
    b_zero = along(schedule, b, -1, b_zero, "zero point")
    sources = [b] if b_zero is ZERO else [b, b_zero]
    if not all(map(is_fixed, sources)):
        words = _made_at_run_time(schedule, b, b_zero)
        return matmul(schedule, _in_whole_words(schedule, _as_int16(schedule, a, a_zero)), words)
    # Only weights that the node reads as they are can be the same in every program.
    is_own = ctx.owns(1) and (b_zero is ZERO or weights.tensor(ctx.node.inputs[3]) is not None)
    in_bytes = weights.choices.get(ctx.node)
    if in_bytes is None:
        limit = support.byte_pair_limit if (support := schedule.capabilities.matmul) else 0
        in_bytes = _fits_bytes(_centred(*map(weights.array, sources)), limit)
    if in_bytes:
        result = _of_bytes(schedule, a, a_zero, sources)
    else:
        words = _words(schedule, sources, np.int16)
        result = matmul(schedule, _in_whole_words(schedule, _as_int16(schedule, a, a_zero)), words)
    if is_own:
        weights.choices[ctx.node] = in_bytes
        weights.let_go(b)
    return result


def _centred(codes: Any, zeros: Any = 0) -> Any:
    return codes.astype(np.int16) - zeros


def _filled_up(codes: Any, count: int) -> Any:
    """Split the inner axis in two, the second of which is `count` long."""
    *batch, inner, columns = codes.shape
    whole = np.pad(codes, [*[(0, 0)] * len(batch), (0, -inner % count), (0, 0)])
    return whole.reshape(*batch, -(-inner // count), count, columns)


def _fits_bytes(centred: Any, limit: int) -> bool:
    if not limit or not centred.size or centred.min() < -128 or centred.max() > 127:
        return False
    return bool(np.abs(_filled_up(centred, 2).sum(-2, np.int16)).max() <= limit)


def _words(schedule: Schedule, sources: list[Tensor], part: Any) -> Tensor:
    """Return fixed weights, less their zero points, as words that hold several of a `part`."""
    count, (*batch, inner, columns) = 4 // np.dtype(part).itemsize, sources[0].shape

    def compute(*arrays: Any) -> Any:
        parts = _filled_up(_centred(*arrays).astype(part), count)
        return np.ascontiguousarray(parts.swapaxes(-1, -2)).view(np.int32)

    shape = [*batch, (inner + count - 1) // count, columns]
    return schedule.weights.computed(sources, ("words", count), shape, "int32", compute)


def _in_whole_words(schedule: Schedule, a: Tensor) -> Tensor:
    spare = schedule.reasoner.integer(-a.shape[-1] % (4 // np.dtype(a.dtype).itemsize))
    border = [*[(0, 0)] * (len(a.shape) - 1), (0, spare)]
    return schedule.padded(a, border, 0.0, None) if spare else a


def _as_int16(schedule: Schedule, codes: Tensor, zero: Tensor) -> Tensor:
    """Subtract the zero points. Any codes then fit 16 bits."""
    return schedule.elementwise(lambda x, zero: x.cast("int16") - zero.cast("int16"), codes, zero)


def _of_bytes(schedule: Schedule, a: Tensor, zero: Tensor, sources: list[Tensor]) -> Tensor:
    """Multiply bytes. A stays unsigned, so its zero point is taken off in the epilogue."""
    is_signed = a.dtype == "int8"

    def unsigned(x: Expr) -> Expr:
        return (x.cast("int16") + 128).cast("uint8") if is_signed else x

    a = schedule.elementwise(unsigned, a) if is_signed else a
    words = _words(schedule, sources, np.int8)
    result = matmul(schedule, _in_whole_words(schedule, a), words)
    *batch, _, columns = sources[0].shape
    sums = schedule.weights.computed(
        sources, "sums", [*batch, 1, columns], "int32", lambda *x: _centred(*x).sum(-2, np.int32)
    )
    return schedule.elementwise(
        lambda x, zero, sums: x - unsigned(zero).cast("int32") * sums, result, zero, sums
    )


def _made_at_run_time(schedule: Schedule, b: Tensor, zero: Tensor) -> Tensor:
    inner = len(b.shape) - 2
    odd = schedule.reasoner.integer(b.shape[inner] % 2)
    border = [*[(0, 0)] * inner, (0, odd), (0, 0)]
    centred = schedule.padded(_as_int16(schedule, b, zero), border, 0.0, None)
    halves = (centred.sliced(inner, first, (b.shape[inner] + odd) // 2, 2) for first in (0, 1))
    return schedule.elementwise(lambda low, high: call("pair", low, high), *halves)
