"""What the families of composite operators share."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from opdock_core import Functional, Registry

#: An argument of a body, or the result of a `Functional` call in one.
Value: TypeAlias = Any
FLOATS = ("bfloat16", "float16", "float32", "float64")
#: As the end of a Slice, it means the end of the axis.
END = 2**63 - 1

_Body = TypeVar("_Body", bound=Callable[..., Any])


class Family(list[Callable[[Registry], object]]):
    """Some operators, each declared by the signature of a function.

    Their names are not opdock's own, so by default they give way to a plugin that has them too.
    """

    def add(self, name: str, *outputs: str, **details: Any) -> Callable[[_Body], _Body]:
        """Add an operator whose body is the function. `details` go to `Registry.op`."""
        return self._recorder(Registry.op, name, outputs, details)

    def declare(self, name: str, *outputs: str, **details: Any) -> Callable[[_Body], _Body]:
        """Add an operator that no body can compute. The array library has its kernel."""
        return self._recorder(Registry.declare, name, outputs, details)

    def register(self, registry: Registry) -> None:
        for register in self:
            register(registry)

    def _recorder(
        self, method: Any, name: str, outputs: tuple[str, ...], details: dict[str, Any]
    ) -> Callable[[_Body], _Body]:
        keywords = {"outputs": outputs or ("Y",), "default": True, **details}

        def record(function: _Body) -> _Body:
            self.append(lambda registry: method(registry, name, **keywords)(function))
            return function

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


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else Functional.Mul(x, factor)


def channels_first(x: Value) -> Value:
    return Functional.Transpose(x, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])


def in_layout(compute: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    """Apply a function of [batch, channels, ...] to a tensor that may have its channels last."""
    if not channels_last:
        return compute(x)
    return Functional.Transpose(compute(channels_first(x)), perm=[0, *range(2, x.ndim), 1])


def count_to(size: Value) -> Value:
    return Functional.Range(0, Functional.Squeeze(size, [0]), 1)
