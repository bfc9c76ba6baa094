"""Emit a stage's statements for one program at a time."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from opdock_core import as_dtype
from opdock_cpu._jit.codegen import dtypes
from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Value, Variable, byte_size
from opdock_cpu._jit.codegen.scalar_ops import EMITTERS
from opdock_cpu._jit.language.frame import Frame, Memory, alias_tag, from_memory, to_memory
from opdock_kernel.emitting import (
    Access,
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


class ScalarEmitter:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.function = frame, frame.function
        self.variables: dict[Var, Value | Variable] = dict(frame.numbers)
        self.arrays = dict(frame.arrays)
        self.labels: dict[str, str] = {}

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
        return self.apply(expression, [self.value(x) for x in expression.operands])

    def apply(self, expression: Apply | Libm, operands: Sequence[Value]) -> Value:
        if isinstance(expression, Libm):
            return self.libm(expression.name, operands)
        source = expression.operands[-1].dtype
        if expression.op == "cast":
            return dtypes.cast(operands[0], source, expression.dtype)
        return EMITTERS[expression.op](source, *operands)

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
            case Load(var, array):
                self.variables[var] = from_memory(
                    self.load(array, self.address(statement)), var.dtype
                )
            case Store(array, _, value):
                self.store(array, self.address(statement), to_memory(self.value(value)))
            case AtomicAdd(array, _, value):
                self.add(array, self.address(statement), self.value(value))
            case Check(condition, fault):
                self.frame.fail_if(~self.value(condition), fault)
            case If(condition, body, otherwise):
                other, end = function.label(), function.label()
                function.jump_if(~self.value(condition), other)
                self.body(body)
                function.statement(f"br label %{end}\n{other}:")
                self.body(otherwise)
                function.start(end)
            case For(index, start, stop, body):
                with function.loop(self.value(start), self.value(stop)) as self.variables[index]:
                    self.body(body)
                    self.frame.spend(8)
            case Forever(body):
                with function.forever():
                    self.frame.spend(8)
                    self.body(body)
            case Block(label, body):
                self.labels[label] = function.label()
                self.body(body)
                function.start(self.labels[label])
            case Leave(label):
                self.jump(self.labels[label])

    def jump(self, label: str) -> None:
        self.function.statement(f"br label %{label}\n{self.function.label()}:")

    def allocate(self, array: Array, lanes: int = 1) -> None:
        shape, integer = array.shape or (), self.function.integer
        address = self.function.alloca(element_of(array.dtype), math.prod(shape) * lanes)
        strides = [integer(math.prod(shape[axis + 1 :]) * lanes) for axis in range(array.rank)]
        self.arrays[array] = Memory(address, [*map(integer, shape)], strides)

    def address(self, access: Access) -> Value:
        memory = self.arrays[access.array]
        address = memory.address
        for index, size, stride in zip(access.indices, memory.sizes, memory.strides, strict=True):
            at = self.value(index)
            self.frame.fail_if(at.compare(">=", size, signed=False), access.fault)
            address = self.offset(access.array, address, at * stride)
        return address

    def offset(self, array: Array, address: Value, count: Value) -> Value:
        text = f"getelementptr inbounds {element_of(array.dtype)}, {address}, {count}"
        return self.function.emit(count.retyped("ptr"), text)

    def load(self, array: Array, address: Value, type: str | None = None) -> Value:
        element = element_of(array.dtype)
        text = f"load {type or element}, {address}, align {byte_size(element)}, {alias_tag(array)}"
        return self.function.emit(type or element, text)

    def store(self, array: Array, address: Value, value: Value) -> None:
        alignment = byte_size(value.element)
        self.function.statement(f"store {value}, {address}, align {alignment}, {alias_tag(array)}")

    def add(self, array: Array, address: Value, value: Value) -> None:
        self.function.emit(
            value.type, f"atomicrmw {'f' * value.is_float}add {address}, {value} monotonic"
        )
