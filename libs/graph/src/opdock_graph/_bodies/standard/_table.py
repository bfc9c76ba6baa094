"""What the families of bodies share."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from opdock_core import Functional, NoKernelError, dtype_code
from opdock_graph._errors import UnknownError
from opdock_graph._sizes.opaque import GuardedSize
from opdock_graph._sizes.reasoner import Reasoner
from opdock_graph._tracing.builder import Traced

#: An argument of a body, or the result of a `Functional` call in one.
Value: TypeAlias = Any
#: An integer, or a `GuardedSize`.
Length: TypeAlias = Any

_Body = TypeVar("_Body", bound=Callable[..., Any])


class Family(dict[str, Callable[..., Any]]):
    def add(self, op: str) -> Callable[[_Body], _Body]:
        def record(body: _Body) -> _Body:
            self[op] = body
            return body

        return record


def uncovered(what: str) -> NoReturn:
    """Leave a call to a kernel, or to the CPU where the session may fall back."""
    remedies = {"plugin": "Register a kernel for it."}
    raise NoKernelError(f"its body does not cover {what}").having(remedies=remedies)


def host_values(x: Value | None) -> list[Length]:
    """Return the elements of an input that stays on the host, or none if it is absent.

    If they are data, this raises, and the body is planned again for each value that a run brings.
    """
    if x is None or x.shape == (0,):
        return []
    fact = x.builder.facts[x.name] if isinstance(x, Traced) else None
    if fact is not None and fact.constant is not None:
        return list(fact.constant.ravel().tolist())
    if fact is None or fact.symbolic is None:
        raise UnknownError("This body depends on an input that only a run tells.")
    return [GuardedSize.around(size) for size in fact.symbolic.flat]


def at_least(size: Length, least: int) -> Length:
    reasoner = Reasoner()
    return GuardedSize.around(reasoner.maximum(GuardedSize.inside(size, reasoner), least))


def at_most(size: Length, most: int) -> Length:
    reasoner = Reasoner()
    return GuardedSize.around(reasoner.minimum(GuardedSize.inside(size, reasoner), most))


def is_zero(size: Length) -> bool:
    """Whether it is 0 on every run."""
    return isinstance(size, int) and size == 0


def reshaped(x: Value, shape: Sequence[Length]) -> Value:
    return Functional.Reshape(x, list(shape), allowzero=1)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along one axis."""
    return reshaped(vector, [vector.shape[0], *[1] * (rank - axis - 1)])


def positions(size: Length, axis: int = 0, rank: int = 1) -> Value:
    return reshaped(Functional.Range(0, size, 1), [size, *[1] * (rank - axis - 1)])


def is_float(x: Value) -> bool:
    """Whether a value has a floating-point dtype.

    NumPy's kind of bfloat16 is not "f".
    """
    return "float" in x.dtype.name


def blank(x: Value) -> Value:
    """Return the scalar that stands for nothing in the dtype of `x`."""
    return np.full((), "" if x.dtype.hasobject else 0, x.dtype)


def cast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else Functional.Cast(x, to=dtype_code(dtype))


def widened(x: Value) -> Value:
    """Return a value in float32 if it is of a narrower float.

    A formula of several steps would overflow a narrow float, or round it at each.
    """
    return cast(x, np.float32) if is_float(x) and x.dtype.itemsize < 4 else x
