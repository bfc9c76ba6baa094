"""What all the code of a stage shares: its arguments, its ways to fail, and its fuel."""

import contextlib
from collections.abc import Iterator, Sequence

from opdock_core import as_dtype
from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Operand, Value, Variable
from opdock_cpu._jit.kernel_launch import LIBM, Status, Table
from opdock_cpu._jit.language.affine import steady_definitions
from opdock_cpu._jit.language.launcher import State, word
from opdock_kernel.classes import frozen
from opdock_kernel.emitting import Array, Body, Var

#: Operations between two looks for a signal: some hundredths of a second.
_FUEL = 1 << 27
#: Of a call that LLVM may move the arrays' loads and stores across.
_ELSEWHERE = "nounwind memory(inaccessiblemem: readwrite)"
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


@frozen
class Memory:
    """Where an array's elements are. Strides count elements."""

    address: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]


class Frame:
    """Loads the arguments at the function's entry."""

    def __init__(
        self,
        parameters: Sequence[Array | Var],
        words: Value,
        state: Value,
        member: Value,
        body: Body,
        assumes: bool,
    ) -> None:
        self.definitions, self._assumes = steady_definitions(body), assumes
        self._small: dict[Array, None] = {}
        self.function = function = words.function
        self._state, self._member = state, member
        self._table = word(state, State.TABLE, "ptr")
        self._poll = word(self._table, Table.POLL, "ptr")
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

    def is_small(self, array: Array) -> bool:
        """Whether the distance between any two of its elements may be taken to fit 32 bits."""
        if array.shape is None and self._assumes:
            self._small[array] = None
        return array.shape is not None or self._assumes

    def assumptions(self) -> Iterator[Value]:
        """Yield the bools that must hold for what `is_small` has answered."""
        for array in self._small:
            memory = self.arrays[array]
            for size, stride in zip(memory.sizes, memory.strides, strict=True):
                span = size.cast("sitofp", "double") * stride.cast("sitofp", "double")
                yield (size <= 1) | (span.intrinsic("fabs") < 2.0**31 / array.rank)

    def libm(self, name: str) -> Value:
        return word(self._table, Table.LIBM + LIBM.index(name), "ptr")

    @contextlib.contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Run a block if a condition holds, which it seldom does."""
        function = self.function
        rare, onward = function.label(), function.label()
        function.end_block(f"br {condition}, label %{rare}, label %{onward}, {_UNLIKELY}", rare)
        yield
        function.start(onward)

    def fail_if(self, condition: Value, status: int) -> None:
        with self.rarely(condition):
            self.function.leave(status)

    def spend(self, operations: Operand) -> None:
        """Count work, and now and then let Python handle its signals."""
        self._fuel.value = left = self._fuel.value - operations
        with self.rarely(left < 0):
            self._fuel.value = _FUEL
            call = f"call i64 {self._poll.name}({self._state}, {self._member}) {_ELSEWHERE}"
            self.fail_if(self.function.emit("i64", call).compare("!=", 0), int(Status.CANCELLED))


def from_memory(value: Value, dtype: str) -> Value:
    return value.compare("!=", 0) if dtype == "bool" else value


def to_memory(value: Value) -> Value:
    return value.cast("zext", "i8") if value.element == "i1" else value


def alias_tag(array: Array) -> str:
    """Return the metadata that tells LLVM that no other array shares what this one writes."""
    node = f'!{{!"{array.name}", !{{!"arrays"}}, i64 0}}'
    return f"!tbaa !{{{node}, {node}, i64 0}}"
