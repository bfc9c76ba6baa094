"""Estimate a program's cycles, to choose which index, if any, goes across the lanes."""

import math

from opdock_core import as_dtype
from opdock_cpu._jit.language.affine import assigned_in, constant_trips
from opdock_cpu._jit.language.bounds_checks import InBounds
from opdock_cpu._jit.language.divergence import Divergence
from opdock_cpu._jit.language.lane_memory import is_contiguous
from opdock_cpu._jit.language.loops import is_innermost, llvm_vectorises, operators_in
from opdock_cpu._jit.language.tiles import tiles_of
from opdock_kernel.emitting import (
    Access,
    Allocate,
    Apply,
    Assign,
    AtomicAdd,
    Body,
    Check,
    Const,
    Expression,
    For,
    Forever,
    If,
    Let,
    Libm,
    Load,
    Stage,
    Statement,
    Store,
    Var,
    bodies_of,
    expressions_of,
    walk,
)
from opdock_kernel.scalar_ops import COSTLY, FLOATS, SCALAR_OPS

#: Assumed of a loop whose length is not a constant.
_TRIPS = 32
#: Of all lanes' private arrays. More would crowd the second-level cache, and the stack.
_MAX_PRIVATE_BYTES = 256 << 10
_SIMPLE, _BRANCH, _LIBM = 0.33, 1.5, 25.0
#: For each lane: a load or a store by a stride, and by an index.
_STRIDED, _INDEXED = {Load: 0.9, Store: 1.4}, {Load: 1.3, Store: 1.8}


def _cycles(x: Apply | Libm) -> float:
    """Return what one operator costs on scalars, when many are in flight."""
    if isinstance(x, Libm):
        return _SIMPLE if x.name == "copysign" else _LIBM
    if x.op in ("/", "sqrt"):
        return 2.5 if isinstance(x.operands[-1], Const) and x.dtype not in FLOATS else 4.0
    return COSTLY if SCALAR_OPS[x.op].cost >= COSTLY else _SIMPLE


def _latency(loop: For | Forever) -> float:
    """Return the longest chain of operators from one iteration's variables to the next's."""
    declared = {x.var for x in walk(loop.body) if isinstance(x, Let)}
    longest = 0.0
    for carried in assigned_in(loop.body) - declared:
        ready: dict[Expression, float] = {carried: 0.0}

        def time(x: Expression, ready: dict[Expression, float] = ready) -> float:
            if not isinstance(x, Apply | Libm):
                return ready.get(x, -math.inf)
            is_float = x.operands[-1].dtype in FLOATS
            return max(map(time, x.operands)) + max(3 * _cycles(x), 3.0 if is_float else 1.0)

        for x in walk(loop.body):
            if isinstance(x, Let | Assign):
                ready[x.var] = max(time(x.value), ready.get(x.var, -math.inf))
            elif isinstance(x, Load):
                ready[x.var] = max(map(time, x.indices), default=-math.inf) + 5
        longest = max(longest, ready[carried])
    return longest


