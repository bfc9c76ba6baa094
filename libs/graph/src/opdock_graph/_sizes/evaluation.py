"""Put values, or other sizes, in the place of symbols."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from opdock_graph._sizes.polynomials import (
    FUNCTIONS,
    Applied,
    Dim,
    Size,
    Symbol,
    apply,
    atoms_in,
    size_of,
    terms_of,
)

_LONGEST_SUM = 32
#: Compiling an evaluator takes as long as interpreting it this many times.
_MAX_INTERPRETED = 8


def applied_in(sizes: Iterable[Dim], skipped: Container[Symbol | Applied] = ()) -> list[Applied]:
    """Return the functions at any depth, each after those in its arguments."""
    found: set[Applied] = set()
    pending = atoms_in(sizes)
    while pending:
        if isinstance(atom := pending.pop(), Applied) and atom not in found and atom not in skipped:
            found.add(atom)
            pending += atoms_in(atom.arguments)
    return sorted(found, key=lambda atom: atom.number)


def substitute(
    size: Dim, known: Mapping[Symbol, Dim], memo: "dict[Applied, Dim] | None" = None
) -> Dim:
    """Calls that have the same `known` can share a `memo`."""
    if not isinstance(size, Size):
        return int(size)
    results = {} if memo is None else memo

    def value(atom: Symbol | Applied) -> Dim:
        if isinstance(atom, Applied):
            return results[atom]
        return known[atom] if atom in known else size_of(atom)

    def polynomial(size: Dim) -> Dim:
        return sum(
            math.prod((value(atom) for atom, power in monomial for _ in range(power)), start=factor)
            for monomial, factor in terms_of(size).items()
        )

    for atom in applied_in([size], results):
        results[atom] = apply(atom.function, *map(polynomial, atom.arguments))
    return polynomial(size)


class Evaluator:
    """A function from the values of some symbols to those of some sizes. It is plain data.

    Each row makes one more value from those before it. It is one of `FUNCTIONS` with the positions
    of its arguments, or "" with a sum of products, each a factor and then positions.
    """

    def __init__(self, count: int, rows: Sequence[Any], results: Sequence[int]) -> None:
        self.count, self.rows, self.results = count, rows, results
        self._calls = 0
        self._compiled: Any = None

    def __call__(self, *values: int) -> tuple[int, ...]:
        self._calls += 1
        if self._calls <= _MAX_INTERPRETED:
            return self._interpret([*values])
        self._compiled = self._compiled or self._compile()
        results: tuple[int, ...] = self._compiled(*values)
        return results

    def _interpret(self, values: list[int]) -> tuple[int, ...]:
        at = values.__getitem__
        for function, parts in self.rows:
            if function:
                values.append(FUNCTIONS[function](*map(at, parts)))
                continue
            total = 0
            for product, *positions in parts:
                for position in positions:
                    product *= values[position]
                total += product
            values.append(total)
        return tuple(map(at, self.results))

    def _compile(self) -> Any:
        """The source holds only integers and names made here, never text from a model or a file."""
        names = {function: f"f{index}" for index, function in enumerate(FUNCTIONS)}

        def listed(positions: Iterable[int]) -> str:
            return "".join(f"v{position:d}," for position in positions)

        def product(factor: int, *positions: int) -> str:
            first = [f"{factor:d}"] * (factor != 1 or not positions)
            return "*".join([*first, *(f"v{position:d}" for position in positions)])

        lines = [f"def evaluate({listed(range(self.count))}):"]
        for index, (function, parts) in enumerate(self.rows, self.count):
            if function:
                text = f"{names[function]}({listed(parts)})"
            elif len(parts) > _LONGEST_SUM:  # Python's compiler recurses on each +.
                text = f"sum(({','.join(product(*part) for part in parts)}))"
            else:
                text = "+".join(product(*part) for part in parts)
            lines.append(f" v{index} = {text}")
        scope = {name: FUNCTIONS[function] for function, name in names.items()}
        exec("\n".join([*lines, f" return ({listed(self.results)})"]), scope)
        return scope["evaluate"]


def evaluator(symbols: Sequence[Symbol], sizes: Sequence[Dim]) -> Evaluator:
    """Return a fast function from the values of `symbols` to those of `sizes`."""
    positions: dict[Any, int] = {symbol: index for index, symbol in enumerate(symbols)}
    rows: list[Any] = []

    def define(item: "Dim | Applied", function: str, parts: list[Any]) -> None:
        positions[item] = len(symbols) + len(rows)
        rows.append((function, parts))

    def position(size: Dim) -> int:
        if size not in positions:
            terms = size.terms.items() if isinstance(size, Size) else [(frozenset(), int(size))]
            products = [
                [int(factor), *(positions[atom] for atom, power in monomial for _ in range(power))]
                for monomial, factor in terms
            ]
            define(size, "", products)
        return positions[size]

    for atom in applied_in(sizes):
        define(atom, atom.function, [*map(position, atom.arguments)])
    return Evaluator(len(symbols), rows, [*map(position, sizes)])
