"""A small writer of LLVM IR, with Python's operators on values and `with` blocks for control.

LLVM's time grows with each line, so within a basic block no expression is written twice.
"""

import functools
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

Operand: TypeAlias = "Value | int | float"

#: Stands for the function's name, which is made from a digest of all the rest.
ENTRY = "@ENTRY"
_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "udiv": "fdiv"}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def vector(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>"


@functools.cache
def _parts(type: str) -> tuple[int, str]:
    match = re.fullmatch(r"<(\d+) x (\w+)>", type)
    return (int(match[1]), match[2]) if match else (0, type)


@functools.cache
def _mangled(type: str) -> str:
    lanes, element = _parts(type)
    short = {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return f"v{lanes}{short}" if lanes else short


def byte_size(element: str) -> int:
    return _BYTES[element]


class Value:
    """A scalar or a vector in a function. Operators on it emit instructions."""

    __slots__ = ("element", "function", "lanes", "name", "type")

    def __init__(self, function: "Function", type: str, name: str) -> None:
        self.function, self.type, self.name = function, type, name
        #: A scalar has 0 lanes.
        self.lanes, self.element = _parts(type)

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def retyped(self, element: str) -> str:
        return vector(self.lanes, element) if self.lanes else element

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def binary(self, op: str, other: Operand) -> "Value":
        other = self.like(other)
        if self.is_float:
            # No flag lets LLVM fuse these: x * y - max(x * y) must be 0 at the maximum.
            op = _ARITHMETIC[op]
        elif op == "add" and "0" in (self.name, other.name):
            return other if self.name == "0" else self
        return self.function.pure(self.type, f"{op} {self.type} {self.name}, {other.name}")

    def __add__(self, other: Operand) -> "Value":
        if self.type == "ptr":
            offset = str(other) if isinstance(other, Value) else f"i64 {int(other)}"
            text = f"getelementptr i8, ptr {self.name}, {offset}"
            return self if offset == "i64 0" else self.function.pure("ptr", text)
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.binary("sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.binary("mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        """Integers are divided as unsigned."""
        return self.binary("udiv", other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.like(other) / self

    def __mod__(self, other: Operand) -> "Value":
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> "Value":
        return self.binary("and", other)

    def __or__(self, other: Operand) -> "Value":
        return self.binary("or", other)

    def __invert__(self) -> "Value":
        return self.binary("xor", -1)

    def __neg__(self) -> "Value":
        return self.function.pure(self.type, f"fneg {self}") if self.is_float else 0 - self

    def compare(self, relation: str, other: Operand, signed: bool = True) -> "Value":
        """Compare. Of NaN, only != holds."""
        name = _COMPARISONS[relation]
        if self.is_float:
            op = f"fcmp {'u' if name == 'ne' else 'o'}{name}"
        else:
            op = f"icmp {'' if name in ('eq', 'ne') else 'us'[signed]}{name}"
        return self.function.pure(self.retyped("i1"), f"{op} {self}, {self.like(other).name}")

    def __lt__(self, other: Operand) -> "Value":
        return self.compare("<", other)

    def __le__(self, other: Operand) -> "Value":
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> "Value":
        return self.compare(">=", other)

    def choose(self, yes: Operand, no: Operand) -> "Value":
        model = yes if isinstance(yes, Value) else no
        model = model if isinstance(model, Value) else self.function.constant("i64", 0)
        return self.function.pure(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def at_most(self, limit: Operand) -> "Value":
        """Return the minimum of the two. NaN stays NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> "Value":
        return (self < limit).choose(limit, self)

    def cast(self, op: str, element: str) -> "Value":
        return self.function.pure(self.retyped(element), f"{op} {self} to {self.retyped(element)}")

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        return self.function.intrinsic(name, self.type, [self.type], self, *map(self.like, others))

    def fma(self, factor: Operand, addend: Operand) -> "Value":
        return self.intrinsic("fmuladd", factor, addend)

    def any(self) -> "Value":
        """Whether any lane of a vector of bits is set."""
        if not self.lanes:
            return self
        return self.function.intrinsic("vector.reduce.or", "i1", [self.type], self)

    def splat(self, lanes: int) -> "Value":
        type, pure = vector(lanes, self.type), self.function.pure
        one = pure(type, f"insertelement {type} poison, {self}, i32 0")
        return pure(type, f"shufflevector {one}, {type} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, index: int) -> "Value":
        return self.function.pure(self.element, f"extractelement {self}, i32 {index}")

    def part(self, start: int, lanes: int, step: int = 1) -> "Value":
        return self.shuffled(range(start, start + lanes * step, step))

    def shuffled(self, order: Sequence[int], other: "Value | None" = None) -> "Value":
        """Choose lanes, among which those of `other` follow its own."""
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        text = f"shufflevector {self}, {other or f'{self.type} poison'}, {mask}"
        return self.function.pure(vector(len(order), self.element), text)

    def load(self, type: str, ordering: str = "") -> "Value":
        atomic, align = "atomic " * bool(ordering), _BYTES[_parts(type)[1]]
        return self.function.emit(type, f"load {atomic}{type}, {self} {ordering}, align {align}")

    def store(self, value: Operand, ordering: str = "") -> None:
        value = value if isinstance(value, Value) else self.function.constant("i64", value)
        atomic, align = "atomic " * bool(ordering), _BYTES[value.element]
        self.function.statement(f"store {atomic}{value}, {self} {ordering}, align {align}")

    def prefetch(self, level: int = 1) -> None:
        """Fetch into the cache of this level. No address can fault."""
        flags = [self.function.constant("i32", n) for n in (0, 4 - level, 1)]
        self.function.intrinsic("prefetch", "void", ["ptr"], self, *flags)


def joined(parts: Sequence[Value]) -> Value:
    """Return one vector, or two as one."""
    if len(parts) == 1:
        return parts[0]
    return parts[0].shuffled(range(2 * parts[0].lanes), parts[1])


class Variable:
    """A value that can be assigned. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._function, self._type = initial.function, initial.type
        self._slot = initial.function.alloca(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        known = self._function.known
        if self not in known:
            known[self] = self._slot.load(self._type)
        return known[self]

    @value.setter
    def value(self, new: Operand) -> None:
        function = self._function
        new = new if isinstance(new, Value) else function.constant(self._type, new)
        function.known[self] = new
        function.at_end_of_block[self] = f"store {new}, {self._slot}, align {_BYTES[new.element]}"


class Function:
    """One function that returns an i64, in a module of its own."""

    def __init__(self, *types: str) -> None:
        self.parameters = [Value(self, type, f"%p{index}") for index, type in enumerate(types)]
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        # The first block is number 0.
        self._numbers = itertools.count(1)
        #: For the open block: the value of each expression and variable, and the stores it owes.
        self.known: dict[str | Variable, Value] = {}
        self.at_end_of_block: dict[Variable, str] = {}

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, type: str, text: str) -> Value:
        # LLVM handles a number sooner than a name, but takes them only in rising order.
        name = f"%{next(self._numbers)}"
        self._lines.append(text if type == "void" else f"{name} = {text}")
        return Value(self, type, name)

    def pure(self, type: str, text: str) -> Value:
        """Emit an instruction that depends on its operands alone, unless the block has it."""
        if (value := self.known.get(text)) is None:
            value = self.known[text] = self.emit(type, text)
        return value

    def constant(self, type: str, number: float) -> Value:
        lanes, element = _parts(type)
        if element in ("float", "double"):
            exact = float(np.float32(number)) if element == "float" else float(number)
            text = f"0x{struct.pack('>d', exact).hex()}"
        else:
            text = str(bool(number)).lower() if element == "i1" else str(int(number))
        return Value(self, type, f"splat ({element} {text})" if lanes else text)

    def integer(self, number: int) -> Value:
        return self.constant("i64", number)

    def pack(self, scalars: Sequence[Value]) -> Value:
        result = Value(self, vector(len(scalars), scalars[0].type), "poison")
        for index, scalar in enumerate(scalars):
            result = self.emit(result.type, f"insertelement {result}, {scalar}, i32 {index}")
        return result

    def alloca(self, type: str, count: int = 1) -> Value:
        slot = Value(self, "ptr", f"%v{next(self._numbers)}")
        alignment = 64 if count > 1 or _parts(type)[0] else 8
        self._allocas.append(f"{slot.name} = alloca [{count} x {type}], align {alignment}")
        return slot

    def call(self, callee: Value, *arguments: Value) -> Value:
        return self.emit("i64", f"call i64 {callee.name}({', '.join(map(str, arguments))})")

    def intrinsic(
        self, name: str, result: str, overloads: Sequence[str], *arguments: Value
    ) -> Value:
        callee = ".".join(["@llvm", name, *map(_mangled, overloads)])
        if callee not in self._declarations:
            types = ", ".join(argument.type for argument in arguments)
            self._declarations[callee] = f"declare {result} {callee}({types})"
        return self.emit(result, f"call {result} {callee}({', '.join(map(str, arguments))})")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def end_block(self, terminator: str, following: str) -> None:
        self._lines += [*self.at_end_of_block.values(), terminator, f"{following}:"]
        self.known, self.at_end_of_block = {}, {}

    def start(self, label: str) -> None:
        """Fall through into a block."""
        self.end_block(f"br label %{label}", label)

    def jump_if(self, condition: Value, label: str) -> None:
        onward = self.label()
        self.end_block(f"br {condition}, label %{label}, label %{onward}", onward)

    def leave(self, result: Operand) -> None:
        self.end_block(f"ret {self.integer(0).like(result)}", self.label())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, end = self.label(), self.label()
        self.end_block(f"br {condition}, label %{inside}, label %{end}", inside)
        yield
        self.start(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the block until it jumps to the label that it is given."""
        head, end = self.label(), self.label()
        self.start(head)
        yield end
        self.end_block(f"br label %{head}", end)

    @contextmanager
    def loop(self, start: Operand, stop: Value, step: Operand = 1) -> Iterator[Value]:
        head, end, counter = self.label(), self.label(), Variable(stop.like(start))
        self.end_block(f"br {counter.value >= stop}, label %{end}, label %{head}", head)
        index = counter.value
        yield index
        counter.value = index.binary("add nsw", step)
        self.end_block(f"br {counter.value < stop}, label %{head}, label %{end}", end)

    def text(self) -> str:
        header = f"define i64 {ENTRY}({', '.join(map(str, self.parameters))}) #0 {{"
        # Without the last two, LLVM splits 512-bit vectors in half on most processors.
        flags = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        body = [header, *self._allocas, *self._lines, "ret i64 0", "}"]
        return "\n".join([*body, *self._declarations.values(), f"attributes #0 = {{ {flags} }}"])


def merged(modules: Sequence[str]) -> str:
    """Return one module with the function of each, which must have names of their own."""
    parts = [module.partition("\n}\n") for module in modules]
    declarations = dict.fromkeys(line for *_, rest in parts for line in rest.splitlines())
    return "".join(function + end for function, end, _ in parts) + "\n".join(declarations)
