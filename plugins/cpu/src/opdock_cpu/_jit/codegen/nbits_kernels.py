"""The kernels for a block-quantized B: narrow codes, with a scale for each block of rows.

For many rows of A, a part of a panel is decoded to floats, which the microkernels read. A few rows
are instead made into 16-bit integers, with a scale for each block, and multiply the codes directly.
"""

from collections.abc import Sequence

from opdock_cpu._jit.codegen.dot_products import METHODS, parts
from opdock_cpu._jit.codegen.ir import Function, Value, Variable, vector
from opdock_cpu._jit.codegen.operands import CACHE_LINE, folded
from opdock_kernel.classes import frozen

#: Bytes. The hardware alone does not fetch early enough across the ends of pages.
_AHEAD = 2048
#: 256 products of this with a code of 8 bits still fit an int32.
_LARGEST = 32767
_SECOND_LIMB = 32768
#: The bits of 2**100. From there on, a block's sum could overflow before it is scaled.
_HUGE = (127 + 100) << 23
#: Adding this, and taking it off again, rounds to an integer.
_ROUNDER = 3 << 22


@frozen
class Quantization:
    """How a block-quantized B is stored, and how finely A is quantized to meet it."""

    bits: int
    block: int
    #: None where each block has its own.
    zero_point: int | None
    #: The 16-bit integers for each element of A. Two are finer than a float32.
    limbs: int

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def tables(self) -> int:
        """The arrays that have a row for each block: perhaps the zero points, and the scales."""
        return 1 + (self.zero_point is None)

    @property
    def quantized_bytes(self) -> int:
        """A block of A becomes its scale, its sum in units of that, and then each limb."""
        return 8 + 2 * self.limbs * self.block


