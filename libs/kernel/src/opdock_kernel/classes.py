"""`attrs.frozen` for all of opdock's libraries, at half the cost to an import. It is not stable.

attrs compiles each method that it writes, for each class. Here it writes only `__init__`.
"""

import functools
import operator
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]

if TYPE_CHECKING:
    from attrs import frozen
else:

    def frozen(cls=None, *, eq=True, repr=True, **options):
        if cls is None:
            return functools.partial(frozen, eq=eq, repr=repr, **options)
        own = {*vars(cls)}
        is_left = options.get("cache_hash") or own & {"__eq__", "__hash__"}
        made = attrs.frozen(cls, eq=None if eq and is_left else False, repr=False, **options)
        if repr and "__repr__" not in own:
            _add_repr(made)
        if eq and not is_left:
            _add_equality(made)
        return made


def _add_repr(cls: Any) -> None:
    names = [field.name for field in attrs.fields(cls) if field.repr]

    def __repr__(self: Any) -> str:
        fields = ", ".join([f"{name}={getattr(self, name)!r}" for name in names])
        return f"{type(self).__name__}({fields})"

    cls.__repr__ = __repr__


def _add_equality(cls: Any) -> None:
    fields = [field for field in attrs.fields(cls) if field.eq]
    if any(field.eq_key for field in fields):
        raise TypeError(f"{cls.__name__} compares a field by a key. Use attrs.frozen for it.")
    key = operator.attrgetter("__class__", *(x.name for x in fields))
    hashed = operator.attrgetter("__class__", *(x.name for x in fields if x.hash is not False))

    def __eq__(self: Any, other: Any) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    cls.__eq__, cls.__hash__ = __eq__, lambda self: hash(hashed(self))
