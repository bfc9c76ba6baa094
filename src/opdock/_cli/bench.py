"""Measure a model's latency, beside ONNX Runtime's where that is installed."""

import argparse
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

import opdock
from opdock._cli import options
from opdock._cli.input_options import read_inputs
from opdock._cli.made_up_inputs import blaming, make_up
from opdock._cli.peer import find_peer
from opdock._cli.printing import print_json, print_table
from opdock._terminal import Progress, counted, printable, progress_line
from opdock_core.planning import usable_cores
from opdock_graph import caching
from opdock_graph.inspecting import describe

_ROUNDS = 5
_SECONDS_PER_TURN = 0.4
# A runtime's threads spin for a while after a run, and would slow the other's first runs.
_SETTLE_SECONDS = 0.05


@attrs.define
class _Runtime:
    name: str
    version: str
    device: str
    run: Callable[[], object]
    load_seconds: float
    first_seconds: float
    seconds: list[float] = attrs.Factory(list)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    options.add_inputs(parser)
    options.add_sizes(parser)
    parser.add_argument("--runs", type=int, metavar="N", help="by default, two seconds' worth")
    parser.add_argument("--alone", action="store_true", help="leave ONNX Runtime out")
    options.add_placement(parser)
    options.add_threads(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.runs is not None and arguments.runs < 1:
        raise opdock.ArgumentError(f"--runs must be at least 1, not {arguments.runs}.")
    # Left to themselves, the runtimes would count cores in different ways.
    arguments.threads = arguments.threads or usable_cores()
    start = time.perf_counter()
    graph = opdock.load(arguments.model)
    reading = time.perf_counter() - start
    given, _ = read_inputs(arguments.input, graph)
    made_up, assumed = make_up(graph.inputs, given, arguments.dim)
    feeds, absence = given | made_up, None
    with progress_line() as line:
        line.show("Preparing opdock")
        runtimes = [_prepare_ours(graph, feeds, arguments, bool(made_up))]
        runtimes[0].load_seconds += reading
        if not arguments.alone:
            line.show("Preparing ONNX Runtime")
            peer = _prepare_peer(feeds, arguments)
            runtimes, absence = (
                (runtimes, peer) if isinstance(peer, str) else ([*runtimes, peer], None)
            )
        _measure(runtimes, arguments.runs, line)
    report = {
        "inputs": [
            {
                "name": name,
                "type": describe(opdock.Value(name, array.dtype, array.shape)),
                "shape": array.shape,
                "made_up": name in made_up,
            }
            for name, array in feeds.items()
        ],
        "sizes_taken_as_1": assumed,
        "threads": arguments.threads,
        "runtimes": list(map(_statistics, runtimes)),
        "not_compared": absence,
    }
    print_json(report) if arguments.json else _print_report(report)
    return 0


def _prepare_ours(
    graph: opdock.Graph, feeds: Mapping[str, Any], arguments: argparse.Namespace, made_up: bool
) -> _Runtime:
    start = time.perf_counter()
    run = functools.partial(options.open_session(graph, arguments).run, None, feeds)
    loading = time.perf_counter() - start
    with blaming(made_up):
        first = _time(run)
    caching.finish()
    device = str(opdock.DeviceOption.parse(arguments.device))
    return _Runtime("opdock", opdock.__version__, device, run, loading, first)


def _prepare_peer(feeds: Mapping[str, Any], arguments: argparse.Namespace) -> _Runtime | str:
    """Return ONNX Runtime ready to run, or why it is not."""
    device = opdock.DeviceOption.parse(arguments.device)
    try:
        peer = find_peer(arguments.model, device, arguments.threads, feeds)
        start = time.perf_counter()
        provider, run = peer.load()
        loading = time.perf_counter() - start
        return _Runtime("ONNX Runtime", peer.version, provider, run, loading, _time(run))
    except ModuleNotFoundError:
        return "ONNX Runtime is not installed. To compare with it: pip install onnxruntime"
    # Its errors have no base class of their own.
    except Exception as error:
        return f"ONNX Runtime cannot run this model: {str(error).strip()}"


def _time(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _measure(runtimes: list[_Runtime], runs: int | None, line: Progress) -> None:
    """Take turns, so that a change in the machine's load falls on all alike."""
    rounds = min(_ROUNDS, runs or _ROUNDS)
    for done in range(rounds):
        line.show(f"Timing, round {done + 1} of {rounds}")
        for runtime in runtimes:
            if len(runtimes) > 1:
                time.sleep(_SETTLE_SECONDS)
            runtime.run()  # It wakes the threads, and fills the caches again.
            deadline = time.perf_counter() + _SECONDS_PER_TURN
            while (
                len(runtime.seconds) < runs * (done + 1) // rounds
                if runs
                else time.perf_counter() < deadline
            ):
                runtime.seconds.append(_time(runtime.run))


def _statistics(runtime: _Runtime) -> dict[str, Any]:
    least, median, slow = np.percentile(runtime.seconds, [0, 50, 90]).tolist()
    return {
        "name": runtime.name,
        "version": runtime.version,
        "device": runtime.device,
        "runs": len(runtime.seconds),
        "median_ms": median * 1e3,
        "min_ms": least * 1e3,
        "p90_ms": slow * 1e3,
        "load_ms": runtime.load_seconds * 1e3,
        "first_run_ms": runtime.first_seconds * 1e3,
    }


def _print_report(report: dict[str, Any]) -> None:
    print_table([[i["name"], i["type"], "made up" * i["made_up"]] for i in report["inputs"]])
    if assumed := ", ".join(map(printable, report["sizes_taken_as_1"])):
        print(f"Taken as 1: {assumed}. Set a size with --dim NAME=N.")
    keys = "median_ms", "min_ms", "p90_ms", "load_ms", "first_run_ms"
    rows = [["runtime", "device", "runs", *(key.replace("_", " ") for key in keys)]]
    for each in report["runtimes"]:
        times = [f"{each[key]:.0f}" if each[key] >= 100 else f"{each[key]:#.3g}" for key in keys]
        rows.append(
            [f"{each['name']} {each['version']}", each["device"], str(each["runs"]), *times]
        )
    print()
    print_table(rows)
    threads = counted(report["threads"], "thread")
    match report["runtimes"]:
        case [ours, peer]:
            ratio = ours["median_ms"] / peer["median_ms"]
            print(f"\nWith {threads} each, opdock takes {ratio:.2f} times as long as ONNX Runtime.")
        case _:
            print(f"\nWith {threads}. {printable(report['not_compared'] or '')}".rstrip())
