"""The form of a size, and arithmetic that keeps it canonical."""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar, cast

import attrs

from opdock_core.planning import ForkSafeLock
from opdock_kernel.classes import frozen

#: A size: an integer, or an expression in the sizes that only a run gives.
Dim: TypeAlias = "int | Size"
_Monomial: TypeAlias = "frozenset[tuple[Symbol | Applied, int]]"
_Operation = TypeVar("_Operation", bound=Callable[..., Any])
_ONE: _Monomial = frozenset()
_NUMBERS = itertools.count()
_LONGEST_TEXT = 80
#: A product of more terms, or of a higher degree, is not multiplied out.
_MAX_TERMS, _MAX_DEGREE = 1024, 32
#: No size that can be used comes near this.
_ENORMOUS = 1 << 256


@frozen(eq=False)
class Symbol:
    """An integer that is known only at run time. It is not negative unless it is `signed`."""

    signed: bool = False
    number: int = attrs.Factory(lambda: next(_NUMBERS))

    def __str__(self) -> str:
        return f"s{self.number}"


@frozen(eq=False)
class Applied:
    """One of `FUNCTIONS`, applied to sizes. Make one with `apply`, so that equal ones are one.

    Each layer of a model can nest these deeper, and use the last layer's twice. So what is asked
    about one is worked out when it is made, and nothing here recurses through them.
    """

    function: str
    arguments: tuple[Dim, ...]
    signed: bool
    symbols: tuple[Symbol, ...]
    text: str
    #: Greater than that of anything in its arguments.
    number: int

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


#: Not a WeakValueDictionary, whose callback could swallow what a signal's handler raises.
_APPLIED: dict[Any, weakref.ref[Applied]] = {}
_DEAD: list[Any] = []
_LOCK = ForkSafeLock()


def _truncated(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "truncdiv": _truncated,
    "times": lambda a, b: max(-_ENORMOUS, min(a * b, _ENORMOUS)),
    # Sizes that clash come from a loop of no iterations, in an order that differs between runs.
    "broadcast": lambda *sizes: max({*sizes} - {1}, default=1),
    "reshaped": lambda asked, copied, rest: asked if asked > 0 else rest if asked else copied,
}
# These give the size of an axis, whatever their arguments are.
_OF_AXES = ("broadcast", "reshaped")


def _remembered(operation: _Operation) -> _Operation:
    """Cache an operation on sizes.

    The layers of a model repeat the same few sums and products.
    """
    return cast(_Operation, functools.lru_cache(1024, typed=True)(operation))


