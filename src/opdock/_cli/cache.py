"""Show what the cache holds, or clear it."""

import argparse
import datetime
from typing import Any

from opdock._cli.printing import print_json, print_table
from opdock._terminal import counted, printable
from opdock_graph import caching


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete all plans and machine code")


def execute(arguments: argparse.Namespace) -> int:
    plans, code = caching.cached("plans"), caching.cached("jit")
    report: dict[str, Any] = {
        "folder": str(caching.root()),
        "plans": [
            {"model": caching.label_of(path), "bytes": size, "used": _date(nanoseconds)}
            for nanoseconds, size, path in reversed(plans)
        ],
        "max_plan_bytes": caching.max_plan_bytes(),
        "functions": len(code),
        "function_bytes": sum(size for _, size, _ in code),
        "cleared": arguments.clear,
    }
    if arguments.clear:
        for *_, path in (*plans, *code):
            path.unlink(missing_ok=True)
    print_json(report) if arguments.json else _print_report(report)
    return 0


def _date(nanoseconds: int) -> str:
    return datetime.datetime.fromtimestamp(nanoseconds / 1e9).isoformat(" ", "minutes")


def _print_report(report: dict[str, Any]) -> None:
    def megabytes(count: float) -> str:
        return f"{count / 2**20:,.1f} MiB"

    plans, folder = report["plans"], printable(report["folder"])
    held = f"{counted(len(plans), 'plan')} in {megabytes(sum(plan['bytes'] for plan in plans))}"
    code = f"{counted(report['functions'], 'function')} in {megabytes(report['function_bytes'])}"
    if report["cleared"]:
        print(f"Deleted {held} and {code} from {folder}.")
        return
    print(f"{folder} has {held} of {megabytes(report['max_plan_bytes'])}, and {code}.")
    names = {None: "(damaged, or not yet whole)", "": "(bytes)"}
    rows = [[x["used"], megabytes(x["bytes"]), names.get(x["model"], x["model"])] for x in plans]
    print_table([["last used", "size", "model"], *rows] if rows else [])
