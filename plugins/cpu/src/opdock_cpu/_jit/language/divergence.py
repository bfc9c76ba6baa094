"""Which values differ between the lanes, when each lane has its own value of a parallel index."""

from opdock_cpu._jit.language.affine import Slope, assigned_in, slope_of, steady_definitions
from opdock_kernel.emitting import (
    Apply,
    Assign,
    Block,
    Body,
    Expression,
    For,
    If,
    Leave,
    Let,
    Load,
    Statement,
    Var,
    bodies_of,
    expressions_of,
    labels_left,
)

_ORDERINGS, _PIECEWISE = ("<", "<=", ">", ">="), ("+", "-", "neg", "where", "and", "or", "not")


class Divergence:
    """A value is uniform if its slope across the lanes is 0. Only the active lanes count."""

    def __init__(self, body: Body, index: Var) -> None:
        self._slopes: dict[Var, Slope] = {index: 1}
        self.changing, self._definitions = assigned_in(body), steady_definitions(body)
        #: The labels of the blocks that some lanes may leave before others.
        self.labels: set[str] = set()
        #: For each variable and block: how many divergent statements are around its declaration.
        self._depths: dict[Var | str, int] = {}
        while True:
            before = dict(self._slopes), set(self.labels)
            self._visit(body, 0)
            if before == (self._slopes, self.labels):
                break

    def slope(self, x: Expression) -> Slope:
        return slope_of(x, lambda var: self._slopes.get(var, 0))

    def varies(self, *expressions: Expression) -> bool:
        return any(self.slope(x) != 0 for x in expressions)

    def turns(self, x: Expression, budget: int = 6) -> dict[Expression, None] | None:
        """Return the comparisons on which a piecewise affine value turns, if it is such a one.

        Where each of them is the same in the first lane as in the last, the value is affine.
        """
        if isinstance(self.slope(x), int):
            return {}
        if isinstance(x, Var) and x in self._definitions and budget:
            return self.turns(self._definitions[x], budget - 1)
        if not isinstance(x, Apply) or x.op not in (*_ORDERINGS, *_PIECEWISE):
            return None
        parts = [self.turns(operand, budget) for operand in x.operands]
        if None in parts or any(y.dtype not in ("int64", "bool") for y in x.operands):
            return None
        found = {y: None for part in parts for y in part or ()}
        if x.op in ("and", "or", "not") and x.dtype != "bool":
            return None
        return found | {x: None} if x.op in _ORDERINGS else found

    def diverges(self, statement: Statement) -> bool:
        """Whether some lanes may run the statements inside it while others do not."""
        if isinstance(statement, Block):
            return statement.label in self.labels
        return isinstance(statement, If | For) and self.varies(*expressions_of(statement))

    def loses_lanes(self, statement: Statement) -> bool:
        """Whether fewer lanes may come out at its end than went in."""
        return not self.labels.isdisjoint(labels_left([statement]))

    def _visit(self, body: Body, depth: int) -> None:
        for x in body:
            match x:
                case Let(var, value):
                    self._depths[var], slope = depth, self.slope(value)
                    if slope != 0:
                        self._slopes[var] = None if var in self.changing else slope
                case Assign(var, value) if depth > self._depths[var] or self.varies(value):
                    self._slopes[var] = None
                case Load(var, array, indices) if array.shape is not None or self.varies(*indices):
                    self._slopes[var] = None
                case Block(label):
                    self._depths[label] = depth + self.diverges(x)
                case Leave(label) if depth > self._depths[label]:
                    self.labels.add(label)
            for inner in bodies_of(x):
                self._visit(inner, depth + self.diverges(x))
