"""The operands of exact integer matmuls, with two or four elements to a word along the inner axis.

B has the axes of a batch, those of any taps, the inner axis and the columns.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from opdock_graph._fusion.expressions import call
from opdock_graph._fusion.folding import folded
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import BytePairs
from opdock_graph._fusion.ops.codes import ZERO, centred, unsigned, unsigned_zero
from opdock_graph._fusion.ops.table import LoweringContext
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_kernel.classes import frozen

#: Four int8 to a word; two codes to half a word, as in `BytePairs`; or two int16 to a word.
_Form: TypeAlias = Literal["quads", "byte pairs", "pairs"]
#: Fewer weights than this stay in cache as int16, which saves widening them on each run.
_MIN_NARROW = 1 << 16


@frozen
class Factors:
    """A and B in the forms that are multiplied."""

    a: Tensor
    #: What stands for a real 0 in A.
    padding: Tensor
    b: Tensor
    #: For each column, the sum of B's elements. None unless `padding` is other than 0.
    sums: Tensor | None = None

    @property
    def k_pack(self) -> int:
        """The neighbours along the inner axis that share a word."""
        return 4 // np.dtype(self.a.dtype).itemsize


def factors(
    ctx: LoweringContext, a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Tensor, batch: int
) -> Factors:
    """Choose the arithmetic for a B whose first `batch` axes are not summed over."""
    schedule, sources = ctx.schedule, [b] if b_zero is ZERO else [b, b_zero]
    if not all(map(is_fixed, sources)):
        words = _made_at_run_time(schedule, b, b_zero)
        return Factors(centred(schedule, a, a_zero, "int16"), ZERO, words)
    form = settled(ctx, sources, lambda: _best_form(schedule, sources), "form")
    words = _words(schedule, sources, batch, form)
    if form != "quads":
        return Factors(centred(schedule, a, a_zero, "int16"), ZERO, words)
    return _with_bytes(schedule, a, a_zero, words, _column_sums(schedule, sources, batch))


def depthwise_factors(
    ctx: LoweringContext, a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Tensor
) -> Factors:
    """Return bytes of A, and pairs of int16 of a matrix B."""
    schedule, sources = ctx.schedule, [b] if b_zero is ZERO else [b, b_zero]
    if all(map(is_fixed, sources)):
        words = _words(schedule, sources, 0, settled(ctx, sources, lambda: "pairs", "form"))
        return _with_bytes(schedule, a, a_zero, words, _column_sums(schedule, sources, 0))
    sums = schedule.reduce("sum", centred(schedule, b, b_zero, "int32"), 0)
    words = _made_at_run_time(schedule, b, b_zero)
    return _with_bytes(schedule, a, a_zero, words, schedule.materialize(sums))


def _with_bytes(schedule: Schedule, a: Tensor, zero: Tensor, b: Tensor, sums: Tensor) -> Factors:
    """Bytes of A stay unsigned, so their zero point is taken off in the epilogue."""
    padding = unsigned_zero(schedule, zero, a.dtype, "uint8")
    a = a if a.dtype == "uint8" else schedule.elementwise(unsigned, a)
    return Factors(a, padding, b, None if padding is ZERO else sums)


def _column_sums(schedule: Schedule, sources: list[Tensor], batch: int) -> Tensor:
    sizes = sources[0].shape
    summed, shape = tuple(range(batch, len(sizes) - 1)), [*sizes[:batch], 1, sizes[-1]]
    return schedule.weights.computed(
        sources, "sums", shape, "int32", lambda *x: less_zero(*x).sum(summed, np.int32)
    )


def settled(
    ctx: LoweringContext, sources: list[Tensor], choose: Callable[[], Any], what: str
) -> Any:
    """Choose once for all programs, since a later one may no longer have the weights to look at."""
    choices = ctx.schedule.weights.choices.setdefault(ctx.node, {})
    key = what, *((x.view, x.shape) for x in sources)
    if key not in choices:
        choices[key] = choose()
    return choices[key]


def corrected(
    schedule: Schedule, product: Tensor, padding: Tensor, sums: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Add a bias, and take off what A's zero point added. Where both are fixed they are one."""
    elementwise = schedule.elementwise
    if sums is not None:
        excess = elementwise(lambda zero, sums: zero.cast("int32") * sums, padding, sums)
        offset = elementwise(lambda x, bias: bias.cast("int32") - x, excess, bias or ZERO)
        if is_fixed(offset := folded(schedule.weights, offset)):
            bias = offset
        else:
            product = elementwise(
                lambda x, zero, sums: x - zero.cast("int32") * sums, product, padding, sums
            )
    return product if bias is None else elementwise(lambda x, bias: x + bias, product, bias)


