"""The one shape that all kernels have: a work-item for each position, and a pointer per array."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from acme_opencl.device import Array, OpenCL
from opdock_core import Call, Registry

C_TYPES = {"bool": "uchar", "int32": "int", "int64": "long", "float32": "float"}
FLOATS = ("float32",)
NUMBERS = ("float32", "int32", "int64")
#: The sizes and the strides are passed as a `long16`.
_MAX_AXES = 16


class Walk(NamedTuple):
    """Where an array's element is for each position. Both numbers count elements."""

    array: Array
    strides: Sequence[int]
    start: int = 0


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast(x: Array, shape: Sequence[int]) -> Walk:
    strides = [s if n != 1 else 0 for n, s in zip(x.shape, strides_of(x.shape), strict=True)]
    return Walk(x, [0] * (len(shape) - len(x.shape)) + strides)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def launch(code: str, shape: Sequence[int], *walks: Walk, **numbers: Any) -> None:
    """Run `code` at each position of `shape`, where `y`, `a`, `b` and `c` point into the arrays."""
    count, queue = math.prod(shape), walks[0].array.queue
    if not count:
        return
    sizes, *strides = _merged(shape, walks).T
    arguments = [queue.bad_index, np.int64(count), np.int32(len(sizes)), _long16(sizes)]
    for (x, _, start), steps in zip(walks, strides, strict=True):
        first = x.offset // x.dtype.itemsize + start
        arguments += [x.buffer.handle, np.int64(first), _long16(steps)]
    scalars = {name: np.int64(n) if isinstance(n, int) else n for name, n in numbers.items()}
    declared = tuple(f"{C_TYPES[n.dtype.name]} {name}" for name, n in scalars.items())
    source = _source(code, tuple(walk.array.dtype.name for walk in walks), declared)
    queue.launch(source, count, [*arguments, *scalars.values()])


def _merged(shape: Sequence[int], walks: Sequence[Walk]) -> np.ndarray:
    """Join the axes that every array walks as one. A row is a size and strides, innermost first."""
    rows: list[list[int]] = []
    for size, *steps in reversed(list(zip(shape, *(w.strides for w in walks), strict=True))):
        if rows and steps == [step * rows[-1][0] for step in rows[-1][1:]]:
            rows[-1][0] *= size
        elif size != 1:
            rows.append([size, *steps])
    return np.array(rows, np.int64).reshape(len(rows), 1 + len(walks))


def _long16(values: np.ndarray) -> np.ndarray:
    vector = np.zeros(_MAX_AXES, np.int64)
    vector[: len(values)] = values
    return vector


@functools.cache
def _source(code: str, dtypes: tuple[str, ...], scalars: tuple[str, ...]) -> str:
    """No size is in the text, so each kernel is compiled once for each set of dtypes."""
    arrays = dict(zip("yabc", map(C_TYPES.get, dtypes), strict=False))
    parameters = [f"__global {t} *{x}, long {x}_start, long16 {x}_steps" for x, t in arrays.items()]
    return f"""
        typedef {arrays["y"]} T;
        __kernel void run(__global uchar *bad_index, long count, int rank, long16 sizes,
                          {", ".join([*parameters, *scalars])}) {{
            long rest = get_global_id(0);
            if (rest >= count) return;
            {" ".join(f"{x} += {x}_start;" for x in arrays)}
            for (int axis = 0; axis < rank; axis++) {{
                long size = ((long *)&sizes)[axis], at = rest % size;
                rest /= size;
                {" ".join(f"{x} += at * ((long *)&{x}_steps)[axis];" for x in arrays)}
            }}
            {code}
        }}"""


def kernel(
    registry: Registry,
    op: str,
    dtypes: Collection[str] = tuple(C_TYPES),
    check: Callable[[Call], str | None] = lambda call: None,
) -> Callable[[Any], Any]:
    """`dtypes=` tests only the first input, so `accepts` looks at the others."""

    def accepts(call: Call) -> str | None:
        for spec in filter(None, call.inputs):
            if spec.type_name not in C_TYPES:
                return f"has no arithmetic on {spec.type_name}"
            if len(spec.shape or ()) > _MAX_AXES:
                return f"takes up to {_MAX_AXES} axes"
        return check(call)

    return registry.kernel(op, OpenCL.name, engine="OPENCL", dtypes=dtypes, accepts=accepts)
