"""Rotary position embeddings."""

from opdock_array._bounds import checked_indices
from opdock_array._heads import merge_heads, split_heads
from opdock_array._numeric import widen
from opdock_array._table import Array, Namespace, kernel


@kernel("RotaryEmbedding")
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Array:
    heads = widen(split_heads("X", x, "num_heads", num_heads if x.ndim != 4 else None))
    batch, _, length, size = heads.shape
    turned = rotary_embedding_dim or size
    if turned % 2 or not 0 <= turned <= size:
        raise ValueError(f"{turned} of a head's {size} values cannot be rotated; use an even part")
    half = turned // 2

    def per_token(name: str, cache: Array) -> Array:
        table = cache
        if position_ids is not None and cache.ndim == 2:
            rows = checked_indices(
                xp, position_ids, cache.shape[0], "RotaryEmbedding", from_end=False
            )
            table = xp.take(cache, rows, axis=0)
        if table.shape not in ((batch, length, half), (1, length, half)):
            raise ValueError(
                f"{name} has shape {cache.shape}; it must be {(batch, length, half)}, "
                f"or (positions, {half}) with position_ids of shape {(batch, length)}"
            )
        return widen(table)[:, None]

    cos, sin = per_token("cos_cache", cos_cache), per_token("sin_cache", sin_cache)
    real = slice(0, turned, 2) if interleaved else slice(half)
    imaginary = slice(1, turned, 2) if interleaved else slice(half, turned)
    y = xp.empty_like(heads, dtype=x.dtype)
    y[..., real] = cos * heads[..., real] - sin * heads[..., imaginary]
    y[..., imaginary] = sin * heads[..., real] + cos * heads[..., imaginary]
    y[..., turned:] = heads[..., turned:]
    return merge_heads(y) if x.ndim == 3 else y