@frozen
class _Panel:
    """Rows of a panel, which begin with a block."""

    quantization: Quantization
    columns: int
    lanes: int
    #: The codes, and then each table.
    pointers: Sequence[Value]

    def _vectors(self, start: Value, element: str) -> list[Value]:
        type = vector(self.lanes, element)
        return [(start + 4 * first).load(type) for first in range(0, self.columns, self.lanes)]

    def codes_at(self, row: Value) -> Value:
        return self.pointers[0] + row * (self.columns * 4 // self.quantization.per_word)

    def words(self, row: Value) -> list[Value]:
        return self._vectors(self.codes_at(row), "i32")

    def zeros_and_scales(self, row: Value) -> list[tuple[Value, Value]]:
        offset = row / self.quantization.block * (self.columns * 4)
        *zeros, scales = (self._vectors(table + offset, "float") for table in self.pointers[1:])
        middles = [scale.like(self.quantization.zero_point or 0) for scale in scales]
        return list(zip(zeros[0] if zeros else middles, scales, strict=True))


def decoding_kernel(quantization: Quantization, columns: int, lanes: int) -> str:
    """Write `depth` rows of floats to `floats`."""
    function = Function("ptr", "i64", *["ptr"] * (1 + quantization.tables))
    floats, depth, *pointers = function.parameters
    panel, mask = _Panel(quantization, columns, lanes, pointers), (1 << quantization.bits) - 1
    with function.loop(0, depth, quantization.block) as first:
        factors = panel.zeros_and_scales(first)
        with function.loop(first, first + quantization.block, quantization.per_word) as row:
            words, place = panel.words(row), floats + row * (columns * 4)
            for index in range(quantization.per_word):
                for v, (word, (zero, scale)) in enumerate(zip(words, factors, strict=True)):
                    code = (word.binary("lshr", index * quantization.bits) & mask).cast(
                        "sitofp", "float"
                    )
                    (place + (index * columns + v * lanes) * 4).store((code - zero) * scale)
    return function.text()


def quantizing_kernel(quantization: Quantization) -> str:
    """Quantize `length` floats at `a`, block by block. Return 1 if a float is huge or NaN."""
    function = Function("ptr", "ptr", "i64")
    quantized, a, length = function.parameters
    half = quantization.per_word // 2
    # One mask of a word gives two codes, which lie half a word apart.
    order = [
        i + j + k
        for i in range(0, quantization.block, 2 * half)
        for j in range(half)
        for k in (0, half)
    ]
    with function.loop(0, length / quantization.block) as index:
        block = quantized + index * quantization.quantized_bytes
        x = (
            (a + index * (4 * quantization.block))
            .load(vector(quantization.block, "float"))
            .shuffled(order)
        )
        peak = folded(x.cast("bitcast", "i32") & 0x7FFFFFFF, Value.at_least)
        with function.when(peak >= _HUGE):
            function.leave(1)
        peak = peak.at_least(1).cast("bitcast", "float")
        rest = x / peak.splat(quantization.block) * _LARGEST
        block.store(peak / _LARGEST)
        total = peak.like(0)
        for place in range(quantization.limbs):
            limb = rest + _ROUNDER - _ROUNDER
            integers = limb.cast("fptosi", "i32").cast("trunc", "i16")
            (block + (8 + 2 * place * quantization.block)).store(integers)
            total = folded(limb, Value.__add__).fma(_SECOND_LIMB**-place, total)
            rest = (rest - limb) * _SECOND_LIMB
        (block + 4).store(total)
    return function.text()


def direct_kernel(quantization: Quantization, columns: int, lanes: int) -> str:
    """Add the product of a quantized row with `depth` rows to `initial`; write that to `sums`."""
    function = Function("ptr", "ptr", "ptr", "i64", *["ptr"] * (1 + quantization.tables))
    quantized, initial, sums, depth, *pointers = function.parameters
    panel, starts = _Panel(quantization, columns, lanes, pointers), range(0, 4 * columns, 4 * lanes)
    totals = [Variable((initial + start).load(vector(lanes, "float"))) for start in starts]
    with function.loop(0, depth / quantization.block) as index:
        block, first = quantized + index * quantization.quantized_bytes, index * quantization.block
        products = _block_products(panel, block + 8, first)
        unit, of_a = ((block + at).load("float").splat(lanes) for at in (0, 4))
        for total, product, (zero, scale) in zip(
            totals, products, panel.zeros_and_scales(first), strict=True
        ):
            total.value = (zero.fma(-of_a, product) * unit).fma(scale, total.value)
    for start, total in zip(starts, totals, strict=True):
        (sums + start).store(total.value)
    return function.text()


def _block_products(panel: _Panel, limbs: Value, first: Value) -> list[Value]:
    """Multiply by the codes of one block, with their zero points still in them."""
    quantization, lanes, function = panel.quantization, panel.lanes, limbs.function
    zero, mask = function.constant(vector(lanes, "i32"), 0), (1 << quantization.bits) - 1
    sums = [
        [Variable(zero) for _ in range(quantization.limbs)] for _ in range(panel.columns // lanes)
    ]
    with function.loop(0, first.like(quantization.block), quantization.per_word) as row:
        for line in range(0, panel.columns * 4, CACHE_LINE):
            (panel.codes_at(first + row) + (_AHEAD + line)).prefetch()
        words = [parts(word, "i16") for word in panel.words(first + row)]
        for index, shift in enumerate(range(0, 16, quantization.bits)):
            for word, own in zip(words, sums, strict=True):
                codes = parts(word.binary("lshr", shift) & mask, "i32")
                for place, total in enumerate(own):
                    pair = (limbs + (row + place * quantization.block) * 2 + index * 4).load("i32")
                    total.value = METHODS["dot_i16"](pair.splat(lanes), codes, total.value)
    products = []
    for own in sums:
        high, *low = (total.value.cast("sitofp", "float") for total in own)
        products.append(low[0].fma(1 / _SECOND_LIMB, high) if low else high)
    return products
