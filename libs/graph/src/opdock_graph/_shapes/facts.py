"""What is known of a value before the graph runs."""

import math
from typing import Any

import numpy as np

from opdock_core import Spec
from opdock_graph._errors import UnknownError
from opdock_graph._sizes import Dim, Size
from opdock_graph._sizes.reasoner import Reasoner
from opdock_kernel.classes import frozen

#: Integer tensors of up to this many elements are followed symbolically.
MAX_ELEMENTS = 64


@frozen(eq=False)
class Fact:
    """A dtype and a symbolic shape, either of which may be unknown, and perhaps the content."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[Dim, ...] | None = None
    kind: str = "tensor"
    #: The array itself, if it is a constant.
    constant: Any = None
    #: An object array of sizes, if it is arithmetic on shapes.
    symbolic: Any = None
    #: For a sequence, what is true of each of its items.
    item: "Fact | None" = None

    @classmethod
    def of(cls, array: Any) -> "Fact":
        return cls(array.dtype, array.shape, constant=array)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape, for a rule that cannot do without it."""
        if self.shape is None:
            raise UnknownError("The rank of this value is known only at run time.")
        return self.shape

    @property
    def spec(self) -> Spec:
        """What dispatch may see: each size that is not fixed is None."""
        if self.shape is None:
            return Spec(self.dtype, None, self.kind)
        sizes = tuple([None if isinstance(size, Size) else size for size in self.shape])
        return Spec(self.dtype, sizes, self.kind)

    @property
    def count(self) -> int | None:
        """The number of elements, if it is fixed."""
        count = None if self.shape is None else math.prod(self.shape)
        return count if isinstance(count, int) else None

    def content(self) -> Any:
        """Return a small integer tensor's elements as an object array, or None."""
        if self.constant is None:
            return self.symbolic
        small = self.constant.dtype.kind in "iub" and self.constant.size <= MAX_ELEMENTS
        return self.constant.astype(object) if small else None

    def sizes(self, reasoner: Reasoner) -> list[Dim]:
        """Return the elements of a shape or the like, with an unknown for each that is data."""
        if (known := self.symbolic if self.constant is None else self.constant) is not None:
            return [item if isinstance(item, Size) else int(item) for item in known.flat]
        if self.count is None or self.count > MAX_ELEMENTS:
            raise UnknownError("The length of this value is known only at run time.")
        return [reasoner.unknown() for _ in range(self.count)]

    def integers(self, reasoner: Reasoner) -> list[int]:
        return [reasoner.integer(size) for size in self.sizes(reasoner)]
