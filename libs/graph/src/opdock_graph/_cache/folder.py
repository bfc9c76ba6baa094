"""The cache's folders: where they are, how an entry gets there, and which entries go."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opdock_core.planning import signal_error, suppress
from opdock_graph._cache.background import is_worker

_SUFFIXES = ".o", ".plan", ".partial"


def root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(
        os.environ.get("OPDOCK_CACHE_DIR") or Path(home or Path.home() / ".cache", "opdock")
    )


def folder_for(kind: str) -> Path | None:
    """Return one of the folders, unless it cannot be made or another user could put code there."""
    try:
        folder = root() / kind
        # The program may have removed it since the run that left work for the background.
        if not is_worker():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        if signal_error():
            raise
        return None
    return folder if is_private(status) else None


def is_private(status: os.stat_result) -> bool:
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


@contextlib.contextmanager
def new_entry(path: Path) -> Iterator[IO[bytes]]:
    """Write an entry, which takes its name only when it is whole."""
    import tempfile

    handle, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def entries(folder: Path) -> list[tuple[int, int, Path]]:
    """Return the time, the size and the path of each entry, the oldest first."""
    found = []
    for path in folder.iterdir():
        with suppress(OSError):
            if path.suffix in _SUFFIXES:
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
    return sorted(found)


def trim(folder: Path, max_bytes: float, max_entries: int) -> None:
    """Past either limit, delete the oldest entries until three quarters are left.

    Entries of earlier versions, and what a killed writer left, are the oldest.
    """
    found = entries(folder)
    total, count = sum(size for _, size, _ in found), len(found)
    if total <= max_bytes and count <= max_entries:
        return
    for _, size, path in found:
        if total <= max_bytes * 0.75 and count <= max_entries * 0.75:
            break
        with suppress(OSError):
            path.unlink()
        total, count = total - size, count - 1
