"""Elementary functions of float32 vectors, each within 4 ULP."""

import math
from collections.abc import Callable, Sequence

from opdock_cpu._jit.codegen import coefficients as fitted
from opdock_cpu._jit.codegen.ir import Value, Variable

# ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this to a small float rounds it to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**23
_SQRT_HALF_BITS = 0x3F3504F3
#: The first 192 bits of 2 / pi, which reach past the point for any float32 that they multiply.
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041
#: Its parts of 29 bits. Each has an exact product with a float32 in a double.
_PARTS = [(_TWO_OVER_PI >> (192 - end) & (1 << 29) - 1) / 2**end for end in range(29, 192, 29)]
# Taylor's series, less the first term, in the square of an angle of up to pi / 4.
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(1, 6)]

#: By scalar operator.
FUNCTIONS: dict[str, Callable[[Value], Value]] = {}


def _offered(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    FUNCTIONS[function.__name__] = function
    return function


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _bits(x: Value) -> Value:
    return x.cast("bitcast", "i32")


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """Scale by a power of two. The result must be a normal number."""
    return (_bits(x) + exponent.binary("shl", 23)).cast("bitcast", "float")


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Return q and n, where exp(x) = (1 + q) 2^n."""
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return (r * r).fma(_polynomial(r, fitted.EXP), r), _bits(shifted) - _bits(x.like(_ROUNDER))


@_offered
def exp(x: Value) -> Value:
    # What rounds to zero is kept out of the arithmetic, where some processors stall on underflow.
    vanishes = x < -104.0
    q, n = _exp_parts(vanishes.choose(0.0, x.at_most(89.0)))
    # Two factors reach both infinity and the subnormal numbers.
    half, one = n.binary("ashr", 1), x.like(1.0)
    result = (q + 1.0) * _times_power_of_two(one, half) * _times_power_of_two(one, n - half)
    return vanishes.choose(0.0, result)


def exp_normal(x: Value) -> Value:
    """For x from -87 to 87, where the result is a normal number."""
    q, n = _exp_parts(x)
    return _times_power_of_two(q + 1.0, n)


def exp_negative(x: Value) -> Value:
    """Return exp(x) for x up to 0, where one factor reaches the subnormal numbers."""
    vanishes = x < -104.0
    q, n = _exp_parts(vanishes.choose(0.0, x))
    scale = _times_power_of_two(x.like(2.0**64), n)
    return vanishes.choose(0.0, q.fma(scale, scale) * 2.0**-64)


def _expm1(x: Value) -> Value:
    """Return exp(x) - 1 for x from -80 to 80."""
    q, n = _exp_parts(x)
    scale = _times_power_of_two(x.like(1.0), n)
    return q.fma(scale, scale - 1.0)


@_offered
def expm1(x: Value) -> Value:
    return (
        (x > 80.0).choose(exp(x), _expm1(x.at_most(80.0).at_least(-80.0))).intrinsic("copysign", x)
    )


@_offered
def expm1_negative(x: Value) -> Value:
    """exp(min(x, 0)) - 1."""
    return _expm1(x.at_most(0.0).at_least(-80.0))


@_offered
def log(x: Value) -> Value:
    tiny = x < 2.0**-126
    offset = _bits(tiny.choose(x * 2.0**23, x)) - _SQRT_HALF_BITS
    n = offset.binary("ashr", 23).cast("sitofp", "float") - tiny.choose(x.like(23.0), 0.0)
    f = ((offset & 0x7FFFFF) + _SQRT_HALF_BITS).cast("bitcast", "float") - 1.0
    result = n.fma(_LN2_HIGH, (f * f).fma(_polynomial(f, fitted.LOG), n * _LN2_LOW) + f)
    special = x.compare("==", 0.0).choose(-math.inf, (x < 0.0).choose(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).choose(result, special)


@_offered
def log1p(x: Value) -> Value:
    whole = x + 1.0
    # This makes up for the rounding of 1 + x.
    lost = (x - (whole - 1.0)) / whole
    return (log(whole) + lost.compare("==", lost).choose(lost, 0.0)).intrinsic("copysign", x)


@_offered
def tanh(x: Value) -> Value:
    size, square = x.intrinsic("fabs"), x * x
    near = (size * square).fma(_polynomial(square, fitted.TANH), size)
    far = 1.0 - 2.0 / (_expm1((size + size).at_most(40.0)) + 2.0)
    return (size < fitted.TANH_SPLIT).choose(near, far).intrinsic("copysign", x)


@_offered
def sigmoid(x: Value) -> Value:
    small = exp_negative(-x.intrinsic("fabs"))
    return (x < 0.0).choose(small, 1.0) / (small + 1.0)


@_offered
def erf(x: Value) -> Value:
    size = x.intrinsic("fabs").at_most(fitted.ERF_END)
    near = size.fma(_polynomial(size * size, fitted.ERF_NEAR), size)
    power = _polynomial(size - fitted.ERF_SPLIT, fitted.ERF_FAR)
    shifted = power + _ROUNDER
    r = power - (shifted - _ROUNDER)
    far = 1.0 - _times_power_of_two(r.fma(_polynomial(r, fitted.EXP2), 1.0), _bits(shifted))
    return (size >= fitted.ERF_SPLIT).choose(far, near).intrinsic("copysign", x)


@_offered
def atan(x: Value) -> Value:
    size = x.intrinsic("fabs")
    is_large = size > 1.0
    r = is_large.choose(1.0 / size, size)
    near = (r * r * r).fma(_polynomial(r * r, fitted.ATAN), r)
    return is_large.choose(math.pi / 2 - near, near).intrinsic("copysign", x)


def _quarter_turns(x: Value) -> tuple[Value, Value]:
    """Return n and r, where x = n pi / 2 + r and r is at most pi / 4 in size. n is modulo 4."""
    wide, is_huge = x.cast("fpext", "double"), x.intrinsic("fabs") > 2.0**20
    head, tail = wide * _PARTS[0], wide * sum(_PARTS[1:])
    n = (head + tail).intrinsic("roundeven")
    turns, rest = Variable(n), Variable(head - n + tail)
    with x.function.when(is_huge.any()):
        n = fraction = wide.like(0.0)
        for part in _PARTS:
            product = wide * part
            fraction = fraction + (product - (product * 0.25).intrinsic("roundeven") * 4.0)
            whole = fraction.intrinsic("roundeven")
            n, fraction = n + whole, fraction - whole
        turns.value = is_huge.choose(n, turns.value)
        rest.value = is_huge.choose(fraction, rest.value)
    quadrant = _bits(turns.value.cast("fptrunc", "float") + _ROUNDER)
    return quadrant, (rest.value * (math.pi / 2)).cast("fptrunc", "float")


def _sine(n: Value, r: Value) -> Value:
    """Return sin(n pi / 2 + r)."""
    square = r * r
    odd = (r * square).fma(_polynomial(square, _SIN), r)
    even = square.fma(_polynomial(square, _COS), 1.0)
    value = (n & 1).compare("==", 0).choose(odd, even)
    return (n & 2).compare("==", 0).choose(value, -value)


@_offered
def sin(x: Value) -> Value:
    return x.compare("==", 0.0).choose(x, _sine(*_quarter_turns(x)))


@_offered
def cos(x: Value) -> Value:
    n, r = _quarter_turns(x)
    return _sine(n + 1, r)
