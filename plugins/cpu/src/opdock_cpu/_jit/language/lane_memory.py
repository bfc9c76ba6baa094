"""Loads and stores, when a parallel index goes across the lanes."""

import functools
import operator
from collections.abc import Mapping, Sequence

from opdock_cpu._jit.codegen.dtypes import element_of
from opdock_cpu._jit.codegen.ir import Value, Variable, byte_size, vector
from opdock_cpu._jit.language.affine import integer
from opdock_cpu._jit.language.divergence import Divergence
from opdock_cpu._jit.language.frame import Frame, from_memory, to_memory
from opdock_cpu._jit.language.lane_values import LaneValues
from opdock_cpu._jit.language.loops import operations
from opdock_cpu._jit.language.tiles import QUAD, STEPS, Tile, concatenated, transposed
from opdock_kernel.emitting import Access, Allocate, Array, Expression, For, Load, Statement, Store

#: Rows that are copied at once. Their lines may all fall in one set of the cache.
_MAX_ROWS = 8


def is_contiguous(array: Array, indices: Sequence[Expression], divergence: Divergence) -> bool:
    """Whether the lanes' elements are side by side. A private array has a copy for each lane so."""
    slopes = [divergence.slope(index) for index in indices]
    if array.shape is not None:
        return all(slope == 0 for slope in slopes)
    return array.unit_stride and slopes == [0] * (len(slopes) - 1) + [1]


