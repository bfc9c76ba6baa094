"""Expressions and variables, when a parallel index goes across the lanes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from opdock_cpu._jit.codegen import dtypes
from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.language.bounds_checks import InBounds
from opdock_cpu._jit.language.divergence import Divergence
from opdock_cpu._jit.language.frame import Frame
from opdock_cpu._jit.language.statements import ScalarEmitter
from opdock_kernel.emitting import Apply, Assign, Body, Check, Expression, Let, Libm, Statement, Var
from opdock_kernel.scalar_ops import FLOATS

_NARROW = ("int8", "int16", "int32", "uint8", "uint16")


class LaneValues(ScalarEmitter):
    """`value` gives a uniform value, or an affine one's first lane. `vector` gives all lanes."""

    def __init__(self, frame: Frame, divergence: Divergence, lanes: int) -> None:
        super().__init__(frame)
        self.divergence, self.lanes = divergence, lanes
        #: Of each affine variable, what it gains from one lane to the next.
        self._gains: dict[Var, Value] = {}
        self._narrow: set[Expression] = set()

    def enter(self) -> None:
        """Begin with all lanes active."""

    def mask(self) -> Value | None:
        """Return the lanes that are active, or None if all are."""

    def run(self, body: Body, indices: Mapping[Var, Value]) -> None:
        self._gains = {
            var: self.function.integer(1) for var in indices if self.divergence.varies(var)
        }
        self.enter()
        super().run(body, indices)

    def ramp(self, element: str) -> Value:
        items = ", ".join(f"{element} {lane}" for lane in range(self.lanes))
        return Value(self.function, vector(self.lanes, element), f"<{items}>")

    def gain(self, x: Expression) -> Value:
        """Return the slope of an affine value."""
        if isinstance(slope := self.divergence.slope(x), int):
            return self.function.integer(slope)
        if isinstance(x, Var):
            return self._gains[x]
        assert isinstance(x, Apply)
        if x.op != "*":
            return self.apply(x, [self.gain(operand) for operand in x.operands])
        a, b = sorted(x.operands, key=self.divergence.varies)
        return self.value(a) * self.gain(b)

    def vector(self, x: Expression) -> Value:
        slope, lanes = self.divergence.slope(x), self.lanes
        if slope is not None:
            first = self.value(x).splat(lanes)
            return first if slope == 0 else first + self.ramp("i64") * self.gain(x).splat(lanes)
        if not isinstance(x, Apply | Libm):
            return self.value(x)
        operands = [self.vector(operand) for operand in x.operands]
        if isinstance(x, Apply) and x.op == "cast":
            return self._cast(operands[0], x.operands[0].dtype, x.dtype)
        return self.apply(x, operands)

    def in_lane(self, x: Expression, lane: int) -> Value:
        """Return one lane of a value that `turns` accepts, computed in scalars."""
        if self.divergence.slope(x) is not None:
            return (
                self.value(x) + self.gain(x) * lane if self.divergence.varies(x) else self.value(x)
            )
        if isinstance(x, Var):
            return self.in_lane(self.frame.definitions[x], lane)
        assert isinstance(x, Apply)
        return self.apply(x, [self.in_lane(operand, lane) for operand in x.operands])

    def is_coherent(self, turns: Iterable[Expression]) -> Value:
        """Return whether each of these comparisons is the same in all lanes."""
        same = self.function.constant("i1", 1)
        for x in turns:
            same &= self.in_lane(x, 0).compare("==", self.in_lane(x, self.lanes - 1))
        return same

    def _cast(self, x: Value, source: str, target: str) -> Value:
        """Few processors convert vectors of int64 to or from floats, but most values fit int32."""
        if source in FLOATS and target == "int64":
            fits = x.intrinsic("fabs") < 2.0**31
        elif source == "int64" and target in FLOATS:
            fits = (x + (1 << 31)).compare("<", 1 << 32, signed=False)
        else:
            return dtypes.cast(x, source, target)
        result = Variable(dtypes.cast(dtypes.cast(x, source, "int32"), "int32", target))
        with self.frame.rarely(self.any_active(~fits)):
            result.value = dtypes.cast(x, source, target)
        return result.value

    def libm(self, name: str, operands: Sequence[Value]) -> Value:
        one = super().libm
        if not operands[0].lanes or name == "copysign":
            return one(name, operands)
        return self.function.pack(
            [one(name, [x.lane(k) for x in operands]) for k in range(self.lanes)]
        )

    def any_active(self, bits: Value) -> Value:
        mask = self.mask()
        # Inactive lanes may hold anything.
        return (bits if mask is None else mask.choose(bits, 0)).any()

    def statement(self, statement: Statement) -> None:
        divergence = self.divergence
        match statement:
            case Let(var, value) if divergence.slope(var) is None:
                self.variables[var] = Variable(self.vector(value))
                match value:
                    case Apply(op="cast", operands=[source]) if source.dtype in _NARROW:
                        self._narrow |= {var} - self.divergence.changing
            case Let(var, value) if divergence.varies(var):
                self.variables[var], self._gains[var] = self.value(value), self.gain(value)
            case Assign(var, value) if divergence.varies(var):
                held, new, mask = (
                    cast(Variable, self.variables[var]),
                    self.vector(value),
                    self.mask(),
                )
                held.value = new if mask is None else mask.choose(new, held.value)
            case InBounds(index=index) if divergence.varies(index):
                self.frame.fail_if(self._is_outside(statement), statement.fault)
            case Check(condition, fault) if divergence.varies(condition):
                self.frame.fail_if(self.any_active(~self.vector(condition)), fault)
            case _:
                super().statement(statement)

    def _is_outside(self, check: InBounds) -> Value:
        size, slope = self.value(check.size), self.divergence.slope(check.index)
        if isinstance(slope, int) and self.mask() is None:
            first = self.value(check.index)
            last = first + slope * (self.lanes - 1)
            return first.compare(">=", size, signed=False) | last.compare(">=", size, signed=False)
        index = self.vector(check.index)
        if check.index in self._narrow:
            index, size = index.cast("trunc", "i32"), size.at_most(1 << 31).cast("trunc", "i32")
        return self.any_active(index.compare(">=", size.splat(self.lanes), signed=False))
