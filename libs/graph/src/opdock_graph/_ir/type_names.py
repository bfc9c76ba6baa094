"""Types as ONNX Runtime spells them, and as our messages do."""

import itertools
from typing import Any

import numpy as np

from opdock_core import ArgumentError, dtype_from_code
from opdock_graph._ir.graph import Value

_RENAMED = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}


def tensor_type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({_RENAMED.get(name, name.replace('_', ''))})"


def dtype_spelled(element: str) -> np.dtype[Any] | None:
    """Return the dtype that ONNX spells so, as in "double"; None if there is none."""
    try:
        dtypes = map(dtype_from_code, itertools.count(1))
        return next(dtype for dtype in dtypes if tensor_type_name(dtype) == f"tensor({element})")
    except ArgumentError:
        return None


def is_typed(value: Value) -> bool:
    """Whether it states all that ONNX asks of a model's inputs and outputs."""
    if value.container is not None:
        return "(" in value.container and "undefined" not in value.container
    return value.dtype is not None and value.shape is not None


def describe(value: Value) -> str:
    """Spell a value's type for a message, as "float32[batch,8]"."""
    if value.container:
        return value.container
    name = "?" if value.dtype is None else "string" if value.dtype.hasobject else value.dtype.name
    if value.shape is None:
        return name
    return f"{name}[{','.join('?' if size is None else str(size) for size in value.shape)}]"
