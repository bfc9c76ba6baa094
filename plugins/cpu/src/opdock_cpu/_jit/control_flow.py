"""Lay out a program's repeats and branches as one list of steps, with jumps among them.

An address that moves counts from a base of its own, which the step before each iteration sets.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import attrs

from opdock_cpu._jit.codegen import jumps
from opdock_cpu._jit.codegen.operands import Code
from opdock_cpu._jit.machine import Machine
from opdock_cpu._jit.sharing import with_passed_constants
from opdock_cpu._jit.steps import make_steps
from opdock_cpu._jit.steps.step import Argument, Step
from opdock_graph.fuser import Address, Branch, Dim, Loop, Repeat, minimum

#: Null and the scratch memory come before a launch's arrays among the bases.
FIRST_ARRAY = 2
#: What it takes to start a step, in floating-point operations.
_STEP_WORK = 1000
#: More than any threshold on the work of a repeat, and small enough to be multiplied.
_MUCH = 1 << 30
_ALWAYS = Address(0)


class Layout:
    """The steps of a program for a launch of so many arrays."""

    def __init__(self, program: Sequence[Any], arrays: int, machine: Machine, threads: int) -> None:
        self._machine = machine
        self._threads = threads
        self.steps: list[Step] = []
        #: The number of bases that a launch gives, and of all. The others start at 0.
        self.given = self.bases = FIRST_ARRAY + arrays
        #: For each repeat that is open: its moving bases, by their origins and advances.
        self._moves: list[dict[tuple[int, Dim], int]] = []
        if not all(isinstance(step, Loop) for step in program):
            self._progress = jumps.Progress(self._new_base(), self._new_base())
            self.steps.append(Step(Code(jumps.resume_kernel, ()), 1, [*self._progress], 0))
        #: With each iteration counted. The sum over `steps` is the most between two pauses.
        self.work = self._add(program)

    def _new_base(self) -> int:
        self.bases += 1
        return self.bases - 1

    def _add(self, program: Sequence[Any]) -> Dim:
        work: Dim = 0
        for kind, group in itertools.groupby(program, type):
            if kind is not Loop:
                work += sum(map(self._add_repeat if kind is Repeat else self._add_branch, group))
                continue
            steps = list(make_steps([*map(self._prepared, group)], self._machine, self._threads))
            self.steps += steps
            work += sum(step.work for step in steps)
        return work

    def _prepared(self, loop: Loop) -> Loop:
        addresses = tuple(map(self._based, loop.addresses))
        return attrs.evolve(loop, formula=with_passed_constants(loop.formula), addresses=addresses)

    def _based(self, address: Address) -> Address:
        """Return an address that stands still, and counts from a base that moves."""
        if all(advance == 0 for advance in address.advances):
            return address
        base, offset = base_and_offset(address)
        for moves, advance in zip(self._moves, address.advances, strict=False):
            if advance != 0:
                if (base, advance) not in moves:
                    moves[base, advance] = self._new_base()
                base = moves[base, advance]
        return Address(offset, base - FIRST_ARRAY, address.constant)

    def _reserve(self) -> int:
        """Return the index of a new step, to be filled in once its targets are known."""
        self.steps.append(self.steps[0])
        return len(self.steps) - 1

    def _jump(self, at: int, test: jumps.Iteration, condition: Address, moves: list[Any]) -> None:
        arguments: list[Argument] = [*self._progress, *test, condition, *itertools.chain(*moves)]
        self.steps[at] = Step(Code(jumps.iteration_kernel, ()), 1, arguments, 0)

    def _add_repeat(self, repeat: Repeat) -> Dim:
        condition = self._based(repeat.condition or _ALWAYS)
        first, counter = self._reserve(), self._new_base()
        self._moves.append({})
        whole = minimum(self._add(repeat.body), _MUCH)
        moves = [jumps.Move(base, *key) for key, base in self._moves.pop().items()]
        last = self._reserve()
        once = minimum(sum(step.work + _STEP_WORK for step in self.steps[first:]), _MUCH)
        for at in (first, last):
            test = jumps.Iteration(
                int(at == first), counter, repeat.count, first + 1, last + 1, once, len(moves)
            )
            self._jump(at, test, condition, moves)
        return whole * minimum(repeat.count, _MUCH)

    def _add_branch(self, branch: Branch) -> Dim:
        first, counter = self._reserve(), self._new_base()
        work = self._add(branch.then)
        middle = self._reserve()
        work += self._add(branch.otherwise)
        enter = jumps.Iteration(1, counter, 1, first + 1, middle + 1, 0, 0)
        self._jump(first, enter, self._based(branch.condition), [])
        self._jump(middle, enter._replace(iterations=0, end=len(self.steps)), _ALWAYS, [])
        return work


def base_and_offset(address: Address) -> tuple[int, Dim]:
    """Return the index of an address's base, and the bytes from there, less where a constant is."""
    return 0 if address.position is None else address.position + FIRST_ARRAY, address.offset
