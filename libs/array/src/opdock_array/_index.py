"""A generated index of the table, so that a family is imported only when it is used."""

import functools
import importlib
import json
from pathlib import Path
from typing import NamedTuple

from opdock_array import _ops
from opdock_array._table import ENTRIES, Entry, only_as_declared

INDEX = Path(__file__).with_name("index.jsonl")


class Row(NamedTuple):
    """What it takes to register an `Entry`."""

    op: str
    family: str
    #: Among the family's entries for this operator.
    position: int
    dtypes: list[str] | None
    opsets: list[int] | None
    has_accepts: bool
    is_only_as_declared: bool
    host_only: bool
    same_as: str | None
    prepares: bool

    def entry(self) -> Entry:
        return _entries(self.family, self.op)[self.position]


@functools.cache
def _entries(family: str, op: str) -> list[Entry]:
    name = importlib.import_module(f"{_ops.__name__}.{family}").__name__
    return [entry for entry in ENTRIES if entry.op == op and entry.family == name]


@functools.cache
def rows() -> list[Row]:
    return [*map(Row._make, json.loads(f"[{','.join(INDEX.read_text('utf-8').splitlines())}]"))]


def index_text() -> str:
    """Return what the index must hold. This imports every family."""
    import pkgutil

    found = []
    for family in sorted(module.name for module in pkgutil.iter_modules(_ops.__path__)):
        name = importlib.import_module(f"{_ops.__name__}.{family}").__name__
        for op in dict.fromkeys(entry.op for entry in ENTRIES if entry.family == name):
            for position, x in enumerate(_entries(family, op)):
                limits = [None if each is None else sorted(each) for each in (x.dtypes, x.opsets)]
                flags = x.accepts is not None, x.accepts is only_as_declared, x.host_only
                found.append([op, family, position, *limits, *flags, x.same_as, x.prepares])
    return "".join(json.dumps(row) + "\n" for row in found)
