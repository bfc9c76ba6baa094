"""A fused region's programs as data: their guards and sizes, and how a call finds and runs one."""

import abc
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdock_core import CPU, OutOfMemoryError
from opdock_core.planning import ForkSafeLock, Target, check_bytes, signal_error
from opdock_graph._errors import NotStoredError, UnfusibleError
from opdock_graph._fusion.run_memory import arena_maker, array_maker
from opdock_graph._runtime.collector import collector_paused
from opdock_graph._sizes import Evaluator

#: Runs the loops on the arena (None if none is needed), the region's inputs and its outputs.
Launch: TypeAlias = Callable[[list[Any]], None]
Signature: TypeAlias = tuple[int, ...]

MAX_PROGRAMS = 16
#: An example's size of 1 says little of the sizes to come.
MIN_TYPICAL = 8
_MAX_SHAPES = 128
#: A value that is never stored costs only time, so it may be this many times too large for memory.
_UNSTORED = 32
#: A fork must not wait for this lock: it may hold one that the code generator needs.
_building = ForkSafeLock()
#: Its one item counts the programs that this process has made.
MADE = [0]


def signature_of(inputs: Sequence[Any], host_inputs: Sequence[int]) -> tuple[int, ...]:
    """Return all that sizes can depend on: the shapes, then the host inputs' elements."""
    numbers: list[int] = []
    for x in inputs:
        numbers += x.shape
    for position in host_inputs:
        numbers += integers_of(inputs[position])
    return tuple(numbers)


def integers_of(x: Any) -> list[int]:
    """Return an array's elements, or the bits of its floats."""
    return list((x if x.dtype.kind in "iub" else x.view(f"i{x.itemsize}")).ravel().tolist())


class Guards(NamedTuple):
    """The signatures that a program serves."""

    #: From a signature to the symbols' values. The others take those.
    symbols: Evaluator
    #: The signature again, then what must be zero, and then what must not be negative.
    conditions: Evaluator
    zeros: int
    #: What was not negative for the estimates of the program's own example.
    likely: Evaluator

    def values(self, signature: Signature) -> Sequence[int] | None:
        """Return the symbols' values, or None where a guard fails."""
        if len(signature) != (count := self.symbols.count):
            return None
        values = self.symbols(*signature)
        found, split = self.conditions(*values), count + self.zeros
        if found[:count] != signature or any(found[count:split]):
            return None
        return None if min((0, *values, *found[split:])) < 0 else values

    def could_come_of(self, signature: Signature) -> bool:
        """Whether a program that was made for this signature would round as theirs does."""
        if (values := self.values(signature)) is None:
            return False
        return min((0, *self.likely(*(max(x, MIN_TYPICAL) for x in values)))) >= 0


class _Bound(NamedTuple):
    """A program bound to one set of input shapes, with every size worked out."""

    launch: Launch
    #: Each gives new memory.
    arena: Callable[[], Any]
    outputs: list[Callable[[], Any]]


class Program(NamedTuple):
    """A region's loops, for all inputs that are like its example in which sizes are equal or 1."""

    example: Sequence[int]
    guards: Guards
    #: The back end's function from the values of its sizes to a launch. With None, the shapes in
    #: the region's control flow change on such inputs.
    code: Any = None
    #: The back end's sizes, the arena's bytes, the outputs' shapes, and the loops' elements.
    sizes: Any = None
    wanted: int = 0
    #: The dtype and the rank of each.
    outputs: Sequence[tuple[Any, int]] = ()

    def bind(self, signature: Signature, target: Target) -> _Bound | None:
        """Bind the program to these sizes, or return None if they are unlike its example."""
        if (symbols := self.guards.values(signature)) is None:
            return None
        if self.code is None:
            raise UnfusibleError
        values = self.sizes(*symbols)
        rest = iter(values[self.wanted :])
        arena_bytes = next(rest)
        outputs = [([next(rest) for _ in range(rank)], dtype) for dtype, rank in self.outputs]
        if target.device.device_type == CPU:
            results = sum(math.prod(shape) * dtype.itemsize for shape, dtype in outputs)
            check_bytes(arena_bytes + results, "The values of a region")
            check_bytes(4 * max(rest, default=0) // _UNSTORED, f"1/{_UNSTORED} of a fused value")
        _check_words(values)
        return _Bound(
            self.code(values[: self.wanted]),
            arena_maker(target, arena_bytes),
            [array_maker(target, tuple(shape), dtype) for shape, dtype in outputs],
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


class Programs(abc.ABC):
    """A region as the programs that it has so far. A subclass says where the next comes from."""

    #: It makes its own outputs, so a plan checks them only once.
    _keeps_contract = True

    def __init__(self, target: Target, host_inputs: Sequence[int], has_control_flow: bool) -> None:
        self._target, self._host_inputs = target, host_inputs
        self._has_control_flow = has_control_flow
        self._programs: list[Program] = []
        self._bound: dict[Hashable, _Bound] = {}

    @abc.abstractmethod
    def _program_for(self, inputs: Sequence[Any], signature: Signature) -> Program: ...

    def __call__(self, *inputs: Any) -> list[Any]:
        signature = signature_of(inputs, self._host_inputs)
        launch, arena, makers = self._bound.get(signature) or self._prepare(inputs, signature)
        arrays = [arena()]
        for x in inputs:
            arrays.append(x.copy() if type(x) is np.ndarray and not x.flags.aligned else x)
        outputs = [*map(operator.call, makers)]
        launch(arrays + outputs)
        return outputs

    def _prepare(self, inputs: Sequence[Any], signature: Signature) -> _Bound:
        try:
            if (bound := self._reuse(signature)) is None:
                with _building, collector_paused():
                    bound = self._reuse(signature) or self._add(inputs, signature)
        except (ValueError, OutOfMemoryError):
            # The fault may lie in a branch that is not taken, or an iteration that never comes.
            if signal_error() or not self._has_control_flow:
                raise
            raise UnfusibleError from None
        if len(self._bound) >= _MAX_SHAPES:
            self._bound.clear()
        self._bound[signature] = bound
        return bound

    def _reuse(self, signature: Signature) -> _Bound | None:
        tried = (each.bind(signature, self._target) for each in reversed(self._programs))
        return next(filter(None, tried), None)

    def _add(self, inputs: Sequence[Any], signature: Signature) -> _Bound:
        program = self._program_for(inputs, signature)
        self._programs = [*self._programs[1 - MAX_PROGRAMS :], program]
        if (bound := program.bind(signature, self._target)) is None:
            raise RuntimeError("A program refuses the inputs that it was made for.")
        return bound


class StoredPrograms(Programs):
    """Takes up a stored program only where a new process would have made its like."""

    def __init__(self, stored: Sequence[Program], load: Callable[[Any], Any], *rest: Any) -> None:
        super().__init__(*rest)
        self._stored, self._load = stored, load

    def _program_for(self, inputs: Sequence[Any], signature: Signature) -> Program:
        exact = [x for x in self._stored if tuple(x.example) == signature]
        for program in exact or self._stored:
            if program.guards.could_come_of(signature):
                return program._replace(code=program.code and self._load(program.code))
        raise NotStoredError
