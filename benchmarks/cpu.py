"""Time opdock on the CPU beside its peers, and print the tables of the docs.

    python benchmarks/cpu.py [kinds] [models] [kernels] [calls] [process] [--chart FILE]

Each ratio is the median over rounds in which the two sides take turns. Run it on an idle machine.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import cpu_chart
import cpu_decoders
import cpu_models
import numpy as np

ROUNDS = 15
MODELS = ("minilm", "resnet50", "distilgpt2", "piper")
MEAN = "**geometric mean**"
Row = Sequence[str]


def session(side: str, path: str, threads: int) -> Any:
    """Each side is imported only here, so that a new process pays for one of them."""
    if side == "opdock":
        import opdock

        return opdock.Session(path, threads=threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options)


def take_turns(
    sides: Sequence[Callable[[Any], Any]],
    rounds: Sequence[Sequence[Any]],
    meet: Callable[[], Any] = lambda: None,
    rest: float = 0.2,
) -> list[float]:
    """Return each side's seconds for a call, and then the second's time over the first's."""
    times = []
    for calls in rounds:
        times.append([])
        for side in sides:
            time.sleep(rest)  # The other side's threads stop spinning.
            meet()
            start = time.perf_counter()
            for argument in calls:
                side(argument)
            times[-1].append((time.perf_counter() - start) / len(calls))
    ratio = statistics.median(theirs / ours for ours, theirs in times)
    return [*map(statistics.median, zip(*times, strict=True)), ratio]


def filled(side: Callable[[Any], Any], argument: Any, seconds: float) -> list[Any]:
    """Return as many copies of an argument as one side gets through in about this time."""
    once = min(timeit.repeat(lambda: side(argument), number=1, repeat=2))
    return [argument] * max(1, round(seconds / once))


def difference(ours: Any, theirs: Any) -> float:
    """Return the norm of the difference over that of the peer's output. It may be a ZipMap's."""
    if isinstance(theirs, list):
        ours, theirs = ([[*row.values()] for row in rows] for rows in (ours, theirs))
    return np.linalg.norm(np.subtract(ours, theirs, dtype=float)) / np.linalg.norm(theirs)


def race(name: str, threads: int, length: int | None, barrier: Any = None) -> list[float]:
    """Return both times, their ratio and the outputs' difference. No `length` means new ones."""
    ours, theirs = (session(side, cpu_models.path(name), threads) for side in ("opdock", "peer"))
    feeds = cpu_models.inputs(name, length or 200)
    got, wanted = (side.run(None, feeds)[0] for side in (ours, theirs))
    sides = [functools.partial(side.run, None) for side in (ours, theirs)]
    # Processes that compete must have as much to do.
    rounds = [[feeds] * 10 if barrier else filled(sides[1], feeds, 0.3)] * ROUNDS
    if length is None:
        lengths = np.random.default_rng(0).permutation(9 * ROUNDS).reshape(ROUNDS, -1) + 5
        rounds = [[cpu_models.inputs(name, int(n)) for n in row] for row in lengths]
    times = take_turns(sides, rounds, barrier.wait if barrier else lambda: None)
    return [*times, difference(got, wanted)]


def generate(name: str, threads: int, length: int) -> list[float]:
    """Like `race`, for each token after a prompt of this length."""
    path, plain = cpu_models.path(name), name.removesuffix(cpu_models.NEWER)
    sessions = (session(side, path, threads) for side in ("opdock", "peer"))
    sides = [cpu_decoders.Generation(each, plain, length) for each in sessions]
    got, wanted = (side() for side in sides)
    times = take_turns(sides, [range(10)] * ROUNDS)
    return [*times, difference(got, wanted)]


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
    # One token is bound by memory, and Attention is not counted.
    if length and not any(word in name for word in ("step", "opset23")):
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


def kind_race(path: str, feeds: Any, threads: int) -> list[float]:
    sides = [functools.partial(session(x, path, threads).run, None) for x in ("opdock", "peer")]
    error = max(map(difference, *(side(feeds) for side in sides)))
    rounds = [filled(sides[1], feeds, 0.1)] * ROUNDS
    return [*take_turns(sides, rounds, rest=0.1 * (threads > 1)), error]


def kinds() -> Iterator[Row]:
    import cpu_kinds

    yield "Kind", "Model", "opdock ms", "ORT ms", "Speed-up", "With 2 threads", "Difference"
    every, names = [], {"large": MODELS, **cpu_kinds.KINDS}
    names["8 bits"] = [*names["8 bits"], "minilm-quantized"]
    for kind in names:
        for name in names[kind]:
            one, two = (kind_race(*cpu_kinds.files(name), threads) for threads in (1, 2))
            every.append((one[2], two[2]))
            times = (f"{x * 1e3:.3g}" for x in one[:2])
            yield kind, name, *times, f"{one[2]:.2f}x", f"{two[2]:.2f}x", f"{one[3]:.0e}"
        yield kind, MEAN, "", "", *_means(every[-len(names[kind]) :]), ""
    yield "all", MEAN, "", "", *_means(every), ""


def _means(rows: Sequence[Sequence[float]]) -> list[str]:
    return [f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*rows, strict=True)]


