"""The benchmark's figures mean something only on a card, but it must not rot without one."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.toolchains
BENCHMARK = Path(__file__).parents[3] / "benchmarks" / "gpu.py"


def test_the_benchmark_prints_a_row_for_each_case(gpu, registry, monkeypatch, capsys):
    monkeypatch.setattr(registry._store, "state", gpu.registry._store.state)
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    monkeypatch.setenv("CUPY_TF32", "0")
    runpy.run_path(str(BENCHMARK))["main"](["--quick", "--device", str(gpu.option)])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "| " in line]
    cases = [
        "chain",
        *["x + y", "tanh(x * y) + x"] * 2,
        "shaped like",
        *["MiniLM", "ResNet-50"] * 2,
    ]
    assert [row[0].removeprefix("| ") for row in rows] == cases
    assert [len(row) for row in rows] == [7] * 5 + [5] * 5
