"""Check what a caller feeds to a model against what the model declares."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from opdock_core import ArgumentError
from opdock_core.planning import Target, as_array, did_you_mean
from opdock_graph._ir.graph import Value
from opdock_graph._ir.type_names import describe, dtype_spelled


class _TypedMap(dict[Any, Any]):
    """Tells a kernel the dtype of its values, even if it has none."""

    dtype: np.dtype[Any]


def read_feeds(
    inputs: Sequence[Value],
    feeds: Mapping[str, Any],
    target: Target,
    others: Set[str] = frozenset(),
) -> list[Any]:
    """Return a value for each input, in order. Feeds that `others` names are not needed."""
    if not isinstance(feeds, Mapping):
        raise ArgumentError(f"Pass the inputs as a dict, by name.{_wanted(inputs)}")
    names = [value.name for value in inputs]
    for name in feeds:
        if name not in others and name not in names:
            hint = did_you_mean(str(name), names)
            raise ArgumentError(f"The model has no input {name!r}.{hint}{_wanted(inputs)}")
    absent = [v.name for v in inputs if feeds.get(v.name) is None and not _is_optional(v)]
    if absent:
        raise ArgumentError(f"Missing input {', '.join(map(repr, absent))}.{_wanted(inputs)}")
    return [_read(value, feeds.get(value.name), target) for value in inputs]


def _is_optional(value: Value) -> bool:
    return (value.container or "").startswith("optional")


def _wanted(inputs: Sequence[Value]) -> str:
    return f" The model takes {', '.join(f'{v.name}: {describe(v)}' for v in inputs) or 'nothing'}."


def _read(value: Value, given: Any, target: Target) -> Any:
    container = (value.container or "").removeprefix("optional(")
    if given is None:
        return None
    if container.startswith("seq"):
        if not isinstance(given, list | tuple):
            raise ArgumentError(f"The input {value.name!r} is a sequence. Pass a list of arrays.")
        if container.startswith("seq(map"):
            return [_map(value, item) for item in given]
        return [_tensor(Value(value.name, value.dtype), item, target) for item in given]
    if container.startswith("map"):
        return _map(value, given)
    return _tensor(value, given, target)


def _map(value: Value, given: Any) -> dict[Any, Any]:
    """Convert a dict to a map of the declared dtype.

    A dict has no dtype of its own, so its values become NumPy scalars of the declared one.
    """
    kind = f"The input {value.name!r} is a {value.container}"
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{kind}. Pass each map as a dict.")
    element = re.search(r",tensor\((\w+)\)", value.container or "")
    if (dtype := dtype_spelled(element[1]) if element else None) is None:
        return dict(given)
    for key, item in given.items():
        found = np.asarray(item).dtype.kind
        if found not in {"O": "UO", "f": "biuf"}.get(dtype.kind, "biu"):
            raise ArgumentError(f"{kind}, but has {item!r} for the key {key!r}. Convert it.")
    typed = _TypedMap({key: np.asarray(item).astype(dtype)[()] for key, item in given.items()})
    typed.dtype = dtype
    return typed


def _tensor(value: Value, given: Any, target: Target) -> Any:
    try:
        array = as_array(given, target, value.dtype)
    except ArgumentError as error:
        raise ArgumentError(f"The input {value.name!r}: {error}") from None
    remedy = None
    if value.dtype is not None and array.dtype != value.dtype:
        remedy = f"Convert it with .astype({value.dtype.name!r})."
    elif value.shape is not None and len(array.shape) != len(value.shape):
        remedy = f"Give it {len(value.shape)} axes."
    else:
        for axis, (size, fixed) in enumerate(zip(array.shape, value.shape or (), strict=False)):
            if isinstance(fixed, int) and size != fixed:
                remedy = f"Axis {axis} must have the size {fixed}."
    if remedy:
        found = describe(Value("", array.dtype, tuple(array.shape)))
        raise ArgumentError(
            f"The input {value.name!r} must be {describe(value)}, but is {found}. {remedy}"
        )
    return array
