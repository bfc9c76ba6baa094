"""Arithmetic on shapes: the elements of small integer tensors, as symbolic sizes.

These rules run after the shape rules, and get the result's fixed shape as the keyword `shape`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._table import Several, content_rule
from opdock_graph._shapes.rules.layout import slices
from opdock_graph._sizes import Dim, apply, divide_exactly, never_negative
from opdock_graph._sizes.reasoner import Reasoner


def _content(fact: Fact) -> Any:
    if (content := fact.content()) is None:
        raise UnknownError("This value is data.")
    return content


def _decided(answer: bool | None) -> bool:
    if answer is None:
        raise UnknownError("This comparison depends on the sizes.")
    return answer


def _divide(r: Reasoner, a: Dim, b: Dim) -> Dim:
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    floors = b != 0 and never_negative(a) and never_negative(b)
    return a // b if floors else apply("truncdiv", a, b)


_PAIRWISE: dict[str, Callable[[Reasoner, Any, Any], Any]] = {
    "Add": lambda r, a, b: a + b,
    "Sub": lambda r, a, b: a - b,
    "Mul": lambda r, a, b: a * b,
    "Div": _divide,
    "Min": Reasoner.minimum,
    "Max": Reasoner.maximum,
    "Equal": lambda r, a, b: _decided(r.equal(a, b)),
    "Less": lambda r, a, b: not _decided(r.at_least(a, b)),
    "Greater": lambda r, a, b: not _decided(r.at_least(b, a)),
    "LessOrEqual": lambda r, a, b: _decided(r.at_least(b, a)),
    "GreaterOrEqual": lambda r, a, b: _decided(r.at_least(a, b)),
}


def _pairwise(function: Callable[..., Any], r: Reasoner, *inputs: Fact, **_: Any) -> Any:
    each = np.frompyfunc(functools.partial(function, r), 2, 1)
    return functools.reduce(each, map(_content, inputs))


for _op, _function in _PAIRWISE.items():
    content_rule(_op)(functools.partial(_pairwise, _function))


@content_rule("Mod")
def _mod(r: Reasoner, a: Fact, b: Fact, *, fmod: int, **_: Any) -> Any:
    return _pairwise(lambda r, x, y: y and x - y * (_divide(r, x, y) if fmod else x // y), r, a, b)


@content_rule("Neg")
def _neg(r: Reasoner, x: Fact, **_: Any) -> Any:
    return np.frompyfunc(operator.neg, 1, 1)(_content(x))


@content_rule("Where")
def _where(r: Reasoner, condition: Fact, a: Fact, b: Fact, **_: Any) -> Any:
    return np.where(_content(condition).astype(bool), _content(a), _content(b))


@content_rule("Shape")
def _shape(r: Reasoner, x: Fact, *, start: int, end: int | None, **_: Any) -> Any:
    return x.dims[start:end]


@content_rule("Size")
def _size(r: Reasoner, x: Fact, **_: Any) -> Any:
    return math.prod(x.dims)


@content_rule("Cast CastLike Flatten Identity Reshape Squeeze Unsqueeze")
def _same_elements(r: Reasoner, x: Fact, *others: Any, shape: tuple[int, ...], **_: Any) -> Any:
    return _content(x).reshape(shape)


@content_rule("Expand")
def _expand(r: Reasoner, x: Fact, sizes: Fact, *, shape: tuple[int, ...], **_: Any) -> Any:
    return np.broadcast_to(_content(x), shape)


@content_rule("Transpose")
def _transpose(r: Reasoner, x: Fact, *, perm: list[int] | None, **_: Any) -> Any:
    return _content(x).transpose(perm)


@content_rule("Concat")
def _concat(r: Reasoner, *inputs: Fact, axis: int, **_: Any) -> Any:
    return np.concatenate([_content(x) for x in inputs], axis)


@content_rule("Gather")
def _gather(r: Reasoner, x: Fact, indices: Fact, *, axis: int, **_: Any) -> Any:
    content, chosen = _content(x), indices.integers(r)
    size = content.shape[axis]
    if not all(-size <= index < size for index in chosen):
        raise ValueError(f"the indices {chosen} do not fit an axis of {size}.")
    return content.take(np.array(chosen, np.intp), axis)


@content_rule("Slice")
def _slice(r: Reasoner, x: Fact, *bounds: Fact | None, **_: Any) -> Any:
    content = _content(x)
    for axis, (first, count, step) in slices(r, x.dims, *bounds).items():
        chosen = [r.integer(first) + step * index for index in range(r.integer(count))]
        content = content.take(np.array(chosen, np.intp), axis)
    return content


@content_rule("Split")
def _split(r: Reasoner, x: Fact, split: Fact | None, *, axis: int, outputs: int, **_: Any) -> Any:
    content = _content(x)
    sizes = [-(-content.shape[axis] // outputs)] * outputs if split is None else split.integers(r)
    return Several(np.split(content, np.cumsum(sizes)[:-1], axis))


@content_rule("ReduceProd")
def _product(r: Reasoner, x: Fact, axes: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    if math.prod(shape) != 1:
        raise UnknownError("Only a product of all the elements is followed.")
    return math.prod(_content(x).flat)
