"""Say how a result differs from the one expected."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from opdock.testing._report import Fault
from opdock_core.planning import spec_of

#: Takes the result and the expected array, and marks the elements that are right.
Agreement: TypeAlias = Callable[[Any, Any], Any]

# float64 is held to little more than float32's precision, in which ONNX stores attributes.
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
_TOLERANCES |= {"complex128": 1e-6, "complex64": 1e-4}
_OF_TINY_FLOATS = 0.25
_SMALLEST_SCALE = 0.1


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def widened(x: Any) -> Any:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def tolerance_of(*arrays: Any) -> float:
    """Return that of the least precise."""
    dtypes = [x.dtype for x in arrays_in(list(arrays)) if is_inexact(x.dtype)]
    return max((_TOLERANCES.get(dtype.name, _OF_TINY_FLOATS) for dtype in dtypes), default=0.0)


def close(actual: Any, expected: Any, least: float = 0.0) -> Any:
    """Allow for rounding, also where a sum cancels to far less than its neighbours."""
    if not is_inexact(expected.dtype):
        return actual == expected
    tolerance, wide = max(tolerance_of(expected), least), widened(expected)
    finite = np.abs(wide[np.isfinite(wide)])
    scale = max(float(np.median(finite)) if finite.size else 0.0, _SMALLEST_SCALE)
    return np.isclose(widened(actual), wide, tolerance, tolerance * scale, equal_nan=True)


def identical(actual: Any, expected: Any) -> Any:
    return (actual == expected) | ((actual != actual) & (expected != expected))


def compare(name: str, actual: Any, expected: Any, agree: Agreement | None) -> None:
    """Raise a `Fault` at the first difference. With no `agree`, values are not looked at."""
    if isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            raise Fault("shape", f"{name} has {len(actual)} items, not {len(expected)}")
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            compare(f"{name}[{index}]", *pair, agree)
    elif not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        if type(actual) is not type(expected):
            raise Fault("dtype", f"{name} is {spec_of(actual)}, not {spec_of(expected)}")
        if agree is not None and isinstance(expected, dict):
            keys = [np.array(list(each), object) for each in (actual, expected)]
            compare(f"the keys of {name}", keys[0], keys[1], identical)
            compare(name, np.array([*actual.values()]), np.array([*expected.values()]), agree)
    else:
        _compare_arrays(name, actual, expected, agree)


def _compare_arrays(name: str, actual: Any, expected: Any, agree: Agreement | None) -> None:
    both_text = actual.dtype.kind in "OU" and expected.dtype.kind in "OU"
    if actual.dtype != expected.dtype and not both_text:
        raise Fault("dtype", f"{name} is {actual.dtype}, not {expected.dtype}")
    if actual.shape != expected.shape:
        raise Fault("shape", f"{name} has the shape {actual.shape}, not {expected.shape}")
    if agree is not None and len(wrong := np.argwhere(~np.asarray(agree(actual, expected), bool))):
        at = tuple(wrong[0].tolist())
        place = f"{name}{list(at)}" if at else name
        raise Fault("value", f"{place} is {actual[at]!s}, not {expected[at]!s}")


def arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)
    elif value is not None and not isinstance(value, dict):
        yield value
