"""How a matmul's kernel gets each part of B in the form that the microkernel reads.

There is one class for each format. A part is some words of depth, by one tile's columns.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.codegen.nbits_kernels import (
    Quantization,
    decoding_kernel,
    direct_kernel,
    quantizing_kernel,
)
from opdock_cpu._jit.codegen.operands import Arguments, Code, Nest
from opdock_graph.fuser import (
    BlockQuantized,
    BytePairs,
    Contraction,
    HalfPanels,
    Matmul,
    Panels,
    Strided,
)

#: The most of a panel of B that microkernels read in one go. It stays in the second-level cache.
PANEL_BYTES = 64 * 1024
#: Decoding costs about as much as direct products with this many limbs. No tile has fewer rows.
_FEW_LIMBS = 6
#: Bytes. The hardware alone does not fetch early enough across the ends of pages.
_AHEAD = 2048


class PanelReader:
    """Reads a B that is packed in panels, one after the other."""

    #: Whether the rows of a part are neighbours. If not, `row_stride` is their distance.
    is_packed = True

    @staticmethod
    def arguments(b: Any, inner: Contraction, lanes: int) -> list[Any]:
        """Return the arguments that making a reader reads."""
        return []

    @staticmethod
    def depth_unit(b: Any) -> int:
        """Return what the depth of each part but the last must be a multiple of."""
        return 4

    def __init__(self, matmul: Matmul, nest: Nest, arguments: Arguments) -> None:
        self.row_stride: Value | None = None
        #: What a row of a panel takes in memory.
        self.stored_bytes = self._row_bytes = 4 * matmul.b.width

    def start(self, a: Value, offsets: Value, rows: Value, b: Value, depth: Value) -> None:
        """Begin a task, whose rows of A lie at a table of offsets. `depth` is the whole of B's."""
        self._matrix, self._depth = b, depth

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        """Go to `depth` rows from `first` on. Return where they are, and what to prefetch."""
        part = self._matrix + (column * self._depth * 4 + first * self._row_bytes)
        return part, part + depth * self._row_bytes

    def microkernel(self, initial: Value, sums: Value) -> AbstractContextManager[None]:
        """Return the block that calls the microkernel, unless the reader multiplies by itself."""
        return nullcontext()


class StridedReader(PanelReader):
    """Reads B in place."""

    is_packed = False

    @staticmethod
    def arguments(b: Strided, inner: Contraction, lanes: int) -> list[Any]:
        return [inner.row_stride]

    def __init__(self, matmul: Matmul, nest: Nest, arguments: Arguments) -> None:
        super().__init__(matmul, nest, arguments)
        self.row_stride = self._row_stride = arguments.integer()

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        part = self._matrix + (column * 4 + first * self._row_stride)
        return part, part


class HalfReader(PanelReader):
    """Reads panels of halves, which the microkernel widens."""

    def __init__(self, matmul: Matmul, nest: Nest, arguments: Arguments) -> None:
        super().__init__(matmul, nest, arguments)
        self.stored_bytes //= 2

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        part = self._matrix + (column * self._depth * 2 + first * self.stored_bytes)
        return part, part + depth * self.stored_bytes


class BytePairReader(PanelReader):
    """Widens each part to 16 bits, and takes off its zero points."""

    def __init__(self, matmul: Matmul, nest: Nest, arguments: Arguments) -> None:
        super().__init__(matmul, nest, arguments)
        self.stored_bytes //= 2
        self._memory = arguments.function.alloca("i8", PANEL_BYTES)

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        panel, size = self._matrix + column * (self._depth + 1) * 2, self.stored_bytes
        codes, type = panel + (first + 1) * size, vector(size, "i8")
        zeros = panel.load(type).cast("zext", "i16")
        with depth.function.loop(0, depth * size, size) as at:
            (codes + at + _AHEAD).prefetch()
            (self._memory + at * 2).store((codes + at).load(type).cast("zext", "i16") - zeros)
        return self._memory, codes + depth * size


def _quantization(b: BlockQuantized) -> Quantization:
    middle = 1 << (b.bits - 1) if b.zero_points is None else None
    return Quantization(b.bits, b.block, middle, 1 if b.allow_int8_activations else 2)


class BlockQuantizedReader(PanelReader):
    """Decodes each part to floats. For a few rows, it quantizes A and multiplies the codes."""

    @staticmethod
    def arguments(b: BlockQuantized, inner: Contraction, lanes: int) -> list[Any]:
        panel = _quantization(b), b.width, lanes
        kernels = (decoding_kernel, panel), (quantizing_kernel, panel[:1]), (direct_kernel, panel)
        return [Code(*each) for each in kernels]

    @staticmethod
    def depth_unit(b: BlockQuantized) -> int:
        return b.block

    def __init__(self, matmul: Matmul, nest: Nest, arguments: Arguments) -> None:
        super().__init__(matmul, nest, arguments)
        b, self._function = cast(BlockQuantized, matmul.b), arguments.function
        self._form = _quantization(b)
        self.stored_bytes //= self._form.per_word
        self._decode, self._quantize, self._direct = (
            arguments.here().load("ptr") for _ in range(3)
        )
        self._tables = [nest.arrays[n].pointer for n in (b.zero_points, b.scales) if n is not None]
        #: Holds either the quantized rows of A, or a decoded part of B.
        self._memory = self._function.alloca("i8", PANEL_BYTES)
        #: The rows that are multiplied directly: all of the task's, or none.
        self._rows = Variable(self._function.integer(0))

    def start(self, a: Value, offsets: Value, rows: Value, b: Value, depth: Value) -> None:
        """Quantize the task's rows of A, if they are few, fit, and are not huge."""
        super().start(a, offsets, rows, b, depth)
        function, form = self._function, self._form
        self._span = depth / form.block * form.quantized_bytes
        fits = (rows * form.limbs <= _FEW_LIMBS) & (rows * self._span <= PANEL_BYTES)
        self._rows.value = fits.choose(rows, 0)
        with function.loop(0, self._rows.value) as row:
            floats = a + (offsets + row * 8).load("i64")
            with function.when(function.call(self._quantize, self._row(row), floats, depth) > 0):
                self._rows.value = 0

    def _row(self, row: Value) -> Value:
        return self._memory + row * self._span

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        offset, form = column * self._depth * 4 + first * self._row_bytes, self._form
        codes = self._matrix + offset / form.per_word
        self._part = depth, codes, *(table + offset / form.block for table in self._tables)
        self._skipped = first / form.block * form.quantized_bytes
        with self._function.when(self._rows.value < 1):
            self._function.call(self._decode, self._memory, *self._part)
        return self._memory, codes + depth * self.stored_bytes

    def microkernel(self, initial: Value, sums: Value) -> AbstractContextManager[None]:
        with self._function.loop(0, self._rows.value) as row:
            own = (each + row * self._row_bytes for each in (initial, sums))
            self._function.call(self._direct, self._row(row) + self._skipped, *own, *self._part)
        return self._function.when(self._rows.value < 1)


READERS: dict[type, type[PanelReader]] = {
    Panels: PanelReader,
    Strided: StridedReader,
    BytePairs: BytePairReader,
    HalfPanels: HalfReader,
    BlockQuantized: BlockQuantizedReader,
}
