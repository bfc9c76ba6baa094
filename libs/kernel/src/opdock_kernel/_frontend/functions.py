"""The functions that a kernel can call: some built-ins, `math`, and a few of NumPy's."""

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from opdock_core import ArgumentError, as_dtype
from opdock_kernel._frontend import arrays
from opdock_kernel._frontend.arithmetic import binary, compare, folded, libm, power, result_kind
from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.conversions import (
    cast,
    converted,
    expression_of,
    index_of,
    to_python_int,
    truth,
    widened,
)
from opdock_kernel._frontend.joins import select
from opdock_kernel._frontend.source import Unsupported
from opdock_kernel._frontend.values import (
    Number,
    View,
    apply,
    described,
    dtype_of,
    is_float,
    is_number,
    kind_of,
)
from opdock_kernel._ir import Expression
from opdock_kernel._jit import parallel
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import DTYPES, SCALAR_OPS

#: In C's library these have the names that they have in `math`.
_LIBM = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "lgamma",
    "log10",
    "log1p",
    "log2",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]
_IN_NUMPY = {f"a{x}": f"arc{x}" for x in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")}


@frozen
class Range:
    """What `range` returns."""

    start: Any
    stop: Any
    step: Any
    is_reversed: bool = False


@frozen
class Parallel:
    """What `parallel` returns."""

    extents: tuple[Expression, ...]


def _real(builder: Builder, name: str, *operands: Expression) -> Expression:
    """Compute a function of `math` on operands of one dtype, float32 or float64."""
    if name == "pow":
        return power(builder, *operands)
    row = SCALAR_OPS.get(op := {"fabs": "abs", "rint": "roundeven"}.get(name, name))
    if name == "trunc":
        x = builder.bind(operands[0])
        return apply("where", apply("<", x, 0), apply("ceil", x), apply("floor", x))
    return apply(op, *operands) if row and operands[0].dtype in row.takes else libm(name, *operands)


def _of_math(name: str, builder: Builder, *operands: Any) -> Any:
    """The result is a float32 if NumPy would compute with these operands in 32 bits or fewer."""
    function = getattr(math, name)
    kinds = [kind_of(x) for x in operands]
    if name == "log" and len(operands) == 2:
        return binary(builder, ast.Div, *(_of_math(name, builder, x) for x in operands))
    if len(operands) != 1 + (name in ("atan2", "copysign", "fmod", "hypot", "pow")):
        raise Unsupported(f"math.{name} cannot take {len(operands)} arguments. Correct the call.")
    common = result_kind(lambda *xs: sum(xs[1:], xs[0]), *operands) if kinds[1:] else kinds[0]
    is_single = dtype_of(common) in ("float32", "float16", "bfloat16")
    kind: type = np.float32 if is_single else float
    if (known := folded(function, *operands)) is not None:
        return kind(known)
    name = "tgamma" if name == "gamma" else name
    return Number(_real(builder, name, *(converted(builder, x, kind) for x in operands)), kind)


def _of_numpy(ufunc: np.ufunc, name: str, builder: Builder, *operands: Any) -> Any:
    if len(operands) != ufunc.nin:
        raise Unsupported(f"np.{ufunc.__name__} takes {ufunc.nin} numbers here. Correct the call.")
    kind = result_kind(ufunc, *operands)
    if (known := folded(ufunc, *operands)) is not None:
        return known
    xs = [widened(converted(builder, x, kind)) for x in operands]
    if is_float(kind):
        result = _real(builder, name, *xs)
    elif name in ("maximum", "minimum"):
        result = apply({"maximum": "or", "minimum": "and"}[name] if kind is np.bool_ else name, *xs)
    else:
        result = apply("abs", *xs) if name == "fabs" and kind is not np.bool_ else xs[0]
    return Number(cast(result, dtype_of(kind)), kind)


def _whole(function: Callable[[Any], int], op: str | None, builder: Builder, value: Any, /) -> Any:
    kind = kind_of(value)
    if not isinstance(value, Number) and math.isfinite(value):
        return function(float(value)) if is_float(kind) else int(value)
    if op and is_float(kind):
        x = apply(op, widened(expression_of(value)))
        value = Number(x, as_dtype(x.dtype).type)
    return to_python_int(builder, value)


def _classify(name: str, result: type, builder: Builder, value: Any, /) -> Any:
    if not is_float(kind_of(value)):
        return result(name == "isfinite")
    if not isinstance(value, Number):
        return result(getattr(math, name)(value))
    x = builder.bind(widened(value.expression))
    if name == "isnan":
        return Number(apply("!=", x, x), result)
    return Number(apply("==" if name == "isinf" else "<", apply("abs", x), math.inf), result)


def _extreme(relation: type, builder: Builder, first: Any, /, *rest: Any) -> Any:
    """As in Python, the first is kept unless a later one beats it, so NaN depends on the order."""
    if not rest and not (isinstance(first, tuple) and first):
        raise Unsupported("min and max take several numbers in a kernel. For an array, loop.")
    best, *others = builder.keep((first, *rest) if rest else first)
    for other in others:
        beats = compare(builder, relation, other, best)
        if isinstance(beats, Number):
            best = builder.keep(select(builder, beats.expression, other, best))
        elif beats:
            best = other
    return best


def _abs(builder: Builder, value: Any, /) -> Any:
    kind = result_kind(abs, value)
    if (known := folded(abs, value)) is not None:
        return known
    x = widened(converted(builder, value, kind))
    return Number(cast(x if x.dtype == "bool" else apply("abs", x), dtype_of(kind)), kind)


def _len(builder: Builder, value: Any, /) -> Any:
    if isinstance(value, View) and value.sizes:
        return arrays.shape_of(value)[0]
    if not isinstance(value, tuple):
        raise Unsupported(f"len takes an array with axes or a tuple, not {described(value)}.")
    return len(value)


def _divmod(builder: Builder, a: Any, b: Any, /) -> Any:
    a, b = builder.keep((a, b))
    return binary(builder, ast.FloorDiv, a, b), binary(builder, ast.Mod, a, b)


def _convert(kind: type, builder: Builder, value: Any = 0, /) -> Any:
    if kind is float and isinstance(value, str) and (known := folded(float, value)) is not None:
        return known
    kind_of(value)
    known = folded(kind, value)
    return Number(converted(builder, value, kind), kind) if known is None else known


def _dtype_name(dtype: Any) -> str:
    try:
        name = None if is_number(dtype) or isinstance(dtype, View) else as_dtype(dtype).name
    except ArgumentError:
        name = None
    if name not in DTYPES:
        raise Unsupported("This is not a dtype that a kernel has. Use one such as np.float32.")
    return str(name)


def _filled(fill: int, builder: Builder, shape: Any, dtype: Any = float) -> View:
    return arrays.allocate(builder, shape, fill, _dtype_name(dtype))


def _full(builder: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> View:
    dtype = kind_of(fill_value) if dtype is None else dtype
    return arrays.allocate(builder, shape, fill_value, _dtype_name(dtype))


def _add_at(builder: Builder, array: Any, index: Any, value: Any, /) -> None:
    if not isinstance(array, View):
        raise Unsupported(f"np.add.at adds to an array, not to {described(array)}.")
    place = arrays.element(builder, array, index)
    if not arrays.may_be_shared(builder, place):
        arrays.write(
            builder, place, binary(builder, ast.Add, arrays.read(builder, place, ()), value)
        )
    elif array.array.dtype in arrays.ATOMIC_DTYPES:
        arrays.add_atomically(builder, place, value)
    else:
        raise Unsupported(
            f"An atomic add needs floats or integers of 32 or 64 bits, but {array.label} has "
            f"{array.array.dtype}. Add in a wider array, and convert it afterwards."
        )


def _range(builder: Builder, first: Any, second: Any = None, step: Any = 1, /) -> Range:
    given = (0, first, step) if second is None else (first, second, step)
    indices = [builder.bind(index_of(x, "An argument of range")) for x in given]
    start, stop, step = (getattr(x, "value", Number(x, int)) for x in indices)
    return Range(start, stop, step)


def _reversed(builder: Builder, value: Any, /) -> Range:
    if not isinstance(value, Range):
        raise Unsupported("reversed takes only a range in a kernel. Loop over the indices.")
    return attrs.evolve(value, is_reversed=not value.is_reversed)


def _parallel(builder: Builder, *extents: Any) -> Parallel:
    extents = extents[0] if len(extents) == 1 and isinstance(extents[0], tuple) else extents
    return Parallel(tuple(builder.bind(index_of(x, "An extent")) for x in extents))


_partial = functools.partial
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    abs: _abs,
    bool: lambda builder, value, /: truth(value),
    divmod: _divmod,
    float: _partial(_convert, float),
    int: _partial(_whole, int, None),
    len: _len,
    max: _partial(_extreme, ast.Gt),
    min: _partial(_extreme, ast.Lt),
    pow: lambda builder, a, b, /: binary(builder, ast.Pow, a, b),
    range: _range,
    reversed: _reversed,
    round: _partial(_whole, round, "roundeven"),
    parallel: _parallel,
    math.ceil: _partial(_whole, math.ceil, "ceil"),
    math.floor: _partial(_whole, math.floor, "floor"),
    math.trunc: _partial(_whole, math.trunc, None),
    math.degrees: lambda builder, x, /: binary(builder, ast.Mult, x, 180 / math.pi),
    math.radians: lambda builder, x, /: binary(builder, ast.Mult, x, math.pi / 180),
    np.absolute: _partial(_of_numpy, np.absolute, "fabs"),
    np.add.at: _add_at,
    np.empty: _partial(_filled, 0),
    np.full: _full,
    np.ones: _partial(_filled, 1),
    np.zeros: _partial(_filled, 0),
}
for _name in (*_LIBM, "fabs", "gamma", "log", "pow"):
    _FUNCTIONS[getattr(math, _name)] = _partial(_of_math, _name)
for _name in (*_LIBM, "ceil", "floor", "log", "maximum", "minimum", "rint", "trunc"):
    if _name != "fmod" and (_ufunc := getattr(np, _IN_NUMPY.get(_name, _name), None)):
        _FUNCTIONS[_ufunc] = _partial(_of_numpy, _ufunc, _name)
for _name in ("isfinite", "isinf", "isnan"):
    _FUNCTIONS[getattr(math, _name)] = _partial(_classify, _name, bool)
    _FUNCTIONS[getattr(np, _name)] = _partial(_classify, _name, np.bool_)


def implementation(function: Any) -> Callable[..., Any] | None:
    """Return what stands for a function. It takes the builder, and then the call's arguments."""
    if isinstance(function, type) and issubclass(function, np.generic):
        return _partial(_convert, as_dtype(_dtype_name(function)).type)
    return _FUNCTIONS.get(function) if callable(function) and function.__hash__ else None
