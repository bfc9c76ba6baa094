"""`attrs.frozen` for opdock's libraries, at next to no cost to an import. It is not stable.

attrs compiles each method of each class, which would be a sixth of the time to a first answer. So
it is called only when a class is first used, and writes only `__init__`. There are no slots.
"""

import functools
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

__all__ = ["frozen"]

#: One of these is asked for before a class has any instance. `__init__` must be replaced last.
_FIRST_USES = "__attrs_attrs__", "__setstate__", "__init__"

if TYPE_CHECKING:
    from attrs import frozen
else:

    def frozen(cls=None, **options):
        if cls is None:
            return functools.partial(frozen, **options)
        written = {k: v for k, v in vars(cls).items() if k not in ("__dict__", "__weakref__")}
        finish = functools.partial(_finish, cls, written, **options)
        for name, kind in cls.__annotations__.items():
            if getattr(kind, "__origin__", kind) is not ClassVar:
                setattr(cls, name, None)  # As with a slot, the class has the name and no default.
        for name in _FIRST_USES:
            setattr(cls, name, _Unfinished(finish, name))
        return cls


class _Unfinished:
    def __init__(self, finish: Callable[[], dict[str, Any]], name: str) -> None:
        self._finish, self._name = finish, name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        value = self._finish()[self._name]
        is_method = instance is not None and callable(value)
        return types.MethodType(value, instance) if is_method else value


def _finish(
    cls: type, written: dict[str, Any], eq: bool = True, repr: bool = True, **options: Any
) -> dict[str, Any]:
    """attrs works on a copy of the class, so that neither a thread nor Ctrl-C finds half of it."""
    is_attrs_own = eq and (
        options.get("cache_hash") or "__eq__" in written or "__hash__" in written
    )
    copy = type(cls)(cls.__name__, cls.__bases__, {"__qualname__": cls.__qualname__, **written})
    attrs.frozen(copy, eq=None if is_attrs_own else False, repr=False, slots=False, **options)
    made: dict[str, Any] = {"__setstate__": _set_state}
    made |= _comparisons(copy) if eq and not is_attrs_own else {}
    made |= {"__repr__": _repr(copy)} if repr else {}
    made |= {k: v for k, v in vars(copy).items() if k not in ("__dict__", "__weakref__")}
    for name in (*(made.keys() - _FIRST_USES), *_FIRST_USES):
        setattr(cls, name, made[name])
    return made


def _set_state(self: Any, state: dict[str, Any]) -> None:
    vars(self).update(state)


def _repr(cls: Any) -> Callable[[Any], str]:
    names = [field.name for field in attrs.fields(cls) if field.repr]

    def __repr__(self: Any) -> str:
        fields = ", ".join([f"{name}={getattr(self, name)!r}" for name in names])
        return f"{type(self).__name__}({fields})"

    return __repr__


def _comparisons(cls: Any) -> dict[str, Any]:
    fields = [field for field in attrs.fields(cls) if field.eq]
    if any(field.eq_key for field in fields):
        raise TypeError(f"{cls.__name__} compares a field by a key. Use attrs.frozen for it.")
    key = operator.attrgetter("__class__", *(x.name for x in fields))
    hashed = operator.attrgetter("__class__", *(x.name for x in fields if x.hash is not False))

    def __eq__(self: Any, other: Any) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": __eq__, "__hash__": lambda self: hash(hashed(self))}
