"""Matmuls with block-quantized weights of 4 or 8 bits, which stay that narrow."""

import operator
from typing import Any

import numpy as np

from opdock_core import Call
from opdock_graph._fusion.expressions import FLOAT, Expr, View, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import BlockQuantized, Contraction, Matmul
from opdock_graph._fusion.ops.matmul import pack, panel_width, with_unit_stride
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed

_WORD = 4
_INT8_LEVEL = 4
_BLOCKS = (16, 32, 64, 128, 256)


def _is_plain(node: Call) -> str | None:
    a, b, scales, _, groups, bias = node.inputs
    given = node.attributes
    if groups or given["weight_prepacked"]:
        return "takes no g_idx, and no prepacked weights"
    if given["bits"] not in (4, 8) or given["block_size"] not in _BLOCKS:
        return "takes 4 or 8 bits, in blocks of 16, 32, 64, 128 or 256"
    if not (b and b.dtype == np.uint8) or any(x and x.dtype != FLOAT for x in (a, scales, bias)):
        return "takes uint8 codes, and float32 for A, the scales and the bias"
    return None


@lowers(
    "com.microsoft.MatMulNBits",
    dtypes=frozenset([FLOAT, "uint8"]),
    check=_is_plain,
    needs=[BlockQuantized],
)
def _matmul_n_bits(
    ctx: LoweringContext, a: Tensor, b: Tensor, scales: Tensor, *more: Any
) -> Tensor:
    schedule, (zeros, _, bias) = ctx.schedule, more
    inner, columns, bits, block = (ctx.attributes[x] for x in ("K", "N", "bits", "block_size"))
    blocks, rank = -(-inner // block), len(a.shape)
    if inner % block:
        a = schedule.padded(a, [*[(0, 0)] * (rank - 1), (0, -inner % block)], 0.0, None)
    rows = with_unit_stride(schedule, a, rank - 1).view
    width = panel_width(schedule, columns)
    if zeros is not None and zeros.dtype != FLOAT:
        zeros = _unpacked(schedule, zeros, columns, blocks, bits)

    def by_block(x: Tensor) -> View:
        x = schedule.materialize(schedule.reshape(x, [columns, blocks])).permuted(
            [*[None] * rank, 1, 0]
        )
        return pack(schedule, x, rank, width)

    views = [by_block(x) for x in (zeros, scales) if x is not None]
    views.append(View(rows.buffer, rows.offset, (*rows.strides[:-1], 0)))
    b = schedule.reshape(b, [columns, blocks * block * bits // (8 * _WORD), _WORD])
    views.append(View(_in_panels(schedule, b, width), 0, (0,) * rank))
    last = len(views) - 1
    layout = BlockQuantized(
        access=last,
        width=width,
        scales=last - 2,
        zero_points=None if zeros is None else 0,
        bits=bits,
        block=block,
        allow_int8_activations=ctx.attributes["accuracy_level"] == _INT8_LEVEL,
    )
    detail = Matmul(last - 1, layout), Contraction((0,), blocks * block)
    expr = Expr("matmul", FLOAT, views=tuple(views), detail=detail)
    result = Tensor(expr, (*a.shape[:-1], columns), axis=rank - 1)
    return result if bias is None else schedule.elementwise(operator.add, result, bias)


def _in_panels(schedule: Schedule, b: Tensor, width: int) -> Any:
    """Pack block-quantized weights into panels.

    `b` has the axes column, word and byte. The last panel is filled up with zeros.
    """
    columns, words, _ = b.shape
    shape: Any = [(columns + width - 1) // width, words, width, _WORD]
    if is_fixed(b):

        def fill(source: Any, packed: Any) -> None:
            whole = np.pad(source, [(0, -len(source) % width), (0, 0), (0, 0)])
            packed[...] = whole.reshape(shape[0], width, *shape[1::2]).swapaxes(1, 2)

        return schedule.weights.rearranged(b, ("block-quantized", width), shape, fill)
    b = schedule.padded(b, [(0, -columns % width), (0, 0), (0, 0)], 0.0, None)
    panels = schedule.reshape(b, [shape[0], width, words, _WORD]).permuted([0, 2, 1, 3])
    return schedule.copied(panels).view.buffer


def _unpacked(schedule: Schedule, zeros: Tensor, columns: int, blocks: int, bits: int) -> Tensor:
    """Return a float for each block. Of two codes in a byte, the lower comes first."""
    count = -(-blocks * bits // 8)
    zeros = schedule.reshape(zeros, [columns, count])
    if is_fixed(zeros):

        def compute(packed: Any) -> Any:
            codes = np.stack([packed & 15, packed >> 4], -1) if bits == 4 else packed
            return codes.reshape(columns, count * 8 // bits)[:, :blocks]

        return schedule.weights.computed(
            [zeros], ("codes", bits), [columns, blocks], FLOAT, compute
        )
    if bits == 8:
        return schedule.materialize(schedule.elementwise(lambda x: x.cast(FLOAT), zeros))
    codes = schedule.allocate([columns, 2 * count])
    high = schedule.elementwise(lambda x: call("floor", x.cast(FLOAT) / 16), zeros)
    low = schedule.elementwise(lambda x, high: x.cast(FLOAT) - high * 16, zeros, high)
    for first, part in enumerate((low, high)):
        schedule.store(part, codes.sliced(1, first, count, 2))
    return codes.sliced(1, 0, blocks)
