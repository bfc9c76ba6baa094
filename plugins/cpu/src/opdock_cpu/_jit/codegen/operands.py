"""Read a kernel's arguments, walk its outer axes, and move vectors to and from its arrays.

Every kernel is `i64 kernel(i64 *arguments, ptr *bases, i64 task, i64 own)`, and returns 0 or a
fault's code. `own` is the thread's number in its team, or inside a chain where its memory is.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import attrs

from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Function, Value, Variable, byte_size, joined, vector
from opdock_graph.fuser import INDEXING, Formula
from opdock_kernel.classes import frozen

#: As the index of a base: the memory through which an attention chain passes its rows.
OWN = -1
CACHE_LINE = 64
#: The cases that a kernel has code for only if a program may meet them: a row that ends in part of
#: a vector or a tile, and an inner axis that is too long for sums in float32.
TAIL, LONG = "tail", "long"
_Record = TypeVar("_Record", bound=NamedTuple)


@frozen
class Code:
    """The function that `generate(*parameters)` writes. Any `cases` follow those, sorted."""

    generate: Callable[..., str]
    parameters: tuple[Hashable, ...]
    cases: frozenset[str] | None = None
    #: As an argument: whether a step with these words of arguments calls it. None if all do.
    is_called: Callable[[Any], bool] | None = attrs.field(default=None, eq=False, repr=False)

    def request(self) -> tuple[Any, ...]:
        cases = [] if self.cases is None else [tuple(sorted(self.cases))]
        return self.generate, *self.parameters, *cases


@frozen
class Passed:
    """As the detail of a float32 constant: it is an argument, and so no part of the code's key."""

    bits: int = attrs.field(eq=False, repr=False)


class Arguments:
    """Reads the arguments in the order in which the schedule wrote them.

    Only a kernel that `may_be_chained` is given addresses that count from OWN.
    """

    def __init__(self, may_be_chained: bool = False) -> None:
        self._may_be_chained = may_be_chained
        self.function = Function("ptr", "ptr", "i64", "i64")
        self._table, self.bases, self.task, self.own = self.function.parameters
        self._positions = itertools.count(0, 8)

    def here(self) -> Value:
        """Return the address of the next argument, and pass over it."""
        return self._table + next(self._positions)

    def integer(self) -> Value:
        return self.here().load("i64")

    def record(self, kind: type[_Record]) -> _Record:
        """Read an integer for each field of a named tuple."""
        return kind._make(self.integer() for _ in kind._fields)

    def pointer(self) -> Value:
        """Read an address from the arguments.

        An address is the index of a base, or OWN, and then an offset from it.
        """
        index = self.integer()
        if not self._may_be_chained:
            return (self.bases + index * 8).load("ptr") + self.integer()
        base = (self.bases + index.at_least(0) * 8).load("ptr")
        return base + ((index < 0).choose(self.own, 0) + self.integer())


@frozen
class Array:
    """One access of a formula, at one row."""

    pointer: Value
    dtype: str
    group: int
    #: Bytes from one element of a row to the next; None if the row is one element repeated.
    step: Value | int | None

    @property
    def element(self) -> str:
        return element_of(self.dtype)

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
        return self.decoded(loaded)

    def decoded(self, loaded: Value) -> Value:
        return loaded.compare("!=", 0) if self.dtype == "bool" else loaded

    def addresses(self, at: Value, width: int, count: Value | None) -> Value:
        """Return each lane's address as an integer. Those past the end repeat the last."""
        start = (self.pointer + at * (self.step or 0)).cast("ptrtoint", "i64").splat(width)
        if self.step is None:
            return start
        lanes = _lane_numbers(at.function, width, "i64")
        lanes = lanes if count is None else lanes.at_most((count - 1).splat(width))
        return start + lanes * (self.step if isinstance(self.step, int) else self.step.splat(width))

    def store(self, value: Value, at: Value, count: Value | None) -> None:
        value = value.cast("zext", "i8") if self.dtype == "bool" else value
        if self.step is None:
            self.pointer.store(value.lane(0))
        elif not isinstance(self.step, int):
            # Backwards, so that the last real lane overwrites those that share its address.
            for lane, pointer in reversed(list(enumerate(self._lanes(at, value.lanes, count)))):
                pointer.store(value.lane(lane))
        elif count is None:
            (self.pointer + at * self.step).store(value)
        else:
            # A masked store takes AMD's processors longer than these branches, which never vary.
            pointer = self.pointer + at * self.step
            for size in (1 << bit for bit in reversed(range(value.lanes.bit_length()))):
                low, is_stored = value.part(0, size), (count & size) > 0
                with at.function.when(is_stored):
                    pointer.store(low)
                pointer += (count & size) * self.step
                value = is_stored.choose(value.part(size, size), low)


