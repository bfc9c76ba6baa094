"""Time opdock on the CPU beside ONNX Runtime, NumPy and torch, and print the tables of the docs.

    python benchmarks/cpu.py [models] [calls] [process]

Each ratio is the median over rounds in which the two sides take turns. Run it on an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import cpu_models
import numpy as np

ROUNDS = 9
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
    sides: Sequence[Callable[[Any], Any]], rounds: Sequence[Sequence[Any]]
) -> list[float]:
    """Return each side's seconds for a call, and then the second's time over the first's."""
    times = []
    for calls in rounds:
        times.append([])
        for side in sides:
            time.sleep(0.2)  # The other side's threads stop spinning.
            start = time.perf_counter()
            for argument in calls:
                side(argument)
            times[-1].append((time.perf_counter() - start) / len(calls))
    ratio = statistics.median(theirs / ours for ours, theirs in times)
    return [*map(statistics.median, zip(*times, strict=True)), ratio]


def model_row(name: str, threads: int, length: int | None = 64) -> Row:
    """With no `length`, each call has one that neither side has seen."""
    ours, theirs = (session(side, cpu_models.path(name), threads) for side in ("opdock", "peer"))
    feeds = cpu_models.inputs(name, length or 200)
    got, wanted = (side.run(None, feeds)[0] for side in (ours, theirs))
    profile = ours.profile(feeds)
    share = sum(t.seconds for t in profile.steps if t.step.engine == "JIT") / profile.seconds
    rounds = [[feeds] * max(2, round(0.3 / profile.seconds))] * ROUNDS
    if length is None:
        lengths = np.random.default_rng(0).permutation(15 * ROUNDS).reshape(ROUNDS, -1) + 5
        rounds = [[cpu_models.inputs(name, int(n)) for n in row] for row in lengths]
    own, peer, ratio = take_turns(
        [lambda x: ours.run(None, x), lambda x: theirs.run(None, x)], rounds
    )
    size = "224x224" if name == "resnet50" else f"{length or 'changing'} tokens"
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    figures = (
        f"{own * 1e3:.1f}",
        f"{peer * 1e3:.1f}",
        f"{ratio:.2f}x",
        f"{share:.0%}",
        f"{error:.0e}",
    )
    return name, size, str(threads), *figures


def models() -> Iterator[Row]:
    yield "Model", "Input", "Threads", "opdock ms", "ORT ms", "Speed-up", "In JIT", "Difference"
    for threads in (1, 2):
        for name in MODELS:
            yield model_row(name, threads)
    yield model_row("minilm", 1, 16)
    yield model_row("minilm", 1, None)
    yield model_row("minilm-quantized", 1)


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
    for name in MODELS:
        path, seen = cpu_models.path(name), {"opdock": [], "peer": []}
        for side in [*seen] * 4:
            command = [sys.executable, __file__, "--child", side, name, path, str(time.time())]
            seen[side].append([*map(float, subprocess.check_output(command).split())])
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
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(*arguments.child)
        return
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()!r}; choose from {', '.join(tables)}")
    for name in arguments.tables or tables:
        for number, row in enumerate(tables[name]()):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
