"""Decide what is stored, and where, and in which order."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.expressions import FLOAT, Buffer, Expr, View, constant
from opdock_graph._fusion.guards import Specialisation
from opdock_graph._fusion.lazy_tensor import Tensor, channels_last, dense_strides
from opdock_graph._fusion.loop_ir import Lookup
from opdock_graph._fusion.repeated_heads import has_repeats
from opdock_graph._fusion.weights import Weights
from opdock_graph._sizes import Dim, never_negative
from opdock_kernel.scalar_ops import SCALAR_OPS

#: A longer formula is cut in two, to bound the time of compiling it.
_MAX_TERMS = 96
_LONG_ROW = 256
_MIN_COLUMNS = 8
#: A mask of up to this many terms is computed again wherever it is read.
_MAX_MASK_TERMS = 24


class Schedule:
    """The stores of a region, in order. An expression is computed only when it must be stored."""

    def __init__(
        self,
        sizes: Specialisation,
        weights: Weights,
        capabilities: Capabilities,
    ) -> None:
        self.sizes = sizes
        self.reasoner = sizes.reasoner
        self.estimate = sizes.estimate
        self.weights = weights
        self.capabilities = capabilities
        #: What is to be computed, in order, and where it goes.
        self.stores: list[tuple[Tensor, View]] = []
        #: Each Gather, with its indices.
        self.lookups: list[tuple[Lookup, Tensor]] = []
        #: The row-major copies of views that repeat their elements, and those views.
        self.repeats: dict[Buffer, Tensor] = {}
        self._stored: dict[Tensor, Tensor] = {}
        #: For a tensor that lies inside zeros: the whole, and the amounts on each side.
        self._borders: dict[Tensor, tuple[Tensor, Sequence[tuple[int, int]]]] = {}

    def allocate(
        self, shape: Sequence[Dim], order: Sequence[int] | None = None, dtype: str = FLOAT
    ) -> Tensor:
        """Return a place in the arena, with its axes lying in memory in `order`."""
        buffer = Buffer(dtype, math.prod(shape))
        return Tensor.of(View(buffer, 0, dense_strides(shape, order)), shape)

    def store(self, source: Tensor, target: Tensor) -> None:
        """Compute `source` into a stored tensor of the same shape."""
        if 0 in target.shape:
            return
        source = self.latest(source)
        if source.shape != target.shape:
            source = self.materialize(source).broadcast(target.shape, self.reasoner)
        elif source.axis is not None and source.extent is not None:
            if self._scatters(target.view, source.axis, source.extent):
                source = self.materialize(source)
        elif source.has_matmul and self._transposes(source, target):
            source = self.materialize(source)
        self.stores.append((source.cast(target.dtype), target.view))

    def _transposes(self, source: Tensor, target: Tensor) -> bool:
        """Whether an epilogue would scatter enough columns to repay a pass of their own."""
        axis, strides = source.axis or 0, target.view.strides
        is_wide = self.estimate(source.shape[axis]) >= _MIN_COLUMNS
        return is_wide and strides[axis] not in (0, 1) and 1 in strides

    def fill(self, target: Tensor, value: Tensor | float) -> None:
        scalar = value if isinstance(value, Tensor) else Tensor(constant(value, target.dtype), ())
        self.store(scalar.broadcast(target.shape, self.reasoner), target)

    def latest(self, tensor: Tensor) -> Tensor:
        """Return the stored copy of a tensor, if it has one by now."""
        return self._stored.get(tensor, tensor)

    def materialize(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Return the tensor as a view. `order` applies only if it has to be computed."""
        tensor = self.latest(tensor)
        return tensor if tensor.is_stored else self.copied(tensor, order or self.order_of(tensor))

    def repeatable(self, tensor: Tensor) -> Tensor:
        """Return the tensor in a form whose elements may each be read many times."""
        return tensor if is_repeatable(tensor) else self.materialize(tensor)

    def copied(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        copy = self.allocate(tensor.shape, order, tensor.dtype)
        self.store(tensor, copy)
        if not tensor.is_stored:
            self._stored[tensor] = copy
        return copy

    def order_of(self, tensor: Tensor) -> list[int]:
        """Return the order of axes in memory, outermost first, that is cheapest to write."""
        axes = list(range(len(tensor.shape)))
        views = [] if tensor.has_matmul else [*tensor.expr.memory_views(), *_gathered(tensor)]
        if model := next(filter(tensor.fills, views), None):
            axes.sort(key=lambda axis: -abs(self.estimate(model.strides[axis])) or -math.inf)
        return sorted(axes, key=lambda axis: axis == tensor.axis)

    def reshape(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        tensor = self.latest(tensor)
        if (result := tensor.reshaped(shape)) is None and tensor.axis is not None:
            tensor = self.materialize(tensor)
            result = tensor.reshaped(shape)
        if result is None:
            buffer = self.copied(tensor).view.buffer
            result = Tensor.of(View(buffer, 0, dense_strides(shape)), shape)
            if has_repeats(tensor):
                self.repeats[buffer] = tensor
        return result

    def drop_unread_repeats(self) -> None:
        if self.repeats:
            read = {view.buffer for x, _ in self.stores for view in x.expr.all_views()}
            unread = self.repeats.keys() - read
            self.stores = [(x, target) for x, target in self.stores if target.buffer not in unread]

    def elementwise(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        """Apply an elementwise function, storing first those inputs that cannot be fused.

        The function gets halves as float32.
        """
        shape = self.reasoner.broadcast(*(x.shape for x in inputs))
        ready: list[Tensor] = []
        lead, terms = None, 0
        for x in map(self.latest, inputs):
            size = sum(1 for _ in x.expr.walk())
            if not is_repeatable(x) and (terms + size > _MAX_TERMS or not _fits(x, shape, lead)):
                x, size = self.materialize(x), 1
            ready.append(x.broadcast(shape, self.reasoner))
            lead, terms = lead or (ready[-1] if x.axis is not None else None), terms + size
        expr = function(*(x.expr.widened() for x in ready))
        return Tensor(expr, shape, *((lead.axis, lead.extent) if lead else ()))

    def in_rows(self, tensor: Tensor, axis: int) -> Tensor:
        """Return a tensor in a form that one pass along `axis`, or several, can read well."""
        tensor = self.latest(tensor)
        fits = tensor.axis is None or (tensor.axis, tensor.extent) == (axis, tensor.shape[axis])
        if not fits or sum(1 for _ in tensor.expr.walk()) > _MAX_TERMS:
            tensor = self.materialize(tensor)
        if any(
            self._scatters(view, axis, tensor.shape[axis]) for view in tensor.expr.memory_views()
        ):
            order = sorted(range(len(tensor.shape)), key=lambda other: other == axis)
            self._stored[tensor] = self.copied(tensor, order)
        return self.latest(tensor)

    def _scatters(self, view: View, axis: int, length: Dim) -> bool:
        """Whether a row is spread over more lines than stay cached for the next row."""
        return view.strides[axis] not in (0, 1) and self.estimate(length) > _LONG_ROW

    def reduce(self, op: str, tensor: Tensor, axis: int) -> Tensor:
        """Reduce one axis, and keep it with the size 1."""
        return _reduced(op, self.in_rows(tensor, axis), axis)

    def lies_in_columns(self, tensor: Tensor, axis: int) -> bool:
        """Whether `reduce_columns` is the better way to reduce this axis."""
        tensor = self.latest(tensor)
        if not self.capabilities.column_reductions or tensor.dtype != FLOAT or tensor.extent:
            return False
        order = self.order_of(tensor)
        inner = next((each for each in reversed(order) if tensor.shape[each] != 1), axis)
        is_wide = inner != axis and self.sizes.likely_at_least(tensor.shape[inner], _MIN_COLUMNS)
        # It is stored first, which must not take more memory than what it is made of.
        return is_wide and (tensor.has_matmul or any(map(tensor.fills, tensor.expr.memory_views())))

    def reduce_columns(self, op: str, tensor: Tensor, axis: int) -> Tensor:
        """Like `reduce`, but leave the elements as they lie, and store the result."""
        tensor = self.materialize(tensor)
        return self.copied(_reduced(op, tensor, axis), self.order_of(tensor))

    def padded(
        self,
        tensor: Tensor,
        amounts: Sequence[tuple[Dim, Dim]],
        value: Tensor | float,
        order: Sequence[int] | None,
    ) -> Tensor:
        """Store a tensor inside a border. One not yet computed is written straight there."""
        shape = [size + sum(pair) for size, pair in zip(tensor.shape, amounts, strict=True)]
        return self.pad_into(self.allocate(shape, order, tensor.dtype), tensor, amounts, value)

    def pad_into(
        self,
        whole: Tensor,
        tensor: Tensor,
        amounts: Sequence[tuple[Dim, Dim]],
        value: Tensor | float,
    ) -> Tensor:
        self.store(tensor, self._bordered(whole, tensor.shape, amounts, value))
        return whole

    def _bordered(
        self,
        whole: Tensor,
        shape: Sequence[Dim],
        amounts: Sequence[tuple[Dim, Dim]],
        value: Tensor | float,
    ) -> Tensor:
        """Fill a border, and return what is inside it."""
        for axis, (before, after) in enumerate(amounts):
            self.fill(whole.sliced(axis, 0, before), value)
            self.fill(whole.sliced(axis, before + shape[axis], after), value)
            whole = whole.sliced(axis, before, shape[axis])
        return whole

    def inside_halo(
        self, shape: Sequence[Dim], amounts: Sequence[tuple[int, int]], dtype: str
    ) -> Tensor:
        """Return a place in NHWC order inside zeros, for `with_zeros` to find."""
        sizes = [size + sum(pair) for size, pair in zip(shape, amounts, strict=True)]
        whole = self.allocate(sizes, channels_last(len(shape)), dtype)
        inside = self._bordered(whole, shape, amounts, 0.0)
        self._borders[inside] = whole, amounts
        return inside

    def with_halo(self, tensor: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
        inside = self.inside_halo(tensor.shape, amounts, tensor.dtype)
        self.store(tensor, inside)
        self._stored[tensor] = inside
        return inside

    def with_zeros(self, tensor: Tensor, amounts: Sequence[tuple[Dim, Dim]]) -> Tensor | None:
        """Return a tensor inside this many zeros, if it is stored so already."""
        if tensor not in self._borders:
            return None
        whole, spare = self._borders[tensor]
        for axis, ((before, after), (left, right)) in enumerate(zip(amounts, spare, strict=True)):
            if not (never_negative(left - before) and never_negative(right - after)):
                return None
            whole = whole.sliced(axis, left - before, before + tensor.shape[axis] + after)
        return whole


def _gathered(tensor: Tensor) -> Iterator[View]:
    """Yield the view that each gather would read, were its indices consecutive."""
    for part in tensor.expr.walk():
        if part.op == "gather":
            (data,), indices = part.views, part.arguments[0].all_views()
            step = part.detail.stride // data.buffer.itemsize
            moves = (
                any(x.strides[axis] != 0 for x in indices) for axis in range(len(data.strides))
            )
            strides = (step if each else own for each, own in zip(moves, data.strides, strict=True))
            yield View(data.buffer, 0, tuple(strides))


def _reduced(op: str, tensor: Tensor, axis: int) -> Tensor:
    shape = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
    operand = tensor.expr.widened()
    total = Expr("sum" if op == "mean" else op, operand.dtype, (operand,))
    result = total / Expr("count", total.dtype) if op == "mean" else total
    return Tensor(result, shape, axis, tensor.shape[axis])


def is_repeatable(x: Tensor) -> bool:
    """Whether it is a leaf, or a mask that is far larger than all that it is quickly made of."""
    is_mask = x.dtype == "bool" or (x.dtype == FLOAT and x.expr.op == "where")
    if x.is_leaf or not is_mask or x.axis is not None:
        return x.is_leaf
    parts = list(x.expr.walk())
    is_quick = not any(map(_is_slow, parts)) and len(parts) <= _MAX_MASK_TERMS
    return is_quick and not any(map(x.fills, x.expr.memory_views()))


def _fits(x: Tensor, shape: Sequence[Dim], lead: Tensor | None) -> bool:
    """Whether an expression can be part of one that has this shape, and `lead` among its parts."""
    wide = x.with_rank(len(shape))
    for axis, (old, new) in enumerate(zip(wide.shape, shape, strict=True)):
        # Broadcasting would compute it again for each repeat, except along a row that it reduces.
        if old != new and (axis, new) != (wide.axis, wide.extent):
            return False
    if lead is None or wide.axis is None:
        return True
    return (wide.axis, wide.extent) == (lead.axis, lead.extent) and _matmul(wide) == _matmul(lead)


def _is_slow(x: Expr) -> bool:
    return x.op in ("gather", "/") or (x.op in SCALAR_OPS and SCALAR_OPS[x.op].cost > 1)


def _matmul(tensor: Tensor) -> Any:
    return (part := tensor.expr.matmul()) and (part.views, part.detail)
