"""Python's operators and slices on the values of a body, each as `Functional` calls."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdock_core import ArgumentError, Functional, dtype_code
from opdock_core.planning import Placeholder
from opdock_graph._sizes.opaque import GuardedSize

_INT64 = np.iinfo(np.int64)


def _kind(*operands: Any) -> str | None:
    """Return "b", "i" or "f" for the dtype that the operands share, or None if it is unknown."""
    dtype = next(x for x in operands if isinstance(x, Placeholder)).spec.dtype
    if dtype is None:
        return None
    return "b" if dtype.kind == "b" else "i" if "int" in dtype.name else "f"


def _divide(a: Any, b: Any) -> Any:
    if _kind(a, b) == "i":
        raise ArgumentError("/ takes floats. Use // for integers, or Cast them first.")
    return Functional.Div(a, b)


def _floor_divide(a: Any, b: Any) -> Any:
    if _kind(a, b) == "i":
        # Div rounds towards zero, and a - a % b could overflow.
        is_rounded_up = Functional.Mod(a, b) != Functional.Mod(a, b, fmod=1)
        quotient = Functional.Div(a, b)
        return quotient - Functional.CastLike(is_rounded_up, quotient)
    return Functional.Floor(Functional.Div(a, b))


def _power(base: Any, exponent: Any) -> Any:
    """ONNX does not tie the two dtypes, so a number would take that of Python's integers."""
    if not isinstance(base, Placeholder | np.ndarray | np.generic):
        base = np.array(base, exponent.dtype)
    elif type(exponent) in (int, float) and _kind(base, exponent) == "f":
        exponent = np.array(exponent, base.dtype)
    return Functional.Pow(base, exponent)


def _named(op: str) -> Callable[..., Any]:
    return lambda *operands: Functional[op](*operands)


def _bitwise(op: str) -> Callable[..., Any]:
    return lambda *xs: Functional[op if _kind(*xs) == "b" else f"Bitwise{op}"](*xs)


#: By Python's name: NumPy's ufunc of the same meaning, and the function of the operands.
_BINARY: dict[str, tuple[np.ufunc, Callable[..., Any]]] = {
    "add": (np.add, _named("Add")),
    "sub": (np.subtract, _named("Sub")),
    "mul": (np.multiply, _named("Mul")),
    "matmul": (np.matmul, _named("MatMul")),
    "truediv": (np.divide, _divide),
    "floordiv": (np.floor_divide, _floor_divide),
    "mod": (np.remainder, _named("Mod")),
    "pow": (np.power, _power),
    "and": (np.bitwise_and, _bitwise("And")),
    "or": (np.bitwise_or, _bitwise("Or")),
    "xor": (np.bitwise_xor, _bitwise("Xor")),
    "lshift": (np.left_shift, lambda a, b: Functional.BitShift(a, b, direction="LEFT")),
    "rshift": (np.right_shift, lambda a, b: Functional.BitShift(a, b, direction="RIGHT")),
}
_COMPARISONS: dict[str, tuple[np.ufunc, Callable[..., Any]]] = {
    "lt": (np.less, _named("Less")),
    "le": (np.less_equal, _named("LessOrEqual")),
    "gt": (np.greater, _named("Greater")),
    "ge": (np.greater_equal, _named("GreaterOrEqual")),
    "eq": (np.equal, _named("Equal")),
    "ne": (np.not_equal, lambda a, b: Functional.Not(Functional.Equal(a, b))),
}
_UFUNCS = dict([*_BINARY.values(), *_COMPARISONS.values()])


class PythonOperators(Placeholder):
    """A placeholder that computes as a NumPy array does, except that dtypes are never promoted."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:  # type: ignore[override]
        """NumPy calls this where one of its own values stands left of the operator."""
        if method != "__call__" or options or ufunc not in _UFUNCS:
            self._refuse()
        return _UFUNCS[ufunc](*operands)

    def __neg__(self) -> Any:  # type: ignore[override]
        return Functional.Neg(self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return Functional.Abs(self)

    def __invert__(self) -> Any:
        return _bitwise("Not")(self)

    @property
    def T(self) -> Any:
        return Functional.Transpose(self)

    @property
    def mT(self) -> Any:
        *batch, rows, columns = range(self.ndim or 0)
        return Functional.Transpose(self, perm=[*batch, columns, rows])

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise ArgumentError(f"{self!r} has no axis to iterate over.")
        return iter([self[row] for row in range(self.shape[0])])

    def __getitem__(self, index: Any) -> Any:  # type: ignore[override]
        return _indexed(self, index if isinstance(index, tuple) else (index,))


def _method(function: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return function(other, self) if swap else function(self, other)

    return method


for _name, (_, _function) in {**_BINARY, **_COMPARISONS}.items():
    setattr(PythonOperators, f"__{_name}__", _method(_function))
    if _name in _BINARY:
        setattr(PythonOperators, f"__r{_name}__", _method(_function, swap=True))


def _indexed(x: Any, parts: tuple[Any, ...]) -> Any:
    """Axes after an ellipsis are counted from the end, so the rank need not be known."""
    dots = [at for at, part in enumerate(parts) if part is ...]
    front, back = (parts[: dots[0]], parts[dots[0] + 1 :]) if dots else (parts, ())
    used = [part for part in parts if part is not None and part is not ...]
    if len(dots) > 1 or len(used) > (len(used) if x.spec.ndim is None else x.spec.ndim):
        raise ArgumentError(f"{x!r} has too few axes for this index, or it has two ellipses.")
    ranks = [_rank_of(part) for part in used if not isinstance(part, slice)]
    if any(ranks) and len(ranks) > 1:
        raise ArgumentError(
            "An array in an index cannot stand beside another array or an integer. Index in two "
            "steps, or use Functional.GatherND."
        )
    for side, sign in ((front, 1), (back[::-1], -1)):
        done = 0
        for part in side:
            axis = done if sign > 0 else -1 - done
            if part is None:
                x = Functional.Unsqueeze(x, [axis])
            elif isinstance(part, slice):
                x = _sliced(x, part, axis)
            else:
                x = Functional.Gather(x, part, axis=axis)
            done += 1 if part is None or isinstance(part, slice) else _rank_of(part)
    return x


def _rank_of(index: Any) -> int:
    if isinstance(index, GuardedSize):
        return 0
    array: Any = index if isinstance(index, Placeholder) else np.asarray(index)
    if array.dtype.kind not in "iu":
        raise ArgumentError(
            f"An index must be integers, not {array.dtype}. For a mask, use Functional.Compress."
        )
    return int(array.ndim)


def _sliced(x: Any, part: slice, axis: int) -> Any:
    step = 1 if part.step is None else part.step
    if not isinstance(step, numbers.Integral) or not step:
        raise ArgumentError(f"The step of a slice must be an integer other than 0, not {step!r}.")
    if part.start is None and part.stop is None and step == 1:
        return x
    ends = (0, _INT64.max) if int(step) > 0 else (_INT64.max, _INT64.min)
    given = part.start, part.stop
    start, stop = (_bound(end if n is None else n) for n, end in zip(given, ends, strict=True))
    return Functional.Slice(x, start, stop, [axis], [step])


def _bound(n: Any) -> Any:
    if not isinstance(n, Placeholder):
        return [n]
    return Functional.Reshape(Functional.Cast(n, to=dtype_code("int64")), [1])
