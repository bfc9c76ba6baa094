"""Emit a stage's statements for several programs at once, one in each lane of the vectors.

A value that is the same in all lanes stays a scalar. Where lanes take different paths, each path
runs under a mask of the lanes that are active. Code that touches memory runs only if some lane is.
"""

import contextlib
from collections.abc import Iterator, Sequence

from opdock_cpu._jit.codegen.ir import Value, Variable, vector
from opdock_cpu._jit.language.affine import call, integer
from opdock_cpu._jit.language.lane_memory import LaneMemory
from opdock_cpu._jit.language.tiles import tiles_of
from opdock_kernel.emitting import (
    Assign,
    Block,
    Body,
    For,
    Forever,
    If,
    Leave,
    Let,
    Statement,
    walk,
)

#: The statements of an `if` that is emitted both with a mask and without.
_MAX_COPIED = 60


class _Mask:
    """A variable of a bool for each lane. As bits, LLVM would pack and unpack it in each block."""

    def __init__(self, bits: Value) -> None:
        self._words = Variable(bits.cast("sext", "i32"))

    @property
    def value(self) -> Value:
        return self._words.value < 0

    @value.setter
    def value(self, bits: Value) -> None:
        self._words.value = bits.cast("sext", "i32")


class LaneEmitter(LaneMemory):
    """Adds control flow to the values and the accesses of its bases."""

    def enter(self) -> None:
        self._none = self.function.constant(vector(self.lanes, "i1"), 0)
        self._active = _Mask(~self._none)
        #: Whether some lanes may be inactive here.
        self._is_masked = False
        #: Where to go on when no lane is left: the end of the innermost divergent statement.
        self._skip = ""
        #: For each divergent block, the lanes that have left it.
        self._waiting: dict[str, _Mask] = {}

    def mask(self) -> Value | None:
        return self._active.value if self._is_masked else None

    def statement(self, statement: Statement) -> None:
        divergence, was_masked = self.divergence, self._is_masked
        loses = isinstance(statement, If | For | Forever | Block) and divergence.loses_lanes(
            statement
        )
        match statement:
            case If() if divergence.diverges(statement):
                self._if(statement, loses)
            case Block() if divergence.diverges(statement):
                self._block(statement, loses)
            case For(index, start, stop, body) if divergence.diverges(statement):
                divergence.labels.add(label := f"end_{index.name}")
                steps = [If(call(">=", index, stop), [Leave(label)]), *body]
                self._block(Block(label, [For(index, start, integer((1 << 63) - 1), steps)]), loses)
            case For() if not was_masked and (tiles := tiles_of(statement, divergence)):
                self.tiled_loop(statement, tiles)
            case Leave(label) if label in divergence.labels:
                self._waiting[label].value |= self._active.value
                self._active.value = self._none
                self.jump(self._skip)
            case _:
                self._is_masked |= loses and isinstance(statement, For | Forever)
                super().statement(statement)
        self._is_masked = was_masked or loses

    def body(self, statements: Body) -> None:
        was_masked = self._is_masked
        super().body(statements)
        self._is_masked = was_masked

    @contextlib.contextmanager
    def _region(self) -> Iterator[None]:
        outer, self._skip = self._skip, self.function.label()
        yield
        self.function.start(self._skip)
        self._skip = outer

    def _rejoin(self, entered: Value, arrived: Sequence[Value], loses: bool) -> None:
        self._active.value = active = arrived[0] | arrived[1] if loses else entered
        if loses:
            self.function.jump_if(~active.any(), self._skip)

    def _if(self, statement: If, loses: bool) -> None:
        """A test of the index, as for a border, is nearly always the same in all lanes."""
        turns = None if self._is_masked else self.divergence.turns(statement.condition)
        if turns is None or is_light([statement]) or len([*walk([statement])]) > _MAX_COPIED:
            return self._branch(statement, loses)
        end = self.function.label()
        with self.frame.rarely(~self.is_coherent(turns)):
            self._branch(statement, loses)
            self.jump(end)
        self._is_masked = False
        self.choose(self.in_lane(statement.condition, 0), statement)
        return self.function.start(end)

    def _branch(self, statement: If, loses: bool) -> None:
        entered, condition, arrived = self._active.value, self.vector(statement.condition), []
        for body, chosen in ((statement.body, condition), (statement.otherwise, ~condition)):
            self._active.value, self._is_masked = entered & chosen, True
            with self._region():
                if not is_light(body):
                    self.function.jump_if(~self._active.value.any(), self._skip)
                self.body(body)
            arrived.append(self._active.value)
        self._rejoin(entered, arrived, loses)

    def _block(self, statement: Block, loses: bool) -> None:
        entered = self._active.value
        waiting = self._waiting[statement.label] = _Mask(self._none)
        with self._region():
            self.body(statement.body)
        self._rejoin(entered, [self._active.value, waiting.value], loses)


def is_light(body: Body) -> bool:
    """Whether it costs less to run with no lane active than to test for that."""
    inner = list(walk(body))
    return len(inner) <= 6 and all(isinstance(x, Let | Assign | Leave | If) for x in inner)
