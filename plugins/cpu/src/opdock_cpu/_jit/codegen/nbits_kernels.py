"""The kernels for a B whose elements are narrow codes, with a scale for each block of rows.

For many rows of A, a part of a panel is decoded to floats, which the usual tiles read. A few rows
are instead made into 16-bit integers, with a scale for each block, and multiply the codes directly.
"""

from collections.abc import Sequence

import attrs

from opdock_cpu._jit.codegen.dot_products import METHODS, parts
from opdock_cpu._jit.codegen.ir import Function, Value, Variable, vector
from opdock_cpu._jit.codegen.operands import CACHE_LINE, folded

#: Bytes. The hardware alone does not fetch early enough across the ends of pages.
_AHEAD = 2048
#: 256 products of this with a code of 8 bits still fit an int32.
_LARGEST = 32767
_SECOND_DIGIT = 32768
#: The bits of 2**100. From there on, a block's sum could overflow before it is scaled.
_HUGE = (127 + 100) << 23
#: Adding this, and taking it off again, rounds to an integer.
_ROUNDER = 3 << 22


@attrs.frozen
class Coding:
    """As in a `Product`."""

    bits: int
    block: int
    zero_point: int | None
    #: The 16-bit integers for each element of A. Two are finer than a float32.
    digits: int

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def tables(self) -> int:
        """The arrays that have a row for each block: perhaps the zero points, and the scales."""
        return 1 + (self.zero_point is None)

    @property
    def record_bytes(self) -> int:
        """A block of A becomes its scale, its sum in units of that, and then each digit."""
        return 8 + 2 * self.digits * self.block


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


def digits_kernel(coding: Coding) -> str:
    """Write the records of `length` floats at `a`. Return 1 if a float is huge or NaN."""
    function = Function("ptr", "ptr", "i64")
    records, a, length = function.parameters
    half = coding.per_word // 2
    # One mask of a word gives two codes, which lie half a word apart.
    order = [
        i + j + k for i in range(0, coding.block, 2 * half) for j in range(half) for k in (0, half)
    ]
    with function.loop(0, length / coding.block) as index:
        record = records + index * coding.record_bytes
        x = (a + index * (4 * coding.block)).load(vector(coding.block, "float")).shuffled(order)
        peak = folded(x.cast("bitcast", "i32") & 0x7FFFFFFF, Value.at_least)
        with function.when(peak >= _HUGE):
            function.leave(1)
        peak = peak.at_least(1).cast("bitcast", "float")
        rest = x / peak.splat(coding.block) * _LARGEST
        record.store(peak / _LARGEST)
        total = peak.like(0)
        for place in range(coding.digits):
            digit = rest + _ROUNDER - _ROUNDER
            integers = digit.cast("fptosi", "i32").cast("trunc", "i16")
            (record + (8 + 2 * place * coding.block)).store(integers)
            total = folded(digit, Value.__add__).fma(_SECOND_DIGIT**-place, total)
            rest = (rest - digit) * _SECOND_DIGIT
        (record + 4).store(total)
    return function.text()


def direct_kernel(coding: Coding, columns: int, lanes: int) -> str:
    """Add the product of one row's records with `depth` rows to `initial`; write that to `sums`."""
    function = Function("ptr", "ptr", "ptr", "i64", *["ptr"] * (1 + coding.tables))
    records, initial, sums, depth, *pointers = function.parameters
    panel, starts = _Panel(coding, columns, lanes, pointers), range(0, 4 * columns, 4 * lanes)
    totals = [Variable((initial + start).load(vector(lanes, "float"))) for start in starts]
    with function.loop(0, depth / coding.block) as index:
        record, first = records + index * coding.record_bytes, index * coding.block
        products = _block_products(panel, record + 8, first)
        unit, of_a = ((record + at).load("float").splat(lanes) for at in (0, 4))
        for total, product, (zero, scale) in zip(
            totals, products, panel.zeros_and_scales(first), strict=True
        ):
            total.value = (zero.fma(-of_a, product) * unit).fma(scale, total.value)
    for start, total in zip(starts, totals, strict=True):
        (sums + start).store(total.value)
    return function.text()


def _block_products(panel: _Panel, digits: Value, first: Value) -> list[Value]:
    """Multiply by the codes of one block, with their zero points still in them."""
    coding, lanes, function = panel.coding, panel.lanes, digits.function
    zero, mask = function.constant(vector(lanes, "i32"), 0), (1 << coding.bits) - 1
    sums = [[Variable(zero) for _ in range(coding.digits)] for _ in range(panel.columns // lanes)]
    with function.loop(0, first.like(coding.block), coding.per_word) as row:
        for line in range(0, panel.columns * 4, CACHE_LINE):
            (panel.codes_at(first + row) + (_AHEAD + line)).prefetch()
        words = [parts(word, "i16") for word in panel.words(first + row)]
        for index, shift in enumerate(range(0, 16, coding.bits)):
            for word, own in zip(words, sums, strict=True):
                codes = parts(word.binary("lshr", shift) & mask, "i32")
                for place, total in enumerate(own):
                    pair = (digits + (row + place * coding.block) * 2 + index * 4).load("i32")
                    total.value = METHODS["halves"](pair.splat(lanes), codes, total.value)
    products = []
    for own in sums:
        high, *low = (total.value.cast("sitofp", "float") for total in own)
        products.append(low[0].fma(1 / _SECOND_DIGIT, high) if low else high)
    return products
