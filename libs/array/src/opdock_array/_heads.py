"""The layouts of attention heads."""

from opdock_array._table import Array


def split_heads(name: str, x: Array, attribute: str, heads: int | None) -> Array:
    """`x` as (batch, heads, sequence, head size)."""
    if x.ndim == 4:
        if heads and heads != x.shape[1]:
            raise ValueError(f"{attribute} is {heads}, but {name} has {x.shape[1]}; leave it out")
        return x
    if x.ndim != 3:
        raise ValueError(f"{name} has shape {x.shape}; it must have rank 3 or 4")
    if heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(
            f"{attribute} is {heads}; set it to a divisor of the last axis of {name}, {x.shape[2]}"
        )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def group_heads(x: Array, groups: int) -> Array:
    """Split the heads' axis, so that neighbours which share another head broadcast against it."""
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
