"""The reference interpreter: what a loop means, computed slowly in NumPy on the host."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from opdock_core import as_dtype
from opdock_graph._fusion.control_ir import Branch, LibraryCall, Repeat, Step, steps_in
from opdock_graph._fusion.loop_ir import Address, Lookup, Loop, Term, identity_of
from opdock_graph._fusion.matmul_formats import (
    BlockQuantized,
    BytePairs,
    Columns,
    Contraction,
    Depthwise,
    HalfPanels,
    Matmul,
    Panels,
    Strided,
    Winograd,
)
from opdock_graph._fusion.programs import Launch
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import evaluate

_REDUCERS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def interpret(steps: Sequence[Step]) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Launch]]:
    """A `generate` for `FusedRegion`, for every term, dtype, format, and step but a library's."""
    wanted = [size for step in steps_in(steps) for size in _sizes_of(step)]

    def bind(values: Sequence[int]) -> Launch:
        sizes = dict(zip(wanted, values, strict=True))
        return lambda arrays: _run_steps(steps, sizes, arrays, ())

    return wanted, bind


def _sizes_of(step: Step) -> list[Dim]:
    if isinstance(step, Loop):
        return step.all_sizes()
    if isinstance(step, LibraryCall):
        raise NotImplementedError(f"The interpreter has no library to call for {step.kind}.")
    found = [step.condition.offset, *step.condition.advances] if step.condition else []
    return [*found, step.count] if isinstance(step, Repeat) else found


def _start(address: Address, sizes: Mapping[Dim, int], iterations: Sequence[int]) -> int:
    moves = zip(address.advances, iterations, strict=False)
    return sizes[address.offset] + sum(sizes[advance] * times for advance, times in moves)


def _run_steps(
    steps: Sequence[Step], sizes: Mapping[Dim, int], arrays: list[Any], iterations: tuple[int, ...]
) -> None:
    def holds(flag: Address) -> bool:
        whole = flag.constant if flag.position is None else arrays[flag.position]
        return bool(whole.ravel().view(np.uint8)[_start(flag, sizes, iterations)])

    scratch: dict[Any, Any] = {}
    for step in steps:
        if isinstance(step, Loop):
            _Run(step, sizes, arrays, scratch, iterations).store()
        elif isinstance(step, Repeat):
            for iteration in range(sizes[step.count]):
                if step.condition and not holds(step.condition):
                    break
                _run_steps(step.body, sizes, arrays, (*iterations, iteration))
        elif isinstance(step, Branch):
            side = step.then if holds(step.condition) else step.otherwise
            _run_steps(side, sizes, arrays, iterations)


