"""The disk cache among processes, and writers that are killed."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from jit.processes import run_python
from opdock_graph._fusion import disk_cache
from opdock_graph.compiling import cached_binary

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and signals")


def test_processes_that_fill_one_cache_at_once_leave_it_sound_and_private(tmp_path):
    script = """
        x = np.float32([[1, 2], [3, 4]])
        print(F.MatMul(x, x, engine="JIT").tolist())
    """

    def run(_):
        return run_python(script, OPDOCK_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(run, range(3))) == {"[[7.0, 10.0], [15.0, 22.0]]"}
    entries = {path: path.stat() for path in (tmp_path / "jit").iterdir()}
    assert {(path.suffix, stat.S_IMODE(s.st_mode)) for path, s in entries.items()} == {
        (".o", 0o600)
    }
    assert stat.S_IMODE((tmp_path / "jit").stat().st_mode) == 0o700
    run(None)
    assert all(path.stat().st_ino == before.st_ino for path, before in entries.items())


@pytest.mark.parametrize(("limit", "value"), [("_MAX_ENTRIES", 8), ("_MAX_BYTES", 8 * 132)])
def test_a_cache_past_its_bound_drops_its_oldest_entries(tmp_path, monkeypatch, limit, value):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    seen = set()
    for number in range(10):
        cached_binary(str(number), lambda: bytes(100))
        (new,) = set((tmp_path / "jit").iterdir()) - seen
        os.utime(new, (number, number))
        seen.add(new)
    monkeypatch.setattr(disk_cache, limit, value)
    monkeypatch.setattr(disk_cache, "_WRITES", iter([0, *[1] * 10]))
    cached_binary("one more", lambda: bytes(100))
    kept = [number for number in range(10) if cached_binary(str(number), bytes)]
    assert kept == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("external_data", [False, True])
def test_a_save_that_is_killed_half_way_leaves_the_old_model(tmp_path, external_data):
    path, w = tmp_path / "model.onnx", np.ones(1000, np.float32)
    opdock.trace(lambda x: opdock.Functional.Add(x, w), x=w).save(path, external_data=True)
    # The system kills a process that writes past its limit.
    script = f"""
import resource, signal, numpy as np, opdock, onnx
graph = opdock.trace(lambda x: opdock.Functional.Mul(x, np.ones(99_000, "f")), x=("float32", [1]))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
graph.save({str(path)!r}, external_data={external_data})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert 200_000 in [file.stat().st_size for file in tmp_path.iterdir()]
    np.testing.assert_array_equal(opdock.Session(path).run(None, {"x": w})[0], 2 * w)
