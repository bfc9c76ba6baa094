"""Schedule stores that run many times, or only on a condition.

A block has schedules of its own. To the schedule around it, it is one store that touches all the
memory that they share, so that order and lifetimes need no other case.
"""

import contextlib
from collections.abc import Iterator, Sequence

from opdock_graph._fusion.attention_chains import Store
from opdock_graph._fusion.expressions import FLOAT, POSITIONS, Buffer, Expr, View
from opdock_graph._fusion.index_checks import check_unread_indices
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.loop_ir import INDEXING
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._sizes import Dim, Symbol, size_of, symbols_in
from opdock_kernel.classes import frozen


@frozen(eq=False)
class Block:
    """The stores of a repeat, which has a counter, or those of the two sides of a branch."""

    bodies: Sequence[Sequence[Store]]
    condition: View | None
    #: The number of the iteration. Only the offsets of views hold it, and only linearly.
    counter: Symbol | None = None
    count: Dim = 1


def block_of(store: Store) -> Block | None:
    expr = store[0].expr
    return expr.detail if expr.op == "block" else None


class _Inner(Schedule):
    """The schedule of a body. What it reads from outside must be stored already."""

    def __init__(self, outer: Schedule) -> None:
        super().__init__(outer.sizes, outer.weights, outer.capabilities)
        #: The buffers that hold nothing from one iteration to the next.
        self.local: set[Buffer] = set()

    def allocate(
        self, shape: Sequence[Dim], order: Sequence[int] | None = None, dtype: str = FLOAT
    ) -> Tensor:
        place = super().allocate(shape, order, dtype)
        self.local.add(place.view.buffer)
        return place


@contextlib.contextmanager
def repeat(
    schedule: Schedule, count: Dim, condition: Tensor | None = None
) -> Iterator[tuple[Schedule, Dim]]:
    """Give the schedule of a body and the number of its iteration, by which to slice tensors."""
    inner, counter = _Inner(schedule), Symbol()
    yield inner, size_of(counter)
    _finish(inner)
    invariant = inner.local - _varying(inner.stores, inner.local, counter)
    schedule.stores += [store for store in inner.stores if store[1].buffer in invariant]
    body = [store for store in inner.stores if store[1].buffer not in invariant]
    if isinstance(schedule, _Inner):
        schedule.local |= invariant
    block = Block([body], condition.view if condition else None, counter, count)
    _add(schedule, block, inner.local - invariant)


@contextlib.contextmanager
def branch(schedule: Schedule, condition: Tensor) -> Iterator[Sequence[Schedule]]:
    """Give the schedules for a stored condition that is true, and for one that is false."""
    sides = _Inner(schedule), _Inner(schedule)
    yield sides
    for side in sides:
        _finish(side)
    block = Block([side.stores for side in sides], condition.view)
    _add(schedule, block, sides[0].local | sides[1].local)


def _finish(inner: Schedule) -> None:
    check_unread_indices(inner)
    inner.drop_unread_repeats()


def _add(schedule: Schedule, block: Block, local: set[Buffer]) -> None:
    views = [block.condition] if block.condition else []
    for body in block.bodies:
        views += [view for x, target in body for view in (target, *x.expr.all_views())]
    shared = dict.fromkeys(view.buffer for view in views if view.buffer not in local)
    expr = Expr("block", "bool", views=tuple(View(b, 0, ()) for b in shared), detail=block)
    schedule.stores.append((Tensor(expr, ()), View(POSITIONS, 0, ())))


def _written(store: Store) -> set[Buffer]:
    if (block := block_of(store)) is None:
        return {store[1].buffer}
    return {buffer for body in block.bodies for each in body for buffer in _written(each)}


def _varying(stores: Sequence[Store], local: set[Buffer], counter: Symbol) -> set[Buffer]:
    """Return the buffers that must be written in each iteration. The rest can be, once, before."""
    varying: set[Buffer] = set()
    seen: set[Buffer] = set()
    flows = []
    for store in stores:
        (x, target), written = store, _written(store)
        views = x.expr.all_views()
        read = {view.buffer for view in views}
        seen |= read
        moves = counter in symbols_in(view.offset for view in (target, *views))
        # An index must not be checked if there is no iteration.
        stays = any(part.op in (*INDEXING, "block") for part in x.expr.walk())
        if moves or stays or target.buffer in seen or target.buffer not in local:
            varying |= written
        flows.append((read, written))
    while more := [w for read, w in flows if not w <= varying and not read.isdisjoint(varying)]:
        varying.update(*more)
    return varying
