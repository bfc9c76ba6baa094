"""On the CPU, compute float16 and bfloat16 in float32, and keep values wide between operators.

Published models rely on that: a square, or a score of attention, often exceeds float16 on its way
to a result that does not. Each widened result is also cast back, for whatever needs its declared
type, and those casts that nothing reads are dropped as dead code.
"""

from collections.abc import MutableMapping, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from opdock_core import ArgumentError, Call, Kernel, dtype_code
from opdock_core.planning import Decision
from opdock_graph._ir.graph import Node
from opdock_graph._ir.op_names import RANDOM
from opdock_graph._planning.narrow_weights import MULTIPLYING
from opdock_graph._runtime.tasks import Task
from opdock_graph._shapes.facts import Fact
from opdock_kernel.classes import frozen

_WIDE = np.dtype(np.float32)
#: The priority from which a kernel is a third party's, which gets the dtypes that the model states.
_THIRD_PARTY = 100
#: For these the dtype is part of the meaning.
_NEVER = {
    *RANDOM - {"Dropout"},
    *("BitCast", "Optional", "OptionalGetElement", "OptionalHasElement", "QuantizeLinear", "Range"),
}
#: These do no arithmetic on halves, so they are widened only to pass on a value that is wide.
_MOVES = {
    *("Cast", "CastLike", "Compress", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "Pad", "Reshape", "Shape", "Size"),
    *("Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu"),
    *("Unsqueeze", "Where", "com.microsoft.GatherBlockQuantized"),
}


def _is_half(fact: Fact) -> bool:
    dtype = fact.dtype
    return dtype is not None and dtype.itemsize == 2 and dtype.name in ("float16", "bfloat16")


class _Placer(Protocol):
    """The plan in the making."""

    facts: MutableMapping[str, Fact]
    tasks: list[Task]

    def new_name(self, stem: str) -> str: ...
    def add(self, node: Node) -> Sequence[str]: ...
    def add_weights(self, node: Node) -> Sequence[str]: ...
    def kernel_for(self, call: Call) -> Kernel | None: ...


@frozen
class Widener:
    """Adds a node of halves to a plan as one of float32, between casts."""

    #: For a value of halves, the name of the same value in float32.
    _wide: dict[str, str] = attrs.Factory(dict)
    #: The same for weights, which were never wider.
    _weights: dict[str, str] = attrs.Factory(dict)

    def add(
        self, placer: _Placer, node: Node, narrow: Decision, declared: Sequence[Fact]
    ) -> list[str] | None:
        """Return the names of the node's outputs, or None if it must run as it is."""
        facts = placer.facts
        # The second input of CastLike gives only a dtype.
        read = node.inputs[:1] if node.op == "CastLike" else node.inputs
        halves = {i: name for i, name in enumerate(read) if name and _is_half(facts[name])}
        if not halves or not self._suits(placer, node, narrow, declared, halves):
            return None
        weights = 1 if node.op in MULTIPLYING and facts[node.inputs[0]].constant is None else None
        inputs = [
            self._widened(placer, x, i == weights) if i in halves else x
            for i, x in enumerate(node.inputs)
        ]
        outputs = [name and placer.new_name(name) for name in node.outputs]
        results = list(placer.add(attrs.evolve(node, inputs=inputs, outputs=outputs)))
        for position, (name, fact) in enumerate(zip(results, declared, strict=False)):
            if name and _is_half(fact) and facts[name].dtype == _WIDE:
                results[position] = _cast(placer, name, fact.dtype, node.outputs[position])
                self._wide[results[position]] = name
        return results

    def _suits(
        self,
        placer: _Placer,
        node: Node,
        narrow: Decision,
        declared: Sequence[Fact],
        halves: dict[int, str],
    ) -> bool:
        call, facts = narrow.call, placer.facts
        known = [*(facts[name] for name in node.inputs if name), *declared]
        if node.op in _NEVER or any(x.kind != "tensor" or x.dtype is None for x in known):
            return False
        if any(isinstance(value, np.ndarray) for value in call.attributes.values()):
            return False
        if node.op in _MOVES and self._wide.keys().isdisjoint(halves.values()):
            return False
        specs = [
            attrs.evolve(x, dtype=_WIDE) if x and i in halves else x
            for i, x in enumerate(call.inputs)
        ]
        try:
            call.schema.bind_types(specs)
        except ArgumentError:
            return False
        before, after = narrow.kernel, placer.kernel_for(attrs.evolve(call, inputs=tuple(specs)))
        if after is None or (before and before.plugin != after.plugin):
            return False
        return (before or after).priority < _THIRD_PARTY

    def _widened(self, placer: _Placer, name: str, is_multiplied: bool) -> str:
        if known := self._wide.get(name) or self._weights.get(name):
            return known
        wide = _cast(placer, name, _WIDE, placer.new_name(name), is_multiplied)
        # A task may yet be taken back, as a body's are when it is given up, but no constant is.
        if placer.facts[wide].constant is not None:
            self._weights[name] = wide
        return wide


def _cast(placer: _Placer, source: str, dtype: Any, name: str, is_multiplied: bool = False) -> str:
    """Add a cast that no step lists, since it is no operator of the model."""
    start, add = len(placer.tasks), placer.add_weights if is_multiplied else placer.add
    (result,) = add(Node("Cast", [source], [name], {"to": dtype_code(dtype)}))
    for task in placer.tasks[start:]:
        task.step = task.step and attrs.evolve(task.step, ops=())
    return result