class LaneMemory(LaneValues):
    """Adds accesses to the values of its base."""

    def __init__(self, frame: Frame, divergence: Divergence, lanes: int) -> None:
        super().__init__(frame, divergence, lanes)
        #: Of the accesses that go through a tile, the address of this step's vector.
        self._buffered: dict[Access, Value] = {}

    def statement(self, statement: Statement) -> None:
        varies = self.divergence.varies
        match statement:
            case Allocate(array):
                self.allocate(array, self.lanes)
            case Load(var) if varies(var):
                self.variables[var] = from_memory(self._load(statement), var.dtype)
            case Store(array, indices, value) if array.shape is not None or varies(*indices, value):
                self._store(statement, to_memory(self.vector(value)))
            case _:
                super().statement(statement)

    def _load(self, load: Load) -> Value:
        array, mask = load.array, self.mask()
        type = vector(self.lanes, element_of(array.dtype))
        if load in self._buffered:
            return self._buffered[load].load(type)
        if not is_contiguous(array, load.indices, self.divergence):
            return self._load_apart(load)
        address = self.address(array, load.indices, in_bounds=mask is None)
        if mask is None or array.shape is not None:
            return self.load(array, address, type)
        alignment = self.function.constant("i32", byte_size(element_of(array.dtype)))
        zeros = self.function.constant(type, 0)
        return self.function.intrinsic(
            "masked.load", type, [type, "ptr"], address, alignment, mask, zeros
        )

    def _load_apart(self, load: Load) -> Value:
        """An index that is clamped to a border is contiguous everywhere else."""
        array, (*outer, last) = load.array, load.indices
        is_row = array.shape is None and array.unit_stride and not self.divergence.varies(*outer)
        turns = self.divergence.turns(last) if is_row and self.mask() is None else None
        if not turns:
            return self._gather(array, load.indices)
        result = Variable(self.function.constant(vector(self.lanes, element_of(array.dtype)), 0))
        first, end = self.in_lane(last, 0), self.function.label()
        is_run = (self.in_lane(last, self.lanes - 1) - first).compare("==", self.lanes - 1)
        with self.frame.rarely(~(is_run & self.is_coherent(turns))):
            result.value = self._gather(array, load.indices)
            self.jump(end)
        address = self.offset(array, self.address(array, [*outer, integer(0)]), first)
        result.value = self.load(array, address, result.value.type)
        self.function.start(end)
        return result.value

    def _gather(self, array: Array, indices: Sequence[Expression]) -> Value:
        return self._loads(array, self._addresses(array, indices))

    def _loads(self, array: Array, addresses: Sequence[Value]) -> Value:
        return self.function.pack([self.load(array, address) for address in addresses])

    def _store(self, store: Store, value: Value) -> None:
        array, mask, function = store.array, self.mask(), self.function
        if store in self._buffered:
            return self._buffered[store].store(value)
        if not is_contiguous(array, store.indices, self.divergence):
            nowhere = function.alloca("i64")
            for lane, address in enumerate(self._addresses(array, store.indices)):
                goal = address if mask is None else mask.lane(lane).choose(address, nowhere)
                self.store(array, goal, value.lane(lane))
            return None
        address = self.address(array, store.indices, in_bounds=mask is None)
        if mask is None:
            return self.store(array, address, value)
        if array.shape is not None:
            return self.store(
                array, address, mask.choose(value, self.load(array, address, value.type))
            )
        # A masked store is slow on some processors, and most masks are full.
        with function.when(~(is_partial := (~mask).any())):
            self.store(array, address, value)
        with function.when(is_partial):
            alignment = function.constant("i32", byte_size(value.element))
            function.intrinsic(
                "masked.store", "void", [value.type, "ptr"], value, address, alignment, mask
            )
        return None

    def _addresses(self, array: Array, indices: Sequence[Expression]) -> list[Value]:
        """Return the address of each lane's element. That of an inactive lane can be read."""
        base, gain, offsets = self._placement(array, indices)
        starts = [self.offset(array, base, gain * lane) for lane in range(self.lanes)]
        if offsets is None:
            return starts
        *outer, _ = map(self.divergence.slope, indices)
        # Extending a sign is an instruction more for each lane.
        is_forward = offsets.element == "i32" and array.unit_stride and all(x == 0 for x in outer)
        counts = [offsets.lane(lane) for lane in range(self.lanes)]
        counts = [count.cast("zext", "i64") for count in counts] if is_forward else counts
        return [self.offset(array, *pair) for pair in zip(starts, counts, strict=True)]

    def _placement(
        self, array: Array, indices: Sequence[Expression]
    ) -> tuple[Value, Value, Value | None]:
        """Return an address, the elements from each lane to the next, and any further offsets."""
        memory, mask, lanes = self.arrays[array], self.mask(), self.lanes
        width = "i32" if self.frame.is_small(array) else "i64"
        base, gain, scattered = memory.address, self.function.integer(array.shape is not None), []
        for index, stride in zip(indices, memory.strides, strict=True):
            slope = self.divergence.slope(index)
            if slope == 0 or (slope is not None and mask is None):
                base = self.offset(array, base, self.value(index) * stride)
                gain += self.gain(index) * stride
            else:
                at, step = (
                    x.cast("trunc", width) if width == "i32" else x
                    for x in (self.vector(index), stride)
                )
                scattered.append(at * step.splat(lanes))
        offsets = functools.reduce(operator.add, scattered) if scattered else None
        return base, gain, offsets if mask is None or offsets is None else mask.choose(offsets, 0)

    def tiled_loop(self, loop: For, tiles: Mapping[Access, Tile]) -> None:
        function, stop = self.function, self.value(loop.stop)
        buffers = {
            tile: function.alloca(element_of(tile.array.dtype), STEPS * self.lanes)
            for tile in dict.fromkeys(tiles.values())
        }
        read, written = (
            {tiles[x]: None for x in tiles if isinstance(x, kind)} for kind in (Load, Store)
        )
        with function.loop(self.value(loop.start), stop, STEPS) as first:
            self.variables[loop.index], count = first, (stop - first).at_most(STEPS)
            rows = {tile: self._addresses(tile.array, tile.indices) for tile in buffers}
            for tile in read:
                self._move(tile.array, rows[tile], buffers[tile], count, is_load=True)
            with function.loop(0, count) as step:
                self.variables[loop.index] = first + step
                for access, tile in tiles.items():
                    self._buffered[access] = self.offset(
                        tile.array, buffers[tile], step * self.lanes
                    )
                self.body(loop.body)
            for tile in written:
                self._move(tile.array, rows[tile], buffers[tile], count, is_load=False)
            self.frame.spend(STEPS * operations(loop.body))

    def _move(
        self, array: Array, rows: Sequence[Value], buffer: Value, count: Value, is_load: bool
    ) -> None:
        """Copy some steps between the rows and their buffer: by fours, and then one by one."""
        if len(rows) > _MAX_ROWS:
            for start in range(0, len(rows), _MAX_ROWS):
                part = self.offset(array, buffer, self.function.integer(start))
                self._move(array, rows[start : start + _MAX_ROWS], part, count, is_load)
            return
        function, element, lanes = self.function, element_of(array.dtype), self.lanes
        whole, type = count & -QUAD, vector(len(rows), element)
        with function.loop(0, whole, QUAD) as step:
            places = [self.offset(array, row, step) for row in rows]
            slots = [self.offset(array, buffer, (step + k) * lanes) for k in range(QUAD)]
            if is_load:
                quads = [self.load(array, place, vector(QUAD, element)) for place in places]
                columns = transposed([concatenated(quads[k::QUAD]) for k in range(QUAD)])
                for slot, column in zip(slots, columns, strict=True):
                    slot.store(column)
            else:
                parts = transposed([slot.load(type) for slot in slots])
                for lane, place in enumerate(places):
                    self.store(array, place, parts[lane % QUAD].part(lane - lane % QUAD, QUAD))
        with function.loop(whole, count) as step:
            places, slot = (
                [self.offset(array, row, step) for row in rows],
                self.offset(array, buffer, step * lanes),
            )
            if is_load:
                slot.store(self._loads(array, places))
            else:
                for lane, place in enumerate(places):
                    self.store(array, place, slot.load(type).lane(lane))
