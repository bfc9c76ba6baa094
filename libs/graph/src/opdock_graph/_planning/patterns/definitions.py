"""The ways in which each value can be said to be computed, in the newest form of each operator."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from opdock_core import ArgumentError, Call, Schema, UnknownOperatorError
from opdock_graph._ir.graph import Node
from opdock_graph._planning.placement import Placer
from opdock_graph._shapes.facts import Fact
from opdock_graph._tracing.builder import padded
from opdock_kernel.classes import frozen


@frozen(eq=False)
class Definition:
    """One call of an operator, with every attribute filled in."""

    schema: Schema
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    #: The node of the graph that it comes of.
    node: Node | None = None
    #: Where it is a spelling that was recognised, the definitions that spell it.
    parts: Sequence["Definition"] = ()

    def flattened(self) -> Iterator["Definition"]:
        yield self
        for part in self.parts:
            yield from part.flattened()


@frozen
class Definitions:
    facts: Mapping[str, Fact]
    #: By value: each definition that has it, and its position among the outputs.
    of: dict[str, list[tuple[Definition, int]]] = attrs.Factory(lambda: defaultdict(list))

    def add(self, definition: Definition) -> None:
        for position, name in enumerate(definition.outputs):
            # A body may give back its input, which must not be defined by itself.
            if name not in definition.inputs:
                self.of[name].append((definition, position))

    def source(self, name: str) -> tuple[str, list[Definition]]:
        """Return the value that another is a plain copy of, and the definitions in between."""
        passed: list[Definition] = []
        while copy := next((d for d, at in self.of.get(name, ()) if self._copies(d, at)), None):
            name, passed = copy.inputs[0], [*passed, copy]
        return name, passed

    def _copies(self, definition: Definition, position: int) -> bool:
        op, inputs = definition.schema.name, definition.inputs
        if op in ("Cast", "CastLike"):
            before, after = (self.facts[x[0]].dtype for x in (inputs, definition.outputs))
            return before is not None and after is not None and before == after
        return op == "Identity" or (op == "Dropout" and not position and not any(inputs[2:]))


class DefiningPlacer(Placer):
    """Also keeps a definition of each value. It looks into adapters, but into no other body."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.definitions = Definitions(self.facts)
        self.current: Node | None = None
        self.is_inside = False

    def add(self, node: Node) -> Sequence[str]:
        if self.is_inside or (call := self._newest(node)) is None:
            return super().add(node)
        try:
            self.is_inside = True
            results = super().add(node)
        finally:
            self.is_inside = False
        self.defined(call, padded(node.inputs, call), results)
        return results

    def defined(self, call: Call, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.definitions.add(
            Definition(call.schema, inputs, outputs, call.attributes, self.current)
        )

    def _newest(self, node: Node) -> Call | None:
        try:
            form = self.meaning(self.describe(node, self.policy.origin))
        except (ArgumentError, UnknownOperatorError):
            return None
        return None if form.adapts else form.call
