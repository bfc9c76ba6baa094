"""RNN, GRU and LSTM: one matmul for the inputs of all steps, and then a `Repeat` over time."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from opdock_graph._fusion.blocks import repeat
from opdock_graph._fusion.control_ir import Repeat
from opdock_graph._fusion.expressions import FLOAT, Expr, call
from opdock_graph._fusion.folding import folded
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.matmul import matmul
from opdock_graph._fusion.ops.recurrent_cells import (
    DIRECTIONS,
    Activation,
    TimeStep,
    activations,
    lstm_gates,
    unknown_attribute,
)
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._sizes import Dim

#: Updates the states. It also gets a function that picks its direction of a tensor.
Cell: TypeAlias = Callable[[TimeStep, Callable[[Tensor], Tensor]], None]
#: A matmul that is known to have no more rows than this has a faster kernel.
_MAX_FEW_ROWS = 3
_layer = functools.partial(
    lowers,
    dtypes=frozenset([FLOAT, "int32"]),
    check=lambda node: unknown_attribute(node.op, node.attributes),
    needs=[Panels, Repeat, "gather", "index"],
)


class Layer:
    """A recurrent layer's sizes and states. Its tensors have the axes of layout 0."""

    def __init__(
        self, ctx: LoweringContext, x: Tensor, hidden: Dim, initial: Sequence[Tensor | None]
    ) -> None:
        self._ctx, schedule = ctx, ctx.schedule
        self._is_batch_first = bool(ctx.attributes.get("layout"))
        self._backwards = DIRECTIONS[ctx.attributes["direction"]]
        x = x.permuted([1, 0, 2]) if self._is_batch_first else x
        self.length, batch, ways = *x.shape[:2], len(self._backwards)
        few = (n for n in range(1, _MAX_FEW_ROWS + 1) if schedule.reasoner.equal(batch, n))
        self._rows = next(few, batch)
        #: [length, batch, features]
        self.x = schedule.materialize(x, [0, 1, 2]).sliced(1, 0, self._rows)
        shape = [batch, ways, hidden] if self._is_batch_first else [ways, batch, hidden]
        self._finals = [ctx.place(1 + i) or schedule.allocate(shape) for i in range(len(initial))]
        for final, given in zip(self._finals, initial, strict=True):
            if given is None:
                schedule.fill(final, 0.0)
            else:
                schedule.store(given, final)
        axes = [1, 0, 2] if self._is_batch_first else [0, 1, 2]
        #: [direction, batch, hidden]
        self.states = [final.permuted(axes).sliced(1, 0, self._rows) for final in self._finals]
        # The directions lie side by side, as the next layer wants them.
        if self._is_batch_first:
            self._y = ctx.place(0) or schedule.allocate([batch, self.length, ways, hidden])
        else:
            self._y = ctx.place(0) or schedule.allocate([self.length, *shape], [0, 2, 1, 3])

    def projected(self, product: Tensor, biases: Sequence[Tensor]) -> Tensor:
        """Store a product of shape [direction, length, batch, columns], plus some biases."""
        schedule = self._ctx.schedule
        if biases:
            total = schedule.elementwise(lambda *x: sum(x[1:], x[0]), *biases)
            total = folded(schedule.weights, total).permuted([0, None, 1, 2])
            product = schedule.elementwise(Expr.__add__, product, total)
        return schedule.materialize(product)

    def run(
        self,
        cell: Cell,
        functions: Sequence[Sequence[Activation]],
        projected: Tensor,
        lengths: Tensor | None,
    ) -> list[Tensor]:
        """Run each direction in turn, so that its weights stay cached. Return the outputs."""
        ctx, schedule = self._ctx, self._ctx.schedule
        if lengths:
            lengths = schedule.materialize(lengths)
            schedule.lookups.append(
                (Lookup(self.length + 1, 0, ctx.node.label, ctx.node.op), lengths)
            )
            lengths = lengths.sliced(0, 0, self._rows).permuted([0, None])
        y = self._y.permuted([2, 1, 0, 3] if self._is_batch_first else [1, 0, 2, 3])
        for way, backwards in enumerate(self._backwards):
            own = functools.partial(_entry, way)
            with repeat(schedule, self.length) as (inner, iteration):
                time, running = self.length - 1 - iteration if backwards else iteration, None
                if lengths:
                    now = Tensor.counting((), time, ())
                    running = inner.elementwise(_is_before, now, lengths)
                    running = inner.materialize(running)
                states = list(map(own, self.states))
                sums = _entry(time, own(projected))
                cell(TimeStep(inner, functions[way], sums, states, running), own)
                h = inner.elementwise(_or_zero, running, states[0]) if running else states[0]
                inner.store(h, _entry(time, own(y)).sliced(0, 0, self._rows))
        return [self._y, *self._finals]


def _entry(index: Dim, x: Tensor) -> Tensor:
    return x.sliced(0, index, 1).permuted(range(1, len(x.shape)))


def _is_before(time: Expr, length: Expr) -> Expr:
    return call("<", time, length.cast("int64"))


def _or_zero(running: Expr, h: Expr) -> Expr:
    return call("where", running, h, 0)


