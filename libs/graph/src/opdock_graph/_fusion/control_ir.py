"""The steps of a program other than loops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from opdock_graph._fusion.loop_ir import Address, Loop
from opdock_graph._sizes import Dim, Size
from opdock_kernel.classes import frozen


@frozen(eq=False)
class Repeat:
    """Steps that run `count` times. Addresses inside move by their `advances` each time."""

    count: Dim
    body: tuple["Step", ...]
    #: A bool that is read before each iteration. Once it is false, the rest are left out.
    condition: Address | None = None


@frozen(eq=False)
class Branch:
    """Steps that run if a bool is true, and others that run if it is not."""

    condition: Address
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...]


@frozen(eq=False)
class Operand:
    """A strided array. Strides count elements, and are 0 along an axis that is broadcast."""

    address: Address
    dtype: str
    shape: tuple[Dim, ...]
    strides: tuple[Dim, ...]


@frozen(eq=False)
class LibraryCall:
    """Work that the back end does in a way of its own. The first operand is the result.

    "matmul" has operands of rank 3, each lying by rows or by columns, and a result without gaps.
    "attention" has q, k and v, a bias or None for each, and a mask to add or None. Their axes are
    batch, head of keys, head of queries within it, token and channel.
    """

    kind: str
    operands: tuple[Operand | None, ...]
    #: Each is a number, or a size.
    attributes: Mapping[str, Any]

    def all_sizes(self) -> list[Dim]:
        arrays = [x for x in self.operands if x]
        found = [n for x in arrays for n in (x.address.offset, *x.shape, *x.strides)]
        return [*found, *(x for x in self.attributes.values() if isinstance(x, Size))]


Step: TypeAlias = Loop | Repeat | Branch | LibraryCall


def steps_in(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield each step, and after it those that it holds."""
    for step in steps:
        yield step
        if isinstance(step, Repeat | Branch):
            yield from steps_in(
                step.body if isinstance(step, Repeat) else step.then + step.otherwise
            )
