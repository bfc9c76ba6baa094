"""opdock's operators as torch's: eagerly, with autograd, under `torch.compile`, and in exports."""

from opdock.torch._operator import op

__all__ = ["op"]