class Size:
    """A polynomial that is not constant."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms

    def __ne__(self, other: object) -> bool:
        return not (self is other or (isinstance(other, Size) and self == other))

    @_remembered
    def __add__(self, other: Dim) -> Dim:
        total = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return _simplest(total)

    @_remembered
    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Size):
            return _simplest({monomial: n * int(other) for monomial, n in self.terms.items()})
        terms, degree = len(self.terms) * len(other.terms), _degree(self) + _degree(other)
        if terms > _MAX_TERMS or degree > _MAX_DEGREE:
            return apply("times", *sorted((self, other), key=hash))
        total: dict[_Monomial, int] = {}
        for (a, m), (b, n) in itertools.product(self.terms.items(), other.terms.items()):
            powers = dict(a)
            for atom, power in b:
                powers[atom] = powers.get(atom, 0) + power
            monomial = frozenset(powers.items())
            total[monomial] = total.get(monomial, 0) + m * n
        return _simplest(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    @_remembered
    def __floordiv__(self, other: Dim) -> Dim:
        if (exact := divide_exactly(self, other)) is not None:
            return exact
        if not isinstance(other, int) or other <= 0:
            return apply("floordiv", self, other)
        whole = {m: n // other for m, n in self.terms.items() if m == _ONE or n % other == 0}
        return _simplest(whole) + apply("floordiv", self - _simplest(whole) * other, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return apply("floordiv", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        return "+".join(products_of(self, str))


def terms_of(size: Dim) -> Mapping[_Monomial, int]:
    return size.terms if isinstance(size, Size) else {_ONE: int(size)}


def _degree(size: Size) -> int:
    return max([sum([power for _, power in monomial]) for monomial in size.terms])


def _simplest(terms: Mapping[_Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get(_ONE, 0)


def products_of(size: Size, name: Callable[[Any], str]) -> list[str]:
    products = (
        [str(factor)] * (factor != 1 or not monomial)
        + sorted(name(atom) for atom, power in monomial for _ in range(power))
        for monomial, factor in size.terms.items()
    )
    return sorted(("*".join(product) for product in products), reverse=True)


def size_of(atom: Symbol | Applied) -> Size:
    return Size({frozenset([(atom, 1)]): 1})


def atom_of(size: Dim) -> Symbol | Applied | None:
    """Return the symbol or function that a size consists of, if it is just that."""
    if isinstance(size, Size) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and [power for _, power in monomial] == [1]:
            return next(iter(monomial))[0]
    return None


def apply(function: str, *arguments: Dim) -> Dim:
    if not any(isinstance(argument, Size) for argument in arguments):
        return FUNCTIONS[function](*arguments)
    with _LOCK:
        while _DEAD:
            dead = _DEAD.pop()
            if _APPLIED.get(stale := dead.key) is dead:
                del _APPLIED[stale]
        known = _APPLIED.get(key := (function, arguments))
        if (atom := known() if known else None) is None:
            test, number = any if function == "max" else all, next(_NUMBERS)
            signed = function not in _OF_AXES and not test(map(never_negative, arguments))
            text = f"{function}({', '.join(map(str, arguments))})"
            text = text if len(text) <= _LONGEST_TEXT else f"{function}{number}"
            atom = Applied(function, arguments, signed, tuple(symbols_in(arguments)), text, number)
            _APPLIED[key] = weakref.KeyedRef(atom, _DEAD.append, key)
    return size_of(atom)


def divide_exactly(size: Dim, divisor: Dim) -> "Dim | None":
    """Return the quotient if it is a polynomial, or else None."""
    quotient: Dim = 0
    lead, factor = _leading(divisor)
    while size != 0 and factor:
        monomial, coefficient = _leading(size)
        powers = dict(monomial)
        for atom, power in lead:
            powers[atom] = powers.get(atom, 0) - power
        if coefficient % factor or min(powers.values(), default=0) < 0:
            return None
        term = _simplest({frozenset(p for p in powers.items() if p[1]): coefficient // factor})
        quotient, size = quotient + term, size - term * divisor
    return quotient if factor else None


def _leading(size: Dim) -> tuple[_Monomial, int]:
    def order(term: tuple[_Monomial, int]) -> list[int]:
        return sorted(atom.number for atom, power in term[0] for _ in range(power))[::-1]

    return max(terms_of(size).items(), key=order)


def never_negative(size: Dim) -> bool:
    """Whether the form of a size shows that it is 0 or more."""
    if not isinstance(size, Size):
        return size >= 0
    return all(
        factor >= 0 and not any(atom.signed for atom, _ in monomial)
        for monomial, factor in terms_of(size).items()
    )


def stays_within(size: Dim, limit: int) -> bool:
    """Whether a size keeps below `limit` in magnitude, for shapes of any likely extent."""
    if not isinstance(size, Size):
        return -limit <= size < limit
    return _degree(size) <= _MAX_DEGREE // 4 and all(
        abs(factor) < (math.isqrt(limit) if monomial else limit // 2)
        for monomial, factor in size.terms.items()
    )


def atoms_in(sizes: Iterable[Dim]) -> list[Symbol | Applied]:
    return [atom for size in sizes for monomial in terms_of(size) for atom, _ in monomial]


def symbols_in(sizes: Iterable[Dim]) -> list[Symbol]:
    """Return them in the order in which they were made."""
    groups = (atom.symbols if isinstance(atom, Applied) else [atom] for atom in atoms_in(sizes))
    return sorted(set(itertools.chain(*groups)), key=lambda symbol: symbol.number)
