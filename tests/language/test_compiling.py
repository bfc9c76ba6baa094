"""When a kernel is compiled, and that its code is never stale."""

import linecache
import os
import subprocess
import sys

import numpy as np
import pytest

import opdock
from opdock import parallel
from opdock_cpu._jit import code_cache

SCRIPT = """
import sys
import numpy as np, opdock

FACTOR = {factor}

@opdock.jit
def step(x):
    return x {operator} FACTOR

@opdock.jit
def kernel(x, y):
    for (i,) in opdock.parallel(x.shape[0]):
        y[i] = step(x[i])

assert not {{"llvmlite", "cupy", "onnx"}} & set(sys.modules)
kernel(np.full(1, 6.0), y := np.zeros(1))
print(y[0], "llvmlite.binding" in sys.modules)
"""


@pytest.mark.slow
def test_the_cache_serves_a_new_process_until_a_callee_or_a_constant_is_edited(tmp_path):
    script, environment = tmp_path / "kernel.py", {**os.environ, "OPDOCK_CACHE_DIR": str(tmp_path)}

    def output(operator, factor):
        script.write_text(SCRIPT.format(operator=operator, factor=factor))
        return subprocess.check_output([sys.executable, script], env=environment, text=True).split()

    assert output("*", 2) == ["12.0", "True"]
    is_mapped = code_cache.host().architecture == "x86_64" and sys.platform == "linux"
    assert output("*", 2) == ["12.0", str(not is_mapped)]
    assert output("+", 2)[0] == "8.0"
    assert output("+", 3)[0] == "9.0"


def test_a_notebook_may_define_a_callee_or_a_constant_again(monkeypatch):
    scope, y = {"opdock": opdock}, np.zeros(1)

    def run_cell(source):
        """IPython keeps a cell's source in linecache, under a name that is no file."""
        name = f"<cell {len(linecache.cache)}>"
        entry = len(source), None, source.splitlines(True), name
        monkeypatch.setitem(linecache.cache, name, entry)
        exec(compile(source, name, "exec"), scope)

    def answer():
        scope["kernel"](y)
        return y[0]

    run_cell("N = 2\n@opdock.jit\ndef step(x):\n    return x * N\n")
    run_cell("@opdock.jit\ndef kernel(y):\n    y[0] = step(5)\n")
    assert answer() == 10
    run_cell("N = 3\n")
    assert answer() == 15
    run_cell("@opdock.jit\ndef step(x):\n    return x - N\n")
    assert answer() == 2
    run_cell("del step\n")
    with pytest.raises(opdock.OpdockError, match="step"):
        answer()


def test_new_sizes_and_numbers_compile_nothing(monkeypatch):
    @opdock.jit
    def scale(x, factor, y):
        for i, j in parallel(*x.shape):
            y[i, j] = x[i, j] * factor

    scale(np.ones((900, 900)), 2.0, np.ones((900, 900)))
    monkeypatch.setattr(code_cache, "load", None)
    for shape in [(2, 3), (70, 33), (1000, 801)]:
        scale(np.ones(shape), float(shape[0]), y := np.zeros(shape))
        np.testing.assert_array_equal(y, shape[0])


def test_a_kernel_with_no_source_says_where_to_define_it():
    exec("def kernel(y): y[0] = 1", scope := {})
    with pytest.raises(opdock.OpdockError, match="file"):
        opdock.jit(scope["kernel"])(np.zeros(1))
