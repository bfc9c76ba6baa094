"""Statements that hold others. Code is a list of lines."""

from collections.abc import Iterable


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in body), "}"]


def unrolled(name: str, count: int, body: Iterable[str]) -> list[str]:
    """An array that only such loops index stays in registers."""
    return ["#pragma unroll", *block(f"for (int {name} = 0; {name} < {count}; ++{name})", body)]


def over_grid(each: int, body: Iterable[str]) -> list[str]:
    """Give a block `each` of the `total` units of work at a time, from `first` on."""
    start, step = (f"Count({name}.x) * {each}" for name in ("blockIdx", "gridDim"))
    return block(f"for (Count first = {start}; first < total; first += {step})", body)
