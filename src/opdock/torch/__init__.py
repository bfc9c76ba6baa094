"""opdock's operators as torch's: eagerly, with autograd, under `torch.compile`, and in exports."""

from collections.abc import Callable
from typing import Any

from opdock_core import registry

__all__ = ["op"]


def op(name: str) -> Callable[..., Any]:
    """Return an operator of the global registry as a function of torch's tensors.

    It takes the inputs by position and the attributes by keyword, and returns the required
    outputs. Its `.operator` is the `torch.library` operator that it calls.
    """
    from opdock.torch._operator import define

    return define(registry.schema(name))
