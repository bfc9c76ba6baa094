"""Each operator, as expressions on a schedule."""

import importlib
import pkgutil

from opdock_core import Call
from opdock_graph._fusion.ops.table import LOWERINGS

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

#: Operators whose loops have a `Product`, and all the others that can be fused.
PRODUCT_OPS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul"])
OPS = frozenset(LOWERINGS) - PRODUCT_OPS


def declines(call: Call) -> str | None:
    """Say why a call of one of `OPS` or `PRODUCT_OPS` cannot be fused, as `accepts` does."""
    entry = LOWERINGS[call.op]
    specs = (x for i, x in enumerate(call.inputs) if x and not call.schema.input(i).host)
    if any(spec.type_name not in entry.dtypes for spec in specs):
        return f"takes {' or '.join(entry.dtypes)}"
    return entry.check(call) if entry.check else None
