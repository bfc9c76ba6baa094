"""Where a program's own registration comes from, so that running its cell again replaces it."""

import sys
import traceback
import weakref
from typing import Any

#: By what was registered: the names of its function and of the running module, and that one's code.
_ORIGINS: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def note_origin(item: Any, function: Any) -> None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    name = getattr(function, "__qualname__", None) or id(function)
    _ORIGINS[item] = (item.plugin, name, top and top.f_globals.get("__name__")), top and top.f_code


def replaces(new: Any, old: Any, clash: bool = True) -> bool:
    """Without a clash, one run of a module may register several of a name, as a loop does."""
    (name, run), (old_name, old_run) = _ORIGINS.get(new, (0, 0)), _ORIGINS.get(old, (1, 1))
    return name == old_name and (clash or (run is not old_run and "<lambda>" not in str(name)))
