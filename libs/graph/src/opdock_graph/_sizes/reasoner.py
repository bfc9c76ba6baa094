"""Questions about sizes, as the shape rules ask them."""

import math
from collections.abc import Sequence

from opdock_graph._errors import UnknownError
from opdock_graph._sizes import Applied, Dim, Size, Symbol, apply, atom_of, never_negative, size_of

# Exporters write "to the end" as the largest integer. No size comes near it.
_HUGE = 1 << 62


class Reasoner:
    """Decides questions about symbolic sizes.

    Answers with what holds for all sizes. A rule raises ValueError for what can never hold.
    """

    def unknown(self) -> Size:
        """Return an integer that depends on data."""
        return size_of(Symbol(signed=True))

    def at_least(self, a: Dim, b: Dim) -> bool | None:
        """Whether `a >= b`, or None if that depends on the sizes."""
        if never_negative(a - b) or (isinstance(a, int) and a >= _HUGE and isinstance(b, Size)):
            return True
        if never_negative(b - a - 1) or (isinstance(b, int) and b >= _HUGE):
            return False
        return True if isinstance(b, int) and b <= -_HUGE else None

    def equal(self, a: Dim, b: Dim) -> bool | None:
        """Whether `a == b`, or None if that depends on the sizes."""
        if a == b:
            return True
        return False if never_negative(a - b - 1) or never_negative(b - a - 1) else None

    def integer(self, a: Dim) -> int:
        """Return the value of a size that a rule cannot treat symbolically, such as an axis."""
        if isinstance(a, Size):
            raise UnknownError(f"{a} is known only at run time.")
        return a

    def same(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require two sizes to be equal, and return the better known."""
        if self.equal(a, b) is False:
            raise ValueError(f"{what} must be equal, but are {self.show(a)} and {self.show(b)}.")
        return b if isinstance(b, int) else a

    def require(self, a: Dim, b: Dim, problem: str) -> None:
        """Require `a >= b`."""
        if self.at_least(a, b) is False:
            raise ValueError(problem)

    def show(self, a: Dim) -> str:
        return str(a) if isinstance(a, int) else "?"

    def minimum(self, a: Dim, b: Dim) -> Dim:
        return self._pick(a, b, "min")

    def maximum(self, a: Dim, b: Dim) -> Dim:
        return self._pick(a, b, "max")

    def _pick(self, a: Dim, b: Dim, function: str) -> Dim:
        larger = False if never_negative(b - a) else self.at_least(a, b)
        if larger is None:
            return apply(function, a, b)
        return a if larger == (function == "max") else b

    def broadcast(self, *shapes: Sequence[Dim]) -> tuple[Dim, ...]:
        result: list[Dim] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if result[axis] == 1:
                    result[axis] = size
                elif size not in (1, result[axis]):
                    if (both := self.broadcast_pair(result[axis], size)) is None:
                        listed = " and ".join(f"[{','.join(map(self.show, s))}]" for s in shapes)
                        raise ValueError(f"the shapes {listed} do not broadcast.")
                    result[axis] = both
        return tuple(result)

    def broadcast_pair(self, a: Dim, b: Dim) -> "Dim | None":
        """Broadcast two sizes of different forms, neither a plain 1; None if they clash."""
        if isinstance(a, int) or isinstance(b, int):
            return b if isinstance(a, Size) else a if isinstance(b, Size) else None
        parts = {part for size in (a, b) for part in _broadcast_parts(size)}
        return apply("broadcast", *sorted(parts, key=hash))

    def reshape(self, old: Sequence[Dim], new: Sequence[Dim]) -> None:
        """Require two shapes to have as many elements."""
        self.same(math.prod(old), math.prod(new), "the numbers of elements before and after")

    def slice(self, size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
        """Return the first index and the count of an ONNX slice of one axis."""
        if step == 0:
            raise ValueError("a step cannot be 0.")

        def clamp(index: Dim, low: int, high: Dim) -> Dim:
            forward = self.at_least(index, 0)
            if forward is None:
                return self.unknown()
            if not forward and isinstance(index, int) and index <= -_HUGE:
                return self.minimum(low, high)
            if forward:
                return self.minimum(index, high)
            return self.minimum(self.maximum(index + size, low), high)

        if step > 0:
            first, last = clamp(start, 0, size), clamp(end, 0, size)
            return first, (self.maximum(last - first, 0) + step - 1) // step
        first, last = clamp(start, 0, size - 1), clamp(end, -1, size - 1)
        return first, (self.maximum(first - last, 0) - step - 1) // -step


def _broadcast_parts(size: Dim) -> tuple[Dim, ...]:
    atom = atom_of(size)
    return atom.arguments if isinstance(atom, Applied) and atom.function == "broadcast" else (size,)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"the axis {axis} is out of range for rank {rank}.")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {list(axes)} name one axis twice.")
    return found


def minimum(a: Dim, b: Dim) -> Dim:
    """Return the smaller of two sizes, which may be symbolic."""
    return Reasoner().minimum(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    """Return the larger of two sizes, which may be symbolic."""
    return Reasoner().maximum(a, b)
