"""The tables of rules. A rule takes a `Reasoner`, a `Fact` for each input, and the attributes.

It raises `UnknownError` where it cannot tell, and `ValueError` where the node cannot be valid.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from opdock_graph._sizes import Dim

Shape: TypeAlias = Sequence[Dim]
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: Each gives a `Shape` that all outputs have, or `Several`. It also gets the keyword `outputs`,
#: their number.
SHAPES: dict[str, Callable[..., Any]] = {}
#: Each gives a dtype, or a list with one or None for each output, where the schema fixes none.
DTYPES: dict[str, Callable[..., Any]] = {}
#: Each gives the elements of a small integer result as an object array, or `Several` of them.
CONTENTS: dict[str, Callable[..., Any]] = {}


class Several(list[Any]):
    """A result for each output. None, or a missing one, is unknown."""


def _adder(table: dict[str, Callable[..., Any]]) -> Callable[[str], Callable[[_Rule], _Rule]]:
    def for_ops(ops: str) -> Callable[[_Rule], _Rule]:
        def add(rule: _Rule) -> _Rule:
            table.update(dict.fromkeys(ops.split(), rule))
            return rule

        return add

    return for_ops


shape_rule = _adder(SHAPES)
dtype_rule = _adder(DTYPES)
content_rule = _adder(CONTENTS)
