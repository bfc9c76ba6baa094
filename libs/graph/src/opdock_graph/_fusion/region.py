"""A fused region: it makes a program for each kind of shapes that it is called with."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from opdock_graph._fusion.assembly import assemble
from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.control_ir import steps_in
from opdock_graph._fusion.control_rules import CONTROL_RULES
from opdock_graph._fusion.guards import Specialisation, host_inputs_of
from opdock_graph._fusion.loop_ir import Loop
from opdock_graph._fusion.lower_region import lower
from opdock_graph._fusion.programs import MADE, Launch, Program, Programs, Signature
from opdock_graph._fusion.qdq import with_narrow_weights
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import Weights
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.compilers import CompileOptions
from opdock_graph._sizes import Dim, evaluator

#: From a program's steps, which are all `Loop`s unless its capabilities name others, to the sizes
#: that it needs the values of, and a function from those values to a launch.
Generate: TypeAlias = Callable[
    [Sequence[Any]], tuple[Sequence[Dim], Callable[[Sequence[int]], Launch]]
]


def _assembled(
    sizes: Specialisation, schedule: Schedule, region: Graph, generate: Generate, example: Signature
) -> Program:
    lower(region, sizes.facts, schedule)
    steps, arena_bytes = assemble(schedule)
    wanted, code = generate(steps)
    loops = [step for step in steps_in(steps) if isinstance(step, Loop)]
    outputs = [sizes.facts[value.name] for value in region.outputs]
    shapes = [size for fact in outputs for size in fact.dims]
    spans = {math.prod(loop.sizes) * loop.length for loop in loops if loop.chain is None}
    guards, symbols = sizes.guards()
    evaluate = evaluator(symbols, [*wanted, arena_bytes, *shapes, *spans])
    forms = [(fact.dtype, len(fact.dims)) for fact in outputs]
    return Program(example, guards, code, evaluate, len(wanted), forms)


def _all_named(node: Node) -> Node:
    """Return the node with a name for each of its outputs.

    A part of a Split that nobody wants still has a size, which places the parts after it.
    """
    names = [name or f"{node.outputs}[{index}]" for index, name in enumerate(node.outputs)]
    return node if all(node.outputs) else attrs.evolve(node, outputs=names)


class FusedRegion(Programs):
    """A compiled region, for nodes that `declines` does not decline with these capabilities.

    On the first call, and when shapes change in kind rather than in size, it fuses the nodes into
    loops and calls `generate(loops)`. For each new set of sizes it then calls the function that
    `generate` returned.
    """

    def __init__(
        self, region: Graph, options: CompileOptions, generate: Generate, capabilities: Capabilities
    ) -> None:
        region, widened = with_narrow_weights(region, capabilities)
        self._region = attrs.evolve(region, nodes=map(_all_named, region.nodes), constants={})
        host_inputs = host_inputs_of(self._region, options._target.snapshot.schema)
        has_control_flow = any(node.op in CONTROL_RULES for node in region.nodes)
        super().__init__(options._target, host_inputs, has_control_flow)
        self._generate = generate
        self._capabilities = capabilities
        self._weights = Weights(region.constants, self._target, widened)

    def _program_for(self, inputs: Sequence[Any], signature: Signature) -> Program:
        sizes = Specialisation(
            self._region,
            self._weights.facts,
            inputs,
            self._host_inputs,
            self._target.snapshot.schema,
        )
        if sizes.is_steady:
            schedule = Schedule(sizes, self._weights, self._capabilities)
            program = _assembled(sizes, schedule, self._region, self._generate, signature)
        else:
            program = Program(signature, sizes.guards()[0])
        MADE[0] += 1
        return program
