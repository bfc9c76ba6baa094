"""The command line. Each command is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

import opdock
from opdock._cli import bench, check, doctor, inspect, new, ops, prune, run
from opdock._cli.printing import printable_lines

_COMMANDS = {
    "ops": ops,
    "doctor": doctor,
    "run": run,
    "prune": prune,
    "inspect": inspect,
    "bench": bench,
}
_COMMANDS |= {"new": new, "check": check}
# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and strings come from the model, and may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"opdock: {printable_lines(_message(error))}", file=sys.stderr)
        return 1
    return status


def _message(error: Exception) -> str:
    if isinstance(error, opdock.OpdockError):
        return str(error)
    return f"{type(error).__name__}: {error}\nAdd --traceback to see where this came from."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opdock", description=opdock.__doc__)
    parser.add_argument("--version", action="version", version=f"opdock {opdock.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(execute=module.execute)
    return parser
