"""Tell which files a graph came from, and whether they have been written to or replaced."""

import os
import weakref
from pathlib import Path
from typing import TypeAlias

from opdock_core.planning import suppress
from opdock_graph._ir.graph import Graph

#: The state that each file was in; None for one that was not there.
Stamps: TypeAlias = dict[Path, os.stat_result | None]
# Not a WeakKeyDictionary, whose callback could swallow what a signal's handler raises.
_ORIGINS: dict[weakref.ref[Graph], tuple[Path, Stamps]] = {}


def stamp_of(path: Path) -> os.stat_result | None:
    with suppress(OSError):
        return path.stat()
    return None


def differs(old: os.stat_result | None, new: os.stat_result | None, *, moved: bool = False) -> bool:
    """Whether the content may have changed. `moved` says that the file has lost its name since."""
    if old is None or new is None:
        return old is not new
    if (old.st_ino, old.st_size, old.st_mtime_ns) != (new.st_ino, new.st_size, new.st_mtime_ns):
        return True
    # Archivers and `cp -p` set the time of writing as they like. They cannot set the time of
    # change, but that also moves with a file's name, links, owner and mode.
    fields = ("st_nlink", "st_uid", "st_gid", "st_mode")
    explained = moved or any(getattr(old, name) != getattr(new, name) for name in fields)
    return old.st_ctime_ns != new.st_ctime_ns and not explained


def changed(stamps: Stamps) -> list[Path]:
    return [path for path, stamp in stamps.items() if differs(stamp, stamp_of(path))]


def note_origin(graph: Graph, path: Path, stamps: Stamps) -> None:
    _ORIGINS[weakref.ref(graph, _ORIGINS.pop)] = path, stamps


def origin_of(graph: Graph) -> tuple[Path, Stamps] | None:
    """Return where a graph can be read again, if it is just as it was read."""
    return _ORIGINS.get(weakref.ref(graph))
