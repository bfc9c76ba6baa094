"""Linear quantisation: between real numbers and codes, by a scale and a zero point."""

import ml_dtypes
import numpy as np

from opdock_array._arguments import normalize_axis
from opdock_array._casting import cast
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code

FLOAT32 = np.dtype(np.float32)


def holds_integers(dtype: np.dtype) -> bool:
    """NumPy's `kind` does not tell the sub-byte integers from the narrow floats."""
    return dtype.name.startswith(("int", "uint"))


def as_float32(xp: Namespace, x: Array) -> Array:
    return x if x.dtype == FLOAT32 else cast(xp, x, FLOAT32)


def encode(
    xp: Namespace, steps: Array, zero_point: Array | None, dtype: np.dtype, *, saturate: bool = True
) -> Array:
    """Turn `steps`, a value in units of the scale, into codes. `zero_point` is float32.

    NaN becomes the lowest integer code, as in ONNX Runtime; ONNX leaves it open.
    """
    if not holds_integers(dtype):
        shifted = steps if zero_point is None else steps + zero_point
        return cast(xp, xp.asarray(shifted), dtype, saturate=saturate)
    # The zero point comes after the rounding, or an odd one would turn ties the other way.
    codes = xp.asarray(xp.rint(steps))
    if zero_point is not None:
        codes += zero_point
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    xp.fmax(codes, int(limits.min), out=codes)
    xp.fmin(codes, int(limits.max), out=codes)
    return codes.astype(dtype) if dtype.kind in "iu" else cast(xp, codes, dtype)


def _spread(
    xp: Namespace, name: str, values: Array, shape: tuple[int, ...], axis: int, block_size: int
) -> Array:
    """Make scales or zero points broadcast against a tensor of `shape`."""
    if values.size == 1 and (values.ndim <= 1 or not block_size):
        return values.reshape(())
    axis = normalize_axis(axis, len(shape))
    if not block_size:
        if values.shape != (shape[axis],):
            raise ValueError(
                f"the {name} has shape {values.shape}, but axis {axis} of the input has "
                f"{shape[axis]} entries: give one for each, a scalar, or set block_size"
            )
        return values.reshape((shape[axis],) + (1,) * (len(shape) - axis - 1))
    expected = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    if block_size < 0 or values.shape != expected:
        raise ValueError(
            f"the {name} has shape {values.shape}, but blocks of {block_size} along axis {axis} "
            f"of an input of shape {shape} need {expected}"
        )
    return xp.take(values, xp.arange(shape[axis]) // block_size, axis=axis)


def _division_dtype(x: np.dtype, scale: np.dtype, precision: int) -> np.dtype:
    if precision:
        return dtype_from_code(precision)
    if scale.name in ("float32", "float16", "bfloat16"):
        return scale
    # The scale's type cannot hold a quotient, and only float64 holds every int32.
    return np.dtype(np.float64) if holds_integers(x) else FLOAT32


@kernel("QuantizeLinear")
def quantize_linear(
    xp: Namespace,
    x: Array,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Array:
    dtype = dtype_from_code(output_dtype) if output_dtype else np.dtype(np.uint8)
    if y_zero_point is not None:
        if output_dtype and dtype != y_zero_point.dtype:
            raise ValueError(
                f"output_dtype is {dtype} but the zero point is {y_zero_point.dtype}: "
                "make them agree, or leave output_dtype unset"
            )
        dtype = y_zero_point.dtype
        y_zero_point = as_float32(xp, y_zero_point)
        y_zero_point = _spread(xp, "zero point", y_zero_point, x.shape, axis, block_size)
    division = _division_dtype(x.dtype, y_scale.dtype, precision)
    x, y_scale = cast(xp, x, division), cast(xp, y_scale, division)
    narrow = division.itemsize < FLOAT32.itemsize
    if narrow:
        x, y_scale = as_float32(xp, x), as_float32(xp, y_scale)
    steps = xp.asarray(x / _spread(xp, "scale", y_scale, x.shape, axis, block_size))
    if narrow:
        steps = as_float32(xp, cast(xp, steps, division))
    return encode(xp, steps, y_zero_point, dtype, saturate=bool(saturate))


@kernel("DequantizeLinear")
def dequantize_linear(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Array:
    dtype = dtype_from_code(output_dtype) if output_dtype else x_scale.dtype
    if dtype.name not in ("float32", "float16", "bfloat16"):
        raise ValueError(
            f"the output cannot be {dtype}: set output_dtype to FLOAT, FLOAT16 or BFLOAT16"
        )
    # In float16, a 16- or 32-bit code would overflow before the scale brought it down.
    steps = as_float32(xp, x)
    if x_zero_point is not None:
        zero_point = as_float32(xp, x_zero_point)
        steps = steps - _spread(xp, "zero point", zero_point, x.shape, axis, block_size)
    scale = _spread(xp, "scale", as_float32(xp, x_scale), x.shape, axis, block_size)
    return cast(xp, xp.asarray(steps * scale), dtype)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    zero = xp.zeros((), FLOAT32)
    low, high = (xp.fmin(x.min(), zero), xp.fmax(x.max(), zero)) if x.size else (zero, zero)
    scale = xp.where(high == low, zero + 1, (high - low) / 255)
    uint8 = np.dtype(np.uint8)
    zero_point = encode(xp, -low / scale, None, uint8)
    return encode(xp, x / scale, zero_point.astype(FLOAT32), uint8), scale, zero_point
