"""ONNX Runtime's DynamicQuantizeLSTM, on exact integer matmuls.

All the inputs share one scale, and so do all the rows of H in one step.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_core import Call
from opdock_graph._fusion.control_ir import Repeat
from opdock_graph._fusion.expressions import FLOAT, Expr, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.codes import CODES
from opdock_graph._fusion.ops.integer_operands import factors, let_go
from opdock_graph._fusion.ops.matmul import matmul
from opdock_graph._fusion.ops.recurrent import Layer, by_direction
from opdock_graph._fusion.ops.recurrent_cells import (
    DIRECTIONS,
    TimeStep,
    activations,
    lstm_gates,
    unknown_attribute,
)
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._shapes.rules._checks import require_shape
from opdock_graph._sizes import Dim

_TINY = float(np.finfo(np.float32).tiny)
#: The positions of the weights, their scale and their zero point.
_W, _R = (1, 8, 9), (2, 10, 11)


def _is_plain(node: Call) -> str | None:
    if not node.schema.default:
        return "takes the operator only as opdock declares it"
    if node.inputs[4]:
        return "takes no sequence_lens"
    ranks = [x and x.ndim for x in node.inputs]
    if ranks[:3] != [3, 3, 3] or not set(ranks[8:]) <= {1, 2}:
        return "takes X, W and R of rank 3, and scales and zero points of rank 1 or 2"
    return unknown_attribute(node.op, node.attributes)


class _Product:
    """Quantizes rows of some shape, and multiplies them by each direction's weights."""

    def __init__(
        self, ctx: LoweringContext, inputs: Any, positions: tuple[int, ...], shape: tuple[Dim, ...]
    ) -> None:
        schedule, (b, scale, zero) = ctx.schedule, (inputs[n] for n in positions)
        scale, zero = (
            schedule.materialize(x).permuted([0, None, 1 if len(x.shape) == 2 else None])
            for x in (scale, zero)
        )
        codes, own_zero = (schedule.allocate(each, dtype="uint8") for each in (shape, ()))
        both = factors(ctx, codes, own_zero, b, zero, 1)
        spare = schedule.reasoner.integer(-shape[-1] % both.k_pack)
        words = schedule.allocate([*shape[:-1], shape[-1] + spare], dtype=both.a.dtype)
        schedule.fill(words.sliced(len(shape) - 1, shape[-1], spare), 0)
        self._rows = words.sliced(len(shape) - 1, 0, shape[-1])
        #: The scale of the rows, and their lowest code less their zero point.
        self._scale, self._lowest = schedule.allocate([1]), schedule.allocate([1])
        axes = [0, *[None] * (len(shape) - 2), 1, 2]
        sums = matmul(schedule, words, both.b.permuted(axes))
        if both.sums:
            operands = sums, self._lowest, both.sums.permuted(axes)
            sums = schedule.elementwise(lambda x, low, b: x + low.cast("int32") * b, *operands)
        #: With the directions first. It is lazy, and reads the rows that were quantized last.
        self.result = schedule.elementwise(
            lambda x, own, other: x.cast(FLOAT) * (own * other),
            *(sums, self._scale, scale.permuted(axes)),
        )
        let_go(ctx, b, *positions[::2])

    def quantize(self, schedule: Schedule, x: Tensor) -> None:
        flat = schedule.reshape(x, [math.prod(x.shape)])
        extremes = [schedule.reduce(op, flat, 0) for op in ("min", "max")]
        low, high = map(schedule.materialize, extremes)

        def step(low: Expr, high: Expr) -> Expr:
            return call(
                "at_least", (call("at_least", high, 0) - call("at_most", low, 0)) / 255, _TINY
            )

        def lowest(low: Expr, scale: Expr) -> Expr:
            return call("roundeven", call("at_most", low, 0) / scale)

        def code(x: Expr, scale: Expr, lowest: Expr) -> Expr:
            centred = call("at_most", call("roundeven", x / scale), lowest + 255)
            return centred - lowest if self._rows.dtype == "uint8" else centred

        schedule.store(schedule.elementwise(step, low, high), self._scale)
        schedule.store(schedule.elementwise(lowest, low, self._scale), self._lowest)
        schedule.store(schedule.elementwise(code, x, self._scale, self._lowest), self._rows)


def _check_shapes(ctx: LoweringContext) -> None:
    """Check what the operator's own rule does not."""
    r, given = ctx.schedule.reasoner, ctx.attributes
    facts: Any = ctx.inputs
    (_, batch, features), ways = facts[0].dims, len(DIRECTIONS[given["direction"]])
    hidden = given["hidden_size"] or facts[2].dims[1]
    width, state = 4 * hidden, [ways, batch, hidden]
    shapes = [[ways, features, width], [ways, hidden, width], [ways, 2 * width], [batch]]
    shapes += [state, state, [ways, 3 * hidden], *([ways, width][: len(x.dims)] for x in facts[8:])]
    names = "W R B sequence_lens initial_h initial_c P W_scale W_zero_point R_scale R_zero_point"
    for fact, shape, name in zip(facts[1:], shapes, names.split(), strict=True):
        require_shape(r, fact, shape, name)


@lowers(
    "com.microsoft.DynamicQuantizeLSTM",
    dtypes=CODES | {FLOAT, "int32"},
    check=_is_plain,
    needs=[Panels, Repeat, "pair"],
)
def _dynamic_quantize_lstm(ctx: LoweringContext, *inputs: Any) -> list[Tensor]:
    _check_shapes(ctx)
    schedule, given, (x, _, r, b, _, *initial, p) = ctx.schedule, ctx.attributes, inputs[:8]
    # With no step to take, it ends in zeros.
    has_steps = schedule.reasoner.at_least(x.shape[0], 1)
    layer = Layer(ctx, x, r.shape[1], initial if has_steps else [None, None])
    forward = _Product(ctx, inputs, _W, layer.x.shape)
    forward.quantize(schedule, layer.x)
    projected = layer.projected(forward.result, by_direction(ctx, b, 2) if b else [])
    recurrent = _Product(ctx, inputs, _R, layer.states[0].shape[1:])
    holes = p and by_direction(ctx, p)[0]

    def cell(step: TimeStep, own: Callable[[Tensor], Tensor]) -> None:
        recurrent.quantize(step.schedule, step.states[0])
        lstm_gates(step, own(recurrent.result), holes and own(holes), given["input_forget"])

    # ONNX Runtime clips what enters the gates, but not the cell state.
    clipped, plain = (activations(ctx.node.op, given, clip) for clip in (given["clip"], None))
    functions = [[*gates[:2], squash] for gates, (*_, squash) in zip(clipped, plain, strict=True)]
    return layer.run(cell, functions, projected, None)
