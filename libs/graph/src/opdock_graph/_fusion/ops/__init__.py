"""Lowerings: each operator as expressions on a schedule, and which of them a back end can take."""

import importlib
import pkgutil
from collections.abc import Collection

from opdock_core import Call, dtype_code
from opdock_graph._bodies.standard import classic
from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.ops.table import LOWERINGS, Lowering

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

#: These are worth taking through their bodies, as `add_compiler(decomposes=...)` does.
DECOMPOSED_OPS = (
    *("CastLike", "Celu", "DepthToSpace", "Dropout", "GeGLU", "Softsign"),
    *("SpaceToDepth", "SwiGLU", "ThresholdedRelu", "Tile", "ArgMax", "ArgMin"),
    *classic.BODIES,
)


def ops_for(capabilities: Capabilities) -> list[str]:
    """Return the operators that can be fused for a back end."""
    offered = ((op, row) for op, row in LOWERINGS.items() if row.is_offered)
    return sorted(
        op
        for op, row in offered
        if _by_library(row, capabilities) or all(map(capabilities.has, row.needs))
    )


def _by_library(row: Lowering, capabilities: Capabilities) -> frozenset[str]:
    return row.library_dtypes if capabilities.library_dtypes else frozenset()


def cost_of(op: str) -> str | None:
    """Say whether a lone call is "cheap" or "costly", or None if compiling it gains nothing."""
    return LOWERINGS[op].cost


def declines(call: Call, capabilities: Capabilities) -> str | None:
    """Say why a call of one of `ops_for(capabilities)` cannot be fused, as `accepts` does."""
    row = LOWERINGS[call.op]
    if reason := other_dtype(
        call, (_by_library(row, capabilities) or row.dtypes) & capabilities.dtypes
    ):
        return reason
    return other_result(call, capabilities.dtypes) or (row.check(call) if row.check else None)


def other_dtype(call: Call, dtypes: Collection[str]) -> str | None:
    """Decline a call that has an input of any other dtype on the device."""
    specs = (x for i, x in enumerate(call.inputs) if x and not call.schema.input(i).host)
    return None if all(x.type_name in dtypes for x in specs) else f"takes {_listed(dtypes)}"


def other_result(call: Call, dtypes: Collection[str]) -> str | None:
    """Decline a call whose attributes, or inputs on the host, ask for any other dtype."""
    asked = call.attributes.get("to")
    if (value := call.attributes.get("value")) is not None:
        asked = dtype_code(value.dtype)
    elif call.op == "Range" and call.inputs[0] and call.inputs[0].dtype is not None:
        asked = dtype_code(call.inputs[0].dtype)
    fits = asked is None or asked in map(dtype_code, dtypes)
    return None if fits else f"gives only {_listed(dtypes)}"


def _listed(dtypes: Collection[str]) -> str:
    *rest, last = sorted(dtypes) or ["no dtype"]
    return f"{', '.join(rest)} or {last}" if rest else last
