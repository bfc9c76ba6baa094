"""Check a plugin's kernels, devices and allocators against the contract."""

import argparse
import contextlib
import sys

from opdock._cli import options
from opdock._cli.printing import print_json
from opdock._simulating import simulating

_STATUSES = {"passed": 0, "failed": 1, "incomplete": 3}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plugin", help="the name of an installed distribution")
    parser.add_argument("--op", action="append", help="only this operator; may be repeated")
    parser.add_argument("--calls", type=int, metavar="N", help="at most N calls for each kernel")
    parser.add_argument("--no-suite", action="store_true", help="do not run ONNX's suite")
    without_card = parser.add_mutually_exclusive_group()
    options.add_simulation(without_card)
    without_card.add_argument(
        "--compile-only",
        metavar="ARCH",
        help="only compile its GPU kernels, with NVRTC or hiprtc, for such as sm_90 or gfx942",
    )
    parser.epilog = "The exit status is 1 for a fault, and 3 if something could not be exercised."


def execute(arguments: argparse.Namespace) -> int:
    from opdock.testing._check import check, check_only_compiling

    plugin, ops, calls = arguments.plugin, arguments.op, arguments.calls
    # What a kernel prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr), simulating(arguments.simulate):
        if arguments.compile_only is not None:
            report = check_only_compiling(plugin, arguments.compile_only, ops, calls)
        else:
            report = check(plugin, ops=ops, calls=calls, suite=not arguments.no_suite)
    print_json(report.as_json()) if arguments.json else print(report)
    return _STATUSES[report.verdict]
