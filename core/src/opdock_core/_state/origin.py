"""Where a program's own registration comes from, so that running its cell again replaces it."""

import sys
import traceback
import weakref
from typing import Any

#: By what was registered: the names of its function and of the running module, and that one's code.
_ORIGINS: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def note_origin(item: Any, function: Any) -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    name = getattr(function, "__qualname__", None) or id(function)
    _ORIGINS[item] = (item.plugin, name, top and top.f_globals.get("__name__")), top and top.f_code
    return item


def replaces(new: Any, old: Any, clash: bool = True) -> bool:
    """It takes a clash or a new run, as a loop may register many of a name; for a lambda, both."""
    (name, run), (old_name, old_run) = _ORIGINS.get(new, (0, 0)), _ORIGINS.get(old, (1, 1))
    is_new = run is not old_run and getattr(new, "function", 0) is not getattr(old, "function", 1)
    return name == old_name and clash + is_new > ("<lambda>" in str(name))


def clashes(new: Any, old: Any) -> bool:
    """Whether they are kernels that would tie on every call."""
    one, other = (
        [getattr(k, x, k) for x in ("engine", "priority", "dtypes", "opsets")]
        + [getattr(test, f"__{x}__", test) for x in ("code", "closure", "defaults")]
        for k, test in ((k, getattr(k, "accepts", None)) for k in (new, old))
    )
    return one == other
