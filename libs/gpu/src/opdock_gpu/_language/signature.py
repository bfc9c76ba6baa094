"""The names and parameters of a stage's kernel, and the values that a launch gives them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdock_gpu._kernels.codegen.terms import TYPES
from opdock_kernel.emitting import Array, Program, Stage, Var
from opdock_kernel.scalar_ops import HALVES


def name_of(thing: Array | Var) -> str:
    """No name of ours or of a vendor's ends in an underscore, as `log2` or `M_PI_2` do not."""
    return f"{thing.name}_"


def kernel_name(program: Program, number: int) -> str:
    """Return the name that a profiler shows for a stage."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', program.name)}_stage{number}"


def strided_axes(array: Array) -> range:
    """Return the axes whose strides are known only at the launch."""
    return range(array.rank - array.unit_stride)


def declarations(program: Program, stage: Stage) -> Iterator[list[str]]:
    """Yield the parameters of a stage's kernel, in groups: one for each argument, then the grid."""
    for parameter in program.parameters:
        name = name_of(parameter)
        if isinstance(parameter, Var):
            yield [f"{TYPES[parameter.dtype]} {name}"]
            continue
        yield [
            f"{'' if parameter in program.written else 'const '}char* __restrict__ {name}",
            *(f"long long {name}size{axis}" for axis in range(parameter.rank)),
            *(f"long long {name}stride{axis}" for axis in strided_axes(parameter)),
        ]
    extents = (f"long long extent{axis}" for axis in range(1, len(stage.indices)))
    yield ["unsigned* fault", "long long total", *extents]


def values(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """Return what all stages take before `fault`. CuPy passes a Python int as a long long."""
    found: list[Any] = []
    for parameter, x in zip(program.parameters, arguments, strict=True):
        if isinstance(parameter, Array):
            found += x.data.ptr, *x.shape, *x.strides[: len(strided_axes(parameter))]
        else:
            found.append(x.view(np.uint16) if parameter.dtype in HALVES else x)
    return found
