"""Forms of opset 1 that the newest form cannot spell, and that no exporter writes any more."""

from typing import Any

import numpy as np

from opdock_array._arguments import normalize_axis, scalar
from opdock_array._casting import cast
from opdock_array._ops.pooling import global_lp_pool, lp_pool
from opdock_array._ops.shape import concat, tile
from opdock_array._table import Array, Namespace, kernel
from opdock_core import Call, as_dtype

#: The names in ONNX's `TensorProto.DataType` that are not NumPy's in upper case.
_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}


@kernel("Cast", opsets=(1,), host_only=True)
def cast_1(xp: Namespace, x: Array, *, to: str) -> Array:
    return cast(xp, x, as_dtype(_DTYPE_NAMES.get(to.upper(), to.lower())))


def _states_no_axis(call: Call) -> str | None:
    return None if call.attributes["axis"] is None else "leaves a stated axis to the newest form"


@kernel("Concat", opsets=(1,), accepts=_states_no_axis, host_only=True)
def concat_1(xp: Namespace, *xs: Array, axis: None) -> Array:
    return concat(xp, *xs, axis=1)


@kernel("Tile", opsets=(1,), host_only=True)
def tile_1(xp: Namespace, x: Array, tiles: Array, axis: Array) -> Array:
    """Tile of opset 1.

    Repeats one axis. The count and the axis have the dtype of `x`.
    """
    repeats = np.ones(x.ndim, np.int64)
    repeats[normalize_axis(int(scalar("axis", axis)), x.ndim)] = int(scalar("tiles", tiles))
    return tile(xp, x, repeats)


@kernel("GlobalLpPool", opsets=(1,), host_only=True)
def global_lp_pool_1(xp: Namespace, x: Array, *, p: float) -> Array:
    return global_lp_pool(xp, x, p=p)


@kernel("LpPool", opsets=(1,), host_only=True)
def lp_pool_1(xp: Namespace, x: Array, **attributes: Any) -> Array:
    return lp_pool(xp, x, ceil_mode=0, dilations=None, **attributes)
