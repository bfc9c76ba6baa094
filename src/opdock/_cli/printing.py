"""The two forms of output: aligned columns, and JSON."""

import json
from collections.abc import Sequence
from typing import Any


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Align the columns. A last cell of several lines stays in its column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        start = indent + "".join(f"{cell:{widths[i]}}  " for i, cell in enumerate(cells))
        print((start + last.replace("\n", "\n" + " " * len(start))).rstrip())


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
