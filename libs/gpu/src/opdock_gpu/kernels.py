"""Kernels that are compiled at run time for CUDA and HIP: engine JIT's, and an author's own."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import opdock_core
from opdock_array import NATIVE_OPERATORS
from opdock_core import ArgumentError, Call, Context, Registry
from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.module_cache import module_cache_of
from opdock_gpu._kernels.program import capabilities_of, compile_region
from opdock_gpu._kernels.toolchain import TOOLCHAINS, LaunchSettings, Toolchain
from opdock_graph import CompileOptions, Graph, add_compiler, fuser

__all__ = ["LaunchSettings", "Toolchain", "launch_settings", "launcher", "register"]

_VIEWS = frozenset(["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"])
#: The arguments of a kernel may take 4 KB.
_MAX_INPUTS = 64


def register(registry: Registry, device_type: str, toolchain: Toolchain) -> None:
    """Offer engine JIT on a type of device whose arrays are CuPy's. This loads no library."""
    TOOLCHAINS[device_type] = toolchain

    # A partial would hide from core which module the kernels come from.
    def compile(region: Graph, options: CompileOptions) -> fuser.FusedRegion:
        return compile_region(toolchain, region, options)

    vars(compile)["spelled_ops"] = ("Attention",)
    capabilities = capabilities_of(device_type)
    add_compiler(
        registry,
        device_type,
        compile,
        engine="JIT",
        ops=fuser.ops_for(capabilities),
        decomposes=fuser.DECOMPOSED_OPS,
        accepts=functools.partial(_accepts, capabilities),
        priority=50,
    )
    fuser.add_node_compiler(
        registry, device_type, cupy, NATIVE_OPERATORS, engine="JIT", priority=50
    )


def _accepts(capabilities: fuser.Capabilities, call: Call) -> str | None:
    if call.op in _VIEWS and call.origin == "call" and not call.by_name:
        return "gains nothing on this operator alone, and was not asked for by name"
    if len(call.inputs) > _MAX_INPUTS:
        return f"takes up to {_MAX_INPUTS} inputs"
    return fuser.declines(call, capabilities)


def launch_settings(device_type: str, architecture: str) -> LaunchSettings:
    """Return the row of a vendor's launch table that an architecture uses. It needs no card."""
    name = opdock_core.registry.target(device_type).device.device_type
    if name not in TOOLCHAINS:
        raise ArgumentError(
            f"{device_type} has no launch table. Install opdock-cuda or opdock-rocm."
        )
    return TOOLCHAINS[name].settings(architecture)


def launcher(source: str, name: str, *, options: Sequence[str] = ()) -> Callable[..., None]:
    """Return `launch(ctx, grid, block, *arguments, shared_bytes=0)` for a kernel in `source`.

    The kernel is `extern "C"`, and is compiled on its first launch on each card. `grid` and `block`
    are integers or tuples, and an empty grid launches nothing. Arguments are arrays on the device
    and NumPy scalars; a Python `int` is a `long long`, and a `float` a `double`.
    """
    if isinstance(options, str):
        raise ArgumentError(f"options must be a list, such as [{options!r}].")
    key = source, name, tuple(options)

    def launch(ctx: Context, grid: Any, block: Any, *arguments: Any, shared_bytes: int = 0) -> None:
        device, grid = ctx.device, _dimensions(grid)
        if device.device_type not in TOOLCHAINS:
            raise ArgumentError(f"{name} cannot run on {device}. Register it for CUDA or HIP.")
        # CuPy would launch one block.
        if 0 in grid:
            return
        gpu = module_cache_of(TOOLCHAINS[device.device_type], device.device_id)
        if (kernel := gpu.find(key)) is None:
            # The compiler's messages then count lines as the author does.
            (kernel,) = gpu.load(f"#line 1\n{source}", {key: name}, key[2])
        kernel.launch(grid, _dimensions(block), arguments, shared_mem=shared_bytes)

    return launch


def _dimensions(given: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ArgumentError(f"A grid or block is 1 to 3 sizes that are not negative, not {given}.")
    return sizes
