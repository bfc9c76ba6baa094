"""Cut a kernel into stages: one for each outermost parallel loop, and one for the code between.

A stage repeats the cheap code that comes before it. Any other statement runs once, and leaves what
later stages need in arrays that all stages share.
"""

import itertools
from collections.abc import Iterator

import attrs

from opdock_kernel._frontend.builder import Builder, Grid
from opdock_kernel._frontend.cleanup import cleaned
from opdock_kernel._frontend.ranges import nested_loops
from opdock_kernel._frontend.values import apply
from opdock_kernel._ir import (
    Allocate,
    Apply,
    Array,
    Assign,
    AtomicAdd,
    Block,
    Body,
    Check,
    Expression,
    For,
    Forever,
    If,
    Let,
    Libm,
    Load,
    Stage,
    Statement,
    Store,
    Var,
    bodies_of,
    expressions_of,
    labels_left,
    variables_in,
    walk,
    with_bodies,
)

#: Of an extent, once the variables in it are written out.
_MAX_TERMS = 2000


def written_in(body: Body) -> frozenset[Array]:
    return frozenset(x.array for x in walk(body) if isinstance(x, Store | AtomicAdd))


def _has_grid(statement: Statement) -> bool:
    return any(isinstance(x, Grid) for x in walk([statement]))


def _steps(body: Body) -> Iterator[Statement]:
    """Yield the grids and the statements with none inside, in the order of the source."""
    for statement in body:
        if isinstance(statement, Grid) or not _has_grid(statement):
            yield statement
        else:
            for inner in bodies_of(statement):
                yield from _steps(inner)


def split(builder: Builder, body: Body) -> tuple[tuple[Stage, ...], dict[Array, tuple[int, ...]]]:
    """Return the stages, and the shape of each array that they share."""
    body, written = cleaned(body), written_in(body)
    extents = dict(_host_extents(body, {}))
    steps = list(_steps(body))
    last = max((i for i, x in enumerate(steps) if isinstance(x, Grid)), default=0)
    is_tangled = any(labels_left([x]) and not _is_cheap(x, written) for x in steps[:last])

    def demoted(statements: Body) -> Body:
        result: list[Statement] = []
        for x in statements:
            if isinstance(x, Grid) and (is_tangled or extents[x.label] is None):
                builder.serial[x.where] = (
                    "a `return` in a loop or after a store comes before it"
                    if is_tangled
                    else "its extents do not follow from sizes and numbers among the arguments"
                )
                result += nested_loops(x.indices, x.extents, x.body)
            else:
                result.append(with_bodies(x, demoted))
        return result

    return _Splitter(builder, demoted(body), written, extents).run()


def _is_cheap(statement: Statement, written: frozenset[Array]) -> bool:
    """Whether it costs little to repeat, and would do the same again."""
    return not any(
        isinstance(x, For | Forever | Store | AtomicAdd | Allocate | Grid)
        or (isinstance(x, Load) and x.array in written)
        for x in walk([statement])
    )


