"""Sizes that are not fixed, as a third party's body or shape rule sees them."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from opdock_core.planning import Placeholder
from opdock_graph._errors import UnknownError
from opdock_graph._sizes import Dim, Size
from opdock_graph._sizes.reasoner import Reasoner


def _arithmetic(function: Callable[[Any, Any], Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: "GuardedSize", other: Any) -> Any:
        if isinstance(other, Placeholder):
            return NotImplemented
        pair = self.size, other.size if isinstance(other, GuardedSize) else other
        if not isinstance(pair[1], int | Size):
            self._refuse()
        return GuardedSize.around(function(*(pair[::-1] if swap else pair)))

    return method


class GuardedSize:
    """A size that is not fixed, as a body sees it.

    Integer arithmetic works. Whatever needs the value raises, so no branch can go wrong.
    """

    def __init__(self, size: Size) -> None:
        self.size = size

    @classmethod
    def around(cls, size: Dim) -> "int | GuardedSize":
        return cls(size) if isinstance(size, Size) else size

    @classmethod
    def inside(cls, size: Any, reasoner: Reasoner) -> Dim:
        if size is None:
            return reasoner.unknown()
        return size.size if isinstance(size, GuardedSize) else operator.index(size)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnknownError(
            "This size is known only when the graph runs. Pass it to a Functional call, alone or "
            "in a list, or fix it in the input's shape."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GuardedSize) or other.size != self.size:
            self._refuse()
        return True

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __bool__ = __index__ = __float__ = __hash__ = __array__ = __array_ufunc__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _refuse

    def __neg__(self) -> "int | GuardedSize":
        return self.around(-self.size)

    def __repr__(self) -> str:
        return "?"
