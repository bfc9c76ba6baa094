"""A library call once its sizes are known."""

from collections.abc import Callable, Mapping
from typing import Any

from opdock_graph.compiling import Dim
from opdock_graph.fuser import Address, LibraryCall
from opdock_kernel.classes import frozen


@frozen
class Array:
    """It starts `offset` bytes after one of a launch's base addresses. Strides count elements."""

    dtype: str
    base: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@frozen
class BoundCall:
    kind: str
    operands: tuple[Array | None, ...]
    attributes: Mapping[str, Any]


def call_of(
    call: LibraryCall, value: Callable[[Dim], int], locate: Callable[[Address], tuple[int, int]]
) -> BoundCall:
    def bound(x: Any) -> Array:
        base, start = locate(x.address)
        shape, strides = (tuple(map(value, sizes)) for sizes in (x.shape, x.strides))
        return Array(x.dtype, base, start + value(x.address.offset), shape, strides)

    given = {k: x if isinstance(x, int | float) else value(x) for k, x in call.attributes.items()}
    return BoundCall(call.kind, tuple(bound(x) if x else None for x in call.operands), given)
