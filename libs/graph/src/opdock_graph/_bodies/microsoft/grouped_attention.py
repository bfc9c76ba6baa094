"""The attention of decoder-only language models: grouped heads, rotary positions, a cache."""

from typing import Any

import numpy as np

from opdock_core import Functional, dtype_code
from opdock_graph._bodies.microsoft._table import (
    Family,
    Value,
    count_to,
    refuse,
    require,
    size_of,
    wants,
)
from opdock_graph._bodies.microsoft.attention import join_heads, split_heads

OPERATORS = Family()


def _positions(position_ids: Value, x: Value) -> Value:
    """[batch, tokens] for `x`, whose tokens lie along axis -2. A single id is the first one's."""
    if position_ids.ndim < 2:
        position_ids = Functional.Add(position_ids, count_to(size_of(x, -2)))
    shape = Functional.Concat(size_of(x, 0), size_of(x, -2), axis=0)
    return Functional.Expand(position_ids, shape)


def _rows(cache: Value, width: int) -> Value:
    if cache.ndim != 2 or int(cache.shape[1]) <= width:
        return cache
    count = Functional.Mul(size_of(cache, 0), width)
    return Functional.Reshape(
        Functional.Slice(Functional.Reshape(cache, [-1]), [0], count), [-1, width]
    )


