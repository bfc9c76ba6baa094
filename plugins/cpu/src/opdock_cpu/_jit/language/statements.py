"""Emit a stage's statements for one program at a time."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from opdock_core import as_dtype
from opdock_cpu._jit.codegen import dtypes, vector_math
from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Value, Variable, byte_size
from opdock_cpu._jit.codegen.scalar_ops import EMITTERS
from opdock_cpu._jit.language.frame import Frame, Memory, alias_tag, from_memory, to_memory
from opdock_cpu._jit.language.loops import (
    is_bounded,
    llvm_vectorises,
    operations,
    repays_unrolling,
    short_trips,
)
from opdock_kernel.emitting import (
    Allocate,
    Apply,
    Array,
    Assign,
    AtomicAdd,
    Block,
    Body,
    Check,
    Const,
    Expression,
    For,
    Forever,
    If,
    Leave,
    Let,
    Libm,
    Load,
    Size,
    Statement,
    Store,
    Var,
)
from opdock_kernel.scalar_ops import HALVES

_UNROLLED = 4


class ScalarEmitter:
    """Holds the values of the variables, the places of the arrays, and the blocks' labels."""

    def __init__(self, frame: Frame) -> None:
        #: Whether LLVM is expected to vectorise the current loop, which a branch would prevent.
        self._is_vectorised = False
        #: Whether to make small loops quicker, at some cost in time to compile.
        self.unrolls = False
        self.frame, self.function = frame, frame.function
        self.variables: dict[Var, Value | Variable] = dict(frame.numbers)
        self.arrays = dict(frame.arrays)
        self.labels: dict[str, str] = {}
        self._shared: dict[Expression, Value] | None = None

    def run(self, body: Body, indices: Mapping[Var, Value]) -> None:
        self.variables |= indices
        self.body(body)

    def body(self, statements: Body) -> None:
        for statement in statements:
            self.statement(statement)

    def value(self, expression: Expression) -> Value:
        match expression:
            case Const(dtype, number):
                stored = np.array(number, as_dtype(dtype))
                bits = stored.view("i2").item() if dtype in HALVES else number
                return self.function.constant("i1" if dtype == "bool" else element_of(dtype), bits)
            case Var():
                held = self.variables[expression]
                return held.value if isinstance(held, Variable) else held
            case Size(array, axis):
                return self.arrays[array].sizes[axis]
        if self._shared is None:
            return self.apply(expression, [self.value(x) for x in expression.operands])
        if expression not in self._shared:
            operands = [self.value(x) for x in expression.operands]
            self._shared[expression] = self.apply(expression, operands)
        return self._shared[expression]

    @contextlib.contextmanager
    def sharing_subexpressions(self) -> Iterator[None]:
        """Compute each expression once, in code with no branch and no assignment."""
        self._shared = {}
        yield
        self._shared = None

    def apply(self, expression: Apply | Libm, operands: Sequence[Value]) -> Value:
        if isinstance(expression, Libm):
            return self.libm(expression.name, operands)
        source = expression.operands[-1].dtype
        if expression.op == "cast":
            return dtypes.cast(operands[0], source, expression.dtype)
        if expression.op == "exp" and not self._is_vectorised:
            return self._exp(operands[0])
        return EMITTERS[expression.op](source, *operands)

    def _exp(self, x: Value) -> Value:
        """Most results are normal numbers, whose same bits come in half the instructions."""
        result = Variable(vector_math.exp_normal(x))
        with self.frame.rarely(self.any_active(~(x.intrinsic("fabs") < 87.0))):
            result.value = vector_math.exp(x)
        return result.value

    def any_active(self, bits: Value) -> Value:
        return bits

    def libm(self, name: str, operands: Sequence[Value]) -> Value:
        if name == "copysign":
            return operands[0].intrinsic(name, operands[1])
        callee, arguments = self.frame.libm(name).name, ", ".join(map(str, operands))
        return self.function.emit(
            "double", f"call double {callee}({arguments}) nounwind willreturn memory(none)"
        )

    def statement(self, statement: Statement) -> None:
        function = self.function
        match statement:
            case Let(var, value):
                self.variables[var] = Variable(self.value(value))
            case Assign(var, value):
                cast(Variable, self.variables[var]).value = self.value(value)
            case Allocate(array):
                self.allocate(array)
            case Load(var, array, indices):
                self.variables[var] = from_memory(
                    self.load(array, self.address(array, indices)), var.dtype
                )
            case Store(array, indices, value):
                self.store(array, self.address(array, indices), to_memory(self.value(value)))
            case AtomicAdd(array, indices, value):
                address = self.address(array, indices)
                self.store(array, address, self.load(array, address) + self.value(value))
            case Check(condition, fault):
                self.frame.fail_if(~self.value(condition), fault)
            case If(condition):
                self.choose(self.value(condition), statement)
            case For():
                self._loop(statement)
            case Forever(body):
                with function.forever():
                    self.body(body)
                    self.frame.spend(operations(body))
            case Block(label, body):
                self.labels[label] = function.label()
                self.body(body)
                function.start(self.labels[label])
            case Leave(label):
                self.jump(self.labels[label])

    def choose(self, condition: Value, statement: If) -> None:
        function = self.function
        other, end = function.label(), function.label()
        function.jump_if(~condition, other)
        self.body(statement.body)
        function.end_block(f"br label %{end}", other)
        self.body(statement.otherwise)
        function.start(end)

    def _loop(self, loop: For) -> None:
        start, stop, each = self.value(loop.start), self.value(loop.stop), operations(loop.body)
        if short_trips(loop) or is_bounded(loop):
            self.count(loop, start, stop)
            if not short_trips(loop):
                self.frame.spend((stop - start).at_least(0) * each)
            return
        with self.function.loop(start, stop) as self.variables[loop.index]:
            self.body(loop.body)
            self.frame.spend(each)

    def count(self, loop: For, start: Value, stop: Value) -> None:
        """Run a loop's body for each index between these bounds."""
        was_vectorised, self._is_vectorised = self._is_vectorised, llvm_vectorises(loop)
        if self.unrolls and repays_unrolling(loop):
            middle = start + ((stop - start).at_least(0) & -_UNROLLED)
            with self.function.loop(start, middle, _UNROLLED) as first:
                for step in range(_UNROLLED):
                    self.variables[loop.index] = first.binary("add nsw", step)
                    self.body(loop.body)
            start = middle
        with self.function.loop(start, stop) as self.variables[loop.index]:
            self.body(loop.body)
        self._is_vectorised = was_vectorised

    def jump(self, label: str) -> None:
        self.function.end_block(f"br label %{label}", self.function.label())

    def allocate(self, array: Array, lanes: int = 1) -> None:
        shape, integer = array.shape or (), self.function.integer
        address = self.function.alloca(element_of(array.dtype), math.prod(shape) * lanes)
        strides = [integer(math.prod(shape[axis + 1 :]) * lanes) for axis in range(array.rank)]
        self.arrays[array] = Memory(address, [*map(integer, shape)], strides)

    def address(self, array: Array, indices: Sequence[Expression], in_bounds: bool = True) -> Value:
        memory = self.arrays[array]
        address = memory.address
        for index, stride in zip(indices, memory.strides, strict=True):
            address = self.offset(array, address, self.value(index) * stride, in_bounds)
        return address

    def offset(self, array: Array, address: Value, count: Value, in_bounds: bool = True) -> Value:
        text = (
            f"getelementptr {'inbounds ' * in_bounds}{element_of(array.dtype)}, {address}, {count}"
        )
        return self.function.emit("ptr", text)

    def load(self, array: Array, address: Value, type: str | None = None) -> Value:
        element = element_of(array.dtype)
        text = f"load {type or element}, {address}, align {byte_size(element)}, {alias_tag(array)}"
        return self.function.emit(type or element, text)

    def store(self, array: Array, address: Value, value: Value) -> None:
        alignment = byte_size(value.element)
        self.function.statement(f"store {value}, {address}, align {alignment}, {alias_tag(array)}")
