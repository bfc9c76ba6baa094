"""Emit the arithmetic of a formula for one row."""

import functools
from collections.abc import Sequence
from typing import cast

from opdock_cpu._jit.codegen import dtypes
from opdock_cpu._jit.codegen.ir import Value, Variable
from opdock_cpu._jit.codegen.operands import Array, Nest, Stacked, folded, mask, sweep
from opdock_cpu._jit.codegen.scalar_ops import EMITTERS
from opdock_cpu._jit.codegen.vector_math import exp_negative
from opdock_graph.fuser import Formula, Term, identity_of

COMBINERS = {"sum": "+", "max": "maximum", "min": "minimum"}


class Row:
    """One row of a formula. Making it emits all that is the same along it, reductions included."""

    def __init__(
        self,
        formula: Formula,
        nest: Nest,
        arrays: Sequence[Array | Stacked],
        width: int,
        has_tail: bool = True,
    ) -> None:
        self._formula = formula
        self._nest = nest
        self._arrays = arrays
        self._result = len(formula.terms) - 1
        self._width = width
        self._has_tail = has_tail
        self._function = nest.length.function
        self._zero = self._function.integer(0)
        self._uniform: dict[int, Value] = {}
        #: A costly term that a reduction left in the output row, for later passes to load.
        self._parked: int | None = None
        totals: dict[int, Value] = {}
        for index, term in enumerate(formula.terms):
            if term.op == "scatter":
                target = self._indexed(index, self._uniform[term.arguments[0]].lane(0))
                self._arrays, self._result = [target, *arrays[1:]], term.arguments[1]
            elif term.reduces:
                totals[index] = self._reduce(term)
                self._uniform[index] = self._spread(totals[index], term.dtype)
            elif self._is_mean(term):
                # Rounded only once, the mean of equal values is that value.
                mean = totals[term.arguments[0]] / nest.length.cast("sitofp", "double")
                self._uniform[index] = self._spread(mean, term.dtype)
            elif not formula.varies[index]:
                self._uniform[index] = self._value(index, self._zero, None, dict(self._uniform))

    def store(self, at: Value, count: Value | None, product: Value | None = None) -> None:
        """Compute and store one vector of the result."""
        terms, known = self._formula.terms, dict(self._uniform)
        if product is not None:
            known.update({i: product for i, term in enumerate(terms) if term.op == "matmul"})
        self._arrays[0].store(self._value(self._result, at, count, known), at, count)

    def _value(self, index: int, at: Value, count: Value | None, known: dict[int, Value]) -> Value:
        if index in known:
            return known[index]
        term = self._formula.terms[index]
        if index == self._parked or term.op == "load":
            array = self._arrays[0 if index == self._parked else term.detail]
            value = array.load(at, self._width, count)
        elif index in self._nest.constants:
            value = self._nest.constants[index].splat(self._width)
        elif term.op == "constant":
            value = dtypes.constant(self._function, term, self._width)
        elif term.op == "count":
            value = dtypes.cast(self._nest.length, "int64", term.dtype).splat(self._width)
        elif term.op == "index":
            value = self._arrays[term.detail].addresses(at, self._width, count)
        else:
            arguments = [self._value(argument, at, count, known) for argument in term.arguments]
            dtype = self._formula.terms[term.arguments[-1]].dtype
            if term.op == "gather":
                value = self._gather(index, arguments[0], at, count)
            elif term.op == "cast":
                value = dtypes.cast(arguments[0], dtype, term.dtype)
            elif term.op == "exp" and self._is_less_its_maximum(term.arguments[0]):
                value = exp_negative(*arguments)
            else:
                value = EMITTERS[term.op](dtype, *arguments)
        known[index] = value
        return value

    def _is_mean(self, term: Term) -> bool:
        operands = [self._formula.terms[index].op for index in term.arguments]
        return term.op == "/" and operands == ["sum", "count"]

    def _is_less_its_maximum(self, index: int) -> bool:
        terms, term = self._formula.terms, self._formula.terms[index]
        return term.op == "-" and terms[term.arguments[1]] == Term(
            "max", term.dtype, term.arguments[:1]
        )

    def _indexed(self, index: int, position: Value) -> Array:
        """Return the array of a "gather" or a "scatter" at a position, which is checked."""
        wrap, size, stride, fault = self._nest.bounds[index]
        position = position if position.type == "i64" else position.cast("sext", "i64")
        position = (position < 0).choose(position + wrap, position)
        with self._function.when((position < 0) | (position >= size)):
            self._function.leave(fault)
        array = self._arrays[self._formula.terms[index].detail or 0]
        return cast(Array, array).moved(position * stride)

    def _gather(self, index: int, indices: Value, at: Value, count: Value | None) -> Value:
        if not self._formula.varies[self._formula.terms[index].arguments[0]]:
            return self._indexed(index, indices.lane(0)).load(at, self._width, count)
        # An axis that comes from the indices is not one of the data's, so each lane is one element.
        places = [self._indexed(index, indices.lane(i)) for i in range(self._width)]
        return places[0].decoded(self._function.pack([x.pointer.load(x.element) for x in places]))

    def _reduce(self, term: Term) -> Value:
        # Sums are kept in float64, so that a long row loses no digits.
        widens, (operand,) = (term.op, term.dtype) == ("sum", "float32"), term.arguments
        identity = dtypes.constant(self._function, identity_of(term), self._width)
        total = Variable(identity.cast("fpext", "double") if widens else identity)
        combine = functools.partial(EMITTERS[COMBINERS[term.op]], term.dtype)
        output = self._formula.accesses[0]
        parks = (
            self._parked is None
            and self._formula.terms[operand].is_costly
            and self._formula.varies[operand]
            and (output.dtype, output.step) == ("float32", "unit")
        )

        def body(at: Value, count: Value | None) -> None:
            value = self._value(operand, at, count, dict(self._uniform))
            if parks:
                self._arrays[0].store(value, at, count)
            value = value if count is None else mask(count, self._width).choose(value, identity)
            total.value = combine(total.value, value.cast("fpext", "double") if widens else value)

        sweep(self._zero, self._nest.length, self._width, body, self._has_tail)
        self._parked = operand if parks else self._parked
        return folded(total.value, combine)

    def _spread(self, scalar: Value, dtype: str) -> Value:
        narrows = (scalar.type, dtype) == ("double", "float32")
        return (scalar.cast("fptrunc", "float") if narrows else scalar).splat(self._width)
