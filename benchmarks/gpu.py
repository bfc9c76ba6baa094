"""Time opdock on a real card: elementwise bandwidth beside a plain copy, CuPy and torch, and the
latency of models with the shapes of MiniLM and ResNet-50 beside eager torch. Without torch, its
column is left empty.

    python benchmarks/gpu.py --device cuda:0
"""

import argparse
import functools
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gpu_models import WIDTH, Model, minilm, normal, resnet50

import opdock
from opdock import Functional as F

QUEUED = 10
#: For each chain: opdock's form, and that of CuPy or torch. All read two arrays and write one.
CHAINS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "x + y": (lambda x, y: F.Add(x, y), lambda xp, x, y: x + y),
    "tanh(x * y) + x": (
        lambda x, y: F.Add(F.Tanh(F.Mul(x, y)), x),
        lambda xp, x, y: xp.tanh(x * y) + x,
    ),
}


class Bench:
    def __init__(self, device: str, repeats: int, tf32: bool) -> None:
        self.device = opdock.DeviceOption.parse(device)
        self.repeats, self.tf32 = repeats, tf32
        os.environ["CUPY_TF32"] = str(int(tf32))
        opdock.synchronize(self.device)
        self.cupy = importlib.import_module("cupy")
        self.cupy.cuda.runtime.setDevice(self.device.device_id)
        self.torch = _torch_with_a_gpu()
        if self.torch:
            backends = self.torch.backends
            backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = tf32

    def kernel_seconds(self, work: Callable[[], Any]) -> float:
        """The card's own time for a call, between two events on the default stream."""
        cuda = self.cupy.cuda

        def once() -> float:
            start, end = cuda.Event(), cuda.Event()
            # The card is busy with this one while the host queues the next.
            work()
            start.record()
            for _ in range(QUEUED):
                work()
            end.record()
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1e3 / QUEUED

        return self._median(once)

    def latency(self, work: Callable[[], Any]) -> float:
        """The time from a call until the card has finished it."""

        def once() -> float:
            start = time.perf_counter()
            work()
            self.cupy.cuda.runtime.deviceSynchronize()
            return time.perf_counter() - start

        return self._median(once)

    def _median(self, once: Callable[[], float]) -> float:
        # The first run compiles, and the second is recorded.
        return statistics.median([once() for _ in range(2 + self.repeats)][2:])

    def runner(self, function: Callable[..., Any], **inputs: Any) -> Callable[[], Any]:
        graph = opdock.trace(function, **{k: (x.dtype.name, x.shape) for k, x in inputs.items()})
        options = {"CUDNN": {"tf32": self.tf32}}
        session = opdock.Session(graph, device_option=self.device, engine_options=options)
        feeds = {name: opdock.to_device(x, self.device) for name, x in inputs.items()}
        return lambda: session.run(None, feeds, on_device=True)[0]

    def for_torch(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [*map(self.for_torch, x)]
        # torch calls an AMD card "cuda" too.
        return self.torch.from_numpy(x).to(f"cuda:{self.device.device_id}")


def _torch_with_a_gpu() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def bandwidths(bench: Bench, nbytes: int, dtype: str) -> Iterator[list[str]]:
    """Every column counts the bytes that a fused kernel must move, whatever it really moves."""
    count = nbytes // np.dtype(dtype).itemsize
    x, y = (normal(count, seed=seed).astype(dtype) for seed in (1, 2))
    a, b = (opdock.to_device(array, bench.device) for array in (x, y))
    spare = opdock.empty(x.shape, dtype, bench.device)
    copy = 2 * nbytes / bench.kernel_seconds(lambda: bench.cupy.copyto(spare, a))
    for name, (ours, theirs) in CHAINS.items():
        works = [bench.runner(ours, x=x, y=y), functools.partial(theirs, bench.cupy, a, b)]
        if bench.torch:
            works.append(functools.partial(theirs, bench.torch, *map(bench.for_torch, (x, y))))
        found, expected = (opdock.to_numpy(work()) for work in works[:2])
        tolerance = 8 * np.finfo(dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        rates = [3 * nbytes / bench.kernel_seconds(work) for work in works]
        shown = [f"{rate / 1e9:.0f}" for rate in (copy, *rates)]
        yield [name, dtype, f"{rates[0] / copy:.0%}", *shown]


def latency(bench: Bench, model: Model, x: Any) -> list[str]:
    works = [bench.runner(lambda x: model.in_opdock(model.weights, x), x=x)]
    if bench.torch:
        moved = bench.for_torch(model.weights), bench.for_torch(x)
        works.append(functools.partial(model.in_torch, bench.torch, *moved))
        found, expected = opdock.to_numpy(works[0]()), works[1]().cpu().numpy()
        tolerance = 2e-2 if bench.tf32 or x.dtype == "float16" else 1e-3
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
    shape = " x ".join(map(str, x.shape))
    return [model.name, x.dtype.name, shape, *(f"{bench.latency(w) * 1e3:.2f}" for w in works)]


def latencies(bench: Bench, is_quick: bool) -> Iterator[list[str]]:
    for dtype in ("float32", "float16"):
        encoder, resnet = minilm(dtype, is_quick), resnet50(dtype, is_quick)
        for batch, tokens in [(1, 4)] if is_quick else [(1, 16), (1, 128), (32, 128)]:
            yield latency(bench, encoder, normal(batch, tokens, WIDTH).astype(dtype))
        for batch, side in [(1, 16)] if is_quick else [(1, 224), (32, 224)]:
            yield latency(bench, resnet, normal(batch, 3, side, side).astype(dtype))


def print_table(title: str, heading: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join([*row, *['-'] * (len(heading) - len(row))])} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="such as cuda:0 or hip:0")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--tf32", action="store_true", help="allow TF32, in opdock and in torch")
    options = parser.parse_args(argv)
    nbytes = 4096 if options.quick else 256 << 20
    try:
        bench = Bench(options.device, 1 if options.quick else 30, options.tf32)
    except opdock.OpdockError as error:
        sys.exit(str(error))
    card = bench.cupy.cuda.runtime.getDeviceProperties(bench.device.device_id)["name"].decode()
    torch = f"torch {bench.torch.__version__}" if bench.torch else "no torch that has a GPU"
    print(f"{card}, CuPy {bench.cupy.__version__}, {torch}")
    print_table(
        f"Bandwidth in GB/s, on arrays of {nbytes:,} bytes",
        ["chain", "dtype", "opdock / copy", "copy", "opdock", "CuPy", "torch"],
        (row for dtype in ("float32", "float16") for row in bandwidths(bench, nbytes, dtype)),
    )
    print_table(
        f"Latency in ms, with TF32 {'on' if options.tf32 else 'off'}",
        ["shaped like", "dtype", "input", "opdock", "eager torch"],
        latencies(bench, options.quick),
    )


if __name__ == "__main__":
    main()
