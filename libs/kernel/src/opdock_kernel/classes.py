"""`attrs.frozen` for all of opdock's libraries, at half the cost to an import. It is not stable.

attrs compiles each method that it writes, and few classes are ever compared or printed. So here it
writes those methods when they are first called.
"""

import functools
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]

if TYPE_CHECKING:
    from attrs import frozen
else:

    def frozen(cls=None, *, eq=True, repr=True, **options):
        if cls is None:
            return functools.partial(frozen, eq=eq, repr=repr, **options)
        own = vars(cls).keys()
        late = ["__repr__"] * (repr and "__repr__" not in own)
        if eq and not options.get("cache_hash") and own.isdisjoint(("__eq__", "__hash__")):
            late += ["__eq__", "__hash__"]
        else:
            options["eq"] = None if eq else False
        made = attrs.frozen(cls, **{"eq": False, "repr": False, **options})
        for name in late:
            setattr(made, name, _written_on_call(made, name))
        return made


def _written_on_call(cls: type, name: str) -> Any:
    def method(*arguments: Any) -> Any:
        fields = {
            x.name: attrs.field(eq=x.eq_key or x.eq, hash=x.hash, repr=x.repr)
            for x in attrs.fields(cls)
        }
        is_repr = name == "__repr__"
        twin = attrs.make_class(cls.__name__, fields, frozen=True, repr=is_repr, eq=not is_repr)
        for each in [name] if is_repr else ["__eq__", "__hash__"]:
            setattr(cls, each, getattr(twin, each))
        return getattr(twin, name)(*arguments)

    return method