@OPERATORS.add("com.microsoft.RotaryEmbedding", "output")
def rotary_embedding(
    input: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """ONNX's RotaryEmbedding, except that the caches can stand in for `num_heads`.

    As in ONNX Runtime, `scale` and `is_packed_batching` have no effect, and a cache that is wider
    than `rotary_embedding_dim / 2` is read in order as rows of that width.
    """
    if rotary_embedding_dim > 1:
        cos_cache, sin_cache = (_rows(x, rotary_embedding_dim // 2) for x in (cos_cache, sin_cache))
    if input.ndim == 3 and not num_heads:
        num_heads = int(input.shape[2]) // (2 * int(cos_cache.shape[1]))
    return Functional.RotaryEmbedding(
        input,
        cos_cache,
        sin_cache,
        _positions(position_ids, input),
        interleaved=interleaved,
        num_heads=num_heads if input.ndim == 3 else None,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _stated_positions(position_ids: Value, query: Value, total: Value) -> Value:
    """Return each token's position, from `position_ids`.

    In a first prompt, every row counts on from the first id, and the others are not read.
    """
    first = Functional.Slice(Functional.Reshape(position_ids, [-1]), [0], [1])
    is_first_prompt = Functional.Equal(size_of(query, 2), total)
    return Functional.Where(is_first_prompt, *(_positions(x, query) for x in (first, position_ids)))


def _cached(past: Value, new: Value, starts: Value, total: Value) -> Value:
    """Write `new` into the cache, which grows to `total` tokens unless it has room already."""
    if past is None:
        past = Functional.Slice(new, [0], [0], [2])
    growth = Functional.Max(Functional.Sub(total, size_of(past, 2)), 0)
    grown = Functional.Pad(past, Functional.Concat([0], growth, axis=0), None, [2])
    return Functional.TensorScatter(grown, new, starts, axis=2)


def _visible(keys: Value, positions: Value, lengths: Value, causal: int, window: int) -> Value:
    """[batch, 1, queries, keys]: which keys each query attends to.

    It only compares, so that a compiler need not store it, and other engines store only booleans.
    """
    own, stop = Functional.Unsqueeze(positions, [1, 3]), Functional.Unsqueeze(lengths, [1, 2, 3])
    if causal:
        stop = Functional.Min(stop, Functional.Add(own, 1))
    visible = Functional.Less(keys, stop)
    if window >= 0:
        visible = Functional.And(visible, Functional.Greater(keys, Functional.Sub(own, window)))
    return visible


def _with_sink(visible: Value, bias: Value, is_sink: Value, sink: Value) -> tuple[Value, Value]:
    """Let every query see one more key, whose score is `sink`, or 0."""
    if bias is not None:
        bias = Functional.Pad(bias, [0, 1], None, [3])
    if sink is not None:
        scores = Functional.Reshape(sink, [1, -1, 1, 1])
        bias = Functional.Where(is_sink, scores, 0.0 if bias is None else bias)
    return Functional.Or(visible, is_sink), bias


@OPERATORS.add(
    "com.microsoft.GroupQueryAttention", "output", "present_key?", "present_value?", "output_qk?"
)
def group_query_attention(
    query: Value,
    key: Value = None,
    value: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    seqlens_k: Value = None,
    total_sequence_length: Value = None,
    cos_cache: Value = None,
    sin_cache: Value = None,
    position_ids: Value = None,
    attention_bias: Value = None,
    head_sink: Value = None,
    k_scale: Value = None,
    v_scale: Value = None,
    q_norm_weight: Value = None,
    k_norm_weight: Value = None,
    query_seqlens: Value = None,
    *,
    ctx: Any,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float | None = None,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Value, ...]:
    """Attention over a cache, of which row b holds `seqlens_k[b] + 1` tokens with the new ones."""
    require(seqlens_k=seqlens_k, total_sequence_length=total_sequence_length)
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse(sliding_window_cache=sliding_window_cache, output_qk=wants(ctx, 3))
    heads = [num_heads, kv_num_heads, kv_num_heads]
    if key is None:
        query, key, value = Functional.Split(split_heads(query, sum(heads)), heads, axis=1)
    else:
        query, key, value = map(split_heads, (query, key, value), heads)
    if q_norm_weight is not None:
        epsilon = q_norm_epsilon or qk_norm_epsilon
        query = Functional.RMSNormalization(query, q_norm_weight, epsilon=epsilon)
    if k_norm_weight is not None:
        epsilon = k_norm_epsilon or qk_norm_epsilon
        key = Functional.RMSNormalization(key, k_norm_weight, epsilon=epsilon)

    int64, tokens = dtype_code("int64"), size_of(query, 2)
    total = Functional.Reshape(Functional.Cast(total_sequence_length, to=int64), [1])
    lengths = Functional.Add(Functional.Reshape(Functional.Cast(seqlens_k, to=int64), [-1]), 1)
    # The rows of a prompt are padded on the right, so they may be shorter than `tokens`.
    starts = Functional.Max(Functional.Sub(lengths, tokens), 0)
    positions = Functional.Add(Functional.Unsqueeze(starts, [1]), count_to(tokens))
    if do_rotary:
        ids = positions if position_ids is None else _stated_positions(position_ids, query, total)
        # A layer that shares the cache of another brings no keys of its own.
        query, key = (
            Functional.RotaryEmbedding(
                *(x, cos_cache, sin_cache, Functional.Slice(ids, [0], size_of(x, 2), [1])),
                interleaved=rotary_interleaved,
                rotary_embedding_dim=2 * int(cos_cache.shape[1]),
            )
            for x in (query, key)
        )

    present = _cached(past_key, key, starts, total), _cached(past_value, value, starts, total)
    key, value = (Functional.Slice(x, [0], total, [2]) for x in present)
    has_sink = head_sink is not None or smooth_softmax == 1
    keys = count_to(Functional.Add(total, 1) if has_sink else total)
    mask = _visible(keys, positions, lengths, causal, local_window_size)
    bias = None if attention_bias is None else Functional.Slice(attention_bias, [0], total, [3])
    if has_sink:
        # A key and a value of zeros: they take attention, and give nothing.
        key, value = (Functional.Pad(x, [0, 1], None, [2]) for x in (key, value))
        mask, bias = _with_sink(mask, bias, Functional.Equal(keys, total), head_sink)
    if bias is not None:
        mask = Functional.Where(mask, bias, -np.inf)
    y = Functional.Attention(query, key, value, mask, scale=scale or None, softcap=softcap)
    return join_heads(y), *present
