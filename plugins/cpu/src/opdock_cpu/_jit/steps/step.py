"""A kernel with its tasks and arguments, and the arithmetic that cuts work into tasks."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from opdock_cpu._jit.codegen.operands import TAIL, Bounds, Code, nest_fields
from opdock_graph.fuser import Address, Dim, Lookup, Loop, maximum
from opdock_kernel.classes import frozen


@frozen
class Scratch:
    """The address of at least this many bytes, which are the step's own while it runs."""

    nbytes: Dim


@frozen
class Inner:
    """The distance in words from here to another kernel's arguments."""

    arguments: list["Argument"]


#: A `Lookup` stands for the code of its fault, and `Code` for the function's address.
Argument: TypeAlias = "Dim | Address | Lookup | Code | Scratch | Inner"


@frozen
class Step:
    """One kernel of a program, with its number of tasks and its arguments."""

    code: Code
    tasks: Dim
    arguments: list[Argument]
    #: Roughly, in floating-point operations.
    work: Dim


@functools.lru_cache(1024)
def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


@functools.lru_cache(256)
def even_block(rows: Dim, most: Dim, unit: int) -> Dim:
    return ceil_div(ceil_div(rows, maximum(ceil_div(rows, most), 1)), unit) * unit


def tail_case(loop: Loop, width: int) -> frozenset[str]:
    """Return `TAIL`, unless the loop's rows are known to be whole multiples of `width`."""
    return frozenset([TAIL] * (loop.length // width * width != loop.length))


def nest_arguments(loop: Loop) -> list[Argument]:
    """Return the value of each argument that goes with a loop's formula."""
    lookups = iter(loop.lookups)

    def bounds(term: int) -> Bounds:
        lookup = next(lookups)
        return Bounds(lookup.size * (lookup.op == "Gather"), lookup.size, lookup.stride, lookup)

    values: dict[str, Callable[..., Sequence[Argument]]] = {
        "length": lambda: [loop.length],
        "size": lambda axis: [loop.sizes[axis]],
        "stride": lambda group, axis: [loop.strides[group][axis]],
        "address": lambda number: [loop.addresses[number]],
        "step": lambda number: [loop.steps[number]],
        "bounds": bounds,
        "constant": lambda term: [loop.formula.terms[term].detail.bits],
    }
    return [x for name, *which in nest_fields(loop.formula) for x in values[name](*which)]
