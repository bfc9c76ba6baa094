"""A fused region: it finds or makes the program for each call's shapes, and runs it."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from opdock_core import CPU, OutOfMemoryError
from opdock_core.planning import ForkSafeLock, Target, check_bytes, signal_error
from opdock_graph._fusion.assembly import assemble
from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.control_ir import steps_in
from opdock_graph._fusion.control_rules import CONTROL_RULES
from opdock_graph._fusion.guards import Specialisation, host_inputs_of, signature_of
from opdock_graph._fusion.loop_ir import Loop
from opdock_graph._fusion.lower_region import lower
from opdock_graph._fusion.qdq import with_narrow_weights
from opdock_graph._fusion.run_memory import arena_maker, array_maker
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import Weights
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._planning.compilers import CompileOptions, UnfusibleError
from opdock_graph._sizes import Dim

#: Runs the loops on the arena (None if none is needed), the region's inputs and its outputs.
Launch: TypeAlias = Callable[[list[Any]], None]
#: From a program's steps, which are all `Loop`s unless its capabilities name others, to the sizes
#: that it needs the values of, and a function from those values to a launch.
Generate: TypeAlias = Callable[
    [Sequence[Any]], tuple[Sequence[Dim], Callable[[Sequence[int]], Launch]]
]
Signature: TypeAlias = tuple[int, ...]

_MAX_PROGRAMS = 16
_MAX_SHAPES = 128
#: A value that is never stored costs only time, so it may be this many times too large for memory.
_UNSTORED = 32
#: A fork must not wait for this lock: it may hold one that the code generator needs.
_building = ForkSafeLock()


@attrs.frozen
class _Bound:
    """A program bound to one set of input shapes, with every size worked out."""

    launch: Launch
    #: Each gives new memory.
    arena: Callable[[], Any]
    outputs: list[Callable[[], Any]]


class _Program:
    """A region's loops, for all inputs that are like its example in which sizes are equal or 1."""

    def __init__(
        self,
        sizes: Specialisation,
        schedule: Schedule,
        region: Graph,
        generate: Generate,
        target: Target,
    ) -> None:
        self._target = target
        lower(region, sizes.facts, schedule)
        steps, arena_bytes = assemble(schedule)
        wanted, self._bind = generate(steps)
        loops = [step for step in steps_in(steps) if isinstance(step, Loop)]
        self._outputs = [sizes.facts[value.name] for value in region.outputs]
        self._count = len(wanted)
        shapes = [size for fact in self._outputs for size in fact.dims]
        spans = {math.prod(loop.sizes) * loop.length for loop in loops if loop.chain is None}
        self._evaluate = sizes.evaluator([*wanted, arena_bytes, *shapes, *spans])

    def bind(self, signature: Signature) -> _Bound | None:
        """Bind the program to these sizes, or return None if they are unlike its example."""
        if (values := self._evaluate(signature)) is None:
            return None
        rest = iter(values[self._count :])
        arena_bytes = next(rest)
        outputs: Any = [([next(rest) for _ in fact.dims], fact.dtype) for fact in self._outputs]
        if self._target.device.device_type == CPU:
            results = sum(math.prod(shape) * dtype.itemsize for shape, dtype in outputs)
            check_bytes(arena_bytes + results, "The values of a region")
            check_bytes(4 * max(rest, default=0) // _UNSTORED, f"1/{_UNSTORED} of a fused value")
        _check_words(values)
        return _Bound(
            self._bind(values[: self._count]),
            arena_maker(self._target, arena_bytes),
            [array_maker(self._target, tuple(shape), dtype) for shape, dtype in outputs],
        )


def _check_words(values: Sequence[int]) -> None:
    """Raise unless the program's sizes fit in a machine word.

    Generated code holds each size, stride and offset in 64 bits.
    """
    if values and not -(1 << 63) <= min(values) <= max(values) < 1 << 63:
        raise OutOfMemoryError(
            "A size or a stride in a region is too large for 64 bits. Check the shapes, pads, "
            "strides and dilations that are asked for."
        )


def _all_named(node: Node) -> Node:
    """Return the node with a name for each of its outputs.

    A part of a Split that nobody wants still has a size, which places the parts after it.
    """
    names = [name or f"{node.outputs}[{index}]" for index, name in enumerate(node.outputs)]
    return attrs.evolve(node, outputs=names)


class FusedRegion:
    """A compiled region, for nodes that `declines` does not decline with these capabilities.

    On the first call, and when shapes change in kind rather than in size, it fuses the nodes into
    loops and calls `generate(loops)`. For each new set of sizes it then calls the function that
    `generate` returned.
    """

    #: It makes its own outputs, so a plan checks them only once.
    _keeps_contract = True

    def __init__(
        self, region: Graph, options: CompileOptions, generate: Generate, capabilities: Capabilities
    ) -> None:
        region, widened = with_narrow_weights(region, capabilities)
        self._region = attrs.evolve(region, nodes=map(_all_named, region.nodes), constants={})
        self._target = options._target
        self._generate = generate
        self._capabilities = capabilities
        self._weights = Weights(region.constants, self._target, widened)
        self._programs: list[_Program] = []
        #: The guards of the inputs on which the shapes in its control flow change.
        self._unsteady: list[Callable[[Signature], Sequence[int] | None]] = []
        self._bound: dict[Hashable, _Bound] = {}

    @functools.cached_property
    def _host_inputs(self) -> list[int]:
        return host_inputs_of(self._region, self._target.snapshot.schema)

    def __call__(self, *inputs: Any) -> list[Any]:
        signature = signature_of(inputs, self._host_inputs)
        bound = self._bound.get(signature) or self._prepare(inputs, signature)
        arrays = [bound.arena()]
        for x in inputs:
            arrays.append(x.copy() if type(x) is np.ndarray and not x.flags.aligned else x)
        outputs = [*map(operator.call, bound.outputs)]
        bound.launch(arrays + outputs)
        return outputs

    def _prepare(self, inputs: Sequence[Any], signature: Signature) -> _Bound:
        if any(passes(signature) is not None for passes in self._unsteady):
            raise UnfusibleError
        try:
            if (bound := self._reuse(signature)) is None:
                with _building:
                    bound = self._reuse(signature) or self._build(inputs, signature)
        except (ValueError, OutOfMemoryError):
            # The fault may lie in a branch that is not taken, or an iteration that never comes.
            if signal_error() or not any(node.op in CONTROL_RULES for node in self._region.nodes):
                raise
            raise UnfusibleError from None
        if len(self._bound) >= _MAX_SHAPES:
            self._bound.clear()
        self._bound[signature] = bound
        return bound

    def _reuse(self, signature: Signature) -> _Bound | None:
        return next(filter(None, (each.bind(signature) for each in reversed(self._programs))), None)

    def _build(self, inputs: Sequence[Any], signature: Signature) -> _Bound:
        sizes = Specialisation(
            self._region,
            self._weights.facts,
            inputs,
            self._host_inputs,
            self._target.snapshot.schema,
        )
        if not sizes.is_steady:
            self._unsteady = [*self._unsteady[1 - _MAX_PROGRAMS :], sizes.evaluator([])]
            raise UnfusibleError
        schedule = Schedule(sizes, self._weights, self._capabilities)
        program = _Program(sizes, schedule, self._region, self._generate, self._target)
        if (bound := program.bind(signature)) is None:
            raise RuntimeError("A program refuses the inputs that it was made for.")
        self._programs = [*self._programs[1 - _MAX_PROGRAMS :], program]
        return bound
