"""Linear attention, as a recurrence over tokens."""

import math
from typing import Any

from opdock_array._heads import group_heads, split_heads
from opdock_array._numeric import widen
from opdock_array._table import Array, Namespace, kernel

# For each update rule of LinearAttention, whether it takes a decay, and whether a beta.
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


def _gate(name: str, gate: Array, lead: tuple[int, int], *shapes: tuple[int, int]) -> Array:
    """A gate of LinearAttention as (batch, time, heads, values a head, 1), in any of `shapes`."""
    for heads, size in shapes:
        if gate.shape == (*lead, heads * size):
            return widen(gate).reshape(*lead, heads, size, 1)
    choices = " or ".join(str((*lead, heads * size)) for heads, size in shapes)
    raise ValueError(f"{name} has shape {gate.shape}; it must be {choices}")


@kernel("LinearAttention")
def linear_attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    chunk_size: int,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float,
    update_rule: str,
    v_num_heads: int,
    ctx: Any,
) -> tuple[Array, Array, Array | None]:
    if update_rule not in _UPDATE_RULES:
        raise ValueError(f"update_rule is {update_rule!r}; use one of {', '.join(_UPDATE_RULES)}")
    for name, gate, used in zip(
        ("decay", "beta"), (decay, beta), _UPDATE_RULES[update_rule], strict=True
    ):
        if used == (gate is None):
            raise ValueError(
                f"update_rule {update_rule!r} {'needs' if used else 'takes no'} {name}"
            )
    if not (query.ndim == 3 and query.shape[:2] == key.shape[:-1] == value.shape[:-1]):
        raise ValueError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; "
            "each must be (B, T, heads * size), with the same B and T"
        )
    heads = v_num_heads or kv_num_heads
    q = split_heads("query", widen(query), "q_num_heads", q_num_heads)
    k = split_heads("key", widen(key), "kv_num_heads", kv_num_heads)
    v = split_heads("value", widen(value), "v_num_heads", heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q.shape != k.shape):
        raise ValueError(
            "q_num_heads must be a multiple of kv_num_heads; or else equal to it, "
            "with v_num_heads a multiple of both"
        )
    (batch, _, length, size), width = k.shape, v.shape[3]
    if q.shape[3] != size or not size:
        raise ValueError(f"query heads hold {q.shape[3]} values, key heads {size}; make them equal")
    if heads > kv_num_heads:
        q, k = (xp.repeat(part, heads // kv_num_heads, axis=1) for part in (q, k))
    q = group_heads(q * (scale or 1 / math.sqrt(size)), heads)
    if decay is not None:
        decay = xp.exp(_gate("decay", decay, (batch, length), (heads, 1), (heads, size)))
    if beta is not None:
        beta = _gate("beta", beta, (batch, length), (heads, 1), (1, 1))
    shape = (batch, heads, size, width)
    if past_state is None:
        past_state = xp.zeros(shape, dtype=query.dtype)
    if past_state.shape != shape:
        raise ValueError(f"past_state has shape {past_state.shape}; it must be {shape}")

    state = past_state.astype("float32")
    y = xp.empty((batch, length, *q.shape[1:3], width), dtype=query.dtype)
    states = None
    if any(ctx.wanted[2:]):
        states = xp.empty((batch, length, *shape[1:]), dtype=past_state.dtype)
    for t in range(length):
        if decay is not None:
            state *= decay[:, t]
        update = v[:, :, t, None]
        if beta is not None:
            update = beta[:, t] * (update - xp.matmul(k[:, :, t, None], state))
        state += k[:, :, t, :, None] * update
        y[:, t] = xp.matmul(q[:, :, :, t], state)
        if states is not None:
            states[:, t] = state
    y = y.reshape(batch, length, math.prod(y.shape[2:]))
    return y, state.astype(past_state.dtype, copy=False), states
