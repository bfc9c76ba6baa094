"""Quantisation, and codes packed into words."""

import math
from typing import Any

import numpy as np

from opdock_core import dtype_from_code
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import require_rank, require_shape, scalar
from opdock_graph._shapes.rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._shapes.rules.nn import convolved, multiplied
from opdock_graph._sizes.reasoner import Reasoner, axis_of


@shape_rule("DynamicQuantizeLinear")
def _dynamic_quantize(r: Reasoner, x: Fact, **_: Any) -> Several:
    return Several([x.shape, [], []])


@dtype_rule("QuantizeLinear")
def _quantized(r: Reasoner, *inputs: Fact | None, output_dtype: int, **_: Any) -> Any:
    if inputs[2] is not None:
        return inputs[2].dtype
    return dtype_from_code(output_dtype) if output_dtype else np.dtype(np.uint8)


@dtype_rule("DequantizeLinear")
def _dequantized(r: Reasoner, x: Fact, scale: Fact, *rest: Any, output_dtype: int, **_: Any) -> Any:
    return dtype_from_code(output_dtype) if output_dtype else scale.dtype


@shape_rule("QLinearMatMul")
def _qlinear_matmul(r: Reasoner, *inputs: Fact, **_: Any) -> Shape:
    return multiplied(r, inputs[0], inputs[3])


@shape_rule("com.microsoft.MatMulNBits")
def _matmul_n_bits(r: Reasoner, a: Fact, *inputs: Fact | None, **given: Any) -> Shape:
    (b, scales, zeros, _, bias), columns = inputs, given["N"]
    block, bits = given["block_size"], given["bits"]
    if min(given["K"], columns, block, bits) < 1:
        raise ValueError("K, N, block_size and bits must be positive.")
    blocks = -(-given["K"] // block)
    zero_bits = bits if zeros and zeros.dtype == np.uint8 else 8
    for name, x, count in (
        ("B", b, -(-blocks * block * bits // 8)),
        ("scales", scales, blocks),
        ("zero_points", zeros, -(-blocks * zero_bits // 8)),
    ):
        if x and x.shape is not None and x.dtype is not None and not given["weight_prepacked"]:
            what = f"the number of elements of {name} and the one that K, N and block_size give"
            r.same(math.prod(x.shape), columns * count, what)
    require_shape(r, bias, [columns], "bias")
    *rows, inner = require_rank(a, 1, "A")
    r.same(inner, given["K"], "the last size of A and K")
    return [*rows, columns]


@dtype_rule("com.microsoft.MatMulNBits")
def _like_a(r: Reasoner, a: Fact, *others: Any, **_: Any) -> Any:
    return a.dtype


@shape_rule("QLinearConv")
def _qlinear_conv(r: Reasoner, *inputs: Fact, **attributes: Any) -> Shape:
    return convolved(r, inputs[0], inputs[3], inputs[8], **attributes)


@shape_rule("ConvInteger")
def _conv_integer(r: Reasoner, x: Fact, w: Fact, *zero_points: Any, **attributes: Any) -> Shape:
    return convolved(r, x, w, None, **attributes)


@shape_rule("Pack")
def _pack(r: Reasoner, x: Fact, *, axis: int, bits: int | None, **given: Any) -> Shape:
    shape, group = list(x.dims), given["group_size"] or 1
    if not 1 <= group < 63 or (bits is None) == (given["radix"] is None):
        raise ValueError("set either bits, or both radix and a group_size from 1 to 62.")
    width = (given["radix"] ** group - 1).bit_length() if bits is None else bits
    word = 8 * dtype_from_code(given["output_type"]).itemsize
    axis = axis_of(axis, len(shape))
    shape[axis] = ((shape[axis] + group - 1) // group * width + word - 1) // word
    return shape


@dtype_rule("Pack")
def _words(r: Reasoner, x: Fact, *, output_type: int, **_: Any) -> Any:
    return dtype_from_code(output_type)


@shape_rule("Unpack")
def _unpack(r: Reasoner, x: Fact, count: Fact, *, axis: int, **_: Any) -> Shape:
    shape, size = list(x.dims), scalar(r, count)
    r.require(size, 0, "count cannot be negative.")
    shape[axis_of(axis, len(shape))] = size
    return shape


@dtype_rule("DequantizePacked")
def _unpacked(r: Reasoner, x: Fact, *, output_dtype: int, **_: Any) -> Any:
    return dtype_from_code(output_dtype)
