"""What the families of composite operators share."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from opdock_core import Functional

#: An argument of a body, or the result of a `Functional` call in one.
Value: TypeAlias = Any

_Body = TypeVar("_Body", bound=Callable[..., Any])


class Family(dict[str, tuple[Callable[..., Any], tuple[str, ...]]]):
    """The body and the outputs of some operators, by qualified name."""

    def add(self, name: str, *outputs: str) -> Callable[[_Body], _Body]:
        def record(body: _Body) -> _Body:
            self[name] = body, outputs or ("Y",)
            return body

        return record


def wants(ctx: Any, *positions: int) -> bool:
    return any(position < len(ctx.wanted) and ctx.wanted[position] for position in positions)


def refuse(**features: object) -> None:
    """Raise for the first of these inputs, attributes or outputs that is in use."""
    for name, value in features.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            raise ValueError(f"{name} is not supported: export the model without it")


def require(**inputs: Value | None) -> None:
    """Check inputs that follow an optional one, which a signature cannot mark as required."""
    for name, value in inputs.items():
        if value is None:
            raise ValueError(f"the input {name} is required")


def add_optional(x: Value, addend: Value | None) -> Value:
    return x if addend is None else Functional.Add(x, addend)


def size_of(x: Value, axis: int) -> Value:
    """The size of one axis, as a vector of one element."""
    return Functional.Shape(x, start=axis, end=axis + 1 or None)


def count_to(size: Value) -> Value:
    return Functional.Range(0, Functional.Squeeze(size, [0]), 1)
