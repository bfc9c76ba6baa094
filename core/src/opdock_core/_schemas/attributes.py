"""Attributes, and their conversion to the declared Python type."""

import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import numpy as np


@attrs.frozen
class Attribute:
    """A keyword of an operator."""

    name: str  #: The keyword.
    #: "int", "float", "bool", "str", "list[...]" of those, "tensor", "graph" or "type".
    type: str
    required: bool = False  #: Whether a call must give it.
    default: Any = None  #: Its value where a call gives none.

    def convert(self, value: Any) -> Any:
        """Return `value` as the declared type, or raise TypeError."""
        if not self.type.startswith("list"):
            return _CONVERTERS[self.type](value)
        if isinstance(value, np.ndarray) and value.ndim == 1:
            value = value.tolist()
        if not isinstance(value, list | tuple | range):
            raise TypeError
        item = self.type[len("list[") : -1]
        if getattr(value, "item_type", None) == item:  # A file's lists may have millions of items.
            return type(value)(value)  # type: ignore[call-overload]
        is_exact = {kind.__name__ for kind in set(map(type, value))} == {item}
        return list(value if is_exact else map(_CONVERTERS[item], value))

    def is_set(self, value: Any) -> bool:
        """Whether `value` asks for anything other than the default."""
        if self.default is None or value is None:
            return value is not self.default
        if self.type == "float":  # A file holds the default rounded to 32 bits.
            return bool(np.float32(value) != np.float32(self.default))
        return not np.array_equal(value, self.default)


def _to_int(value: Any) -> int:
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError
    return int(value)


def _to_float(value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError
    return float(value)


def _to_bool(value: Any) -> bool:
    # ONNX has no boolean attribute, so files hold 0 or 1.
    if _to_int(value) not in (0, 1):
        raise TypeError
    return bool(value)


def _to_str(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if not isinstance(value, str):
        raise TypeError
    return str(value)


def _to_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError
    frozen = np.asarray(value, object if value.dtype.kind in "UT" else None)
    if frozen.flags.writeable:
        frozen = frozen.copy()
        frozen.flags.writeable = False
    return frozen


def _to_graph(value: Any) -> Any:
    if not hasattr(value, "nodes"):
        raise TypeError
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": _to_int,
    "float": _to_float,
    "bool": _to_bool,
    "str": _to_str,
    "tensor": _to_tensor,
    "graph": _to_graph,
    "type": lambda value: value,
}


def attributes_key(attributes: Mapping[str, Any]) -> Hashable:
    """Return a key that is equal for converted attributes that mean the same."""
    return tuple((name, _value_key(value)) for name, value in attributes.items())


def _value_key(value: Any) -> Hashable:
    if isinstance(value, float):
        return value.hex()  # Tells -0.0 from 0.0, and makes NaN equal itself.
    if isinstance(value, list):
        return np.array(value).tobytes() if value and type(value[0]) is float else tuple(value)
    if isinstance(value, np.ndarray):
        content = tuple(value.flat) if value.dtype == object else value.tobytes()
        return value.dtype, value.shape, content
    key: Hashable = value
    return key
