"""What a stored plan needs of the CPU. None of it loads the plugins, the fuser or LLVM."""

import copy
import json
from typing import Any

import numpy as np

from opdock_core import CPU, Registry, as_dtype
from opdock_core.planning import Target
from opdock_cpu._allocator import GLOBAL_ALLOCATOR
from opdock_cpu._device import Cpu
from opdock_cpu._jit import pool
from opdock_cpu._jit.elf import immortal, load_stored
from opdock_cpu._jit.table import Form, Table

PLUGIN = "opdock-cpu"


def register(registry: Registry, op: str) -> None:
    """Add only the device, its allocator, and engine NUMPY's kernels of `op`, if one is named."""
    registry.add_device(Cpu())
    registry.set_allocator(CPU, GLOBAL_ALLOCATOR)
    if op:
        import opdock_array

        opdock_array.register_operator(registry, CPU, op, engine="NUMPY")


def has_kernel(op: str) -> bool:
    import opdock_array

    return opdock_array.has_kernel(op)


def native_operators() -> tuple[Any, Any]:
    import opdock_array

    return np, opdock_array.NATIVE_OPERATORS


def shared(earlier: Any) -> Any:
    """Return the code that is no one program's: this process's, and what an earlier plan had."""
    from opdock_kernel import LIBRARY_LAUNCHES

    functions, launches = (dict(each) for each in earlier or ((), ()))
    functions |= {name: function.stored() for name, function in pool.FUNCTIONS.copy().items()}
    for kernel, each in LIBRARY_LAUNCHES.copy().items():
        records = [*launches.get(kernel, ()), *(x.record() for x in reversed(each))]
        launches[kernel] = [*{json.dumps(record[:2]): record for record in records}.values()]
    return [*functions.items()], [*launches.items()]


def load_shared(stored: Any) -> None:
    # These last as long as the process, and must not keep a plan's file mapped.
    functions, launches = copy.deepcopy(stored)
    lacking = {name: code for name, code in functions if name not in pool.FUNCTIONS}
    for name, function in zip(lacking, load_stored([*lacking.values()]), strict=True):
        pool.FUNCTIONS.setdefault(name, immortal(function))
    for kernel, records in launches:
        from opdock_cpu._jit.kernel_launch import StoredLaunch
        from opdock_kernel import LIBRARY_LAUNCHES

        LIBRARY_LAUNCHES.setdefault(kernel, [*map(StoredLaunch, records)])


def load_program(where: Target, record: Any) -> Table:
    form, functions = record
    return Table(
        Form(*form), load_stored(functions), lambda n, kind: where.empty(n, as_dtype(kind))
    )
