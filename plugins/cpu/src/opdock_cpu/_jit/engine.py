"""Register engine JIT. LLVM is imported only to compile a region."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_array import NATIVE_OPERATORS
from opdock_core import CPU, Call, DeviceUnavailableError, Registry
from opdock_core.planning import signal_error
from opdock_cpu._jit.aliases import as_aliases
from opdock_cpu._jit.capabilities import capabilities
from opdock_cpu._jit.machine import Machine
from opdock_graph import CompileOptions, Graph, add_compiler, fuser

#: The fewest elements for which a lone call repays compiling and launching, by its cost.
_MIN_ELEMENTS = {"costly": 1 << 15, "cheap": 1 << 19}
_MIN_IN_BODY = 1 << 12
#: Which operators it takes depends on no processor, and asking for the host's would run LLVM.
_CAPABILITIES = capabilities(Machine("any", "generic", "", lanes=4))


def register(registry: Registry) -> None:
    add_compiler(
        registry,
        CPU,
        _compile,
        engine="JIT",
        ops=fuser.ops_for(_CAPABILITIES),
        decomposes=fuser.DECOMPOSED_OPS,
        accepts=_accepts,
        priority=50,
        narrow_weights=True,
    )
    fuser.add_node_compiler(
        registry, CPU, np, NATIVE_OPERATORS, engine="JIT", priority=50, obstacle=obstacle
    )


def _accepts(call: Call) -> str | None:
    reason = fuser.declines(call, _CAPABILITIES) or _too_small(call) or obstacle()
    return reason or fuser.declines(call, _of_host())


@functools.cache
def _of_host() -> fuser.Capabilities:
    from opdock_cpu._jit import code_cache

    return capabilities(code_cache.host())


def _too_small(call: Call) -> str | None:
    if call.by_name or call.origin == "graph":
        return None
    least = (
        _MIN_IN_BODY if call.origin == "body" else _MIN_ELEMENTS.get(fuser.cost_of(call.op) or "")
    )
    if least is None:
        return "gains nothing on this operator alone, and was not asked for by name"
    shapes = [spec.shape or () for spec in call.inputs if spec]
    if all(None not in shape and math.prod(shape) < least for shape in shapes):
        return f"leaves calls of fewer than {least:,} elements, unless it is asked for by name"
    return None


@functools.cache
def obstacle() -> str | None:
    """Say why no generated code can run in this process. The user is told once."""
    try:
        from opdock_cpu._jit import pool

        pool.check()
    except (ImportError, OSError, RuntimeError, DeviceUnavailableError) as error:
        if signal_error():
            raise
        warnings.warn(
            f"Engine JIT cannot work here, so slower engines take its place: {error}\n"
            "Set OPDOCK_DISABLE_ENGINES=JIT to do without it quietly.",
            stacklevel=1,
        )
        return f"cannot work here: {error}"
    return None


@fuser.with_control_flow
def _compile(region: Graph, options: CompileOptions) -> Callable[..., Any]:
    from opdock_cpu._jit.program import compile_region

    return as_aliases(region) or compile_region(region, options)
