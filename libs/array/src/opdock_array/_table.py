"""The table that every family of operators adds its kernels to."""

import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar

import attrs

from opdock_kernel.classes import frozen

#: NumPy, CuPy, or any object with the names that those two share.
Namespace: TypeAlias = Any
#: An array of that namespace.
Array: TypeAlias = Any
#: What a kernel that `prepares` returns.
Prepared: TypeAlias = Callable[[Any], Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@frozen
class Entry:
    """A kernel whose first parameter is the namespace, and how to register it."""

    op: str
    function: Callable[..., Any]
    dtypes: Collection[str] | None
    #: It may read no shapes.
    accepts: Callable[[Any], str | None] | None
    opsets: Collection[int] | None
    host_only: bool
    #: The function of the namespace that it only passes its inputs to.
    same_as: str | None = None
    #: The function takes the attributes alone, and returns the function of the one input.
    prepares: bool = False
    #: The module whose import adds it.
    family: str = attrs.field(factory=lambda: _importing())


def _importing() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return str(next(x for x in frames if x.f_code.co_name == "<module>").f_globals["__name__"])


ENTRIES: list[Entry] = []


def kernel(
    op: str,
    *,
    dtypes: Collection[str] | None = None,
    accepts: Callable[[Any], str | None] | None = None,
    opsets: Collection[int] | None = None,
    host_only: bool = False,
    prepares: bool = False,
) -> Callable[[_Function], _Function]:
    """Add a kernel to the table. One that is `host_only` is offered on NumPy alone."""

    def add(function: _Function) -> _Function:
        ENTRIES.append(Entry(op, function, dtypes, accepts, opsets, host_only, None, prepares))
        return function

    return add


def binary(op: str, name: str) -> None:
    """Add an operator that is just the namespace's function of this name."""

    def apply(xp: Namespace, a: Array, b: Array) -> Array:
        return getattr(xp, name)(a, b)

    ENTRIES.append(Entry(op, apply, None, None, None, False, name))


def only_as_declared(call: Any) -> str | None:
    """The `accepts` of a kernel whose operator a plugin may replace with one of its own."""
    return None if call.schema.default else "computes only the operator that opdock declares"
