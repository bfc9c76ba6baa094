"""Find the input files under a folder, and name the result of each."""

import os
from collections import Counter
from collections.abc import Iterator, Set
from pathlib import Path

from opdock._files.reading import SUFFIXES
from opdock_kernel.classes import frozen


@frozen
class Item:
    """An input file. Its paths are relative to the folders of the inputs and of the results."""

    name: str
    result: str
    #: What its result was called before a namesake appeared, or after that went.
    former_result: str | None = None
    #: Why it cannot be read, where the listing already shows that.
    fault: str | None = None


def find_inputs(folder: Path, out: Path) -> Iterator[Item | None]:
    """Yield each input in order, and None for each other file. Only one branch is in memory."""
    pending: list[tuple[str, Set[str]]] = [("", {os.path.realpath(out)})]
    while pending:
        prefix, closed = pending.pop()
        here = folder / prefix
        # A link may lead to the results, or back to a folder above.
        if (real := os.path.realpath(here)) in closed:
            continue
        try:
            folders, names, others = _listing(here)
        except OSError as error:
            yield Item(prefix, "", fault=f"Cannot list the folder: {error.strerror}.")
            continue
        yield from (None for _ in range(others))
        yield from _items(prefix, names)
        pending += [(f"{prefix}{name}/", closed | {real}) for name in reversed(folders)]


def _listing(folder: Path) -> tuple[list[str], list[str], int]:
    folders, names, others = [], [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(SUFFIXES):
                names.append(entry.name)
            else:
                others += 1
    return sorted(folders), sorted(names), others


def _items(prefix: str, names: list[str]) -> Iterator[Item]:
    """The result of a.npy is a.npz, unless another input claims that. Then it is a.npy.npz."""
    # Some file systems ignore case.
    stems = Counter(name.rpartition(".")[0].casefold() for name in names)
    whole = {name.casefold() for name in names}
    for name in names:
        stem = name.rpartition(".")[0]
        short, long = f"{prefix}{stem}.npz", f"{prefix}{name}.npz"
        if stem.casefold() in whole:
            yield Item(prefix + name, long)
        elif stems[stem.casefold()] > 1:
            yield Item(prefix + name, long, short)
        else:
            yield Item(prefix + name, short, long)