@frozen
class Stacked:
    """Two rows of an array, whose vectors are loaded and stored side by side as one."""

    rows: Sequence[Array]

    def load(self, at: Value, width: int, count: Value | None) -> Value:
        return joined([row.load(at, width // 2, count) for row in self.rows])

    def addresses(self, at: Value, width: int, count: Value | None) -> Value:
        return joined([row.addresses(at, width // 2, count) for row in self.rows])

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
    return _lane_numbers(count.function, width, "i32") < count.cast("trunc", "i32").splat(width)


def _lane_numbers(function: Function, width: int, element: str) -> Value:
    lanes = ", ".join(f"{element} {lane}" for lane in range(width))
    return Value(function, vector(width, element), f"<{lanes}>")


class Bounds(NamedTuple):
    """The arguments of a "gather" or a "scatter"."""

    #: What a negative index gains.
    wrap: Any
    size: Any
    stride: Any
    #: The code that the kernel returns for an index out of range.
    fault: Any


def nest_fields(formula: Formula) -> Iterator[tuple[Any, ...]]:
    """Name the arguments that go with a formula, in the order in which they are passed."""
    axes = range(formula.rank)
    yield ("length",)
    yield from (("size", axis) for axis in axes)
    yield from (("stride", group, axis) for group in range(formula.groups) for axis in axes)
    for number, access in enumerate(formula.accesses):
        yield "address", number
        yield from [("step", number)] * (access.step == "any")
    yield from (("bounds", i) for i, term in enumerate(formula.terms) if term.op in INDEXING)
    yield from (("constant", i) for i, x in enumerate(formula.terms) if type(x.detail) is Passed)


@frozen
class Nest:
    """The arguments that go with a formula."""

    length: Value
    sizes: list[Value]
    #: In bytes, by group and then by outer axis.
    strides: list[list[Value]]
    arrays: list[Array]
    #: For each "gather" or "scatter" term.
    bounds: dict[int, Bounds]
    #: For each constant that is `Passed`.
    constants: dict[int, Value]

    @classmethod
    def read(cls, arguments: Arguments, formula: Formula) -> "Nest":
        readers: dict[str, Callable[[], Any]] = {
            "address": arguments.pointer,
            "bounds": lambda: arguments.record(Bounds),
            "constant": lambda: arguments.integer().cast("trunc", "i32").cast("bitcast", "float"),
        }
        read = {key: readers.get(key[0], arguments.integer)() for key in nest_fields(formula)}
        axes, arrays = range(formula.rank), []
        for n, access in enumerate(formula.accesses):
            unit = byte_size(element_of(access.dtype)) if access.step == "unit" else None
            step = read.get(("step", n), unit)
            arrays.append(Array(read["address", n], access.dtype, access.group, step))
        return cls(
            read[("length",)],
            [read["size", axis] for axis in axes],
            [[read["stride", group, axis] for axis in axes] for group in range(formula.groups)],
            arrays,
            {key[1]: bounds for key, bounds in read.items() if key[0] == "bounds"},
            {key[1]: number for key, number in read.items() if key[0] == "constant"},
        )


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

    def skip(self, limit: Value) -> tuple[Value, list[Value]]:
        """Pass up to `limit` rows that are evenly spaced. Return how many, and their strides."""
        if not self._digits:
            return limit, [limit.like(0) for _ in self._nest.strides]
        last = self._digits[-1]
        run = (self._nest.sizes[-1] - last.value).at_most(limit)
        last.value = last.value + (run - 1)
        self.advance()
        return run, [strides[-1] for strides in self._nest.strides]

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
    start: Value,
    stop: Value,
    width: int,
    body: Callable[[Value, Value | None], None],
    has_tail: bool = True,
) -> None:
    """Call `body(at, count)` for whole vectors, with no count, and then for any part of one."""
    function, left = start.function, (stop - start) & (width - 1)
    with function.loop(start, stop - left, width) as at:
        body(at, None)
    if has_tail:
        with function.when(left > 0):
            body(stop - left, left)


def at_row(arrays: Sequence[Array], offsets: Sequence[Value]) -> list[Array]:
    return [array.moved(offsets[array.group]) for array in arrays]
