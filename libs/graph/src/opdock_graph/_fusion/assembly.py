"""Turn a finished schedule into a program: find its chains, lay out its arena, write its steps."""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from opdock_graph._fusion.arena import lay_out
from opdock_graph._fusion.attention_chains import Stage, Store, with_chains
from opdock_graph._fusion.blocks import Block, block_of
from opdock_graph._fusion.control_ir import Branch, LibraryCall, Operand, Repeat, Step
from opdock_graph._fusion.expressions import POSITIONS, View
from opdock_graph._fusion.library_calls import CALL, Pending
from opdock_graph._fusion.loop_ir import Address
from opdock_graph._fusion.loop_order import make_loop
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._sizes import Dim, Symbol, substitute


def assemble(schedule: Schedule) -> tuple[list[Step], Dim]:
    """Return the steps, and the bytes of their arena."""
    assembler = _Assembler(schedule)
    return list(assembler.steps(assembler.stages, ())), assembler.arena_bytes


class _Assembler:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._bodies: dict[Block, list[list[Stage]]] = {}
        self.stages = self._staged(schedule.stores)
        flat = list(self._flattened(self.stages))
        self._offsets, self.arena_bytes = lay_out(flat, schedule.estimate)
        self._passed = {buffer: i for stage in flat for i, buffer in enumerate(stage.passed)}

    def _staged(self, stores: Sequence[Store]) -> list[Stage]:
        for block in filter(None, map(block_of, stores)):
            self._bodies[block] = list(map(self._staged, block.bodies))
        if self._schedule.capabilities.chains:
            return with_chains(stores, self._schedule.estimate)
        return [Stage([store]) for store in stores]

    def _flattened(self, stages: Sequence[Stage]) -> Iterator[Stage]:
        """Yield a block both before and after its bodies, so that what they share outlives them."""
        for stage in stages:
            yield stage
            if block := block_of(stage.stores[0]):
                for body in self._bodies[block]:
                    yield from self._flattened(body)
                yield stage

    def steps(self, stages: Sequence[Stage], counters: tuple[Symbol, ...]) -> Iterator[Step]:
        """Yield the steps of stages that lie inside repeats with these counters."""
        terms, estimate = self._schedule.capabilities.terms, self._schedule.estimate
        for stage in stages:
            if block := block_of(stage.stores[0]):
                yield self._control(block, counters)
                continue
            if (expr := stage.stores[0][0].expr).op == CALL:
                yield self._library_call(expr.detail, counters)
                continue
            for (x, target), order in itertools.zip_longest(stage.stores, stage.row_orders):
                legal = attrs.evolve(x, expr=x.expr.expanded(terms))
                loop = make_loop(
                    legal, target, estimate, lambda v: self._locate(v, counters), order
                )
                yield attrs.evolve(loop, chain=stage.chain)

    def _library_call(self, pending: Pending, counters: tuple[Symbol, ...]) -> Step:
        operands = (
            Operand(self._locate(x.view, counters), x.dtype, x.shape, x.view.strides) if x else None
            for x in pending.operands
        )
        return LibraryCall(pending.kind, tuple(operands), pending.attributes)

    def _control(self, block: Block, counters: tuple[Symbol, ...]) -> Step:
        condition = self._locate(block.condition, counters) if block.condition else None
        inside = (*counters, block.counter) if block.counter else counters
        bodies = [tuple(self.steps(body, inside)) for body in self._bodies[block]]
        if condition and not block.counter:
            return Branch(condition, *bodies)
        return Repeat(block.count, bodies[0], condition)

    def _locate(self, view: View, counters: tuple[Symbol, ...]) -> Address:
        buffer, moving = view.buffer, view.offset * view.buffer.itemsize
        if buffer in self._passed:
            return Address(0, scratch_index=self._passed[buffer])
        start = dict.fromkeys(counters, 0)
        offset = substitute(moving, start) if counters else moving
        advances = tuple(substitute(moving, start | {counter: 1}) - offset for counter in counters)
        if buffer is POSITIONS:
            return Address(offset, advances=advances)
        if buffer.is_constant:
            array = self._schedule.weights.placed(buffer)
            return Address(offset, constant=array, advances=advances)
        offset += self._offsets.get(buffer, 0)
        return Address(offset, buffer.position or 0, advances=advances)
