"""Time opdock on the CPU beside ONNX Runtime, NumPy and torch, and print the tables of the docs.

    python benchmarks/cpu.py [models] [calls] [process] [--chart FILE]

Each ratio is the median over rounds in which the two sides take turns. Run it on an idle machine.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import cpu_chart
import cpu_decoders
import cpu_models
import numpy as np

ROUNDS = 15
MODELS = ("minilm", "resnet50", "distilgpt2", "piper")
Row = Sequence[str]


def session(side: str, path: str, threads: int) -> Any:
    """Each side is imported only here, so that a new process pays for one of them."""
    if side == "opdock":
        import opdock

        return opdock.Session(path, threads=threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def take_turns(
    sides: Sequence[Callable[[Any], Any]],
    rounds: Sequence[Sequence[Any]],
    meet: Callable[[], Any] = lambda: None,
) -> list[float]:
    """Return each side's seconds for a call, and then the second's time over the first's."""
    times = []
    for calls in rounds:
        times.append([])
        for side in sides:
            time.sleep(0.2)  # The other side's threads stop spinning.
            meet()
            start = time.perf_counter()
            for argument in calls:
                side(argument)
            times[-1].append((time.perf_counter() - start) / len(calls))
    ratio = statistics.median(theirs / ours for ours, theirs in times)
    return [*map(statistics.median, zip(*times, strict=True)), ratio]


def race(name: str, threads: int, length: int | None, barrier: Any = None) -> list[float]:
    """Return both times, their ratio and the outputs' difference. No `length` means new ones."""
    ours, theirs = (session(side, cpu_models.path(name), threads) for side in ("opdock", "peer"))
    feeds = cpu_models.inputs(name, length or 200)
    got, wanted = (side.run(None, feeds)[0] for side in (ours, theirs))
    start = time.perf_counter()
    theirs.run(None, feeds)
    # Processes that compete must have as much to do.
    count = 10 if barrier else max(1, round(0.3 / (time.perf_counter() - start)))
    rounds = [[feeds] * count] * ROUNDS
    if length is None:
        lengths = np.random.default_rng(0).permutation(9 * ROUNDS).reshape(ROUNDS, -1) + 5
        rounds = [[cpu_models.inputs(name, int(n)) for n in row] for row in lengths]
    sides = [lambda x: ours.run(None, x), lambda x: theirs.run(None, x)]
    times = take_turns(sides, rounds, barrier.wait if barrier else lambda: None)
    return [*times, np.linalg.norm(got - wanted) / np.linalg.norm(wanted)]


def generate(name: str, threads: int, length: int) -> list[float]:
    """Like `race`, for each token after a prompt of this length."""
    path, plain = cpu_models.path(name), name.removesuffix(cpu_models.NEWER)
    sessions = (session(side, path, threads) for side in ("opdock", "peer"))
    sides = [cpu_decoders.Generation(each, plain, length) for each in sessions]
    got, wanted = (side() for side in sides)
    times = take_turns(sides, [range(10)] * ROUNDS)
    return [*times, np.linalg.norm(got - wanted) / np.linalg.norm(wanted)]


def crowded(name: str, processes: int) -> list[float]:
    """Race with two threads in each process, and only one core for each process."""
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    confined = os.sched_setaffinity, (0, cores[:processes])
    with context.Manager() as manager, context.Pool(processes, *confined) as pool:
        jobs = [(name, 2, 64, manager.Barrier(processes))] * processes
        return list(np.mean(pool.starmap(race, jobs, chunksize=1), axis=0))


def model_row(name: str, threads: int, length: int | None = 64) -> Row:
    import cpu_peak

    figures, share = (generate if "-step" in name else race)(name, threads, length), ""
    # Integers have another peak, one token is bound by memory, and Attention is not counted.
    if length and not any(word in name for word in ("quantized", "step", "opset23")):
        work = _flops(name, length) / figures[0]
        share = f"{work / threads / cpu_peak.peak_flops():.0%}"
    return _row(name, length, "1 thread" if threads == 1 else f"{threads} threads", figures, share)


@functools.cache
def _flops(name: str, length: int) -> int:
    import cpu_peak

    return cpu_peak.model_flops(cpu_models.path(name), cpu_models.inputs(name, length))


def _row(name: str, length: int | None, threads: str, figures: list[float], share: str) -> Row:
    own, peer, ratio, error = figures
    size = cpu_models.describe_input(name, length)
    times = f"{own * 1e3:.1f}", f"{peer * 1e3:.1f}", f"{ratio:.2f}x"
    return name, size, threads, *times, share, f"{error:.0e}"


