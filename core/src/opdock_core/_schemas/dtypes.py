"""Dtypes by name, and by ONNX's code."""

import functools
import importlib
from typing import Any, TypeAlias

import numpy as np

from opdock_core._errors import ArgumentError, did_you_mean, signal_error

DType: TypeAlias = np.dtype[Any]

# In the order of ONNX's TensorProto.DataType, which starts at 1.
NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4"),
    *("float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"),
)


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: DType) -> str:
    """Return the name that schemas use: NumPy's, except that text is "string"."""
    return "string" if dtype.kind in "OUT" else dtype.name


def as_dtype(dtype: Any) -> DType:
    """Return the dtype for a name, or for anything else that NumPy takes as one."""
    if isinstance(dtype, str) and dtype in NAMES:
        return _named(dtype)
    try:
        name = "None" if dtype is None else dtype_name(np.dtype(dtype))
    except TypeError:
        if signal_error():
            raise
        name = str(dtype)
    if name not in NAMES:
        raise ArgumentError(f"{name!r} is not a dtype of ONNX.{did_you_mean(name, NAMES)}")
    return _named(name)


@functools.cache
def _named(name: str) -> DType:
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name):
        return np.dtype(name)
    try:
        narrow: DType = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError) as error:
        raise ArgumentError(f"{name} needs a recent ml_dtypes: pip install ml_dtypes") from error
    return narrow


def dtype_from_code(code: int) -> DType:
    """Return the dtype for a value of ONNX's `TensorProto.DataType`."""
    if not 1 <= code <= len(NAMES):
        raise ArgumentError(f"{code} is not an ONNX data type; they run from 1 to {len(NAMES)}.")
    return _named(NAMES[code - 1])


def dtype_code(dtype: Any) -> int:
    """Return the value of ONNX's `TensorProto.DataType` for a dtype, as `Cast` takes it."""
    is_name = isinstance(dtype, str) and dtype in NAMES  # Its dtype may be slow to import.
    return NAMES.index(dtype if is_name else dtype_name(as_dtype(dtype))) + 1
