"""Read a panel of B whose elements are narrow codes, with a scale for each block of rows.

A few rows of A are multiplied by the codes directly. For more, the codes are first decoded to
floats, a part of a panel at a time, and the usual tiles read those.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import attrs

from opdock_cpu._jit.codegen.ir import Function, Value, Variable, vector
from opdock_cpu._jit.codegen.operands import Arguments, Nest

#: Decoding costs about as much as this many direct products.
_FEW_ROWS = 3
#: Bytes. The hardware alone does not fetch early enough across the ends of pages.
_AHEAD = 2048
_LINE = 64


@attrs.frozen
class Coding:
    """As in a `Product`."""

    bits: int
    block: int
    zero_point: int | None

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def tables(self) -> int:
        """The arrays that have a row for each block: perhaps the zero points, and the scales."""
        return 1 + (self.zero_point is None)


class Decoder:
    """The part of a product's kernel that calls the two kernels below, which are its arguments."""

    def __init__(
        self, coding: Coding, columns: int, nest: Nest, arguments: Arguments, nbytes: int
    ) -> None:
        self._coding, self._row_bytes, self._function = coding, columns * 4, arguments.function
        self._decode, self._direct = (arguments.here().load("ptr") for _ in range(2))
        self._codes, self._tables = nest.arrays[-1], nest.arrays[-2 - coding.tables : -2]
        self._floats = self._function.alloca("i8", nbytes)

    def pointers(self, column: Value, run: Value, row: Value) -> list[Value]:
        """Return where the codes, and each table, have this row of the panel at `column`."""
        offset = column * run * 4 + row * self._row_bytes
        tables = (table.pointer + offset / self._coding.block for table in self._tables)
        return [self._codes.pointer + offset / self._coding.per_word, *tables]

    def floats(self, pointers: list[Value], depth: Value, rows: Value) -> tuple[Value, Value]:
        """Decode, if A has many rows. Return where the floats are, and where the next codes."""
        with self._function.when(rows > _FEW_ROWS):
            self._function.call(self._decode, self._floats, depth, *pointers)
        return self._floats, pointers[0] + depth * (self._row_bytes // self._coding.per_word)

    def unless_direct(
        self,
        pointers: list[Value],
        depth: Value,
        rows: Value,
        a: tuple[Value, Value],
        sums: tuple[Value, Value],
    ) -> AbstractContextManager[None]:
        """Multiply now, if A has few rows, which are then one tile. Return a block for the rest.

        `a` is a pointer and a table of offsets. `sums` are the initial ones and the results.
        """
        function, (start, offsets) = self._function, a
        with function.when(rows <= _FEW_ROWS), function.loop(0, rows) as row:
            left = start + (offsets + row * 8).load("i64")
            own = (each + row * self._row_bytes for each in sums)
            function.call(self._direct, left, *own, depth, *pointers)
        return function.when(rows > _FEW_ROWS)


@attrs.frozen
class _Panel:
    """Rows of a panel, which begin with a block."""

    coding: Coding
    columns: int
    lanes: int
    #: The codes, and then each table.
    pointers: Sequence[Value]

    def _vectors(self, start: Value, element: str) -> list[Value]:
        type = vector(self.lanes, element)
        return [(start + 4 * first).load(type) for first in range(0, self.columns, self.lanes)]

    def codes_at(self, row: Value) -> Value:
        return self.pointers[0] + row * (self.columns * 4 // self.coding.per_word)

    def words(self, row: Value) -> list[Value]:
        return self._vectors(self.codes_at(row), "i32")

    def zeros_and_scales(self, row: Value) -> list[tuple[Value, Value]]:
        offset = row / self.coding.block * (self.columns * 4)
        *zeros, scales = (self._vectors(table + offset, "float") for table in self.pointers[1:])
        middles = [scale.like(self.coding.zero_point or 0) for scale in scales]
        return list(zip(zeros[0] if zeros else middles, scales, strict=True))


def decoding_kernel(coding: Coding, columns: int, lanes: int) -> str:
    """Write `depth` rows of floats to `floats`."""
    function = Function("ptr", "i64", *["ptr"] * (1 + coding.tables))
    floats, depth, *pointers = function.parameters
    panel, mask = _Panel(coding, columns, lanes, pointers), (1 << coding.bits) - 1
    with function.loop(0, depth, coding.block) as first:
        factors = panel.zeros_and_scales(first)
        with function.loop(first, first + coding.block, coding.per_word) as row:
            words, place = panel.words(row), floats + row * (columns * 4)
            for index in range(coding.per_word):
                for v, (word, (zero, scale)) in enumerate(zip(words, factors, strict=True)):
                    code = (word.binary("lshr", index * coding.bits) & mask).cast("sitofp", "float")
                    (place + (index * columns + v * lanes) * 4).store((code - zero) * scale)
    return function.text()


def direct_kernel(coding: Coding, columns: int, lanes: int) -> str:
    """Add the product of one row `a` with `depth` rows to `initial`, and write that to `sums`."""
    function = Function("ptr", "ptr", "ptr", "i64", *["ptr"] * (1 + coding.tables))
    a, initial, sums, depth, *pointers = function.parameters
    panel, starts = _Panel(coding, columns, lanes, pointers), range(0, 4 * columns, 4 * lanes)
    totals = [Variable((initial + start).load(vector(lanes, "float"))) for start in starts]
    with function.loop(0, depth, coding.block) as first:
        products, of_a = _block_products(panel, a, first), _sum(a + first * 4, coding.block)
        for total, product, (zero, scale) in zip(
            totals, products, panel.zeros_and_scales(first), strict=True
        ):
            total.value = zero.fma(-of_a.splat(lanes), product).fma(scale, total.value)
    for start, total in zip(starts, totals, strict=True):
        (sums + start).store(total.value)
    return function.text()


def _block_products(panel: _Panel, a: Value, first: Value) -> list[Value]:
    """Multiply by the codes of one block, as they are.

    A code is masked but not shifted. Each place in half a word has a sum of its own, which is
    scaled back at the end.
    """
    coding, lanes, function = panel.coding, panel.lanes, a.function
    shifts, mask = range(0, 16, coding.bits), (1 << coding.bits) - 1
    zero = function.constant(vector(lanes, "float"), 0)
    sums = [[Variable(zero) for _ in shifts] for _ in range(panel.columns // lanes)]
    with function.loop(first, first + coding.block, coding.per_word) as row:
        for line in range(0, panel.columns * 4, _LINE):
            (panel.codes_at(row) + (_AHEAD + line)).prefetch()
        words = panel.words(row)
        for index, shift in enumerate([*shifts, *shifts]):
            words = [word.binary("lshr", 16) for word in words] if index == len(shifts) else words
            factor = (a + (row + index) * 4).load("float").splat(lanes)
            for word, own in zip(words, sums, strict=True):
                total = own[index % len(shifts)]
                total.value = (
                    (word & mask << shift).cast("sitofp", "float").fma(factor, total.value)
                )
    products = []
    for own in sums:
        product = own[0].value
        for shift, total in zip(shifts[1:], own[1:], strict=True):
            product = total.value.fma(0.5**shift, product)
        products.append(product)
    return products


def _sum(start: Value, count: int) -> Value:
    folded = start.load(vector(count, "float"))
    while (half := folded.lanes // 2) >= 1:
        folded = folded.part(0, half) + folded.part(half, half)
    return folded.lane(0)
