"""The typed IR of a kernel, for one set of argument types.

Python's semantics are lowered already: promotion is explicit casts, floor division is arithmetic,
short circuits are `If`, calls are inlined, and `break`, `continue` and `return` are `Leave`.

Expressions are pure, and cannot fault. Statements are scoped as in C: a variable or a private array
is visible from the statement that declares it to the end of that body. Each name is an ASCII
identifier that ends in a number, and is declared once in a stage. Dtypes are the names in `DTYPES`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from opdock_kernel.classes import frozen


@frozen
class Array:
    """An argument of the kernel, or a private array."""

    name: str
    dtype: str
    rank: int
    #: Of a private array, which is in row-major order. An argument has None: its sizes and strides
    #: come with each launch. A stride is any multiple of the item's size, negative or zero too.
    shape: tuple[int, ...] | None = None
    #: Whether the last axis is known to have its elements side by side.
    unit_stride: bool = True


@attrs.frozen
class Const:
    """A number that its dtype holds exactly. A float may be infinite or NaN."""

    dtype: str
    # As floats, 0.0 and -0.0 would be equal, and NaN would differ from itself.
    value: bool | int | float = attrs.field(eq=repr)


@frozen
class Var:
    """A variable: a number among the arguments, a loop's index, or one of `Let` or `Load`."""

    dtype: str
    name: str


@frozen
class Size:
    """The length of an axis of an argument."""

    array: Array
    axis: int
    dtype: str = attrs.field(default="int64", init=False)


@frozen(cache_hash=True)
class Apply:
    """An operator of `SCALAR_OPS`, on operands of the dtypes that its row takes.

    Operators that have an `expansion` there do not occur, and nor does `sigmoid`.
    """

    dtype: str
    op: str
    operands: "tuple[Expression, ...]"


@frozen(cache_hash=True)
class Libm:
    """A function of C's math library, such as `exp`, `atan2` or `fmod`, on float64 operands."""

    name: str
    operands: "tuple[Expression, ...]"
    dtype: str = attrs.field(default="float64", init=False)


Expression: TypeAlias = Const | Var | Size | Apply | Libm


@frozen
class Let:
    """Declare a variable, with its first value."""

    var: Var
    value: Expression


@frozen
class Assign:
    """Give a new value to a variable that `Let` declared."""

    var: Var
    value: Expression


@frozen
class Allocate:
    """Declare a private array. The statements that follow fill it before they read it."""

    array: Array


@frozen
class Load:
    """Declare a variable that holds an element.

    There is an int64 index for each axis. Unless each is from 0 to below its size, memory must not
    be touched, and the program ends with `fault`. A bool is a byte, and true unless it is 0.
    """

    var: Var
    array: Array
    indices: tuple[Expression, ...]
    fault: int


@frozen
class Store:
    """Write a value of the array's dtype to an element, which is checked as in `Load`."""

    array: Array
    indices: tuple[Expression, ...]
    value: Expression
    fault: int


@frozen
class AtomicAdd:
    """Add to an element of an argument, which is checked as in `Load`, in one indivisible step.

    The dtype is float32, float64, or an integer of 32 or 64 bits. No ordering is implied.
    """

    array: Array
    indices: tuple[Expression, ...]
    value: Expression
    fault: int


@frozen
class Check:
    """End the program with `fault` unless a bool holds."""

    condition: Expression
    fault: int


@frozen
class If:
    """Run one of two bodies, by a bool."""

    condition: Expression
    body: "Body"
    otherwise: "Body" = ()


@frozen
class For:
    """Declare an int64 index, and run the body for each value from `start` to below `stop`.

    The body changes neither the index nor what the bounds are computed from.
    """

    index: Var
    start: Expression
    stop: Expression
    body: "Body"


@frozen
class Forever:
    """Repeat the body until a `Leave` gets out of it."""

    body: "Body"


@frozen
class Block:
    """A body that `Leave` can get out of. In C it is `{ body } label:;`."""

    label: str
    body: "Body"


@frozen
class Leave:
    """Go on after the enclosing `Block` of this label, through any loops. It ends its body."""

    label: str


Access: TypeAlias = Load | Store | AtomicAdd
Statement: TypeAlias = Let | Assign | Allocate | Access | Check | If | For | Forever | Block | Leave
Body: TypeAlias = Sequence[Statement]


@frozen
class Stage:
    """A grid of independent programs, which may run in any order or at once.

    Each runs `body` with its own int64 `indices`. With no indices there is one program.
    """

    indices: tuple[Var, ...]
    #: For each index, an int64 computed from sizes and the arguments' numbers, with no `Libm`. If
    #: one is not positive the grid is empty.
    extents: tuple[Expression, ...]
    body: Body


@frozen
class Fault:
    """A way in which a kernel can fail while it runs."""

    #: The built-in exception that Python would raise.
    kind: type[Exception]
    #: What went wrong, with the file and the line.
    message: str


@frozen(eq=False)
class Program:
    """A kernel: stages that run one after another, each seeing what those before it wrote."""

    #: The function's name, which may be any Python identifier.
    name: str
    #: One for each argument of a launch. A `Var` is a number.
    parameters: tuple[Array | Var, ...]
    #: The arrays that it may write. None of them shares memory with another argument.
    written: frozenset[Array]
    stages: tuple[Stage, ...]
    #: The `fault` of a statement counts from 1 in these, so that 0 can mean success.
    faults: tuple[Fault, ...]


def bodies_of(statement: Statement) -> tuple[Body, ...]:
    """Return the bodies directly inside a statement."""
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Forever | Block) else ()


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """Return a statement with each body directly inside it changed."""
    if isinstance(statement, If):
        return If(statement.condition, change(statement.body), change(statement.otherwise))
    if isinstance(statement, For | Forever | Block):
        return attrs.evolve(statement, body=change(statement.body))
    return statement


def walk(body: Body) -> Iterator[Statement]:
    """Yield each statement, and then those inside it."""
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from walk(inner)


def labels_left(body: Body) -> set[str]:
    """Return the labels of the blocks around a body that it may leave."""
    inner = list(walk(body))
    own = {x.label for x in inner if isinstance(x, Block)}
    return {x.label for x in inner if isinstance(x, Leave)} - own


def expressions_of(statement: Statement) -> tuple[Expression, ...]:
    """Return the expressions that a statement itself evaluates."""
    match statement:
        case Let() | Assign():
            return (statement.value,)
        case Load():
            return statement.indices
        case Store() | AtomicAdd():
            return *statement.indices, statement.value
        case Check() | If():
            return (statement.condition,)
        case For():
            return statement.start, statement.stop
    return ()


def variables_in(*expressions: Expression) -> Iterator[Var]:
    """Yield the variables that expressions read, some more than once."""
    for expression in expressions:
        if isinstance(expression, Var):
            yield expression
        elif isinstance(expression, Apply | Libm):
            yield from variables_in(*expression.operands)