def models() -> Iterator[Row]:
    yield "Model", "Input", "Threads", "opdock ms", "ORT ms", "Speed-up", "Of peak", "Difference"
    for threads in (1, 2):
        for name in MODELS:
            yield model_row(name, threads)
    yield model_row("minilm", 1, 16)
    yield model_row("minilm", 1, None)
    for name in ("minilm-quantized", "dinov2-small", "whisper-tiny", "smollm2-135m"):
        yield model_row(name, 1)
    yield model_row("dinov2-small-opset23", 1)
    for name in sorted([*cpu_decoders.DECODERS, "smollm2-135m-step-opset23"]):
        for threads in (1, 2):
            yield model_row(name, threads, 300)
    for name in MODELS[:2]:
        yield _row(name, 64, "2 on one core", crowded(name, 1), "")
        yield _row(name, 64, "2 in each of 2 processes", crowded(name, 2), "")


def calls() -> Iterator[Row]:
    import torch

    from opdock import Functional as F
    from opdock import registry

    @registry.op("benchmark.Gate")
    def gate(a: Any, b: Any, c: Any) -> Any:
        return F.Mul(F.Sigmoid(F.Add(F.Mul(a, b), c)), F.Tanh(a))

    a, b, c = np.random.default_rng(0).standard_normal((3, 1 << 16), np.float32)
    x, tensor, fused = a[:8], torch.ones(8), F["benchmark.Gate"]
    contests = [
        ("`Add`, 8 floats", "NumPy", 20000, lambda _: F.Add(x, x), lambda _: np.add(x, x)),
        (
            "`Add`, 8 floats",
            "torch",
            20000,
            lambda _: F.Add(x, x),
            lambda _: torch.add(tensor, tensor),
        ),
        (
            "`sigmoid(a*b+c)*tanh(a)` as a body, 65,536 floats",
            "NumPy",
            300,
            lambda _: fused(a, b, c),
            lambda _: np.tanh(a) / (1 + np.exp(-(a * b + c))),
        ),
    ]
    yield "Call", "Peer", "opdock µs", "Peer µs", "Speed-up"
    for title, peer, count, *sides in contests:
        sides[0](None)
        own, other, ratio = take_turns(sides, [range(count)] * ROUNDS)
        yield title, peer, f"{own * 1e6:.1f}", f"{other * 1e6:.1f}", f"{ratio:.2f}x"


def process() -> Iterator[Row]:
    yield "Model", "opdock s", "ORT s", "Ratio", "opdock MB", "ORT MB", "Ratio"
    # pip compiles what it installs. An editable install would compile opdock in each process.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cpu_models.FOLDER / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in MODELS:
        path, seen = cpu_models.path(name), {"opdock": [], "peer": []}
        for side in [*seen] * 8:
            command = [sys.executable, __file__, "--child", side, name, path, str(time.time())]
            printed = subprocess.check_output(command, env=environment)
            seen[side].append([*map(float, printed.split())])
        # The first turn fills the caches.
        (own, held), (peer, kept) = (np.median(rows[1:], axis=0) for rows in seen.values())
        times = f"{own:.2f}", f"{peer:.2f}", f"{own / peer:.2f}x"
        yield name, *times, f"{held:.0f}", f"{kept:.0f}", f"{held / kept:.2f}x"


def child(side: str, name: str, path: str, started: str) -> None:
    """Print the seconds to the first answer, and the resident megabytes after a few more."""
    runner, feeds = session(side, path, 1), cpu_models.inputs(name, 64)
    runner.run(None, feeds)
    seconds = time.time() - float(started)
    for _ in range(5):
        runner.run(None, feeds)
    with open("/proc/self/statm") as file:
        print(seconds, int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6)


def main() -> None:
    tables = {table.__name__: table for table in (models, calls, process)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.add_argument("--chart", default="performance.svg", help="where to draw the models")
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(*arguments.child)
        return
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()!r}; choose from {', '.join(tables)}")
    for name in arguments.tables or tables:
        rows: list[Row] = []
        for row in tables[name]():
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (not rows), flush=True)
            rows.append(row)
        print()
        if name == "models":
            cpu_chart.draw([dict(zip(rows[0], r, strict=True)) for r in rows[1:]], arguments.chart)


if __name__ == "__main__":
    main()