class _Splitter:
    def __init__(
        self,
        builder: Builder,
        body: Body,
        written: frozenset[Array],
        extents: dict[str, tuple[Expression, ...] | None],
    ) -> None:
        self._builder, self._body, self._written, self._extents = builder, body, written, extents
        self._steps = list(_steps(body))
        self._positions = {id(step): position for position, step in enumerate(self._steps)}
        self._shared: dict[Array, tuple[int, ...]] = {}
        self._slots: dict[tuple[int, Var], Array] = {}
        self._promoted: dict[Array, Array] = {}

    def run(self) -> tuple[tuple[Stage, ...], dict[Array, tuple[int, ...]]]:
        steps = self._steps
        grids = [position for position, x in enumerate(steps) if isinstance(x, Grid)]
        cuts = sorted({0, len(steps), *grids, *(position + 1 for position in grids)})
        stages: list[Stage] = []
        # From the last to the first, since a stage saves only what a later one has asked for.
        for start, stop in reversed(list(itertools.pairwise(cuts))):
            if isinstance(grid := steps[start], Grid):
                extents = self._extents[grid.label] or ()
                stages.append(Stage(grid.indices, extents, self._stage(start, stop)))
            elif not grids or any(self._must_run(step) for step in steps[start:stop]):
                stages.append(Stage((), (), self._stage(start, stop)))
        return tuple(reversed(stages)), self._shared

    def _must_run(self, step: Statement) -> bool:
        return not _is_cheap(step, self._written) or any(type(x) is Check for x in walk([step]))

    def _stage(self, start: int, stop: int) -> Body:
        outputs: dict[Array, tuple[int, Var]] = {}

        def rewritten(body: Body) -> Body:
            result: list[Statement] = []
            for statement in body:
                position = self._positions.get(id(statement))
                if position is None:
                    result.append(with_bodies(statement, rewritten))
                elif start <= position < stop:
                    result += statement.body if isinstance(statement, Grid) else [statement]
                    slots = [(v, a) for (at, v), a in self._slots.items() if at == position]
                    result += [Store(array, (), var, self._fault()) for var, array in slots]
                elif position < start and _is_cheap(statement, self._written):
                    result.append(statement)
                elif position < start and not isinstance(statement, Grid):
                    result += self._reloads(statement, position, outputs)
            return result

        body = _without_unread(rewritten(self._body), outputs)
        for array in {x.array: None for x in walk(body) if isinstance(x, Load)}:
            if array in outputs:
                self._slots[outputs[array]], self._shared[array] = array, ()
        own = {x.array for x in walk(body) if isinstance(x, Allocate)}
        for x in walk(body):
            if isinstance(x, Load | Store) and x.array.shape is not None and x.array not in own:
                self._promoted[x.array] = attrs.evolve(x.array, shape=None)
                self._shared[self._promoted[x.array]] = x.array.shape
        return cleaned(self._with_promoted(body))

    def _fault(self) -> int:
        return self._builder.fault(IndexError, "a value that stages share is missing")

    def _reloads(
        self, statement: Statement, position: int, outputs: dict[Array, tuple[int, Var]]
    ) -> Iterator[Statement]:
        """Yield what stands for a statement that an earlier stage has run."""
        inner = list(walk([statement]))
        own = {x.var for x in inner if isinstance(x, Let)}
        changed = [x.var for x in inner if isinstance(x, Assign) and x.var not in own]
        for var in [statement.var] if isinstance(statement, Load) else dict.fromkeys(changed):
            slot = self._slots.get((position, var)) or Array(
                self._builder.name("shared"), var.dtype, 0
            )
            outputs[slot] = position, var
            loaded = var if isinstance(statement, Load) else self._builder.variable(var.dtype)
            yield Load(loaded, slot, (), self._fault())
            if loaded is not var:
                yield Assign(var, loaded)

    def _with_promoted(self, body: Body) -> Body:
        """Make each private array that several stages use into a shared one."""
        result: list[Statement] = []
        for x in body:
            if not isinstance(x, Allocate | Load | Store) or x.array not in self._promoted:
                result.append(with_bodies(x, self._with_promoted))
            elif not isinstance(x, Allocate):
                result.append(attrs.evolve(x, array=self._promoted[x.array]))
        return result


def _without_unread(body: Body, slots: dict[Array, tuple[int, Var]]) -> Body:
    body = cleaned(body)
    read = {var for x in walk(body) for var in variables_in(*expressions_of(x))}

    def pruned(statements: Body) -> Body:
        return [
            with_bodies(x, pruned)
            for x in statements
            if not (isinstance(x, Load) and x.array in slots and x.var not in read)
        ]

    return pruned(body)


def _host_extents(
    body: Body, known: dict[Var, Expression | None]
) -> Iterator[tuple[str, tuple[Expression, ...] | None]]:
    """Yield each grid's label, with its extents in terms of the arguments if they can be so."""
    for statement in body:
        match statement:
            case Grid():
                extents = [_substituted(x, known) for x in statement.extents]
                complete = tuple(x for x in extents if x is not None)
                yield statement.label, complete if len(complete) == len(extents) else None
            case Let(var, value) | Assign(var, value):
                known[var] = _substituted(value, known)
            case If():
                test, other = _substituted(statement.condition, known), dict(known)
                yield from _host_extents(statement.body, known)
                yield from _host_extents(statement.otherwise, other)
                for var in [var for var in known if var in other and known[var] is not other[var]]:
                    a, b = known[var], other[var]
                    known[var] = test and a and b and apply("where", test, a, b)
            case _:
                if isinstance(statement, Block):
                    yield from _host_extents(statement.body, known)
                known |= {x.var: None for x in walk([statement]) if isinstance(x, Assign | Load)}


def _substituted(expression: Expression, known: dict[Var, Expression | None]) -> Expression | None:
    if isinstance(expression, Var):
        return known.get(expression, expression)
    if not isinstance(expression, Apply):
        return None if isinstance(expression, Libm) else expression
    operands = tuple(y for x in expression.operands if (y := _substituted(x, known)) is not None)
    result = attrs.evolve(expression, operands=operands)
    fits = len(operands) == len(expression.operands) and _terms(result, _MAX_TERMS) >= 0
    return result if fits else None


def _terms(expression: Expression, allowed: int) -> int:
    """Return how many more terms are allowed after this expression's."""
    allowed -= 1
    for operand in expression.operands if isinstance(expression, Apply) else ():
        allowed = _terms(operand, allowed) if allowed >= 0 else allowed
    return allowed
