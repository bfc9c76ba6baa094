"""Text that is safe to show on a terminal, and a line of progress there."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator

_WIPE = "\r\x1b[K"
_BAR = 24
_SECONDS_PER_FRAME = 0.1


def printable(text: str) -> str:
    """Spell out control characters, with which a name in a model could drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def tell(message: str) -> None:
    """Print on standard error. Later lines are indented, so no name can pose as a message."""
    lines = printable_lines(message).replace("\n", "\n  ")
    _write(f"{_WIPE * _on_terminal()}opdock: {lines}\n")


class Progress:
    """One line on standard error that each update replaces. It is only for a terminal."""

    def __init__(self, wanted: bool) -> None:
        self._visible = wanted and _on_terminal()
        self._start, self._drawn = time.monotonic(), -math.inf

    def show(self, message: str) -> None:
        if self._visible:
            # A line that wraps cannot be wiped.
            _write(_WIPE + printable(message)[: _columns() - 1])

    def count(self, done: int, total: int, *, free: int = 0, remark: str = "") -> None:
        """Draw a bar. `free` of those done took no work, and say nothing of the time left."""
        now = time.monotonic()
        if now - self._drawn < _SECONDS_PER_FRAME and done < total:
            return
        self._drawn = now
        parts = [f"[{'#' * (_BAR * done // max(total, done, 1)):.<{_BAR}}] {done}/{total}", remark]
        if free < done < total:
            minutes, seconds = divmod(
                round((now - self._start) / (done - free) * (total - done)), 60
            )
            parts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left")
        self.show(", ".join(filter(None, parts)))


@contextlib.contextmanager
def progress_line(wanted: bool = True) -> Iterator[Progress]:
    progress = Progress(wanted)
    try:
        yield progress
    finally:
        progress.show("")


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (OSError, ValueError):
        return 80


def _write(text: str) -> None:
    # Where standard error is closed or full, there is nowhere left to say so.
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)
