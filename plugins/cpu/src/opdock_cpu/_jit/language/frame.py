"""What all the code of a stage shares: its arguments, its ways to fail, and its fuel."""

from collections.abc import Sequence

import attrs

from opdock_core import as_dtype
from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Operand, Value, Variable
from opdock_cpu._jit.language.launcher import LIBM, State, Status, Table, call_poll, word
from opdock_kernel.emitting import Array, Var

#: Operations between two looks for a signal: some hundredths of a second.
_FUEL = 1 << 27
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


@attrs.frozen
class Memory:
    """Where an array's elements are. Strides count elements."""

    address: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]


class Frame:
    """Loads the arguments at the function's entry."""

    def __init__(
        self, parameters: Sequence[Array | Var], words: Value, state: Value, member: Value
    ) -> None:
        self.function = function = words.function
        self._state, self._member = state, member
        self._fuel = Variable(function.integer(_FUEL))
        self.numbers: dict[Var, Value] = {}
        self.arrays: dict[Array, Memory] = {}
        for parameter in parameters:
            if isinstance(parameter, Var):
                self.numbers[parameter] = from_memory(
                    words.load(element_of(parameter.dtype)), parameter.dtype
                )
                words += 8
                continue
            rank, shift = parameter.rank, as_dtype(parameter.dtype).itemsize.bit_length() - 1
            sizes = [word(words, 1 + axis) & (1 << 63) - 1 for axis in range(rank)]
            strides = [word(words, 1 + rank + axis).binary("ashr", shift) for axis in range(rank)]
            if parameter.unit_stride and rank:
                strides[-1] = function.integer(1)
            self.arrays[parameter] = Memory(words.load("ptr"), sizes, strides)
            words += 8 * (1 + 2 * rank)

    def libm(self, name: str) -> Value:
        return word(word(self._state, State.TABLE, "ptr"), Table.LIBM + LIBM.index(name), "ptr")

    def fail_if(self, condition: Value, status: int) -> None:
        onward = self._rarely(condition)
        self.function.leave(status)
        self.function.start(onward)

    def spend(self, operations: Operand) -> None:
        """Count work, and now and then let Python handle its signals."""
        self._fuel.value = left = self._fuel.value - operations
        onward = self._rarely(left < 0)
        self._fuel.value = _FUEL
        self.fail_if(call_poll(self._state, self._member).compare("!=", 0), int(Status.CANCELLED))
        self.function.start(onward)

    def _rarely(self, condition: Value) -> str:
        """Begin a block that seldom runs, and return the label of the code that follows it."""
        function = self.function
        rare, onward = function.label(), function.label()
        function.statement(f"br {condition}, label %{rare}, label %{onward}, {_UNLIKELY}\n{rare}:")
        return onward


def from_memory(value: Value, dtype: str) -> Value:
    return value.compare("!=", 0) if dtype == "bool" else value


def to_memory(value: Value) -> Value:
    return value.cast("zext", "i8") if value.element == "i1" else value


def alias_tag(array: Array) -> str:
    """Return the metadata that tells LLVM that no other array shares what this one writes."""
    node = f'!{{!"{array.name}", !{{!"arrays"}}, i64 0}}'
    return f"!tbaa !{{{node}, {node}, i64 0}}"
