"""Read a kernel's arguments, walk its outer axes, and move vectors to and from its arrays.

Every kernel is `i64 kernel(i64 *arguments, ptr *bases, i64 task, i64 own)`, and returns 0 or a
fault's code. `own` is the thread's number in its team, or inside a relay where its memory is.
"""

import itertools
from collections.abc import Callable, Sequence

import attrs

from opdock_cpu._jit.codegen.ir import Function, Value, Variable, byte_size, joined, vector
from opdock_graph.compiling import Formula

#: As the index of a base: the memory through which a relay passes its rows.
OWN = -1
CACHE_LINE = 64
_ELEMENTS = {
    "float32": "float",
    "bool": "i8",
    "uint8": "i8",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
}
#: Terms hold these as floats.
_TO_FLOAT = {"uint8": "uitofp", "int8": "sitofp", "int16": "sitofp"}


class Arguments:
    """Reads the arguments in the order in which the schedule wrote them."""

    def __init__(self) -> None:
        self.function = Function("ptr", "ptr", "i64", "i64")
        self._table, self.bases, self.task, self.own = self.function.parameters
        self._positions = itertools.count(0, 8)

    def here(self) -> Value:
        """Return the address of the next argument, and pass over it."""
        return self._table + next(self._positions)

    def integer(self) -> Value:
        return self.here().load("i64")

    def integers(self, count: int) -> list[Value]:
        return [self.integer() for _ in range(count)]

    def pointer(self) -> Value:
        """An address is the index of a base, or OWN, and then an offset from it."""
        index = self.integer()
        base = (self.bases + index.at_least(0) * 8).load("ptr")
        return base + ((index < 0).choose(self.own, 0) + self.integer())


@attrs.frozen
class Array:
    pointer: Value
    dtype: str
    group: int
    #: Bytes from one element of a row to the next; None if the row is one element repeated.
    step: Value | int | None

    @property
    def element(self) -> str:
        return _ELEMENTS[self.dtype]

    def moved(self, offset: Value) -> "Array":
        return attrs.evolve(self, pointer=self.pointer + offset)

    def _lanes(self, at: Value, width: int, count: Value | None) -> list[Value]:
        """Return each lane's address. Those past the end repeat the last."""
        lanes = [at.like(lane) for lane in range(width)]
        lanes = lanes if count is None else [lane.at_most(count - 1) for lane in lanes]
        start = self.pointer + at * (self.step or 0)
        return [start + lane * (self.step or 0) for lane in lanes]

    def _is_dense(self, count: Value | None) -> bool:
        # Few processors can mask less than a word.
        return isinstance(self.step, int) and (count is None or byte_size(self.element) >= 4)

    def load(self, at: Value, width: int, count: Value | None) -> Value:
        """Load `width` elements from index `at`, or if it is given, only `count` of them."""
        function, type = at.function, vector(width, self.element)
        if self.step is None:
            loaded = self.pointer.load(self.element).splat(width)
        elif not self._is_dense(count):
            loaded = function.pack([p.load(self.element) for p in self._lanes(at, width, count)])
        elif count is None:
            loaded = (self.pointer + at * self.step).load(type)
        else:
            operands = self.pointer + at * self.step, mask(count, width), function.constant(type, 0)
            loaded = function.intrinsic("masked.load", type, [type, "ptr"], *operands)
        if self.dtype in _TO_FLOAT:
            return loaded.cast(_TO_FLOAT[self.dtype], "float")
        return loaded.compare("!=", 0) if self.dtype == "bool" else loaded

    def store(self, value: Value, at: Value, count: Value | None) -> None:
        value = value.cast("zext", "i8") if self.dtype == "bool" else value
        if value.element == "float" != self.element:
            value = value.cast("fptosi", "i32")
            value = value if self.element == "i32" else value.cast("trunc", self.element)
        if self.step is None:
            self.pointer.store(value.lane(0))
        elif not self._is_dense(count):
            # Backwards, so that the last real lane overwrites those that share its address.
            for lane, pointer in reversed(list(enumerate(self._lanes(at, value.lanes, count)))):
                pointer.store(value.lane(lane))
        elif count is None:
            (self.pointer + at * self.step).store(value)
        else:
            operands = value, self.pointer + at * self.step, mask(count, value.lanes)
            at.function.intrinsic("masked.store", "void", [value.type, "ptr"], *operands)


