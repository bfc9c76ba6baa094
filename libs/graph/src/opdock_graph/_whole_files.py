"""Put a file in place whole, or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opdock_core import ArgumentError

#: Matches the drafts that a killed process leaves.
DRAFTS = ".opdock-*.part"


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a draft, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(DRAFTS.replace("*", os.urandom(8).hex()))
    try:
        if os.path.exists(path) and not target.is_file():  # A pipe or a device is not replaced.
            with open(path, "wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            # Some file systems have no modes, and there may be no old file.
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ArgumentError(f"Cannot save to {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
