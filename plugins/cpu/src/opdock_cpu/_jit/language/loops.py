"""What can be told of a loop from its statements."""

from opdock_cpu._jit.language.affine import LoopView, assigned_in, constant_trips
from opdock_kernel.emitting import (
    Access,
    Apply,
    Body,
    Check,
    Expression,
    For,
    Forever,
    If,
    Leave,
    Let,
    Libm,
    Load,
    Size,
    bodies_of,
    expressions_of,
    labels_left,
    walk,
)
from opdock_kernel.scalar_ops import COSTLY, FLOATS, SCALAR_OPS

_MAX_SHORT, _MAX_OPERATIONS, _MAX_UNROLLED = 256, 1 << 27, 16


def operators_in(*expressions: Expression) -> list[Apply | Libm]:
    inner = [x for x in expressions if isinstance(x, Apply | Libm)]
    return inner + [y for x in inner for y in operators_in(*x.operands)]


def short_trips(loop: For | Forever) -> int:
    """Return the length of a loop that is too short to need fuel, or else 0."""
    trips = constant_trips(loop) if isinstance(loop, For) else None
    return trips if trips and trips <= _MAX_SHORT else 0


def operations(body: Body) -> int:
    """Count roughly what a body computes. Of its loops, only those of a short length count."""
    total = 1
    for x in body:
        operators = operators_in(*expressions_of(x))
        total += sum(
            SCALAR_OPS[y.op].cost if isinstance(y, Apply) else 4 * COSTLY for y in operators
        )
        trips = (constant_trips(x) or 0) if isinstance(x, For) else not isinstance(x, Forever)
        total += isinstance(x, Access) + trips * (trips <= _MAX_SHORT) * sum(
            map(operations, bodies_of(x))
        )
    return min(total, _MAX_OPERATIONS)


def is_innermost(loop: For | Forever) -> bool:
    return not any(isinstance(x, For | Forever) for x in walk(loop.body))


def is_bounded(loop: For) -> bool:
    """Whether it can be no longer than an array, so that it need not look at the fuel itself."""
    if isinstance(loop.stop, Size):
        return True
    view = LoopView(loop)
    indices = [at for x in loop.body if isinstance(x, Access) for at in x.indices]
    return not labels_left(loop.body) and any(view.slope(at) not in (0, None) for at in indices)


def llvm_vectorises(loop: For) -> bool:
    """Whether its own iterations can go across the lanes."""
    inner, view = list(walk(loop.body)), LoopView(loop)
    carried = assigned_in(inner) - {x.var for x in inner if isinstance(x, Let)}
    operators = operators_in(*(y for x in inner for y in expressions_of(x)))
    if (
        constant_trips(loop) in (1, 2, 3)
        or any(var.dtype in FLOATS for var in carried)
        or any(isinstance(x, For | Forever | Leave | Check) for x in inner)
        or any(isinstance(x, Libm) for x in operators)
    ):
        return False
    accesses = [x for x in inner if isinstance(x, Access)]
    written = {x.array: x.indices for x in accesses if not isinstance(x, Load)}
    for x in accesses:
        *outer, last = [view.slope(index) for index in x.indices] or [0]
        if any(slope != 0 for slope in outer) or last not in (
            1,
            -1,
            *[0] * (x.array not in written),
        ):
            return False
        if (stored := written.get(x.array, x.indices)) != x.indices and stored[:-1] == x.indices[
            :-1
        ]:
            return False
    return True


def repays_unrolling(loop: For) -> bool:
    """Whether it is so small that its own branch counts. LLVM unrolls none that has another."""
    branches = any(isinstance(x, Check | If) for x in loop.body)
    is_small = operations([x for x in loop.body if not isinstance(x, If)]) <= _MAX_UNROLLED
    is_long = constant_trips(loop) is None and sum(1 for _ in walk(loop.body)) <= 3 * _MAX_UNROLLED
    is_deep = any(isinstance(x, For) for x in walk(loop.body))
    return branches and is_small and is_long and not is_deep and not llvm_vectorises(loop)