def kernels() -> Iterator[Row]:
    import kernel_examples

    yield "Kernel", "opdock ms", "Numba ms", "Speed-up", "2 threads over 1"
    every = []
    for kernel, make in kernel_examples.KERNELS.items():
        own, peer, *ratios = kernel_race(kernel, make(64))
        every.append(ratios)
        times = f"{own * 1e3:.3g}", f"{peer * 1e3:.3g}"
        yield f"`{kernel.__name__}`", *times, *(f"{x:.2f}x" for x in ratios)
    yield MEAN, "", "", *_means(every)


def kernel_race(kernel: Any, arguments: Sequence[Any]) -> list[float]:
    """Return both times on one thread, their ratio, and what a second thread gains."""
    import numba

    import opdock

    scope, cores = {**kernel.__globals__, "parallel": np.ndindex}, sorted(os.sched_getaffinity(0))
    ours, theirs = opdock.jit(kernel), numba.njit(types.FunctionType(kernel.__code__, scope))
    ours(*arguments[:-1], got := arguments[-1].copy())
    theirs(*arguments[:-1], wanted := arguments[-1].copy())
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)

    def on(count: int, function: Any, repeats: int) -> None:
        os.sched_setaffinity(0, cores[:count])
        for _ in range(repeats):
            function(*arguments)
        os.sched_setaffinity(0, cores)

    alone, both, peer = (functools.partial(on, *x) for x in ((1, ours), (2, ours), (1, theirs)))
    rounds = [[repeats := len(filled(peer, 1, 0.05))]] * ROUNDS
    own, other, ratio = take_turns([alone, peer], rounds, rest=0)
    return [own / repeats, other / repeats, ratio, take_turns([both, alone], rounds, rest=0)[2]]


def models() -> Iterator[Row]:
    yield "Model", "Input", "Threads", "opdock ms", "ORT ms", "Speed-up", "Of peak", "Difference"
    yield model_row("minilm", 1, 16)
    yield model_row("minilm", 1, None)
    for name in ("dinov2-small", "whisper-tiny", "smollm2-135m"):
        yield model_row(name, 1)
    yield model_row("dinov2-small-opset23", 1)
    for name in sorted([*cpu_decoders.DECODERS, "smollm2-135m-step-opset23"]):
        for threads in (1, 2):
            yield model_row(name, threads, 300)
    for name in MODELS[:2]:
        yield _row(name, 64, "2 on one core", crowded(name, 1), "")
        yield _row(name, 64, "2 in each of 2 processes", crowded(name, 2), "")


def calls() -> Iterator[Row]:
    import onnx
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
    relu = cpu_models.FOLDER / "relu.onnx"
    relu.parent.mkdir(parents=True, exist_ok=True)
    text = '<ir_version: 10, opset_import: ["": 18]> m (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), relu)
    runs = [session(side, str(relu), 1).run for side in ("opdock", "peer")]
    sides = [lambda _, run=run: run(None, {"x": x}) for run in runs]
    contests.append(("`Session.run` of one Relu, 8 floats", "ORT", 20000, *sides))
    yield "Call", "Peer", "opdock µs", "Peer µs", "Speed-up"
    for title, peer, count, *sides in contests:
        sides[0](None)
        own, other, ratio = take_turns(sides, [range(count)] * ROUNDS)
        yield title, peer, f"{own * 1e6:.1f}", f"{other * 1e6:.1f}", f"{ratio:.2f}x"


def process() -> Iterator[Row]:
    cold = "Cold s", "Speed-up", "Cold, stored s"
    yield "Model", "ORT s", "opdock s", "Speed-up", *cold, "opdock MB", "ORT MB"
    # pip compiles what it installs. An editable install would compile opdock in each process.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cpu_models.FOLDER / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def start(side: str, name: str, cache: str) -> list[float]:
        path, began = cpu_models.path(name), str(time.time())
        command = [sys.executable, __file__, "--child", side, name, path, began]
        printed = subprocess.check_output(command, env={**environment, "OPDOCK_CACHE_DIR": cache})
        return [*map(float, printed.split())]

    def turn(name: str) -> list[list[float]]:
        with tempfile.TemporaryDirectory() as cache:
            return [start(side, name, cache) for side in ("opdock", "opdock", "peer")]

    for name in MODELS:
        # The first turn compiles Python's bytecode.
        medians = np.median([turn(name) for _ in range(4)][1:], axis=0)
        (first, stored, _), (own, _, held), (peer, _, kept) = medians
        times = (text for x in (own, first) for text in (f"{x:.2f}", f"{peer / x:.2f}x"))
        yield name, f"{peer:.2f}", *times, f"{stored:.2f}", f"{held:.0f}", f"{kept:.0f}"


def child(side: str, name: str, path: str, started: str) -> None:
    """Print the seconds to the first answer and to the end of the work that it left, and the MB."""
    runner, feeds = session(side, path, 1), cpu_models.inputs(name, 64)
    runner.run(None, feeds)
    seconds = time.time() - float(started)
    if side == "opdock":
        from opdock_graph import caching

        caching.finish()
    done = time.time() - float(started)
    for _ in range(5):
        runner.run(None, feeds)
    with open("/proc/self/statm") as file:
        print(seconds, done, int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6)


def main() -> None:
    tables = {table.__name__: table for table in (kinds, models, kernels, calls, process)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.add_argument("--chart", default="performance.svg", help="where to draw the kinds")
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
        if name == "kinds":
            bars = [(row[0], row[1], float(row[4][:-1])) for row in rows[1:] if row[1] != MEAN]
            cpu_chart.draw(bars, arguments.chart)


if __name__ == "__main__":
    main()
