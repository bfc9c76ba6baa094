"""Tables of embeddings: BERT's input layer, and quantised ones."""

from typing import Any

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import Family, Value, count_to, require, size_of, wants

OPERATORS = Family()


def _lengths(ids: Value, mask: Value) -> Value:
    """Count the ones in each row of the mask. With no mask, ONNX Runtime gives zeros."""
    kept = Functional.Mul(ids, 0) if mask is None else Functional.Equal(mask, 1)
    return Functional.ReduceSum(Functional.CastLike(kept, ids), [1], keepdims=0)


@OPERATORS.add("com.microsoft.EmbedLayerNormalization", "output", "mask_index?", "embedding_sum?")
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value = None,
    word_embedding: Value = None,
    position_embedding: Value = None,
    segment_embedding: Value = None,
    gamma: Value = None,
    beta: Value = None,
    mask: Value = None,
    position_ids: Value = None,
    *,
    ctx: Any,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,
) -> tuple[Value, ...]:
    """BERT's embedding layer. `mask_index` counts the tokens that `mask` keeps in each row."""
    require(word_embedding=word_embedding, position_embedding=position_embedding, gamma=gamma)
    positions = count_to(size_of(input_ids, 1)) if position_ids is None else position_ids
    total = Functional.Add(
        Functional.Gather(word_embedding, input_ids),
        Functional.Gather(position_embedding, positions),
    )
    if segment_ids is not None:
        total = Functional.Add(total, Functional.Gather(segment_embedding, segment_ids))
    lengths = _lengths(input_ids, mask) if wants(ctx, 1) else None
    return Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total


@OPERATORS.add("com.microsoft.QEmbedLayerNormalization", "layernorm_out", "mask_index_out")
def quantized_embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value = None,
    word_embedding_quant: Value = None,
    position_embedding_quant: Value = None,
    segment_embedding: Value = None,
    gamma_quant: Value = None,
    beta_quant: Value = None,
    mask: Value = None,
    word_embedding_scale: Value = None,
    position_embedding_scale: Value = None,
    segment_embedding_scale: Value = None,
    gamma_scale: Value = None,
    beta_scale: Value = None,
    word_embedding_zero_point: Value = None,
    position_embedding_zero_point: Value = None,
    segment_embedding_zero_point: Value = None,
    gamma_zero_point: Value = None,
    beta_zero_point: Value = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """EmbedLayerNormalization with 8-bit weights, of which only the rows in use are dequantised."""

    def rows(table: Value, ids: Value, scale: Value, zero_point: Value) -> Value:
        return Functional.DequantizeLinear(Functional.Gather(table, ids), scale, zero_point)

    places = count_to(size_of(input_ids, 1))
    total = Functional.Add(
        rows(word_embedding_quant, input_ids, word_embedding_scale, word_embedding_zero_point),
        rows(
            position_embedding_quant,
            places,
            position_embedding_scale,
            position_embedding_zero_point,
        ),
    )
    if segment_ids is not None:
        coding = segment_embedding_scale, segment_embedding_zero_point
        total = Functional.Add(total, rows(segment_embedding, segment_ids, *coding))
    gamma = Functional.DequantizeLinear(gamma_quant, gamma_scale, gamma_zero_point)
    beta = Functional.DequantizeLinear(beta_quant, beta_scale, beta_zero_point)
    y = Functional.LayerNormalization(total, gamma, beta, epsilon=epsilon)
    return y, _lengths(input_ids, mask)


def _clamped(indices: Value, data: Value, axis: int) -> tuple[Value, Value]:
    """Return indices within the axis, and which were so before, shaped to fit what they gather."""
    count = Functional.CastLike(Functional.Squeeze(size_of(data, axis)), indices)
    within = Functional.Min(
        Functional.Max(indices, Functional.Neg(count)), Functional.Sub(count, 1)
    )
    is_found, trailing = Functional.Equal(within, indices), list(range(axis + 1 - data.ndim, 0))
    return within, Functional.Unsqueeze(is_found, trailing) if trailing else is_found


def _gather_codes(table: Value, indices: Value, axis: int) -> Value:
    """Gather from a table of quantised codes.

    Gather takes no 4-bit or float8 table, so one is widened, once if it is a constant.
    """
    if table.dtype.name in ("int4", "uint4"):
        table = Functional.Cast(table, to=dtype_code("int8"))
    elif table.dtype.name.startswith(("float4", "float8")):
        wide = Functional.Cast(table, to=dtype_code("float16"))
        return Functional.Cast(
            Functional.Gather(wide, indices, axis=axis), to=dtype_code(table.dtype)
        )
    return Functional.Gather(table, indices, axis=axis)


@OPERATORS.add("com.microsoft.GatherBlockQuantized", "output")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather from a table that is quantised in blocks. An index out of range gives zeros.

    uint8 packs codes along the last axis.
    """
    axis, along = quantize_axis % data.ndim, gather_axis % data.ndim
    block_size, dtype = block_size or int(data.shape[axis]), data.dtype
    indices, is_found = _clamped(indices, data, along)
    if "float" in dtype.name:
        # One scale may serve many rows.
        rows = [1 if at == axis else size for at, size in enumerate(data.shape)]
        scales = Functional.Expand(scales, rows)
    if axis != along:
        # Only the rows that are asked for get dequantised.
        axis -= data.ndim * (axis > along)
        data, scales, zero_points = (
            None if x is None else _gather_codes(x, indices, along)
            for x in (data, scales, zero_points)
        )
    if dtype == np.uint8:
        length = Functional.Mul(Functional.Squeeze(size_of(data, -1)), 8 // bits)
        data = Functional.Unpack(data, length, bits=bits)
        if zero_points is None:
            zero_points = Functional.Expand(np.uint8(2 ** (bits - 1)), Functional.Shape(scales))
        else:
            blocks = Functional.Squeeze(size_of(scales, -1))
            zero_points = Functional.Unpack(zero_points, blocks, bits=bits)
    y = Functional.DequantizeLinear(data, scales, zero_points, axis=axis, block_size=block_size)
    y = Functional.Gather(y, indices, axis=along) if axis == along else y
    return Functional.Where(is_found, y, 0.0)
