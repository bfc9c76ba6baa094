"""Put values, or other sizes, in the place of symbols."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from opdock_graph._sizes.polynomials import (
    FUNCTIONS,
    Applied,
    Dim,
    Size,
    Symbol,
    apply,
    atoms_in,
    products_of,
    size_of,
    terms_of,
)

_LONGEST_SUM = 32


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


def evaluator(symbols: Sequence[Symbol], sizes: Sequence[Dim]) -> Callable[..., tuple[int, ...]]:
    """Return a fast function from the values of `symbols` to those of `sizes`."""
    # The source holds only integers and names made here, never text from a model.
    names: dict[Any, str] = {symbol: f"a{index}" for index, symbol in enumerate(symbols)}
    lines = [f"def evaluate({', '.join(names.values())}):"]

    def define(item: Size | Applied, text: str) -> None:
        names[item] = f"v{len(lines)}"
        lines.append(f" {names[item]} = {text}")

    def name(size: Dim) -> str:
        if not isinstance(size, Size):
            return str(int(size))
        if size not in names:
            products = products_of(size, names.__getitem__)
            # Python's compiler recurses on each +.
            long = len(products) > _LONGEST_SUM
            define(size, f"sum(({','.join(products)}))" if long else "+".join(products))
        return names[size]

    for atom in applied_in(sizes):
        define(atom, f"{atom.function}({', '.join(map(name, atom.arguments))})")
    results = "".join(f"{name(size)}," for size in sizes)
    scope: dict[str, Any] = dict(FUNCTIONS)
    exec("\n".join([*lines, f" return ({results})"]), scope)
    evaluate: Callable[..., tuple[int, ...]] = scope["evaluate"]
    return evaluate
