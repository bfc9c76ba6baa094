"""The functions of float32 vectors that a formula can use, each within 4 ULP."""

import math
import operator
from collections.abc import Callable, Sequence

from opdock_cpu._jit.codegen import coefficients as fitted
from opdock_cpu._jit.codegen.ir import Value

# ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this to a small float rounds it to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**23
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _bits(x: Value) -> Value:
    return x.cast("bitcast", "i32")


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """The result must be a normal number."""
    return (_bits(x) + exponent.binary("shl", 23)).cast("bitcast", "float")


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Return q and n, where exp(x) = (1 + q) 2^n."""
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return (r * r).fma(_polynomial(r, fitted.EXP), r), _bits(shifted) - _bits(x.like(_ROUNDER))


def exp(x: Value) -> Value:
    # What rounds to zero is kept out of the arithmetic, where some processors stall on underflow.
    vanishes = x < -104.0
    q, n = _exp_parts(vanishes.choose(0.0, x.at_most(89.0)))
    # Two factors reach both infinity and the subnormal numbers.
    half, one = n.binary("ashr", 1), x.like(1.0)
    result = (q + 1.0) * _times_power_of_two(one, half) * _times_power_of_two(one, n - half)
    return vanishes.choose(0.0, result)


def exp_negative(x: Value) -> Value:
    """For x up to 0, where one factor reaches the subnormal numbers."""
    vanishes = x < -104.0
    q, n = _exp_parts(vanishes.choose(0.0, x))
    scale = _times_power_of_two(x.like(2.0**64), n)
    return vanishes.choose(0.0, q.fma(scale, scale) * 2.0**-64)


def _expm1(x: Value) -> Value:
    """For x from -80 to 80."""
    q, n = _exp_parts(x)
    scale = _times_power_of_two(x.like(1.0), n)
    return q.fma(scale, scale - 1.0)


def expm1_negative(x: Value) -> Value:
    """exp(min(x, 0)) - 1."""
    return _expm1(x.at_most(0.0).at_least(-80.0))


def log(x: Value) -> Value:
    tiny = x < 2.0**-126
    offset = _bits(tiny.choose(x * 2.0**23, x)) - _SQRT_HALF_BITS
    n = offset.binary("ashr", 23).cast("sitofp", "float") - tiny.choose(x.like(23.0), 0.0)
    f = ((offset & 0x7FFFFF) + _SQRT_HALF_BITS).cast("bitcast", "float") - 1.0
    result = n.fma(_LN2_HIGH, (f * f).fma(_polynomial(f, fitted.LOG), n * _LN2_LOW) + f)
    special = x.compare("==", 0.0).choose(-math.inf, (x < 0.0).choose(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    """For finite x from 0 up. The second term makes up for the rounding of 1 + x."""
    whole = x + 1.0
    return log(whole) + (x - (whole - 1.0)) / whole


def tanh(x: Value) -> Value:
    size, square = x.intrinsic("fabs"), x * x
    near = (size * square).fma(_polynomial(square, fitted.TANH), size)
    far = 1.0 - 2.0 / (_expm1((size + size).at_most(40.0)) + 2.0)
    return (size < fitted.TANH_SPLIT).choose(near, far).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    small = exp_negative(-x.intrinsic("fabs"))
    return (x < 0.0).choose(small, 1.0) / (small + 1.0)


def erf(x: Value) -> Value:
    size = x.intrinsic("fabs").at_most(fitted.ERF_END)
    near = size.fma(_polynomial(size * size, fitted.ERF_NEAR), size)
    power = _polynomial(size - fitted.ERF_SPLIT, fitted.ERF_FAR)
    shifted = power + _ROUNDER
    r = power - (shifted - _ROUNDER)
    far = 1.0 - _times_power_of_two(r.fma(_polynomial(r, fitted.EXP2), 1.0), _bits(shifted))
    return (size >= fitted.ERF_SPLIT).choose(far, near).intrinsic("copysign", x)


def maximum(a: Value, b: Value) -> Value:
    """NaN wins."""
    return b.compare("!=", b).choose(b, a.at_least(b))


def minimum(a: Value, b: Value) -> Value:
    return b.compare("!=", b).choose(b, a.at_most(b))


def _comparison(relation: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.compare(relation, b)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


def _to_float(x: Value) -> Value:
    if x.element == "float":
        return x
    return x.cast("uitofp" if x.element == "i1" else "sitofp", "float")


def _pair(low: Value, high: Value) -> Value:
    return (low.cast("fptosi", "i32") & 0xFFFF) | high.cast("fptosi", "i32").binary("shl", 16)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "fma": Value.fma,
    "and": operator.and_,
    "or": operator.or_,
    "xor": lambda a, b: a.binary("xor", b),
    "not": operator.invert,
    "where": Value.choose,
    "at_least": Value.at_least,
    "at_most": Value.at_most,
    "to_float": _to_float,
    "to_int": lambda x: x.cast("fptosi", "i32"),
    "pair": _pair,
    **{relation: _comparison(relation) for relation in ("<", "<=", ">", ">=", "==", "!=")},
    **{name: _intrinsic(name) for name in ("fabs", "sqrt", "floor", "ceil", "roundeven", "pow")},
    **{f.__name__: f for f in (exp, expm1_negative, log, log1p, tanh, sigmoid, erf)},
    **{f.__name__: f for f in (maximum, minimum)},
}
#: Those that cost more than storing the result and loading it again.
COSTLY = frozenset(["exp", "expm1_negative", "log", "log1p", "tanh", "sigmoid", "erf", "pow"])
