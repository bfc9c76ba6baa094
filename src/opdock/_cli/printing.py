"""The two forms of output: aligned columns, and JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from opdock._terminal import printable, printable_lines


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Align the columns. A last cell of several lines stays in its column."""
    rows = [[*map(printable, cells), printable_lines(last)] for *cells, last in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        start = indent + "".join(f"{cell:{widths[i]}}  " for i, cell in enumerate(cells))
        print((start + last.replace("\n", "\n" + " " * len(start))).rstrip())


def tally(ops: Iterable[str]) -> list[str]:
    """Count operators, the commonest first: ["2 Add", "Relu"]."""
    return [op if n == 1 else f"{n} {op}" for op, n in Counter(ops).most_common()]


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))
