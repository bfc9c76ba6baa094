"""The command line. Each command is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import contextlib
import errno
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import opdock
from opdock._explaining import explain
from opdock._terminal import printable, tell
from opdock_graph import caching

_COMMANDS = "ops", "doctor", "run", "prune", "inspect", "bench", "compile", "cache", "new", "check"
# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = argparse.Namespace(traceback=False)
    try:
        arguments = _parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
        return _execute(arguments)
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except KeyboardInterrupt as interrupt:
        if arguments.traceback:
            raise
        tell(f"Interrupted. {interrupt}".rstrip())
        caching.abandon()
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        tell(_message(error, arguments))
        return 1


def _execute(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and strings come from the model, and may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        status: int = arguments.execute(arguments)
    if sys.stdout is not None:
        sys.stdout.flush()
    # Python would wait for this as it ends, but would meet Ctrl-C there with a traceback.
    caching.finish()
    return status


def _remedies(error: opdock.NoKernelError, arguments: argparse.Namespace) -> dict[str, str]:
    """Return an error's remedies, with this command's options in place of keywords."""
    options = {}
    if engine := getattr(arguments, "engine", None):
        options["engine"] = f'To let other engines serve, pass --engine "{engine},DEFAULT".'
    if hasattr(arguments, "fallback"):
        options["fallback"] = "Or pass --fallback, to run them on the CPU."
    return {kind: options.get(kind, remedy) for kind, remedy in error.remedies.items()}


def _message(error: Exception, arguments: argparse.Namespace) -> str:
    if isinstance(error, opdock.NoKernelError):
        return error.message(_remedies(error, arguments))
    if (message := explain(error)) is not None:
        return message
    # Our own files are named in their errors, so this is standard output.
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        _drop_output()
        return f"Cannot write the output: {error.strerror}."
    return f"{type(error).__name__}: {error}\nAdd --traceback to see where this came from."


def _drop_output() -> None:
    """Python flushes once more as it exits, and would complain then."""
    with contextlib.suppress(io.UnsupportedOperation), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the arguments, which a shell may have made from the names of files."""
        super().error(printable(message))

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """--help and --version end here, and their reader may have gone."""
        try:
            print(end="", flush=True)
        except OSError as error:
            _drop_output()
            status = _PIPE_CLOSED if isinstance(error, BrokenPipeError) else 1
        super().exit(status, message)


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="opdock", description=opdock.__doc__)
    parser.add_argument("--version", action="version", version=f"opdock {opdock.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)
    # A command that is named is the only one to be imported.
    for name in [x for x in argv[:1] if x in _COMMANDS] or _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(execute=module.execute)
    return parser
