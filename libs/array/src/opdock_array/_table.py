"""The table that every family of operators adds its kernels to."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar

import attrs

#: NumPy, CuPy, or any object with the names that those two share.
Namespace: TypeAlias = Any
#: An array of that namespace.
Array: TypeAlias = Any

_Function = TypeVar("_Function", bound=Callable[..., Any])


@attrs.frozen
class Entry:
    """A kernel whose first parameter is the namespace, and how to register it."""

    op: str
    function: Callable[..., Any]
    dtypes: Collection[str] | None
    accepts: Callable[[Any], str | None] | None
    opsets: Collection[int] | None
    host_only: bool


ENTRIES: list[Entry] = []


def kernel(
    op: str,
    *,
    dtypes: Collection[str] | None = None,
    accepts: Callable[[Any], str | None] | None = None,
    opsets: Collection[int] | None = None,
    host_only: bool = False,
) -> Callable[[_Function], _Function]:
    """Add a kernel to the table. One that is `host_only` is offered on NumPy alone."""

    def add(function: _Function) -> _Function:
        ENTRIES.append(Entry(op, function, dtypes, accepts, opsets, host_only))
        return function

    return add
