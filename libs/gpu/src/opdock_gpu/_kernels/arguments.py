"""What a kernel is told besides its pointers. Its signature is written from the same list."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdock_gpu._kernels.bound_loop import Nest
from opdock_gpu._kernels.launch_config import Variant

_SCALARS: dict[tuple[str, int], Any] = {
    ("Count", 32): np.uint32,
    ("Count", 64): np.uint64,
    ("Offset", 32): np.int32,
    ("Offset", 64): np.int64,
    ("long long", 32): np.int64,
    ("long long", 64): np.int64,
}


def arguments(nest: Nest, variant: Variant) -> dict[str, Any]:
    """Return each value by its declaration, such as "Count total"."""
    return {
        f"{kind} {name}": _SCALARS[kind, variant.index_bits](value)
        for kind, name, value in (*_sizes(nest, variant), *_strides(nest, variant))
    }


def _sizes(nest: Nest, variant: Variant) -> Iterator[tuple[str, str, int]]:
    *outer, length = nest.sizes
    counted = outer if nest.reduces else [*outer, length // variant.width]
    yield "Count", "total", math.prod(counted)
    if nest.reduces or not outer:
        yield "Count", "length", length
    if any(term.op == "count" for term in nest.terms):
        yield "long long", "count", nest.count
    for axis, size in enumerate(counted[1:], 1):
        yield "Count", f"size{axis}", size
        if variant.index_bits == 32:
            shift = (size - 1).bit_length()
            yield "Count", f"factor{axis}", (((1 << shift) - size) << 32) // size + 1
            yield "Count", f"shift{axis}", shift


def _strides(nest: Nest, variant: Variant) -> Iterator[tuple[str, str, int]]:
    pairs = zip(variant.formula.accesses, nest.operands, strict=True)
    for number, (access, operand) in enumerate(pairs):
        for axis, stride in enumerate(operand.strides[:-1]):
            yield "Offset", f"stride{access.group}_{axis}", stride
        if access.step == "any":
            yield "Offset", f"step{number}", operand.strides[-1]
        if operand.lookup:
            yield "long long", f"extent{number}", operand.lookup[0]
            yield "long long", f"lookup_stride{number}", operand.lookup[1]
