"""The launches of the array library's own kernels, which a stored plan keeps.

With them a new process need not read those kernels' source. A plan's key covers that source, but
not what a kernel of anyone else's may refer to.
"""

import types
from typing import Any

#: By `key_of` a kernel: what its executables gave as a `shortcut`, in this process or another.
LIBRARY_LAUNCHES: dict[str, list[Any]] = {}
MAX_LAUNCHES = 8


def key_of(function: types.FunctionType) -> str | None:
    """Return what tells a kernel of the library from all others, or None for any other function."""
    if not str(function.__module__).startswith("opdock_array."):
        return None
    parts = [function.__module__, function.__qualname__]
    for cell in function.__closure__ or ():
        value = cell.cell_contents
        if inner := getattr(value, "py_func", None):
            parts.append(f"({key_of(inner)})")
        elif isinstance(value, int | float | str | types.NoneType):
            parts.append(repr(value))
        else:
            return None
    return None if "(None)" in parts else " ".join(parts)
