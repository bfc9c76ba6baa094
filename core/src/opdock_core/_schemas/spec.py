"""What can be said of a value without reading its data."""

from typing import Any, NoReturn

import attrs
import numpy as np

from opdock_core._errors import ArgumentError
from opdock_core._schemas.dtypes import DType, dtype_name


@attrs.frozen
class Spec:
    """A value's dtype and shape. In a graph either may be None, and so may a single size."""

    dtype: DType | None = None  #: The NumPy dtype, or None if it is unknown.
    shape: tuple[Any, ...] | None = None  #: The sizes, or None if the rank is unknown.
    #: "tensor", "sequence" or "map". A sequence's dtype is that of its elements.
    kind: str = "tensor"

    @property
    def ndim(self) -> int | None:
        """The rank, or None if it is unknown."""
        return None if self.shape is None else len(self.shape)

    @property
    def type_name(self) -> str | None:
        """The name that a schema must allow: a tensor's dtype, or a container's kind."""
        if self.kind != "tensor":
            return self.kind
        return None if self.dtype is None else dtype_name(self.dtype)

    def differs_from(self, array: Any) -> str | None:
        """Return "dtype" or "shape" if an array is not as described."""
        if self.dtype is not None and self.dtype != array.dtype:
            return "dtype"
        sizes = zip(self.shape or (), array.shape, strict=False)
        fits = self.ndim in (None, len(array.shape)) and all(n in (None, m) for n, m in sizes)
        return None if fits else "shape"

    def __str__(self) -> str:
        if self.shape is None or self.kind != "tensor":
            return self.type_name or "?"
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.type_name or '?'}[{sizes}]"


class Placeholder:
    """An argument of a body: it has a dtype and a shape, but no data."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec  #: All that is known of the value.

    @property
    def dtype(self) -> DType | None:
        """The NumPy dtype, or None if it is unknown."""
        return self.spec.dtype

    @property
    def ndim(self) -> int | None:
        """The rank, or None if it is unknown."""
        return self.spec.ndim

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """The sizes, or None if the rank is unknown."""
        return self.spec.shape

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has .dtype, .ndim and .shape, but no data. "
            "Compute with Functional calls, or register a kernel for the operator."
        )

    __array__ = __array_ufunc__ = __bool__ = __float__ = __index__ = __getitem__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __lt__ = __gt__ = _refuse

    def __repr__(self) -> str:
        return f"<placeholder {self.spec}>"


def spec_of(value: Any) -> Spec | None:
    """Describe a value; an absent one gives None."""
    if value is None:
        return None
    if isinstance(value, Placeholder):
        return value.spec
    if isinstance(value, list):
        return Spec(getattr(value[0], "dtype", None) if value else None, None, "sequence")
    if isinstance(value, dict):
        return Spec(kind="map")
    if not isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        given = f"A {type(value).__name__} has {dtype!r} as its .dtype"
        raise ArgumentError(f"{given}. A device's arrays need a NumPy dtype: see opdock.as_dtype.")
    return Spec(dtype, tuple(value.shape))
