"""Time opdock on a real card: elementwise bandwidth beside a plain copy, CuPy and torch, and the
latency of a transformer's encoder beside eager torch. Without torch, its column is left empty.

    python benchmarks/gpu.py --device cuda:0
"""

import argparse
import functools
import importlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opdock
from opdock import Functional as F

HEADS = 6
WIDTH = 384
#: For each chain: opdock's form, and that of CuPy or torch. All read two arrays and write one.
CHAINS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "x + y": (lambda x, y: F.Add(x, y), lambda xp, x, y: x + y),
    "tanh(x * y) + x": (
        lambda x, y: F.Add(F.Tanh(F.Mul(x, y)), x),
        lambda xp, x, y: xp.tanh(x * y) + x,
    ),
}


class Bench:
    def __init__(self, device: str, repeats: int) -> None:
        self.device = opdock.DeviceOption.parse(device)
        self.repeats = repeats
        opdock.synchronize(self.device)
        self.cupy = importlib.import_module("cupy")
        self.cupy.cuda.runtime.setDevice(self.device.device_id)
        self.torch = _torch_with_a_gpu()

    def seconds(self, work: Callable[[], Any], queued: int = 1) -> float:
        """The median time of a call, when `queued` of them are made before waiting for the card."""

        def once() -> float:
            start = time.perf_counter()
            for _ in range(queued):
                work()
            self.cupy.cuda.runtime.deviceSynchronize()
            return (time.perf_counter() - start) / queued

        once()
        return statistics.median(once() for _ in range(self.repeats))

    def runner(self, function: Callable[..., Any], **inputs: Any) -> Callable[[], Any]:
        graph = opdock.trace(function, **{k: (x.dtype.name, x.shape) for k, x in inputs.items()})
        session = opdock.Session(graph, device_option=self.device)
        feeds = {name: opdock.to_device(x, self.device) for name, x in inputs.items()}
        return lambda: session.run(None, feeds, on_device=True)[0]

    def for_torch(self, x: Any) -> Any:
        # torch calls an AMD card "cuda" too.
        return self.torch.from_numpy(x).to(f"cuda:{self.device.device_id}")


def _torch_with_a_gpu() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def bandwidths(bench: Bench, nbytes: int, dtype: str) -> Iterator[list[str]]:
    """Every column counts the bytes that a fused kernel must move, whatever it really moves."""
    count = nbytes // np.dtype(dtype).itemsize
    x, y = (normal(count, seed=seed).astype(dtype) for seed in (1, 2))
    a, b = (opdock.to_device(array, bench.device) for array in (x, y))
    spare = opdock.empty(x.shape, dtype, bench.device)
    copy = 2 * nbytes / bench.seconds(lambda: bench.cupy.copyto(spare, a), queued=10)
    for name, (ours, theirs) in CHAINS.items():
        works = [bench.runner(ours, x=x, y=y), functools.partial(theirs, bench.cupy, a, b)]
        if bench.torch:
            works.append(functools.partial(theirs, bench.torch, *map(bench.for_torch, (x, y))))
        found, expected = (opdock.to_numpy(work()) for work in works[:2])
        tolerance = 8 * np.finfo(dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        rates = [3 * nbytes / bench.seconds(work, queued=10) for work in works]
        shown = [f"{rate / 1e9:.0f}" for rate in (copy, *rates)]
        yield [name, dtype, f"{rates[0] / copy:.0%}", *shown]


def make_layer(seed: int) -> list[Any]:
    """Weights and biases of six matmuls, and then of two norms."""
    shapes = [*[(WIDTH, WIDTH)] * 4, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    matmuls = [
        (normal(rows, columns, seed=8 * seed + i) / math.sqrt(rows), normal(columns, seed=i) / 9)
        for i, (rows, columns) in enumerate(shapes)
    ]
    return [*matmuls, *[(1 + normal(WIDTH, seed=i) / 9, normal(WIDTH) / 9) for i in (1, 2)]]


def our_encoder(layers: list[Any], x: Any) -> Any:
    def dense(x: Any, weights: Any) -> Any:
        return F.Add(F.MatMul(x, weights[0]), weights[1])

    def heads(x: Any, perm: list[int]) -> Any:
        return F.Transpose(F.Reshape(x, [0, 0, HEADS, WIDTH // HEADS]), perm=perm)

    for query, key, value, out, up, down, first, second in layers:
        scores = F.MatMul(heads(dense(x, query), [0, 2, 1, 3]), heads(dense(x, key), [0, 2, 3, 1]))
        weights = F.Softmax(F.Mul(scores, math.sqrt(HEADS / WIDTH)))
        mixed = F.MatMul(weights, heads(dense(x, value), [0, 2, 1, 3]))
        mixed = F.Reshape(F.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        x = F.LayerNormalization(F.Add(x, dense(mixed, out)), *first)
        x = F.LayerNormalization(F.Add(x, dense(F.Gelu(dense(x, up)), down)), *second)
    return x


def torch_encoder(torch: Any, layers: list[Any], x: Any) -> Any:
    nn = torch.nn.functional

    def dense(x: Any, weights: Any) -> Any:
        return nn.linear(x, weights[0].T, weights[1])

    with torch.inference_mode():
        for *projections, out, up, down, first, second in layers:
            heads = [dense(x, w).unflatten(-1, (HEADS, -1)).transpose(1, 2) for w in projections]
            mixed = nn.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            x = nn.layer_norm(x + dense(mixed, out), [WIDTH], *first)
            x = nn.layer_norm(x + dense(nn.gelu(dense(x, up)), down), [WIDTH], *second)
    return x


def latencies(bench: Bench, depth: int, shapes: list[tuple[int, int]]) -> Iterator[list[str]]:
    layers = [make_layer(seed) for seed in range(depth)]
    for batch, length in shapes:
        x = normal(batch, length, WIDTH)
        works = [bench.runner(lambda x: our_encoder(layers, x), x=x)]
        if bench.torch:
            moved = [[list(map(bench.for_torch, pair)) for pair in layer] for layer in layers]
            works.append(functools.partial(torch_encoder, bench.torch, moved, bench.for_torch(x)))
            found, expected = opdock.to_numpy(works[0]()), works[1]().cpu().numpy()
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
        yield [f"{batch} x {length}", *(f"{bench.seconds(work) * 1e3:.2f}" for work in works)]


def print_table(title: str, heading: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join([*row, *['-'] * (len(heading) - len(row))])} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="such as cuda:0 or hip:0")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args(argv)
    nbytes, depth, shapes = 256 << 20, 6, [(1, 16), (1, 128), (32, 128)]
    if options.quick:
        nbytes, depth, shapes = 4096, 1, [(1, 4)]
    try:
        bench = Bench(options.device, repeats=1 if options.quick else 30)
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
        f"Latency in ms of an encoder of {depth} layers and width {WIDTH}, in float32",
        ["batch x tokens", "opdock", "eager torch"],
        latencies(bench, depth, shapes),
    )


if __name__ == "__main__":
    main()
