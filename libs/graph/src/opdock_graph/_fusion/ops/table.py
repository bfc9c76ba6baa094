"""The table of the operators that can be fused, and what their lowerings are given."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from opdock_core import Call
from opdock_graph._fusion.lazy_tensor import Shape, Tensor
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._ir.graph import Node
from opdock_graph._shapes.facts import Fact

Check: TypeAlias = Callable[[Call], str | None]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@attrs.frozen
class LoweringContext:
    """A node that is being lowered. The shape rules have checked its shapes and attributes."""

    schedule: Schedule
    node: Node
    inputs: Sequence[Fact | None]
    #: The shape of each output.
    shapes: Sequence[Shape]
    #: The region's constants that have no second reader.
    unshared: Container[str]
    #: Where values must lie, by name: the region's inputs and outputs, and what becomes one.
    _places: Mapping[str, Tensor]

    def place(self, position: int) -> Tensor | None:
        """Return where an output must end up, if that is settled."""
        names = self.node.outputs
        return self._places.get(names[position]) if position < len(names) else None

    def owns(self, position: int) -> bool:
        """Whether an input is a weight that is read only here."""
        return self.node.inputs[position] in self.unshared

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.node.attributes


@attrs.frozen
class Lowering:
    #: From a context and a `Tensor` for each input, to a `Tensor` or a list of them.
    function: Callable[..., Any]
    #: The dtypes that its inputs may have, those that steer it aside.
    dtypes: Sequence[str]
    check: Check | None
    #: It takes its inputs as expressions, and gives one.
    fuses: bool
    reduces: bool


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    ops: str,
    *,
    dtypes: Sequence[str] = ("float32",),
    check: Check | None = None,
    fuses: bool = False,
    reduces: bool = False,
) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        entry = Lowering(function, dtypes, check, fuses or reduces, reduces)
        LOWERINGS.update(dict.fromkeys(ops.split(), entry))
        return function

    return add


def first_output_only(call: Call) -> str | None:
    return "gives only the first output" if call.wanted != (True,) else None