def by_direction(ctx: LoweringContext, x: Tensor, parts: int = 1) -> list[Tensor]:
    """Split [direction, columns] into equal parts, each with an axis for the batch."""
    x, width = ctx.schedule.materialize(x).permuted([0, None, 1]), x.shape[1] // parts
    return [x.sliced(2, index * width, width) for index in range(parts)]


def _start(
    ctx: LoweringContext,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Sequence[Tensor],
    *initial: Tensor | None,
) -> tuple[Layer, Tensor]:
    """Return a layer of floats, and its inputs times their weights."""
    layer = Layer(ctx, x, r.shape[2], initial)
    return layer, layer.projected(
        matmul(ctx.schedule, layer.x, w.permuted([0, None, 2, 1])), biases
    )


def _run(
    ctx: LoweringContext, layer: Layer, cell: Cell, projected: Tensor, lengths: Tensor | None
) -> list[Tensor]:
    functions = activations(ctx.node.op, ctx.attributes, ctx.attributes["clip"])
    return layer.run(cell, functions, projected, lengths)


@_layer("RNN")
def _rnn(
    ctx: LoweringContext, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None
) -> list[Tensor]:
    b, lengths, h = rest
    layer, projected = _start(ctx, x, w, r, by_direction(ctx, b, 2) if b else [], h)
    # A matmul is lazy, so each step computes it anew, of the H that is there by then.
    recurrent = matmul(ctx.schedule, layer.states[0], r.permuted([0, 2, 1]))

    def cell(step: TimeStep, own: Callable[[Tensor], Tensor]) -> None:
        sums = step.schedule.elementwise(Expr.__add__, own(recurrent), step.projected)
        step.update(step.states[0], step.activations[0], step.schedule.materialize(sums))

    return _run(ctx, layer, cell, projected, lengths)


@_layer("LSTM")
def _lstm(
    ctx: LoweringContext, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None
) -> list[Tensor]:
    b, lengths, h, c, p = rest
    layer, projected = _start(ctx, x, w, r, by_direction(ctx, b, 2) if b else [], h, c)
    recurrent = matmul(ctx.schedule, layer.states[0], r.permuted([0, 2, 1]))
    holes = p and by_direction(ctx, p)[0]

    def cell(step: TimeStep, own: Callable[[Tensor], Tensor]) -> None:
        lstm_gates(step, own(recurrent), holes and own(holes), ctx.attributes["input_forget"])

    return _run(ctx, layer, cell, projected, lengths)


def _mixed(update: Expr, candidate: Expr, h: Expr) -> Expr:
    return call("-", 1, update) * candidate + update * h


@_layer("GRU")
def _gru(
    ctx: LoweringContext, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None
) -> list[Tensor]:
    b, lengths, h = rest
    biases, weights = by_direction(ctx, b, 2) if b else [], r.permuted([0, 2, 1])
    if ctx.attributes["linear_before_reset"]:
        layer, projected = _start(ctx, x, w, r, biases[:1], h)
        cell = _gru_resetting_product(ctx, layer.states[0], weights, biases[1:])
    else:
        layer, projected = _start(ctx, x, w, r, biases, h)
        cell = _gru_resetting_state(ctx, layer.states[0], ctx.schedule.materialize(weights))
    return _run(ctx, layer, cell, projected, lengths)


def _gru_resetting_product(
    ctx: LoweringContext, states: Tensor, weights: Tensor, biases: Sequence[Tensor]
) -> Cell:
    recurrent = matmul(ctx.schedule, states, weights)
    for bias in biases:
        recurrent = ctx.schedule.elementwise(Expr.__add__, recurrent, bias)

    def cell(step: TimeStep, own: Callable[[Tensor], Tensor]) -> None:
        (f, g), (h,) = step.activations, step.states

        def new_h(xz: Expr, xr: Expr, xn: Expr, hz: Expr, hr: Expr, hn: Expr, h: Expr) -> Expr:
            return _mixed(f(xz + hz), g(xn + f(xr + hr) * hn), h)

        sums = step.schedule.materialize(own(recurrent))
        step.update(h, new_h, *step.gates(step.projected, 3), *step.gates(sums, 3), h)

    return cell


def _gru_resetting_state(ctx: LoweringContext, states: Tensor, weights: Tensor) -> Cell:
    hidden, reset = states.shape[2], ctx.schedule.allocate(states.shape)
    gated = matmul(ctx.schedule, states, weights.sliced(2, 0, 2 * hidden))
    memory = matmul(ctx.schedule, reset, weights.sliced(2, 2 * hidden, hidden))

    def cell(step: TimeStep, own: Callable[[Tensor], Tensor]) -> None:
        schedule, (f, g), (h,) = step.schedule, step.activations, step.states
        both = step.projected.sliced(1, 0, 2 * hidden)
        gates = schedule.materialize(schedule.elementwise(lambda a, b: f(a + b), own(gated), both))
        update, share = step.gates(gates, 2)
        schedule.store(schedule.elementwise(Expr.__mul__, share, h), own(reset))
        operands = own(memory), step.gates(step.projected, 3)[2], update, h
        step.update(h, lambda m, x, z, h: _mixed(z, g(x + m), h), *operands)

    return cell