class _Model:
    """The cycles for one program, or with a `divergence` for a vector of them."""

    def __init__(self, lanes: int, divergence: Divergence | None) -> None:
        self._lanes, self._divergence = lanes, divergence
        self.tiled: set[Access] = set()

    def body(self, body: Body, is_masked: bool = False) -> float:
        total = 0.0
        for x in body:
            total += self._statement(x, is_masked) + sum(
                map(self._operator, operators_in(*self._computed(x)))
            )
            is_masked |= self._divergence is not None and self._divergence.loses_lanes(x)
        return total

    def _computed(self, statement: Statement) -> tuple[Expression, ...]:
        return () if isinstance(statement, InBounds) else expressions_of(statement)

    def _operator(self, x: Apply | Libm) -> float:
        if self._divergence is None or self._divergence.slope(x) is not None:
            return _cycles(x)
        is_integer = x.dtype not in FLOATS
        if isinstance(x, Libm) or (x.op == "/" and is_integer):
            return (_cycles(x) + 1) * self._lanes
        registers = max(as_dtype(y.dtype).itemsize for y in (x, *x.operands)) / 4
        slow = 4 if x.op == "*" and is_integer and registers > 1 else 1.2
        return _cycles(x) * max(registers, 1) * slow

    def _statement(self, x: Statement, is_masked: bool) -> float:
        divergence = self._divergence
        diverges = divergence is not None and divergence.diverges(x)
        if isinstance(x, For | Forever):
            return self._loop(x, is_masked or diverges)
        if isinstance(x, Load | Store):
            return self._access(x, is_masked)
        inside = sum(self.body(inner, is_masked or diverges) for inner in bodies_of(x))
        if isinstance(x, If):
            is_guard = not all(bodies_of(x)) and not diverges
            return _BRANCH + inside * (1 if diverges else 0.8 if is_guard else 0.5)
        if isinstance(x, Check | Assign) and divergence and divergence.varies(*expressions_of(x)):
            return 1.5 if isinstance(x, Check) else 0.5 * is_masked
        return inside + _SIMPLE * isinstance(x, Check)

    def _loop(self, loop: For | Forever, is_masked: bool) -> float:
        divergence = self._divergence
        trips = constant_trips(loop) if isinstance(loop, For) else None
        is_ragged = bool(divergence and (divergence.diverges(loop) or divergence.loses_lanes(loop)))
        if divergence and isinstance(loop, For) and not is_masked:
            self.tiled |= {*tiles_of(loop, divergence)}
        each = self.body(loop.body, is_masked or is_ragged) + _SIMPLE
        if divergence is None and isinstance(loop, For) and llvm_vectorises(loop):
            return each * (_TRIPS if trips is None else trips) / (0.75 * self._lanes) + 4
        if trips is not None and trips <= 8:
            return each * trips
        # Lanes wait for the slowest, where a scalar loop instead mispredicts its end.
        return max(each, _latency(loop)) * (trips or _TRIPS) * (1.3 if is_ragged else 1)

    def _access(self, x: Load | Store, is_masked: bool) -> float:
        divergence, kind = self._divergence, type(x)
        if divergence is None or (x.array.shape is None and not divergence.varies(*x.indices)):
            return 0.5 if kind is Load else 0.8
        if is_contiguous(x.array, x.indices, divergence):
            return (
                (0.6 if kind is Load else 1.0)
                * (1 + is_masked)
                * max(as_dtype(x.array.dtype).itemsize / 4, 1)
            )
        if x in self.tiled:
            return 0.35 * self._lanes
        is_strided = not is_masked and None not in map(divergence.slope, x.indices)
        return (_STRIDED if is_strided else _INDEXED)[kind] * self._lanes


def lane_index(stage: Stage, lanes: int, across: bool | None) -> Var | None:
    """Return the parallel index that should go across the lanes, if one should."""
    inner = list(walk(stage.body))
    private = [x.array for x in inner if isinstance(x, Allocate)]
    nbytes = sum(math.prod(x.shape or ()) * as_dtype(x.dtype).itemsize for x in private)
    is_barred = any(isinstance(x, AtomicAdd) for x in inner) or nbytes * lanes > _MAX_PRIVATE_BYTES
    if is_barred or not stage.indices or across is not None:
        return stage.indices[-1] if across and stage.indices and not is_barred else None
    costs: dict[Var | None, float] = {None: _Model(lanes, None).body(stage.body)}
    for index, extent in zip(stage.indices[::-1], stage.extents[::-1], strict=True):
        if not isinstance(extent, Const) or extent.value >= lanes:
            # An earlier index is often a batch of one, so it must win clearly.
            doubt = 1.1 if len(costs) == 1 else 2.5
            costs[index] = (
                _Model(lanes, Divergence(stage.body, index)).body(stage.body) / lanes * doubt
            )
    return min(costs, key=costs.__getitem__)


def is_latency_bound(stage: Stage, lanes: int, divergence: Divergence) -> bool:
    """Whether a loop waits on its own results, so that two vectors take little longer than one."""
    model, inner = _Model(lanes, divergence), list(walk(stage.body))
    loops = [x for x in inner if isinstance(x, For | Forever) and is_innermost(x)]
    model.tiled = {y for x in loops if isinstance(x, For) for y in tiles_of(x, divergence)}
    return any(
        _latency(x) > 0.9 * model.body(x.body)
        and (isinstance(x, Forever) or (constant_trips(x) or _TRIPS) > 16)
        for x in loops
    )
