"""The table of the operators that can be fused, and what their lowerings are given."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import Shape, Tensor
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._shapes.facts import Fact
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import HALVES

Check: TypeAlias = Callable[[Call], str | None]
_Function = TypeVar("_Function", bound=Callable[..., Any])
#: The dtypes that are computed in float32.
SINGLES = HALVES | {"float32"}


def dtype_of(fact: Fact) -> str:
    return cast(np.dtype[Any], fact.dtype).name


@frozen
class LoweringContext:
    """A node that is being lowered. The shape rules have checked its shapes and attributes."""

    schedule: Schedule
    node: Node
    inputs: Sequence[Fact | None]
    outputs: Sequence[Fact]
    #: The region's constants that have no second reader.
    unshared: Container[str]
    #: Where values must lie, by name: the region's inputs and outputs, and what becomes one.
    _places: Mapping[str, Tensor]
    #: The zeros that convolutions read around a value, by its name.
    _borders: Mapping[str, Sequence[tuple[int, int]]]
    #: Of every value in the region, by name.
    facts: Mapping[str, Fact]
    _lower_nodes: Callable[..., None]

    def lower_body(
        self,
        body: Graph,
        schedule: Schedule,
        given: Mapping[str, Tensor],
        places: Sequence[Tensor],
    ) -> None:
        """Add the stores that compute a subgraph's outputs into these places, one for each."""
        outputs = {value.name: place for value, place in zip(body.outputs, places, strict=True)}
        self._lower_nodes(body, self.facts, schedule, dict(given), {**given, **outputs})

    def allocate(self, order: Sequence[int], dtype: str) -> Tensor:
        """Return a place for the first output: as a convolution wants it, or else in `order`."""
        if (border := self._borders.get(self.node.outputs[0])) is None:
            return self.schedule.allocate(self.shape, order, dtype)
        return self.schedule.inside_halo(self.shape, border, dtype)

    def place(self, position: int) -> Tensor | None:
        """Return where an output must end up, if that is settled."""
        names = self.node.outputs
        return self._places.get(names[position]) if position < len(names) else None

    def owns(self, position: int) -> bool:
        """Whether an input is a weight that is read only here."""
        return self.node.inputs[position] in self.unshared

    @property
    def shape(self) -> Shape:
        """The shape of the first output."""
        return self.outputs[0].dims

    @property
    def dtype(self) -> str:
        """The dtype of the first output. In place of a half, a lowering may give float32."""
        return dtype_of(self.outputs[0])

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.node.attributes


@frozen
class Lowering:
    """How one operator becomes expressions."""

    #: From a context and a `Tensor` for each input, to a `Tensor` or a list of them.
    function: Callable[..., Any]
    #: The dtypes that its inputs may have, those on the host aside.
    dtypes: frozenset[str] = frozenset(["float32"])
    #: Says why it cannot take a call, as `accepts` does.
    check: Check | None = None
    #: The terms, and the formats of B, that only some back ends have.
    needs: Iterable[str | type] = ()
    #: For a back end that has library calls, these take the place of `dtypes` and `needs`.
    library_dtypes: frozenset[str] = frozenset()
    #: It takes its inputs as expressions, and gives one.
    fuses: bool = False
    reduces: bool = False
    #: What it takes an array library: one pass over the data, or several. None where a lone call
    #: would gain nothing from being compiled.
    cost: Literal["cheap", "costly"] | None = None
    #: False for the nodes that only a region of control flow has, which no back end bids for.
    is_offered: bool = True
    #: Its result is its first input, with a part overwritten.
    in_place: bool = False
    #: From its attributes to the `pads` of zeros that it reads around its first input.
    input_padding: Callable[[Mapping[str, Any]], Sequence[int]] = lambda attributes: ()


LOWERINGS: dict[str, Lowering] = {}


def lowers(ops: str, **fields: Any) -> Callable[[_Function], _Function]:
    """Add a function to the table, for each of `ops`. The keywords are those of `Lowering`."""

    def add(function: _Function) -> _Function:
        row = Lowering(function, **{"fuses": fields.get("reduces", False), **fields})
        LOWERINGS.update(dict.fromkeys(ops.split(), row))
        return function

    return add


def first_output_only(call: Call) -> str | None:
    return "gives only the first output" if call.wanted != (True,) else None
