"""Turn what a caller passes into values: arrays of some device, sequences and maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core._calls.foreign_arrays import as_strings, from_library
from opdock_core._calls.target import Target
from opdock_core._errors import ArgumentError
from opdock_core._schemas.dtypes import DType, as_dtype, dtype_name
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.spec import Placeholder

_PLAIN = (bool, int, float, complex, str, list, tuple, range)
# For Python data that nothing ties to a dtype: the first of these that the schema allows.
_DEFAULT_DTYPES = {
    "b": ("bool", "int64", "float32"),
    "i": ("int64", "int32", "float32"),
    "u": ("uint64", "float32"),
    "f": ("float32", "float64"),
    "c": ("complex64", "complex128"),
    "U": ("string",),
}


def as_array(value: Any, target: Target, dtype: DType | None = None) -> Any:
    """Return an array on whichever device holds `value`. Python data gets `dtype`, if given."""
    if type(value) is not np.ndarray:
        if isinstance(value, Placeholder) or target.locate(value) is not None:
            return value
        if isinstance(value, _PLAIN) and not isinstance(value, np.generic):
            data = _python_data(value)
            return _convert(data, dtype or _default_dtype([data], None))
        if type(value := from_library(value, target)) is not np.ndarray:
            return value
    if value.dtype.kind in "OSTU":
        return as_strings(value)
    if not (value.dtype.isnative and value.flags.aligned):
        return value.astype(value.dtype.newbyteorder("="))
    return value


def _python_data(value: Any) -> Any:
    try:
        data = np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"This list is not rectangular: {error}") from error
    if data.dtype.kind not in _DEFAULT_DTYPES:
        raise ArgumentError(f"{value!r:.80} is not numbers that fit 64 bits, booleans or text.")
    return data


def _default_dtype(datas: list[Any], allowed: frozenset[str] | None) -> DType:
    kinds = [data.dtype.kind for data in datas if data.size]
    kind = max(kinds, key=list(_DEFAULT_DTYPES).index, default="f")
    choices = _DEFAULT_DTYPES[kind]
    return as_dtype(
        next((c for c in choices if not allowed or c in allowed), None) or min(allowed or ())
    )


def _convert(data: Any, dtype: DType) -> Any:
    """Cast Python data, refusing what would change it by more than rounding."""
    name = dtype_name(dtype)
    fits = (data.dtype.kind == "U") == (name == "string")
    fits &= data.dtype.kind != "c" or "complex" in name
    if fits or not data.size:
        with np.errstate(all="ignore"):
            converted = data.astype(dtype)
            if not data.size or (name != "bool" and "int" not in name):
                return converted
            # An integer that wraps round comes back as it was, but has the other sign on the way.
            same_signs = (converted.astype(np.float64) < 0) == (data < 0)
            if same_signs.all() and np.array_equal(converted.astype(data.dtype), data):
                return converted
    raise ArgumentError(
        f"{data.tolist()!r:.80} does not fit {name}, the dtype that it must have here. "
        "Cast the other inputs, or pass a value that fits."
    )


def as_inputs(schema: Schema, given: Sequence[Any], target: Target) -> list[Any]:
    """Convert a call's inputs. Python data takes the dtype that the schema ties it to."""
    inputs = schema.pad_inputs(given)
    loose: dict[str, dict[int, Any]] = {}
    typed: dict[str, Any] = {}
    try:
        for position, value in enumerate(inputs):
            formal = schema.input(position)
            allowed = schema.types.get(formal.type)
            if value is None or (isinstance(value, dict) and "map" in (allowed or ())):
                continue
            if _is_sequence(value, allowed):
                inputs[position] = [as_array(item, target) for item in value]
            elif formal.variadic and _holds_arrays(value):
                raise ArgumentError(f"Pass each array on its own: {schema.name}(*arrays).")
            elif isinstance(value, _PLAIN) and not isinstance(value, np.generic):
                loose.setdefault(formal.type, {})[position] = _python_data(value)
            else:
                inputs[position] = as_array(value, target)
                typed.setdefault(formal.type, inputs[position])
        for variable, datas in loose.items():
            allowed = schema.types.get(variable)
            partner = None if schema.input(min(datas)).mixed else typed.get(variable)
            for position, data in datas.items():
                peers = [data] if schema.input(position).mixed else list(datas.values())
                dtype = _default_dtype(peers, allowed) if partner is None else partner.dtype
                inputs[position] = _convert(data, dtype)
    except ArgumentError as error:
        raise ArgumentError(
            f"{schema.name}, input {schema.input(position).name!r}: {error}"
        ) from None
    return inputs


def _is_sequence(value: Any, allowed: frozenset[str] | None) -> bool:
    if not isinstance(value, list | tuple) or "sequence" not in (allowed or ()):
        return False
    return _holds_arrays(value) or allowed == frozenset(["sequence"])


def _holds_arrays(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else ()
    return any(
        isinstance(x, Placeholder) or (hasattr(x, "shape") and not isinstance(x, np.generic))
        for x in items
    )
