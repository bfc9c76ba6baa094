"""Arrays in a kernel: their attributes, their elements, and private ones."""

import ast
import functools
import math
from collections.abc import Sequence
from typing import Any

from opdock_core import as_dtype
from opdock_kernel._frontend.arithmetic import binary, unary
from opdock_kernel._frontend.builder import Builder, number_of
from opdock_kernel._frontend.conversions import cast, converted, index_of
from opdock_kernel._frontend.source import Unsupported
from opdock_kernel._frontend.values import Number, View, apply, integer, is_number, kind_of
from opdock_kernel._ir import (
    Allocate,
    Apply,
    Array,
    AtomicAdd,
    Const,
    Expression,
    For,
    Load,
    Statement,
    Store,
    Var,
    variables_in,
)

#: The label of a private array, until a variable gives it its name.
UNNAMED = "made here"
ATOMIC_DTYPES = ("float32", "float64", "int32", "int64", "uint32", "uint64")


def shape_of(view: View) -> tuple[Any, ...]:
    return tuple(x.value if isinstance(x, Const) else Number(x, int) for x in view.sizes)


def attribute(builder: Builder, view: View, name: str) -> Any:
    shape = shape_of(view)
    if name == "size":
        return functools.reduce(functools.partial(binary, builder, ast.Mult), shape or [1])
    known = {"shape": shape, "ndim": len(shape), "dtype": as_dtype(view.array.dtype)}
    if name not in known:
        raise Unsupported(
            f"An array has .shape, .ndim, .size and .dtype in a kernel, but not .{name}. "
            "Write a loop, or do that before the call."
        )
    return known[name]


def _fault(builder: Builder, view: View) -> int:
    return builder.fault(IndexError, f"an index of the array {view.label} is out of range")


def part_of(builder: Builder, view: View, index: Any) -> View:
    """Apply a subscript. Only an index that is a negative constant counts from the end."""
    items = index if isinstance(index, tuple) else (index,)
    if len(items) > len(view.sizes):
        raise Unsupported(
            f"{view.label} has {len(view.sizes)} axes here, but is given {len(items)} indices. "
            "Pass an array of the rank that the kernel expects."
        )
    indices = []
    for item, size in zip(items, view.sizes, strict=False):
        at = index_of(item, "An index")
        from_end = not isinstance(item, Number) and item < 0
        indices.append(builder.bind(apply("+", size, at) if from_end else at, "at"))
    return View(view.array, view.label, (*view.prefix, *indices))


def read(builder: Builder, view: View, index: Any) -> Any:
    """Return `view[index]`: a number, or with too few indices a view."""
    part, dtype = part_of(builder, view, index), view.array.dtype
    if not part.sizes:
        var = builder.variable(dtype, view.label)
        builder.body.append(Load(var, view.array, part.prefix, _fault(builder, view)))
        return Number(var, as_dtype(dtype).type)
    for at, size in zip(part.prefix[len(view.prefix) :], view.sizes, strict=False):
        inside = apply("<", cast(at, "uint64"), cast(size, "uint64"))
        builder.check(inside, IndexError, f"an index of the array {view.label} is out of range")
    return part


def element(builder: Builder, view: View, index: Any) -> View:
    """Return the place of an element that is to be written."""
    part = part_of(builder, view, index)
    if part.sizes:
        raise Unsupported(
            f"{view.label} has {view.array.rank} axes, and a kernel writes one element at a time. "
            "Give an index for each axis."
        )
    if view.array.shape is not None and number_of(view.array) < builder.parallel_start:
        raise Unsupported(
            f"All iterations of the parallel loop would write to the same {view.label}. "
            "Make it inside the loop, or pass it as an argument."
        )
    return part


def write(builder: Builder, place: View, value: Any) -> None:
    stored = converted(builder, value, as_dtype(place.array.dtype).type)
    builder.body.append(Store(place.array, place.prefix, stored, _fault(builder, place)))


def add_atomically(builder: Builder, place: View, value: Any, sign: type = ast.Add) -> None:
    kind = as_dtype(place.array.dtype).type
    term: Any = Number(converted(builder, value, kind), kind)
    term = unary(builder, ast.USub, term) if sign is ast.Sub else term
    builder.body.append(
        AtomicAdd(place.array, place.prefix, term.expression, _fault(builder, place))
    )


def may_be_shared(builder: Builder, place: View) -> bool:
    """Whether two iterations of the parallel loop might both reach this element."""
    if builder.grid is None or place.array.shape is not None:
        return False
    return not set(builder.grid) <= {x for at in place.prefix for x in _implied(builder, at)}


def _implied(builder: Builder, at: Expression) -> set[Var]:
    """Return the variables whose values follow from that of an index."""

    def is_uniform(x: Expression) -> bool:
        return all(
            number_of(var) < builder.grid_start
            or (var in builder.definitions and is_uniform(builder.definitions[var]))
            for var in variables_in(x)
        )

    match builder.resolved(at):
        case Var() as var:
            return {var}
        case Apply(op="*", operands=[x, Const(value=k)] | [Const(value=k), x]) if k:
            return _implied(builder, x)
        case Apply(op="+" | "-", operands=[a, b]):
            for x, other in ((a, b), (b, a)):
                if is_uniform(other):
                    return _implied(builder, x)
                # A flattened index: `row * n + column`, where the column is below n.
                extent = builder.extents.get(other) if isinstance(other, Var) else None
                product = builder.resolved(x)
                if isinstance(product, Apply) and product.op == "*":
                    for row, width in (product.operands, product.operands[::-1]):
                        if width == extent and is_uniform(width):
                            return _implied(builder, row) | _implied(builder, other)
    return set()


def allocate(builder: Builder, shape: Any, fill: Any, dtype: str) -> View:
    sizes: Sequence[Any] = shape if isinstance(shape, tuple) else (shape,)
    if not all(is_number(x) and isinstance(index_of(x, "A size"), Const) and x >= 0 for x in sizes):
        raise Unsupported(
            "The size of a private array must be a constant, and not negative. Use a number from "
            "the enclosing scope, or pass an array to work in as an argument."
        )
    kind_of(fill)
    array = Array(builder.name("private"), dtype, len(sizes), tuple(map(int, sizes)))
    view, value = View(array, UNNAMED), converted(builder, fill, as_dtype(dtype).type)
    indices = tuple(builder.variable("int64", "at") for _ in sizes)
    loop: Statement = Store(array, indices, builder.bind(value), _fault(builder, view))
    for index, size in zip(indices[::-1], sizes[::-1], strict=True):
        loop = For(index, integer(0), integer(int(size)), [loop])
    builder.body += [Allocate(array), loop]
    return view


def private_bytes(array: Array) -> int:
    return math.prod(array.shape or ()) * as_dtype(array.dtype).itemsize