@frozen
class _Run:
    """The interpreter's state for one loop: the values of its sizes, and its memory."""

    loop: Loop
    sizes: Mapping[Dim, int]
    arrays: Sequence[Any]
    #: What the loops of each chain pass on, held whole.
    scratch: dict[Any, Any]
    #: For each `Repeat` around it.
    iterations: Sequence[int]

    @property
    def shape(self) -> list[int]:
        return [self.sizes[size] for size in (*self.loop.sizes, self.loop.length)]

    def store(self) -> None:
        if not (places := self._offsets(0)).size:
            return
        lookups = iter(self.loop.lookups)
        values: list[Any] = []
        for term in self.loop.formula.terms:
            operands = [values[index] for index in term.arguments]
            if term.op == "gather":
                moved = self._offsets(term.detail) + self._distance(next(lookups), operands[0])
                values.append(self._read(term.detail, moved, term.dtype))
            elif term.op == "scatter":
                places = places + self._distance(next(lookups), operands[0])
                values.append(operands[1])
            else:
                values.append(self._value(term, operands))
        memory = self._memory(0, self.loop.formula.accesses[0].dtype)
        memory[places // memory.itemsize] = values[-1]

    def _value(self, term: Term, operands: list[Any]) -> Any:
        if term.op == "constant":
            return term.value
        if term.op == "count":
            return np.array(self.shape[-1], term.dtype)
        if term.op == "index":
            return self._offsets(term.detail)
        if term.op == "load":
            return self._read(term.detail, self._offsets(term.detail), term.dtype)
        if term.op == "matmul" and self.loop.contraction:
            if isinstance(term.detail.b, Depthwise):
                return self._depthwise(term.detail, self.loop.contraction).astype(term.dtype)
            return self._matmul(term.detail, self.loop.contraction).astype(term.dtype)
        if not term.reduces:
            return evaluate(term.op, term.dtype, *operands)
        rows = np.broadcast_to(operands[0], self.shape)
        wide = np.float64 if "float" in term.dtype else term.dtype
        initial = identity_of(term).value
        total = _REDUCERS[term.op].reduce(rows, -1, wide, keepdims=True, initial=initial)
        return total.astype(term.dtype)

    def _offsets(self, access: int) -> Any:
        """Return the byte offset of each element, or with the step "zero" of each row."""
        loop, own = self.loop, self.loop.formula.accesses[access]
        shape = [*self.shape[:-1], 1 if own.step == "zero" else self.shape[-1]]
        strides = [self.sizes[n] for n in (*loop.strides[own.group], loop.steps[access])]
        steps = (at * n for at, n in zip(np.indices(shape, sparse=True), strides, strict=True))
        start = _start(loop.addresses[access], self.sizes, self.iterations)
        return np.broadcast_to(start + sum(steps), shape)

    def _distance(self, lookup: Lookup, indices: Any) -> Any:
        size = self.sizes[lookup.size]
        if np.any(indices >= size) or np.any(indices < (-size if lookup.op == "Gather" else 0)):
            raise IndexError(f"{lookup.op} in node {lookup.node!r} has an index out of range.")
        return indices.astype(np.int64) % max(size, 1) * self.sizes[lookup.stride]

    def _memory(self, access: int, dtype: str) -> Any:
        address, chain = self.loop.addresses[access], self.loop.chain
        whole = address.constant if address.position is None else self.arrays[address.position]
        if chain and address.scratch_index is not None:
            fresh = np.empty(math.prod(self.shape[:-1]) * self.sizes[chain.row_bytes], np.uint8)
            whole = self.scratch.setdefault((chain, address.scratch_index), fresh)
        # An arena of no bytes is None.
        return (
            np.empty(0, as_dtype(dtype)) if whole is None else whole.ravel().view(as_dtype(dtype))
        )

    def _read(self, access: int, offsets: Any, dtype: str) -> Any:
        memory = self._memory(access, dtype)
        return memory[offsets // memory.itemsize]

    def _depthwise(self, matmul: Matmul, inner: Contraction) -> Any:
        panels, lanes = np.divmod(np.arange(self.shape[-1]), matmul.b.width)
        b, total = cast(Depthwise, matmul.b), np.zeros(self.shape)
        count, dtype = 4 // as_dtype(b.dtype).itemsize, self.loop.formula.accesses[matmul.a].dtype
        for index, tap in enumerate(inner.taps):
            row = panels * (len(inner.taps) // count) + index // count
            packed = 4 * (row * b.width + lanes) + 2 * (index % count)
            weights = self._read(b.access, self._offsets(b.access) + packed, b.dtype).astype(float)
            total += weights * self._read(
                matmul.a, self._offsets(matmul.a) + self.sizes[tap], dtype
            )
        return total

    def _matmul(self, matmul: Matmul, inner: Contraction) -> Any:
        dtype, words = self.loop.formula.accesses[matmul.a].dtype, self.sizes[inner.depth]
        along = np.arange(0, 4 * words, as_dtype(dtype).itemsize)
        within = np.add.outer([self.sizes[tap] for tap in inner.taps], along).ravel()
        rows, matrices = (self._offsets(n)[..., 0].ravel() for n in (matmul.a, matmul.b.access))
        result = np.zeros((len(rows), self.shape[-1]), np.float64 if "float" in dtype else np.int64)
        for start in np.unique(matrices):
            a = self._read(matmul.a, rows[matrices == start, None] + within, dtype)
            b = self._matrix(matmul, inner, start, words * len(inner.taps))
            result[matrices == start] = a.astype(result.dtype) @ b.astype(result.dtype)
        return result.reshape(self.shape)

    def _matrix(self, matmul: Matmul, inner: Contraction, start: int, depth: int) -> Any:
        """Return B as a plain matrix. It starts at this offset, and meets `depth` words of A."""
        b, columns = matmul.b, np.arange(self.shape[-1])

        def in_panels(count: int) -> Any:
            rows = columns // b.width * count + np.arange(count)[:, None]
            return 4 * (rows * b.width + columns % b.width)

        if isinstance(b, Winograd):
            # What the first result of a tile takes of each input is the window itself.
            undo = (np.array(b.spread).T * b.collect[0])[:3]
            within = np.arange(0, 4, as_dtype(b.dtype).itemsize)[:, None]
            places = in_panels(depth // 9 * len(b.spread) ** 2)[:, None] + within
            positions = self._read(b.access, start + places, b.dtype)
            window = np.kron(undo, undo) @ positions.reshape(len(b.spread) ** 2, -1) / b.divisor
            return window.reshape(depth * len(within), len(columns))
        if isinstance(b, Columns):
            return self._read(b.access, start + in_panels(depth), "float32")
        if isinstance(b, Strided):
            places = np.add.outer(np.arange(depth) * self.sizes[inner.row_stride], 4 * columns)
            return self._read(b.access, start + places, "float32")
        if isinstance(b, Panels):
            places = in_panels(depth)[:, None] + np.arange(0, 4, 4 // b.k_pack)[:, None]
            elements = self._read(b.access, start + places, b.dtype)
            return elements.reshape(depth * b.k_pack, len(columns))
        if isinstance(b, HalfPanels):
            return self._read(b.access, start + in_panels(depth) // 2, b.dtype)
        if isinstance(b, BytePairs):
            places = in_panels(depth + 1)[:, None] // 2 + np.arange(2)[:, None]
            pairs = self._read(b.access, start + places, "uint8").astype(np.int16)
            return (pairs[1:] - pairs[0]).reshape(2 * depth, len(columns))
        assert isinstance(b, BlockQuantized)
        block = b.block

        def by_block(access: int) -> Any:
            places = self._offsets(access).flat[0] + in_panels(depth // block)
            return self._read(access, places, "float32").repeat(block, 0)

        packed = self._read(b.access, start + in_panels(depth * b.bits // 32), "uint32")
        codes = packed[:, None] >> np.arange(0, 32, b.bits)[:, None] & (1 << b.bits) - 1
        zeros = 1 << (b.bits - 1) if b.zero_points is None else by_block(b.zero_points)
        return (codes.reshape(depth, len(columns)) - zeros) * by_block(b.scales)
