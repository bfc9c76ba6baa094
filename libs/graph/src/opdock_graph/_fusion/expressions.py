"""Typed expressions over strided views of buffers: what lowerings build, and loops are made of."""

from collections.abc import Callable, Container, Iterator
from typing import Any, TypeAlias

from opdock_core import as_dtype
from opdock_graph._fusion.loop_ir import constant_value
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import HALVES, SCALAR_OPS, evaluate, result_dtype

Strides: TypeAlias = tuple[Dim, ...]
FLOAT = "float32"


@frozen(eq=False)
class Buffer:
    """Memory: part of the arena, unless it is an input or output (`position`) or a constant."""

    dtype: str
    count: Dim = 0
    position: int | None = None
    is_constant: bool = False

    @property
    def itemsize(self) -> int:
        return as_dtype(self.dtype).itemsize


#: What "index" terms view. It is never read, since each element's value is its own position.
#: So positions are sliced, permuted and broadcast as any array is.
POSITIONS = Buffer("int8", is_constant=True)


@frozen(cache_hash=True)
class View:
    """A buffer's elements by offset and strides. An axis known to be 1 long has the stride 0."""

    buffer: Buffer
    offset: Dim
    strides: Strides


@frozen(eq=False)
class Expr:
    """A formula's term before it is numbered, with its arguments and the views that it reads.

    The `detail` of a "gather" or "scatter" is its `Lookup`. That of a "matmul" is a `Matmul`,
    whose accesses number `views`, and its `Contraction`.
    """

    op: str
    dtype: str
    arguments: tuple["Expr", ...] = ()
    views: tuple[View, ...] = ()
    detail: Any = None

    def __add__(self, other: "Expr | float") -> "Expr":
        return call("+", self, other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return call("-", self, other)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return call("*", self, other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return call("/", self, other)

    def cast(self, dtype: str) -> "Expr":
        if dtype == self.dtype:
            return self
        if FLOAT not in (ends := {dtype, self.dtype}) and ends & HALVES:
            return self.cast(FLOAT).cast(dtype)
        if self.op == "constant":
            value = evaluate("cast", dtype, constant_value(self.detail, self.dtype))
            return constant(value.item(), dtype)
        return Expr("cast", result_dtype("cast", [self.dtype], dtype), (self,))

    def widened(self) -> "Expr":
        """Return the expression in a dtype that has arithmetic."""
        return self.cast(FLOAT) if self.dtype in HALVES else self

    def walk(self) -> Iterator["Expr"]:
        """Yield each part once, arguments first."""
        seen, path = {self}, [(self, iter(self.arguments))]
        while path:
            for part in path[-1][1]:
                if part not in seen:
                    seen.add(part)
                    if part.arguments:
                        path.append((part, iter(part.arguments)))
                        break
                    yield part
            else:
                yield path.pop()[0]

    def all_views(self) -> list[View]:
        return [view for part in self.walk() for view in part.views]

    def memory_views(self) -> list[View]:
        return [view for view in self.all_views() if view.buffer is not POSITIONS]

    def matmul(self) -> "Expr | None":
        """Return the part that is a matmul. There is at most one."""
        return next((part for part in self.walk() if part.op == "matmul"), None)

    def rebuilt(self, make: Callable[["Expr", tuple["Expr", ...]], "Expr"]) -> "Expr":
        """Replace each part by `make(part, its new arguments)`."""
        made: dict[Expr, Expr] = {}
        for part in self.walk():
            made[part] = make(part, tuple(made[argument] for argument in part.arguments))
        return made[self]

    def with_views(self, change: Callable[[View], View]) -> "Expr":
        if not self.arguments:
            return Expr(self.op, self.dtype, (), tuple(map(change, self.views)), self.detail)
        return self.rebuilt(
            lambda x, arguments: Expr(
                x.op, x.dtype, arguments, tuple(map(change, x.views)), x.detail
            )
        )

    def expanded(self, terms: Container[str]) -> "Expr":
        """Spell out each scalar operator that is not among `terms`."""
        if all(part.op in terms or part.op not in SCALAR_OPS for part in self.walk()):
            return self

        def make(x: Expr, arguments: tuple[Expr, ...]) -> Expr:
            if x.op in terms or x.op not in SCALAR_OPS:
                return Expr(x.op, x.dtype, arguments, x.views, x.detail)
            if (expansion := SCALAR_OPS[x.op].expansion) is None:
                raise ValueError(f"A region needs the term {x.op!r}. Add it to the capabilities.")
            operands = [Expr("operand", each.dtype) for each in arguments]
            given = dict(zip(operands, arguments, strict=True))
            spelled: Expr = expansion(call, *operands)
            return spelled.rebuilt(lambda y, inner: given.get(y) or make(y, inner))

        return self.rebuilt(make)


def constant(number: float, dtype: str = FLOAT) -> Expr:
    return Expr("constant", dtype, detail=float(number).hex() if "float" in dtype else int(number))


def call(op: str, *arguments: Expr | float) -> Expr:
    """Apply a scalar operator. A number takes the dtype of the other operands, or float32."""
    values = arguments[1:] if op == "where" else arguments
    dtype = next((x.dtype for x in values if isinstance(x, Expr)), FLOAT)
    operands = tuple(x if isinstance(x, Expr) else constant(x, dtype) for x in arguments)
    return Expr(op, result_dtype(op, [x.dtype for x in operands]), operands)


def dot(*parts: Expr) -> Expr:
    """Return the dot product of the first half of the parts with the second."""
    half = len(parts) // 2
    total = parts[0] * parts[half]
    for a, b in zip(parts[1:half], parts[half + 1 :], strict=True):
        total = call("fma", a, b, total)
    return total
