"""Operators that make a tensor from sizes, bounds or chance."""

from typing import Any

import numpy as np

from opdock_core import dtype_from_code
from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import natural_sizes, ranked, scalar
from opdock_graph._shapes.rules._table import Shape, dtype_rule, shape_rule
from opdock_graph._sizes.reasoner import Reasoner


@shape_rule("ConstantOfShape")
def _constant_of_shape(r: Reasoner, shape: Fact, **_: Any) -> Shape:
    return natural_sizes(r, shape)


@dtype_rule("ConstantOfShape")
def _fill_dtype(r: Reasoner, shape: Fact, *, value: Any, **_: Any) -> Any:
    return np.dtype(np.float32) if value is None else value.dtype


@shape_rule("Range")
def _range(r: Reasoner, *bounds: Fact, **_: Any) -> Shape:
    start, limit, delta = (scalar(r, bound) for bound in bounds)
    try:
        delta = r.integer(delta)
    except UnknownError:
        return [r.unknown()]
    if delta == 0:
        raise ValueError("delta is 0, so the range has no end: use another step.")
    span = limit - start if delta > 0 else start - limit
    return [(r.maximum(span, 0) + abs(delta) - 1) // abs(delta)]


@shape_rule("Shape")
def _shape(r: Reasoner, x: Fact, *, start: int, end: int | None, **_: Any) -> Shape:
    return [r.unknown() if x.shape is None else len(x.shape[start:end])]


@shape_rule("Size")
def _size(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return []


@shape_rule("DequantizePacked RandomNormal RandomUniform")
def _stated(r: Reasoner, *inputs: Fact, shape: list[int], **_: Any) -> Shape:
    r.require(min(shape, default=0), 0, "a size cannot be negative.")
    return shape


@shape_rule("Multinomial")
def _multinomial(r: Reasoner, x: Fact, *, sample_size: int, **_: Any) -> Shape:
    r.require(sample_size, 0, "sample_size cannot be negative.")
    return [ranked(r, x, 2, "the input")[0], sample_size]


@dtype_rule("Multinomial RandomNormal RandomUniform")
def _drawn(r: Reasoner, *inputs: Fact, dtype: int, **_: Any) -> Any:
    return dtype_from_code(dtype)
