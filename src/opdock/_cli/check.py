"""Check a plugin's kernels, devices and allocators against the contract."""

import argparse
import contextlib
import sys

from opdock._cli.printing import print_json

_STATUSES = {"passed": 0, "failed": 1, "incomplete": 3}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plugin", help="the name of an installed distribution")
    parser.add_argument("--op", action="append", help="only this operator; may be repeated")
    parser.add_argument("--calls", type=int, metavar="N", help="at most N calls for each kernel")
    parser.add_argument("--no-suite", action="store_true", help="do not run ONNX's suite")
    parser.epilog = "The exit status is 1 for a fault, and 3 if something could not be exercised."


def execute(arguments: argparse.Namespace) -> int:
    from opdock.testing import check

    # What a kernel prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        report = check(
            arguments.plugin, ops=arguments.op, calls=arguments.calls, suite=not arguments.no_suite
        )
    print_json(report.as_json()) if arguments.json else print(report)
    return _STATUSES[report.verdict]
