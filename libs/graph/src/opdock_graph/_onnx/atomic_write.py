"""Put a file in place whole, or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opdock_core import ArgumentError
from opdock_core.planning import suppress

#: Matches the drafts that a killed process leaves.
DRAFTS = ".opdock-*.part"


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Like `replacing`, but it follows links, and writes straight into a pipe or a device."""
    target = Path(os.path.realpath(path))
    try:
        is_special = os.path.exists(path) and not target.is_file()
        with open(path, "wb") if is_special else replacing(target) as file:
            yield file
    except OSError as error:
        raise ArgumentError(f"Cannot save to {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a draft, which takes the place of `path` if the block ends well."""
    draft = path.with_name(DRAFTS.replace("*", os.urandom(8).hex()))
    try:
        with new_file(draft, like=path) as file:
            yield file
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def new_file(path: Path, like: Path) -> Iterator[IO[bytes]]:
    """Create a file with the mode of another. It is on the disk when the block ends."""
    with path.open("xb") as file:
        # Some file systems have no modes, and there may be no other file.
        with suppress(OSError):
            shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())