@attrs.frozen
class Stacked:
    """Two rows of an array, whose vectors are loaded and stored side by side as one."""

    rows: Sequence[Array]

    def load(self, at: Value, width: int, count: Value | None) -> Value:
        return joined([row.load(at, width // 2, count) for row in self.rows])

    def store(self, value: Value, at: Value, count: Value | None) -> None:
        half = value.lanes // 2
        for index, row in enumerate(self.rows):
            row.store(value.part(index * half, half), at, count)


def folded(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce a vector to a scalar, by halves."""
    while (half := x.lanes // 2) >= 1:
        x = combine(x.part(0, half), x.part(half, half))
    return x.lane(0)


def mask(count: Value, width: int) -> Value:
    """Return true for the first `count` lanes."""
    lanes = f"<{', '.join(f'i32 {lane}' for lane in range(width))}>"
    return Value(count.function, vector(width, "i32"), lanes) < count.cast("trunc", "i32").splat(
        width
    )


@attrs.frozen
class Nest:
    """The arguments that go with a formula."""

    length: Value
    sizes: list[Value]
    #: In bytes, by group and then by outer axis.
    strides: list[list[Value]]
    arrays: list[Array]
    #: For each "gather" or "scatter" term: what a negative index gains, the size and the stride of
    #: its axis, and the code of its fault.
    lookups: dict[int, list[Value]]

    @classmethod
    def read(cls, arguments: Arguments, formula: Formula) -> "Nest":
        length, sizes = arguments.integer(), arguments.integers(formula.rank)
        strides = [arguments.integers(formula.rank) for _ in range(formula.groups)]
        arrays = []
        for access in formula.accesses:
            pointer, unit = arguments.pointer(), byte_size(_ELEMENTS[access.dtype])
            step = arguments.integer() if access.step == "any" else {"unit": unit}.get(access.step)
            arrays.append(Array(pointer, access.dtype, access.group, step))
        indexed = (i for i, term in enumerate(formula.terms) if term.op in ("gather", "scatter"))
        return cls(length, sizes, strides, arrays, {i: arguments.integers(4) for i in indexed})


class Odometer:
    """Counts through the outer axes from a given row, with no division after the first."""

    def __init__(self, nest: Nest, row: Value) -> None:
        self._nest = nest
        self._digits: list[Variable] = []
        for size in reversed(nest.sizes[1:]):
            self._digits.insert(0, Variable(row % size))
            row = row / size
        self._digits[:0] = [Variable(row)] * bool(nest.sizes)

    def offsets(self) -> list[Value]:
        """Return each group's offset for the current row."""
        digits, offsets = [digit.value for digit in self._digits], []
        for strides in self._nest.strides:
            offset = self._nest.length.like(0)
            for digit, stride in zip(digits, strides, strict=True):
                offset = offset + digit * stride
            offsets.append(offset)
        return offsets

    def advance(self) -> None:
        function = self._nest.length.function
        done = function.label()
        for axis, digit in reversed(list(enumerate(self._digits))):
            digit.value = digit.value + 1
            if axis:
                function.jump_if(digit.value < self._nest.sizes[axis], done)
                digit.value = 0
        function.start(done)


def sweep(
    start: Value, stop: Value, width: int, body: Callable[[Value, Value | None], None]
) -> None:
    """Call `body(at, count)` for whole vectors, with no count, and then for any part of one."""
    function, left = start.function, (stop - start) & (width - 1)
    with function.loop(start, stop - left, width) as at:
        body(at, None)
    with function.when(left > 0):
        body(stop - left, left)


def at_row(arrays: Sequence[Array], offsets: Sequence[Value]) -> list[Array]:
    return [array.moved(offsets[array.group]) for array in arrays]
