"""Whether a target has any use for patterns. Most have none, and so import no more of this."""

from typing import Any

from opdock_core import Kernel
from opdock_core.planning import Target
from opdock_graph._planning.compilers import Decomposer, OneNodeKernel

#: Their engines fuse what is spelled out, or are only a reference.
OUR_PLUGINS = ("opdock-cpu", "opdock-cuda", "opdock-rocm", "opdock-graph")
#: Those that `spellings` has.
SPELLED_OPS = (
    *("Gelu", "Swish", "Softmax", "LayerNormalization", "RMSNormalization", "Attention"),
    "com.microsoft.FusedConv",
)


def wants_spellings(kernel: Kernel) -> bool:
    """One of ours lists those that it gains by as `spelled_ops`, on itself or its compiler."""
    function: Any = kernel.function
    if kernel.plugin not in OUR_PLUGINS:
        return not isinstance(function, Decomposer)
    owner = function.compiler.compile if isinstance(function, OneNodeKernel) else function
    return kernel.op in getattr(owner, "spelled_ops", ())


def sought_ops(target: Target) -> list[str]:
    """Return the operators that have both a pattern and a kernel that could take its place."""
    snapshot, device_type = target.snapshot, target.device.device_type
    kernels = snapshot.kernels.get
    spelled = [x for x in SPELLED_OPS if any(map(wants_spellings, kernels((device_type, x), ())))]
    own = [op for kind, op in snapshot.rules if kind == "pattern" and kernels((device_type, op))]
    return list(dict.fromkeys([*spelled, *own]))
