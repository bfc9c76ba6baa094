"""Changes of dtype."""

from typing import Any

import numpy as np

from opdock_array._casting import cast
from opdock_array._table import Array, Namespace, kernel
from opdock_core import CPU, Call, dtype_code, dtype_from_code

_SUB_BYTE_WIDTHS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def _strings_stay_on_the_host(call: Call) -> str | None:
    if call.device.device_type != CPU and call.attributes["to"] == dtype_code(np.dtype(object)):
        return "makes strings only on the CPU"
    return None


@kernel("Cast", accepts=_strings_stay_on_the_host)
def cast_to(xp: Namespace, x: Array, *, round_mode: str, saturate: int, to: int) -> Array:
    return cast(xp, x, dtype_from_code(to), saturate=bool(saturate), round_mode=round_mode)


@kernel("CastLike")
def cast_like(xp: Namespace, x: Array, like: Array, *, round_mode: str, saturate: int) -> Array:
    return cast(xp, x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


def _bits(dtype: np.dtype[Any]) -> int:
    return _SUB_BYTE_WIDTHS.get(dtype.name, 8 * dtype.itemsize)


@kernel("BitCast")
def bit_cast(xp: Namespace, x: Array, *, to: int) -> Array:
    dtype = dtype_from_code(to)
    bits = _bits(x.dtype)
    if dtype.kind == "O" or _bits(dtype) != bits:
        raise ValueError(
            f"{x.dtype.name} cannot be read as {dtype.name}: "
            f"pick a numeric dtype of {bits} bits, or use Cast"
        )
    if bits < 8:  # The unused bits of each byte may hold copies of the sign.
        x = xp.asarray(x.view(np.uint8) & (2**bits - 1))
    return x.view(dtype)
