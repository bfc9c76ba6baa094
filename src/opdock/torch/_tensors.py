"""torch's tensors and dtypes, and opdock's."""

from typing import Any

import numpy as np
import torch

from opdock_core import Spec, as_dtype


def spec_of(tensor: Any) -> Spec | None:
    if tensor is None:
        return None
    return Spec(as_dtype(str(tensor.dtype).removeprefix("torch.")), tuple(tensor.shape))


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def as_tensor(array: Any) -> Any:
    """Return a tensor on the same memory. NumPy's DLPack lacks the dtypes of ml_dtypes."""
    if isinstance(array, np.ndarray) and array.dtype.isbuiltin != 1:
        return torch.from_dlpack(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))
    return torch.from_dlpack(array)
