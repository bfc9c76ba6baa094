"""Take in the arrays of other libraries, such as torch, and NumPy's many kinds of text."""

import functools
import sys
import warnings
from typing import Any

import numpy as np

from opdock_core._calls.target import Target
from opdock_core._errors import ArgumentError, OpdockError
from opdock_core._schemas.dtypes import as_dtype

_warn_once = functools.cache(warnings.warn)


def from_library(value: Any, target: Target) -> Any:
    """Return an array of the device that holds `value`, on the same memory if that can be."""
    try:
        array = _read(_settled(value), target)
    except OpdockError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"A {type(value).__name__} cannot be read: {error}") from error
    if array is None:
        raise ArgumentError(
            f"A {type(value).__name__} is not an array of any installed device. "
            "Pass an array, a list, a number or a DLPack producer."
        )
    return array


def _settled(value: Any) -> Any:
    """DLPack refuses a torch tensor that tracks gradients, and drops a sign that one defers."""
    if hasattr(value, "resolve_neg"):
        if value.requires_grad and sys.modules["torch"].is_grad_enabled():
            _warn_once("opdock detaches a tensor that needs a gradient. opdock.torch.op keeps it.")
        return value.detach().resolve_conj().resolve_neg()
    return value


def _read(value: Any, target: Target) -> Any:
    if isinstance(value, np.ndarray):
        if np.any(getattr(value, "mask", False)):
            raise ArgumentError("An operator cannot leave out masked values. Call .filled() first.")
        return np.asarray(value)
    if hasattr(value, "__dlpack_device__"):
        for entry in target.snapshot.devices.values():
            if (array := entry.device.adopt(value)) is not None:
                return array
    name = str(getattr(value, "dtype", ""))
    if name.startswith(("torch.bfloat16", "torch.float8")):
        # NumPy's DLPack lacks these dtypes, so they cross as bytes.
        raw = np.from_dlpack(value.reshape(-1).contiguous().view(value.new_empty(0).byte().dtype))
        return raw.view(as_dtype(name.removeprefix("torch."))).reshape(tuple(value.shape))
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    return np.asarray(value) if hasattr(value, "__array__") or type(value) is memoryview else None


def as_strings(array: Any) -> Any:
    """Return a new array of `str` objects. Bytes are UTF-8, as in ONNX."""
    strings = array.astype(object)
    if array.dtype.kind != "U" and not set(map(type, strings.flat)) <= {str}:
        strings.flat = list(map(_text, strings.flat))
    return strings


def _text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if not isinstance(item, str):
        raise ArgumentError(
            f"An array of objects must hold text, but has {item!r:.40}. Convert it with .astype()."
        )
    return str(item)
