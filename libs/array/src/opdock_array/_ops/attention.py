"""Scaled dot-product attention, a bounded block of scores at a time."""

import math
from typing import Any

import numpy as np

from opdock_array._heads import group_heads, merge_heads, split_heads
from opdock_array._numeric import compute_dtype, multiplied, widen
from opdock_array._table import Array, Namespace, kernel
from opdock_array._windows import blocks
from opdock_core import dtype_from_code


def _extend_cache(xp: Namespace, name: str, past: Array, new: Array) -> Array:
    if past.ndim != 4 or (*past.shape[:2], past.shape[3]) != (*new.shape[:2], new.shape[3]):
        raise ValueError(
            f"{name} has shape {past.shape}; it must be {new.shape} on all but the third axis"
        )
    return xp.concatenate((past, new), axis=2)


def _full_mask(xp: Namespace, mask: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """A view of the mask with the shape of the scores. Keys past its end are masked."""
    given = mask.shape
    if mask.dtype != bool:
        mask = mask.astype(dtype, copy=False)
    if mask.ndim and given[-1] < shape[-1]:
        fill = False if mask.dtype == bool else -math.inf
        rest = xp.full((*given[:-1], shape[-1] - given[-1]), fill, dtype=mask.dtype)
        mask = xp.concatenate((mask, rest), axis=-1)
    try:
        return xp.broadcast_to(mask, shape)
    except ValueError:
        raise ValueError(f"attn_mask has shape {given}; it must broadcast to {shape}") from None


def _visible_keys(
    xp: Namespace, offset: Array, ends: Array, queries: int, left: int, right: int
) -> tuple[Array, Array]:
    """The first key that each query sees, and one past the last, as (batch, 1, 1, queries, 1)."""
    position = offset + xp.arange(queries, dtype="int64")[:, None]
    first = position - left if left >= 0 else xp.zeros_like(position)
    # Clamping before the sum keeps a window of INT64_MAX from overflowing.
    remaining = ends - position
    return first, position + (xp.minimum(remaining - 1, right) + 1 if right >= 0 else remaining)


def _probabilities(xp: Namespace, scores: Array, precision: int | None) -> Array:
    """Softmax, in place where it can be, except that a row with no key gives zeros."""
    dtype = scores.dtype
    if precision is not None:
        scores = scores.astype(np.promote_types(compute_dtype(dtype_from_code(precision)), dtype))
    peak = scores.max(axis=-1, keepdims=True)
    empty = peak == -math.inf
    scores -= xp.where(empty, 0, peak)
    xp.exp(scores, out=scores)
    scores /= xp.where(empty, 1, scores.sum(axis=-1, keepdims=True))
    return scores.astype(dtype, copy=False)


@kernel("Attention")
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int,
    kv_num_heads: int | None,
    left_window_size: int,
    q_num_heads: int | None,
    qk_matmul_output_mode: int,
    right_window_size: int,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    ctx: Any,
) -> tuple[Array, Array, Array, Array | None]:
    if qk_matmul_output_mode not in range(4):
        raise ValueError(f"qk_matmul_output_mode is {qk_matmul_output_mode}; use 0, 1, 2 or 3")
    if min(left_window_size, right_window_size) < -1:
        raise ValueError("a window size is below -1; use -1 for no bound")
    packed = q.ndim == 3
    q = split_heads("Q", q, "q_num_heads", q_num_heads)
    k = split_heads("K", k, "kv_num_heads", kv_num_heads)
    v = split_heads("V", v, "kv_num_heads", kv_num_heads)
    (batch, heads, queries, size), groups = q.shape, k.shape[1]
    if k.shape[::3] != (batch, size) or v.shape[:3] != k.shape[:3] or not groups or heads % groups:
        raise ValueError(
            f"as heads, Q, K and V have shapes {q.shape}, {k.shape} and {v.shape}; "
            "they must be (B, G * H, S, D), (B, H, T, D) and (B, H, T, E)"
        )
    offset = xp.zeros((batch, 1, 1, 1, 1), dtype="int64")
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or past_key.shape[:3] != past_value.shape[:3]:
            raise ValueError("give past_key and past_value together, and of the same length")
        if nonpad_kv_seqlen is not None:
            raise ValueError("nonpad_kv_seqlen is for a cache kept outside; leave out the past")
        k = _extend_cache(xp, "past_key", past_key, k)
        v = _extend_cache(xp, "past_value", past_value, v)
        offset += past_key.shape[2]
    total, dtype = k.shape[2], compute_dtype(q.dtype)
    query, key = group_heads(widen(q), groups), widen(k)[:, :, None].swapaxes(3, 4)
    value = v.astype(dtype, copy=False)[:, :, None]
    places, ends = xp.arange(total, dtype="int64"), xp.full_like(offset, total)
    if nonpad_kv_seqlen is not None:
        if nonpad_kv_seqlen.shape != (batch,):
            raise ValueError(f"nonpad_kv_seqlen has shape {nonpad_kv_seqlen.shape}; use ({batch},)")
        ends = nonpad_kv_seqlen.reshape(offset.shape)
        offset = ends - queries
        # The unused part of a cache may hold anything, and a weight of zero does not hide NaN.
        value = xp.where(places[:, None] < ends, value, 0)
    right = 0 if is_causal else right_window_size
    bounded = max(left_window_size, right) >= 0 or nonpad_kv_seqlen is not None
    first, stop = _visible_keys(xp, offset, ends, queries, left_window_size, right)
    shape = (batch, heads, queries, total)
    if attn_mask is not None:
        attn_mask = group_heads(_full_mask(xp, attn_mask, shape, dtype), groups)
    factor = 1 / math.sqrt(max(size, 1)) if scale is None else scale

    y = xp.zeros((*query.shape[:4], v.shape[3]), dtype=q.dtype)
    shown = xp.empty(shape, dtype=q.dtype) if any(ctx.wanted[3:]) else None

    def show(stage: int, scores: Array, box: tuple[slice, ...]) -> None:
        if shown is not None and stage == qk_matmul_output_mode:
            group_heads(shown, groups)[box] = scores

    for box in blocks(query.shape[:4], total) if total else ():
        scores = xp.matmul(query[box] * factor, key[box[:2]])
        show(0, scores, box)
        if softcap > 0:
            scores = xp.tanh(scores / softcap) * softcap
        show(1, scores, box)
        if attn_mask is not None and attn_mask.dtype == bool:
            scores = xp.where(attn_mask[box], scores, -math.inf)
        elif attn_mask is not None:
            scores += attn_mask[box]
        if bounded:
            rows = (box[0], ..., box[3], slice(None))
            scores = xp.where((places >= first[rows]) & (places < stop[rows]), scores, -math.inf)
        show(2, scores, box)
        scores = _probabilities(xp, scores, softmax_precision)
        show(3, scores, box)
        y[box] = multiplied(scores, value[box[:2]])
    y = y.reshape(batch, heads, queries, v.shape[3])
    return merge_heads(y) if packed else y, k, v, shown
