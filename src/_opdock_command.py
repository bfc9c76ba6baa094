"""Start the `opdock` command. This lies outside the package, so that it runs before that import."""

import os
import signal
import sys
from typing import NoReturn


def main() -> int:
    usual = signal.getsignal(signal.SIGINT)
    # A shell has a background job ignore the signal.
    if usual is signal.default_int_handler and "--traceback" not in sys.argv:
        signal.signal(signal.SIGINT, _stop)
    try:
        from opdock import _cli
    finally:
        signal.signal(signal.SIGINT, usual)
    return _cli.main()


def _stop(*_: object) -> NoReturn:
    """A library that is being imported may swallow an exception, or turn it into another."""
    try:
        os.write(2, b"opdock: Interrupted.\n")
    finally:
        os._exit(128 + signal.SIGINT)
