"""The part of a product's kernel that calls the kernels for codes."""

from contextlib import AbstractContextManager

from opdock_cpu._jit.codegen.ir import Value, Variable
from opdock_cpu._jit.codegen.nbits_kernels import Coding
from opdock_cpu._jit.codegen.operands import Arguments, Nest

#: Decoding costs about as much as direct products with this many digits. No tile has fewer rows.
_FEW_DIGITS = 6


class CodedPanels:
    """Its arguments are the three kernels. Its `nbytes` hold either A's records or B's floats."""

    def __init__(
        self, coding: Coding, columns: int, nest: Nest, arguments: Arguments, nbytes: int
    ) -> None:
        self._coding, self._row_bytes, self._function = coding, columns * 4, arguments.function
        self._decode, self._digits, self._direct = (arguments.here().load("ptr") for _ in range(3))
        self._codes, self._tables = nest.arrays[-1], nest.arrays[-2 - coding.tables : -2]
        self._memory, self._nbytes = self._function.alloca("i8", nbytes), nbytes
        #: The rows that are multiplied directly: all of the task's, or none.
        self._rows = Variable(self._function.integer(0))

    def choose(self, a: Value, offsets: Value, rows: Value, run: Value) -> None:
        """Make records of the task's rows of A, if they are few, fit, and are not huge."""
        function, coding = self._function, self._coding
        self._run, self._span = run, run / coding.block * coding.record_bytes
        fits = (rows * coding.digits <= _FEW_DIGITS) & (rows * self._span <= self._nbytes)
        self._rows.value = fits.choose(rows, 0)
        with function.loop(0, self._rows.value) as row:
            floats = a + (offsets + row * 8).load("i64")
            with function.when(function.call(self._digits, self._records(row), floats, run) > 0):
                self._rows.value = 0

    def _records(self, row: Value) -> Value:
        return self._memory + row * self._span

    def enter(self, column: Value, first: Value, depth: Value) -> tuple[Value, Value]:
        """Go to `depth` rows of a panel. Return where their floats are, and the next codes."""
        offset, coding = column * self._run * 4 + first * self._row_bytes, self._coding
        codes = self._codes.pointer + offset / coding.per_word
        self._part = depth, codes, *(each.pointer + offset / coding.block for each in self._tables)
        self._skipped = first / coding.block * coding.record_bytes
        with self._function.when(self._rows.value < 1):
            self._function.call(self._decode, self._memory, *self._part)
        return self._memory, codes + depth * (self._row_bytes // coding.per_word)

    def unless_direct(self, initial: Value, sums: Value) -> AbstractContextManager[None]:
        """Multiply directly if that was chosen, and return a block that runs if it was not."""
        with self._function.loop(0, self._rows.value) as row:
            own = (each + row * self._row_bytes for each in (initial, sums))
            self._function.call(self._direct, self._records(row) + self._skipped, *own, *self._part)
        return self._function.when(self._rows.value < 1)
