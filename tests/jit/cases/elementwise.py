"""Elementwise operators."""

import numpy as np

from jit.cases.drawing import case
from opdock_graph.fuser import SCALAR_OPS


def _factors(d):
    names = {
        "Elu EluGradient LeakyRelu Swish": ["alpha"],
        "HardSigmoid": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
    }
    chosen = next((names[ops] for ops in names if d.op in ops.split()), [])
    return {name: d.kind.choice([0.25, 1.0, 1.5, -0.5]) for name in chosen if d.flip(0.7)}


@case(" ".join(row.onnx for row in SCALAR_OPS.values() if row.onnx))
@case(
    "Cosh Elu HardSigmoid HardSwish Identity IsNaN LeakyRelu Mish Reciprocal Relu Selu Sign Sinh "
    "Softplus Swish Tan"
)
def _unary(d):
    return [d.floats(d.shape())], _factors(d)


@case("Ceil Floor Round")
def _rounding(d):
    return [d.halves(d.shape())], {}


@case("Gelu")
def _gelu(d):
    return [d.floats(d.shape())], {"approximate": d.kind.choice(["none", "tanh"])}


def _operands(d, make, count):
    shape = d.shape()
    return [make(d.narrowed(shape)) for _ in range(count)]


@case("Add Div EluGradient Mul ReluGradient SigmoidGradient Sub TanhGradient")
def _binary(d):
    return _operands(d, d.floats, 2), _factors(d)


@case("Equal Greater GreaterOrEqual Less LessOrEqual")
def _comparison(d):
    return _operands(d, d.halves, 2), {}


@case("Max Mean Min Sum")
def _variadic(d):
    return _operands(d, d.floats, d.kind.randint(1, 4)), {}


@case("And Not Or Xor")
def _logic(d):
    return _operands(d, d.bools, 1 if d.op == "Not" else 2), {}


@case("IsInf")
def _is_inf(d):
    return [d.floats(d.shape())], {
        f"detect_{end}": +d.flip(0.7) for end in ("negative", "positive")
    }


@case("BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Mod")
def _integers(d):
    dtype, shape = d.kind.choice(["i1", "i4", "i8", "u1", "u2", "u4", "u8"]), d.shape()
    limits = np.iinfo(dtype)
    large = d.integers(d.narrowed(shape), limits.min, limits.max, dtype)
    small = d.integers(d.narrowed(shape), max(limits.min, -9), 70, dtype)
    attributes = {
        "BitShift": {"direction": d.kind.choice(["LEFT", "RIGHT"])},
        "Mod": {"fmod": +d.flip()},
    }
    return [large, small][: 1 if d.op == "BitwiseNot" else 2], attributes.get(d.op, {})


@case("Where")
def _where(d):
    shape = d.shape()
    return [make(d.narrowed(shape)) for make in (d.bools, d.floats, d.floats)], {}


@case("PRelu")
def _prelu(d):
    shape = d.shape()
    return [d.floats(shape), d.weights(d.narrowed(shape))], {}


@case("Clip")
def _clip(d):
    return [d.floats(d.shape()), *(d.weights([]) if d.flip(0.7) else None for _ in "ab")], {}


@case("Pow")
def _pow(d):
    exponent = d.source().choice([0, 1, 2, 3, 4, -1, 0.25, 2.5])
    return [d.floats(d.shape()), np.array(exponent, np.float32)], {}


@case("Cast")
def _cast(d):
    dtype, shape = np.dtype(d.kind.choice(["?", "f4", "i4", "i8", "u1"])), d.shape()
    if dtype.kind in "iu":
        return [d.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)], {"to": 1}
    return [d.floats(shape).astype(dtype)], {"to": 1}
