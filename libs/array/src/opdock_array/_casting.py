"""Conversion between any two dtypes, by the rules of ONNX's Cast."""

import math
from typing import Any

import numpy as np

from opdock_array._numeric import largest_finite, widen
from opdock_array._table import Array, Namespace
from opdock_core import as_dtype

_E8M0 = "float8_e8m0fnu"
_SATURATING = "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"
_SUB_BYTE_INTEGERS = "int4", "uint4", "int2", "uint2"
_NATIVE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")
# The smallest fraction, as frexp gives it in [0.5, 1), that each mode rounds up to 1.
_ROUNDS_UP_FROM = {"up": math.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


def cast(
    xp: Namespace, x: Array, dtype: Any, *, saturate: bool = True, round_mode: str = "up"
) -> Array:
    """`x` as `dtype`, or `x` itself if it has that dtype. Strings are for NumPy alone."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.dtype in _NATIVE and dtype in _NATIVE:
        return x.astype(dtype)
    if x.dtype.kind == "O":
        x = _parse(x, dtype)
    # ml_dtypes converts between its own types only through one of NumPy's.
    x = x.astype(np.int8) if x.dtype.name in _SUB_BYTE_INTEGERS else widen(x)
    if dtype.kind == "O":
        return np.array([_spell(item) for item in x.flat], dtype=object).reshape(x.shape)
    if dtype.name in _SUB_BYTE_INTEGERS:
        return x.astype(np.int64, copy=False).astype(dtype)
    if dtype.name == _E8M0:
        return _to_power_of_two(xp, x, saturate, round_mode)
    if saturate and dtype.name in _SATURATING:
        limit = largest_finite(dtype)
        x = xp.clip(x.astype(np.float32, copy=False), -limit, limit)
    return x.astype(dtype, copy=False)


def _to_power_of_two(xp: Namespace, x: Array, saturate: bool, round_mode: str) -> Array:
    if round_mode not in _ROUNDS_UP_FROM:
        raise ValueError(f"round_mode {round_mode!r} is unknown: use 'up', 'down' or 'nearest'")
    # float64, because the smallest value is subnormal in float32, and a GPU may flush it.
    size = xp.abs(x.astype(np.float64))
    inside = xp.clip(size, 2.0**-127, 2.0**127)
    fraction, exponent = xp.frexp(inside)
    biased = exponent + 126 + (fraction >= _ROUNDS_UP_FROM[round_mode])
    undefined = xp.isnan(size) if saturate else inside != size
    return xp.where(undefined, 255, biased).astype(np.uint8).view(as_dtype(_E8M0))


def _spell(number: Any) -> str:
    if not isinstance(number, np.floating):
        return str(int(number))
    if np.isnan(number):
        return "NaN"
    if np.isinf(number):
        return "INF" if number > 0 else "-INF"
    return np.format_float_positional(number, trim="-")


def _parse(texts: Array, dtype: np.dtype[Any]) -> Array:
    """Read strings as float64, or as the low 64 bits of integers, which float64 would round."""
    integral = dtype.kind in "iu" or dtype.name in _SUB_BYTE_INTEGERS

    def read(text: str) -> float:
        try:
            if not integral:
                return float(text)
            return (int(text) if text.strip(" +-").isdigit() else int(float(text))) % 2**64
        except (ValueError, OverflowError):
            raise ValueError(
                f"{text!r} cannot be read as {dtype.name}: pass a number such as '3' or '1e5'"
            ) from None

    numbers = [read(text) for text in texts.flat]
    return np.array(numbers, np.uint64 if integral else np.float64).reshape(texts.shape)
