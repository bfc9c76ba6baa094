"""Time loading, planning and the first run of a chain of nodes, at two lengths."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import opdock
from opdock import Graph, Node, Value

CYCLE = [("Add", ["w"]), ("Relu", []), ("Neg", []), ("Mul", ["w"])]


def chain(length):
    nodes = [
        Node(CYCLE[i % 4][0], [f"v{i}", *CYCLE[i % 4][1]], [f"v{i + 1}"]) for i in range(length)
    ]
    ends = ([Value(f"v{i}", np.dtype("float32"), ("n", 4))] for i in (0, length))
    return Graph(nodes, *ends, {"w": np.float32([-1] * 4)})


def measure(path, engine):
    """Return the processor's seconds for each stage, which other programs disturb least."""
    marks = [time.process_time()]
    graph = opdock.load(path)
    marks.append(time.process_time())
    session = opdock.Session(graph, engine=engine, threads=1)
    marks.append(time.process_time())
    session.run(None, {"v0": np.ones((2, 4), np.float32)})
    return np.diff([*marks, time.process_time()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine")
    parser.add_argument("--lengths", type=int, nargs=2, default=[5_000, 50_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPDOCK_CACHE_DIR"] = folder
        path, rows = Path(folder, "chain.onnx"), []
        # The first, short chain pays for the imports.
        for length in (8, *arguments.lengths):
            chain(length).save(path)
            rows.append(measure(path, arguments.engine))
    for stage, _, short, long in zip(("load", "plan", "first run"), *rows, strict=True):
        print(f"{stage:10} {short:7.2f} s {long:7.2f} s  ratio {long / short:.1f}")


if __name__ == "__main__":
    main()
