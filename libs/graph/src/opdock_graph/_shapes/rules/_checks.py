"""What many rules ask of their inputs."""

from collections.abc import Sequence

from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._table import Shape
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner


def check_rank(rank: int) -> None:
    if rank > 64:
        raise ValueError(f"the result would have {rank} axes, but no array can have more than 64.")


def ranked(r: Reasoner, x: Fact, rank: int, name: str) -> list[Dim]:
    """Return the shape of an input that can have only one rank."""
    if x.shape is None:
        return [r.unknown() for _ in range(rank)]
    if len(x.shape) != rank:
        raise ValueError(f"{name} must have rank {rank}, but has rank {len(x.shape)}.")
    return list(x.shape)


def require_rank(x: Fact, least: int, name: str) -> Shape:
    """Return the shape of an input that needs at least some rank."""
    if len(x.dims) < least:
        raise ValueError(f"{name} must have rank {least} or more, but has rank {len(x.dims)}.")
    return x.dims


def require_shape(r: Reasoner, x: Fact | None, shape: Sequence[Dim], name: str) -> None:
    if x is not None and x.shape is not None:
        for axis, size in enumerate(ranked(r, x, len(shape), name)):
            r.same(size, shape[axis], f"the size of axis {axis} of {name} and the one it must fit")


def quotient(r: Reasoner, size: Dim, divisor: int | None, name: str) -> Dim:
    """Divide a size by the attribute `name`, which must leave no remainder."""
    if divisor is None or divisor < 1:
        raise ValueError(f"{name} must be a positive integer, not {divisor}.")
    r.same(size % divisor, 0, f"the remainder of {r.show(size)} by {name}, and 0")
    return size // divisor


def scalar(r: Reasoner, fact: Fact) -> Dim:
    """Return the one element of an integer tensor, or an unknown if it is data."""
    if fact.content() is None:
        return r.unknown()
    sizes = fact.sizes(r)
    r.same(len(sizes), 1, "the number of elements of a scalar and 1")
    return sizes[0]


def natural_sizes(r: Reasoner, fact: Fact) -> list[Dim]:
    """Return the elements of an input that holds sizes."""
    sizes = fact.sizes(r)
    for size in sizes:
        r.require(size, 0, "a size cannot be negative.")
    return sizes


def listed_sizes(r: Reasoner, fact: Fact, count: int, name: str) -> list[Dim]:
    """Return the elements of an input that must hold `count` sizes."""
    if fact.count is None:
        return [r.unknown() for _ in range(count)]
    r.same(fact.count, count, f"the length of {name} and the number of axes")
    sizes = fact.sizes(r)
    for size in sizes:
        r.require(size, 0, f"{name} cannot hold a negative size.")
    return sizes
