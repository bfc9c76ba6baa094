"""`Functional`: every operator as a function."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock_core import _eager
from opdock_core._calls.interception import INTERCEPTOR
from opdock_core._device import DeviceOption
from opdock_core._errors import ArgumentError
from opdock_core._schemas.from_signature import RESERVED
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.standard import standard_names
from opdock_core._state.plugins import Store

if TYPE_CHECKING:
    from opdock_core._eager.operators import StandardOperators
else:
    StandardOperators = object

_SIMPLE = {bool, int, float, str, DeviceOption}
_MAX_OPSETS = 64
_NO_PAIR: Any = None, None
_ARRAY_TYPES: set[type] = {np.ndarray}  #: Those of the devices that can repeat a call.


class Operators(StandardOperators):
    """The operators of a registry, as attributes (`.Add`) or items (`["acme.Swish"]`)."""

    def __init__(self, store: Store, opset: int | None = None) -> None:
        self._store = store
        self._opset = opset
        self._opsets: dict[int, Operators] = {}

    def opset(self, version: int) -> "Operators":
        """Return the operators as they are at another opset of their domain."""
        if not isinstance(version, int) or version < 1:
            raise ArgumentError(f"An opset is a positive integer, not {version!r}.")
        if len(self._opsets) > _MAX_OPSETS:
            self._opsets.clear()
        return self._opsets.setdefault(version, Operators(self._store, version))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """Return an operator by its full name, such as "acme.Swish"."""
        if not isinstance(name, str):
            raise ArgumentError(
                f"An operator is named by text, such as 'acme.Swish', not {name!r}."
            )
        interceptor = INTERCEPTOR.get()
        snapshot = self._store.loaded() if interceptor is None else interceptor.target.snapshot
        key = "function", self, name
        function: Callable[..., Any] = snapshot.cache.get(key) or snapshot.remember(
            key, _function(self._store, snapshot.schema(name, self._opset), self._opset)
        )
        return function

    if not TYPE_CHECKING:  # So that a type checker notices a mistyped name.

        def __getattr__(self, name: str) -> Callable[..., Any]:
            if name.startswith("_"):
                raise AttributeError(name)
            kept = vars(self) if name in standard_names() else {}
            return kept.setdefault(name, self[name])

    def __dir__(self) -> list[str]:
        return ["opset", *(name for name in self._store.loaded().op_names() if "." not in name)]


def _function(store: Store, schema: Schema, opset: int | None) -> Callable[..., Any]:
    name, intercepted, kinds = schema.name, INTERCEPTOR.get, _ARRAY_TYPES

    def call(*inputs: Any, **keywords: Any) -> Any:
        if (interceptor := intercepted()) is not None:
            current = interceptor.target.snapshot.schema(name, opset)
            return _eager.call_intercepted(interceptor, current, inputs, keywords)
        a, b = inputs if len(inputs) == 2 and not keywords else _NO_PAIR
        if type(a) is type(b) in kinds:
            key: Any = call, type(a), a.dtype, b.dtype, a.shape, b.shape
        else:
            key = _key(call, inputs, keywords)
        if (repeat := store.state.cache.get(key)) and (result := repeat(*inputs)) is not None:
            return result
        request, operation, outs = _eager.prepare_call(
            store, store.loaded().schema(name, opset), inputs, keywords
        )
        result = _eager.run_call(request, operation, outs)
        snapshot, device = operation.target.snapshot, operation.target.driver
        if hasattr(device, "repeat_call") and (key is None or key not in snapshot.cache):
            kinds.add(device.array_type)  # type: ignore[attr-defined]
            details = operation, request.inputs, inputs, result, request.package
            snapshot.remember(key, key and device.repeat_call(*details))
        return result

    call.__name__ = call.__qualname__ = name
    call.__module__ = "opdock.Functional"
    call.__doc__ = _docstring(schema)
    call.__signature__ = _signature(schema)  # type: ignore[attr-defined]
    call.__annotations__ = {}
    return call


def _key(function: Any, inputs: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...] | None:
    """Return all that dispatch depends on, for a call of arrays or of an array and a number."""
    if keywords and not set(map(type, keywords.values())) <= _SIMPLE:
        return None
    # As text, since 1, 1.0 and True are equal but do not mean the same.
    key = [function, repr(keywords) if keywords else ""]
    for x in inputs:
        if type(x) in _ARRAY_TYPES:
            key += type(x), x.dtype, x.shape
        elif len(inputs) == 2 < len(key) and type(x) in (float, int) and abs(x) < 1 << 53:
            key.append(type(x))
        else:
            return None
    return tuple(key) if inputs else None


def _signature(schema: Schema) -> inspect.Signature:
    own, python = schema.signature().parameters, inspect.Parameter
    shared = [python(x, python.KEYWORD_ONLY, default=None) for x in RESERVED if x not in own]
    return inspect.Signature([*own.values(), *shared])


def _docstring(schema: Schema) -> str:
    lines = [schema.doc or f"The operator {schema.name}.", "", f"Version {schema.version}."]
    for title, formals in (("Inputs", schema.inputs), ("Outputs", schema.outputs)):
        lines += ["", f"{title}:"] if formals else []
        for formal in formals:
            kind = formal.type if formal.type in schema.types or not formal.mixed else "any dtype"
            notes = [flag for flag in ("optional", "variadic", "host") if getattr(formal, flag)]
            lines.append(f"    {formal.name}: {', '.join([kind, *notes])}")
    lines += ["", "Types:"] if schema.types else []
    lines += [f"    {name}: {', '.join(sorted(dtypes))}" for name, dtypes in schema.types.items()]
    return "\n".join(lines)
