"""Simplify a region's symbolic sizes, by assuming what one example of its inputs shows.

What holds for all sizes is too little to generate good code: either of two sizes might be the 1
that broadcasts. So each open question is answered as the example answers it, and becomes a guard.
The result serves all inputs that pass the guards, whatever their sizes.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opdock_core import Schema
from opdock_graph._fusion.control_rules import CONTROL_RULES, UnsteadyShapesError
from opdock_graph._fusion.programs import MIN_TYPICAL, Guards, integers_of, signature_of
from opdock_graph._ir.graph import Graph, Node, nodes_in
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.inference import infer
from opdock_graph._sizes import (
    Applied,
    Dim,
    Size,
    Symbol,
    apply,
    evaluator,
    size_of,
    substitute,
    symbols_in,
)
from opdock_graph._sizes.reasoner import Reasoner

#: From an operator's name and opset to its schema.
SchemaOf: TypeAlias = Callable[[str, int | None], Schema]
# Estimates are compared as floats, which must not overflow.
_MAX_LIKELY = 1 << 63
# So many inputs that are alike, as the caches of a decoder's layers are, will stay alike.
_MANY = 8


class _ByExample(Reasoner):
    """Answers each open question as one example does, and keeps the answer as a guard."""

    def __init__(self) -> None:
        self.hints: dict[Symbol, int] = {}
        #: Symbols that have turned out to equal other sizes. None once no more may be replaced.
        self.solved: dict[Symbol, Dim] | None = {}
        self.must_be_zero: set[Dim] = set()
        self.must_be_nonnegative: set[Dim] = set()
        self._values: dict[Dim, int] = {}
        self._memo: dict[Applied, Dim] = {}

    def symbol(self, hint: int) -> Size:
        symbol = Symbol()
        self.hints[symbol] = hint
        return size_of(symbol)

    def hint(self, size: Dim) -> int:
        if isinstance(size, Size) and size not in self._values:
            self._values[size] = super().integer(substitute(size, self.hints, self._memo))
        return self._values[size] if isinstance(size, Size) else size

    def at_least(self, a: Dim, b: Dim) -> bool:
        if (known := super().at_least(a, b)) is not None:
            return known
        holds = self.hint(a) >= self.hint(b)
        self.must_be_nonnegative.add(a - b if holds else b - a - 1)
        return holds

    def equal(self, a: Dim, b: Dim) -> bool:
        if self.hint(a) != self.hint(b):
            if super().equal(a, b) is None:
                # Either may be the larger, so that crossing the other compiles nothing.
                self.must_be_nonnegative.add(apply("max", a - b, b - a) - 1)
            return False
        if a != b:
            self.must_be_zero.add(a - b)
            self._solve(a - b)
        return True

    def _solve(self, zero: Dim) -> None:
        if self.solved is None:
            return
        zero = substitute(zero, self.solved)
        for symbol in reversed(symbols_in([zero])):
            for value in (size_of(symbol) - zero, size_of(symbol) + zero):
                if symbol not in symbols_in([value]):
                    found = {symbol: value}
                    stale = (item for item in self.solved.items() if symbol in symbols_in(item[1:]))
                    self.solved = self.solved | {k: substitute(v, found) for k, v in stale} | found
                    return

    def integer(self, a: Dim) -> int:
        self.equal(a, self.hint(a))
        return self.hint(a)

    def show(self, a: Dim) -> str:
        return str(self.hint(a))

    def broadcast_pair(self, a: Dim, b: Dim) -> "Dim | None":
        if self.equal(a, b):
            return b if isinstance(b, int) else a
        return b if self.equal(a, 1) else a if self.equal(b, 1) else None

    def reshape(self, old: Sequence[Dim], new: Sequence[Dim]) -> None:
        """Equate the shortest runs of sizes that match, so that strides carry over."""
        total = math.prod(old)
        if total == math.prod(new) or not 0 < self.hint(total) == self.hint(math.prod(new)):
            super().reshape(old, new)
            return
        left, right = ([size for size in shape if size != 1] for shape in (old, new))
        while left or right:
            a, b = (side.pop(0) if side else 1 for side in (left, right))
            while self.hint(a) != self.hint(b):
                if self.hint(a) < self.hint(b):
                    a = a * left.pop(0)
                else:
                    b = b * right.pop(0)
            self.equal(a, b)


def host_inputs_of(region: Graph, schema_of: SchemaOf) -> list[int]:
    """Return the positions of the inputs whose elements decide sizes."""

    def is_host(node: Node, position: int) -> bool:
        if node.op in CONTROL_RULES:
            return (node.op, position) == ("Loop", 0)
        return schema_of(node.op, node.opset).input(position).host

    names = {x for node in nodes_in(region) for i, x in enumerate(node.inputs) if is_host(node, i)}
    return [i for i, value in enumerate(region.inputs) if value.name in names]


class Specialisation:
    """The facts of every value in a region, for inputs like the example.

    Questions put to `reasoner` always get an answer, and add to the guards. A ValueError means that
    the example's shapes are not valid.
    """

    def __init__(
        self,
        region: Graph,
        constants: Mapping[str, Fact],
        example: Sequence[Any],
        host_inputs: Sequence[int],
        schema_of: SchemaOf,
    ) -> None:
        self._schema_of = schema_of
        self._constants = constants
        self._region = region
        self.reasoner = self._reasoner = _ByExample()
        self._host_inputs = host_inputs
        self._given = self._name_sizes(example)
        #: False if the shapes in control flow change. Then there are guards, but no facts.
        self.is_steady = True
        while True:
            solved = self._reasoner.solved
            self._reasoner.must_be_zero, self._reasoner.must_be_nonnegative = set(), set()
            sizes = [substitute(size, solved or {}) for size in self._given]
            try:
                self.facts = self._infer(sizes, example)
            except UnsteadyShapesError:
                self.is_steady = False
                break
            if self._reasoner.solved is solved:
                break
        self._solved, self._reasoner.solved = solved or {}, None
        self._typical = {s: max(n, MIN_TYPICAL) for s, n in self._reasoner.hints.items()}
        self._estimates: dict[Dim, int] = {}
        self._likely_nonnegative: set[Dim] = set()
        self._memo: dict[Applied, Dim] = {}

    def _name_sizes(self, example: Sequence[Any]) -> list[Dim]:
        """Return a size for each number of the signature. The same name gets the same symbol."""
        values = self._region.inputs
        rows = [(v.shape, x.shape) for v, x in zip(values, example, strict=True)]
        for i in self._host_inputs:
            # A float is no size, so a program is made for its one value.
            hints = tuple(integers_of(example[i]))
            rows.append((values[i].elements if example[i].dtype.kind in "iub" else hints, hints))
        counts = Counter(hints for _, hints in rows)
        names: list[Hashable] = []
        for stated, hints in rows:
            many = counts[hints] >= _MANY
            for axis, own in enumerate(stated or [None] * len(hints)):
                names.append((hints, axis) if many and own != hints[axis] else own)
        known: dict[Hashable, Dim] = {}
        sizes: list[Dim] = []
        for index, (name, hint) in enumerate(
            zip(names, signature_of(example, self._host_inputs), strict=True)
        ):
            key = index if name is None else (name, hint)
            if name != hint and key not in known:
                known[key] = self._reasoner.symbol(abs(hint)) * (-1 if hint < 0 else 1)
            sizes.append(hint if name == hint else known[key])
        return sizes

    def _infer(self, sizes: list[Dim], example: Sequence[Any]) -> dict[str, Fact]:
        region, numbers = self._region, iter(sizes)
        facts = dict(self._constants)
        for value, x in zip(region.inputs, example, strict=True):
            facts[value.name] = Fact(x.dtype, tuple(next(numbers) for _ in x.shape))
        for position in self._host_inputs:
            name, x = region.inputs[position].name, example[position]
            shape = tuple(map(self.reasoner.integer, facts[name].dims))
            content = np.array([next(numbers) for _ in range(x.size)], object).reshape(shape)
            is_float = x.dtype.kind not in "iub"
            facts[name] = Fact.of(x.copy()) if is_float else Fact(x.dtype, shape, symbolic=content)
        self._infer_nodes(facts, region.nodes)
        return facts

    def _infer_nodes(self, facts: dict[str, Fact], nodes: Sequence[Node]) -> None:
        for node in nodes:
            inputs = [facts[name] if name else None for name in node.inputs]
            try:
                if rule := CONTROL_RULES.get(node.op):
                    results = rule(self.reasoner, node, inputs, partial(self._infer_body, facts))
                else:
                    schema, count = self._schema_of(node.op, node.opset), len(node.outputs)
                    inputs = schema.pad_inputs(inputs)
                    results = infer(self.reasoner, schema, inputs, node.attributes, count)
            except ValueError as error:
                raise ValueError(f"{node.op} in node {node.label!r}: {error}") from None
            facts.update(zip(node.outputs, results, strict=True))

    def _infer_body(self, facts: dict[str, Fact], body: Graph, own: Sequence[Fact]) -> list[Fact]:
        facts.update(zip((value.name for value in body.inputs), own, strict=True))
        self._infer_nodes(facts, body.nodes)
        return [facts[value.name] for value in body.outputs]

    def estimate(self, size: Dim) -> int:
        """Return a likely value, for choices that change the speed and never the answer."""
        if isinstance(size, Size) and size not in self._estimates:
            likely = self._reasoner.hint(substitute(size, self._typical, self._memo))
            self._estimates[size] = max(-_MAX_LIKELY, min(likely, _MAX_LIKELY))
        return self._estimates[size] if isinstance(size, Size) else size

    def likely_at_least(self, size: Dim, least: int) -> bool:
        """Compare an estimate, for a choice that may also change the rounding."""
        holds = self.estimate(size) >= least
        self._likely_nonnegative.add(size - least if holds else least - 1 - size)
        return holds

    def guards(self) -> tuple[Guards, list[Symbol]]:
        """Return the guards, and the symbols whose values they give.

        Ask the reasoner nothing more after this.
        """
        count = len(self._given)
        numbers = [Symbol(signed=True) for _ in range(count)]
        # Each symbol that is left stands for the first number that it was made for.
        first: dict[Symbol, Dim] = {}
        for number, size in zip(numbers, self._given, strict=True):
            for symbol in symbols_in([size]):
                first.setdefault(symbol, size_of(number) * (1 if size == size_of(symbol) else -1))
        symbols = list(first)
        expected = [substitute(size, self._solved) for size in self._given]
        zero, nonnegative = self._reasoner.must_be_zero, self._reasoner.must_be_nonnegative
        guards = Guards(
            evaluator(numbers, list(first.values())),
            evaluator(symbols, [*expected, *zero, *nonnegative]),
            len(zero),
            evaluator(symbols, list(self._likely_nonnegative)),
        )
        return guards, symbols