def let_go(ctx: LoweringContext, b: Tensor, position: int, zero_position: int) -> None:
    """Drop weights that the node reads as they are, and so are the same in every program."""
    weights, zero = ctx.schedule.weights, ctx.node.inputs[zero_position]
    is_plain = is_fixed(b) and 0 not in b.shape and ctx.node in weights.choices
    if is_plain and ctx.owns(position) and (not zero or weights.tensor(zero) is not None):
        weights.let_go(b)


def less_zero(codes: Any, zeros: Any = 0) -> Any:
    return codes.astype(np.int16) - zeros


def _filled_up(codes: Any, count: int, value: Any = 0) -> Any:
    """Split the inner axis in two, the second of which is `count` long."""
    *outer, inner, columns = codes.shape
    whole = np.empty([*outer, inner + -inner % count, columns], codes.dtype)
    whole[..., :inner, :], whole[..., inner:, :] = codes, value
    return whole.reshape(*outer, -(-inner // count), count, columns)


def as_words(values: Any, count: int | None = None, padding: Any = 0) -> Any:
    """Join `count` neighbours along the inner axis into one integer; by default, into 32 bits."""
    parts = _filled_up(values, count or 4 // values.itemsize, padding)
    *outer, size, columns = parts.shape
    words = np.empty([*outer, columns, size], values.dtype)
    for index in range(size):
        words[..., index] = parts[..., index, :]
    return words.view(f"{values.dtype.kind}{size * values.itemsize}")[..., 0]


def _best_form(schedule: Schedule, sources: list[Tensor]) -> _Form:
    support = schedule.capabilities.matmul
    if support and support.byte_pair_limit and 0 not in sources[0].shape:
        values = less_zero(*map(schedule.weights.array, sources))
        if values.min() >= -128 and values.max() <= 127:
            pairs = _filled_up(values, 2)
            if np.abs(pairs[..., 0, :] + pairs[..., 1, :]).max() <= support.byte_pair_limit:
                return "quads"
    is_large = schedule.reasoner.at_least(math.prod(sources[0].shape), _MIN_NARROW)
    return "byte pairs" if is_large and schedule.capabilities.has(BytePairs) else "pairs"


def _words(schedule: Schedule, sources: list[Tensor], batch: int, form: _Form) -> Tensor:
    """Return fixed weights as a matrix of words for each entry of the batch."""
    sizes: Any = sources[0].shape
    count, columns = 4 if form == "quads" else 2, sizes[-1]
    depth = math.prod(sizes[batch:-2]) * -(-sizes[-2] // count)

    def compute(codes: Any, zeros: Any = 0) -> Any:
        if form != "byte pairs":
            return as_words(less_zero(codes, zeros).astype(f"i{4 // count}"))
        shift = 128 * (codes.dtype == np.int8)
        codes, zeros = (np.asarray(x).astype(np.uint8) ^ shift for x in (codes, zeros))
        first = np.broadcast_to(zeros, codes.shape).reshape(*sizes[:batch], -1, columns)[..., :1, :]
        rows = as_words(codes, 2, zeros).reshape(*sizes[:batch], depth, columns)
        return np.concatenate([first.astype(dtype) * 0x101, rows], -2)

    dtype = BytePairs.WORD if form == "byte pairs" else "int32"
    shape = [*sizes[:batch], depth + (form == "byte pairs"), columns]
    return schedule.weights.computed(sources, (form, batch), shape, dtype, compute)


def _made_at_run_time(schedule: Schedule, b: Tensor, zero: Tensor) -> Tensor:
    inner = len(b.shape) - 2
    odd = schedule.reasoner.integer(b.shape[inner] % 2)
    border = [*[(0, 0)] * inner, (0, odd), (0, 0)]
    whole = schedule.padded(centred(schedule, b, zero, "int16"), border, 0.0, None)
    halves = (whole.sliced(inner, first, (b.shape[inner] + odd) // 2, 2) for first in (0, 1))
    return schedule.elementwise(lambda low, high: call("pair", low, high), *halves)
