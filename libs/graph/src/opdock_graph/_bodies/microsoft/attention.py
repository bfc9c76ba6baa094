"""ONNX Runtime's multi-head attention operators, on top of ONNX's Attention."""

from typing import Any

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    END,
    Family,
    Value,
    add_optional,
    count_to,
    refuse,
    size_of,
    wants,
)
from opdock_graph._bodies.microsoft.quantized import matmul_integer_to_float
from opdock_graph._errors import UnknownError

OPERATORS = Family()


def split_heads(x: Value, heads: int) -> Value:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    return Functional.Transpose(Functional.Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def join_heads(x: Value) -> Value:
    return Functional.Reshape(Functional.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def _within_bounds(bounds: Value, batch: Value, keys: Value) -> Value:
    """Read a vector of each row's end, which is followed by each row's start if twice as long."""
    bounds = Functional.Cast(bounds, to=dtype_code("int64"))
    twice = Functional.Mul(batch, 2)
    ends = Functional.Slice(bounds, [0], batch)
    starts = Functional.Slice(Functional.Concat(bounds, bounds, axis=0), batch, twice)
    starts = Functional.Where(Functional.Equal(size_of(bounds, 0), twice), starts, 0)
    positions = count_to(keys)
    return Functional.And(
        Functional.GreaterOrEqual(positions, Functional.Unsqueeze(starts, [1])),
        Functional.Less(positions, Functional.Unsqueeze(ends, [1])),
    )


def _padding_bias(mask: Value, key: Value, past_key: Value, filter_value: float) -> Value:
    """Return the key padding mask as a bias on the scores.

    Masked keys get `filter_value`, not -inf, so a row that is all padding still attends.
    """
    keys = size_of(key, -2)
    keys = keys if past_key is None else Functional.Add(keys, size_of(past_key, 2))
    if mask.ndim == 1:
        kept = Functional.Unsqueeze(_within_bounds(mask, size_of(key, 0), keys), [1, 2])
    elif mask.ndim == 2:
        # ONNX would pad a mask of one column, where ONNX Runtime broadcasts it.
        kept = Functional.Unsqueeze(Functional.Expand(Functional.Greater(mask, 0), keys), [1, 2])
    elif mask.ndim == 3:
        kept = Functional.Unsqueeze(Functional.Greater(mask, 0), [1])
    else:
        raise ValueError(f"a mask of rank {mask.ndim} is not supported: give one of rank 1 to 3")
    return Functional.CastLike(Functional.Where(kept, 0.0, filter_value), key)


def _attend(
    qkv: tuple[Value, Value, Value],
    mask: Value,
    bias: Value,
    past: tuple[Value, Value],
    *,
    heads: int | None,
    filter_value: float,
    scale: float | None,
    causal: int,
    outputs: int,
    visible: Value = None,
) -> tuple[Value, ...]:
    if mask is not None:
        bias = add_optional(_padding_bias(mask, qkv[1], past[0], filter_value), bias)
    if visible is not None:
        # As the last step, a compiler can do this where it reads the mask, and store none.
        bias = visible if bias is None else Functional.Where(visible, bias, -np.inf)
    results = Functional.Attention(
        *qkv,
        bias,
        *past,
        is_causal=causal,
        q_num_heads=heads,
        kv_num_heads=heads,
        scale=scale or None,
        qk_matmul_output_mode=2 if outputs == 4 else 0,
        num_outputs=outputs,
    )
    return tuple(results) if outputs > 1 else (results,)


def _attend_to_projections(
    qkv: Value, sizes: list[int] | None, mask: Value, bias: Value, past: Value, ctx: Any, **how: Any
) -> tuple[Value, ...]:
    """Self-attention, with keys and values cached as one [2, batch, heads, tokens, size]."""
    parts: Any
    if sizes:
        parts = Functional.Split(qkv, sizes, axis=-1)
    else:
        parts = Functional.Split(qkv, axis=-1, num_outputs=3)
    cache = (None, None) if past is None else (past[0], past[1])
    y, *present = _attend(parts, mask, bias, cache, outputs=3 if wants(ctx, 1) else 1, **how)
    if not present:
        return (y,)
    return y, Functional.Concat(*(Functional.Unsqueeze(x, [0]) for x in present), axis=0)


@OPERATORS.add("com.microsoft.Attention", "output", "present?")
def attention(
    input: Value,
    weights: Value,
    bias: Value = None,
    mask_index: Value = None,
    past: Value = None,
    attention_bias: Value = None,
    past_sequence_length: Value = None,
    *,
    ctx: Any,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    """Self-attention, with the projection to queries, keys and values."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    qkv = add_optional(Functional.MatMul(input, weights), bias)
    return _attend_to_projections(
        *(qkv, qkv_hidden_sizes, mask_index, attention_bias, past, ctx),
        heads=num_heads,
        filter_value=mask_filter_value,
        scale=scale,
        causal=unidirectional,
    )


@OPERATORS.add("com.microsoft.QAttention", "output", "present?")
def quantized_attention(
    input: Value,
    weight: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value = None,
    input_zero_point: Value = None,
    weight_zero_point: Value = None,
    past: Value = None,
    *,
    ctx: Any,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    """Attention whose projection is a matmul of 8-bit integers."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    qkv = matmul_integer_to_float(
        input, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    return _attend_to_projections(
        *(qkv, None, mask_index, None, past, ctx),
        heads=num_heads,
        filter_value=mask_filter_value,
        scale=scale,
        causal=unidirectional,
    )


def _unpacked(packed: Value, count: int) -> list[Value]:
    """The parts of [batch, tokens, heads, count, size], each as [batch, tokens, heads * size]."""
    parts = (Functional.Gather(packed, index, axis=3) for index in range(count))
    return [Functional.Reshape(part, [0, 0, -1]) for part in parts]


def _lengths_may_differ(query: Value, key: Value) -> bool:
    try:
        return bool(query.shape[-2] != key.shape[-2])
    except UnknownError:
        return True


def _causally_visible(query: Value, key: Value, past_key: Value) -> Value:
    """Return the causal mask.

    The last query sees every key, where ONNX's `is_causal` hides those after its own place.
    """
    past = [0] if past_key is None else size_of(past_key, 2)
    count = size_of(query, -2)
    rows = Functional.Unsqueeze(count_to(count), [1])
    keys = count_to(Functional.Add(size_of(key, -2), past))
    return Functional.Or(
        Functional.LessOrEqual(keys, Functional.Add(rows, past)),
        Functional.Equal(Functional.Add(rows, 1), count),
    )


@OPERATORS.add(
    "com.microsoft.MultiHeadAttention", "output", "present_key?", "present_value?", "qk?"
)
def multi_head_attention(
    query: Value,
    key: Value = None,
    value: Value = None,
    bias: Value = None,
    key_padding_mask: Value = None,
    attention_bias: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    past_sequence_length: Value = None,
    cache_indirection: Value = None,
    *,
    ctx: Any,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    """Self- or cross-attention on queries, keys and values that are already projected.

    With `past_sequence_length`, the past is a buffer of which only that many tokens are in use.
    """
    refuse(cache_indirection=cache_indirection)
    buffers, used = (past_key, past_value), None
    if past_sequence_length is not None and past_key is not None:
        used = Functional.Reshape(
            Functional.Cast(past_sequence_length, to=dtype_code("int64")), [1]
        )
        past_key, past_value = (Functional.Slice(x, [0], used, [2]) for x in buffers)
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    # Keys and values that come split into heads are a cache, and have their bias already.
    cached = key.ndim == 4
    if bias is not None:
        width = size_of(query, 2)
        twice = Functional.Mul(width, 2)
        query = Functional.Add(query, Functional.Slice(bias, [0], width))
        if not cached:
            key = Functional.Add(key, Functional.Slice(bias, width, twice))
            value = Functional.Add(value, Functional.Slice(bias, twice, [END]))
    visible = None
    if unidirectional and _lengths_may_differ(query, key):
        visible, unidirectional = _causally_visible(query, key, past_key), 0
    y, *rest = _attend(
        (split_heads(query, num_heads) if cached else query, key, value),
        key_padding_mask,
        attention_bias,
        (past_key, past_value),
        heads=None if cached else num_heads,
        filter_value=mask_filter_value,
        scale=scale,
        causal=unidirectional,
        visible=visible,
        outputs=4 if wants(ctx, 3) else 3 if wants(ctx, 1, 2) else 1,
    )
    if used is not None and rest:
        starts = Functional.Expand(used, size_of(query, 0))
        rest[:2] = (
            Functional.TensorScatter(
                buffer, x if cached else split_heads(x, num_heads), starts, axis=2
            )
            for buffer, x in zip(buffers, (key, value), strict=True)
        )
    return join_heads(y) if cached else y, *rest
