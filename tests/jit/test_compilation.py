import gc
import os
import sys
import weakref

import attrs
import numpy as np
import pytest

import opdock
from jit.comparing import assert_close, engines
from jit.processes import run_python
from one_node import normal
from opdock import Functional as F
from opdock_cpu._jit import code_cache, llvm, pool
from opdock_cpu._jit.codegen import work_stealing
from opdock_cpu._jit.elf import Function
from opdock_cpu._jit.machine import Machine, native_lanes

pytestmark = pytest.mark.slow

COUNTING = """
    from opdock_cpu._jit import llvm
    compiled, optimised = [], llvm.optimised
    llvm.optimised = lambda *arguments: compiled.append(1) or optimised(*arguments)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert F.Mul(x, x, engine="JIT").tolist() == [[0, 1, 4], [9, 16, 25]]
    print(len(compiled))
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")


def attention(x, ids):
    x = F.Add(F.Conv(x, normal(24, 5, 3), pads=[1, 1]), F.Transpose(F.Gather(normal(9, 24), ids)))
    rows = F.LayerNormalization(F.Transpose(x, perm=[0, 2, 1]), normal(24))
    return F.Gelu(F.MatMul(F.Softmax(F.MatMul(rows, x)), rows))


def attention_graph():
    return opdock.trace(attention, x=("float32", [1, 5, "n"]), ids=("int64", ["n"]))


def attention_feeds(length):
    return {"x": normal(1, 5, length) / 8, "ids": np.arange(length) % 9}


@pytest.fixture
def loaded(monkeypatch):
    """The arguments of each request for machine code."""
    requests, load = [], code_cache.load
    monkeypatch.setattr(code_cache, "load", lambda *given: requests.append(given) or load(*given))
    return requests


@pytest.fixture
def launches(monkeypatch):
    tables, run = [], pool.run
    monkeypatch.setattr(pool, "run", lambda *given: tables.append(given[0]) or run(*given))
    return tables


def test_other_sizes_need_no_new_machine_code(loaded):
    session = opdock.Session(attention_graph(), threads=1, engine="JIT")
    plain = opdock.Session(attention_graph(), engine="NUMPY")
    session.run(None, attention_feeds(20))
    assert loaded
    loaded.clear()
    for feeds in map(attention_feeds, [2, 5, 16, 24, 33, 300]):
        assert_close(session.run(None, feeds), plain.run(None, feeds), 10)
    assert not loaded


def compiled_in_new_process(cache):
    return int(run_python(COUNTING, OPDOCK_CACHE_DIR=str(cache)))


def test_a_second_process_compiles_only_what_is_damaged(tmp_path):
    count = compiled_in_new_process(tmp_path)
    assert count >= 2
    assert compiled_in_new_process(tmp_path) == 0
    first, second = sorted((tmp_path / "jit").iterdir(), key=os.path.getmtime)[-2:]
    # One is cut short, and the other is sound code for another kernel.
    second.write_bytes(code := first.read_bytes())
    first.write_bytes(code[:-40])
    assert compiled_in_new_process(tmp_path) == 2
    assert compiled_in_new_process(tmp_path) == 0


@posix_only
def test_a_cache_that_others_could_write_to_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    assert code_cache.cached_binary("key", lambda: b"first") == b"first"
    assert code_cache.cached_binary("key", lambda: b"second") == b"first"
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
        assert code_cache.cached_binary("key", lambda: b"third") == b"third"
    (tmp_path / "jit").chmod(0o777)
    assert code_cache.cached_binary("key", lambda: b"fourth") == b"fourth"


@posix_only
@pytest.mark.parametrize("obstacle", ["file", "read-only", "full"])
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch, obstacle):
    def refuse(*paths):
        raise OSError("No space left on device")

    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    if obstacle == "file":
        (tmp_path / "jit").touch()
    elif obstacle == "read-only":
        (tmp_path / "jit").mkdir(0o500)
    else:
        monkeypatch.setattr(os, "replace", refuse)
    assert code_cache.cached_binary("key", lambda: b"code") == b"code"
    assert not list(tmp_path.rglob("*.partial"))


def test_a_small_eager_call_imports_no_llvm():
    script = """
        x = np.ones((8, 8), np.float32)
        F.Softmax(F.Add(F.MatMul(x, x), F.Sigmoid(x)))
        print("llvmlite" in sys.modules)
        F.Sigmoid(np.ones(1 << 20, np.float32))
        print("llvmlite" in sys.modules)
    """
    assert run_python(script).split() == ["False", "True"]


@pytest.mark.skipif(
    (sys.platform, code_cache.host().architecture) != ("linux", "x86_64"), reason="ELF"
)
def test_a_process_that_finds_its_code_in_the_cache_loads_no_llvm(tmp_path):
    script = """
        x = np.linspace(-3, 3, 40, dtype=np.float32)
        np.testing.assert_allclose(F.Tanh(x, engine="JIT"), np.tanh(x), 1e-6)
        print("llvmlite.binding" in sys.modules)
    """
    assert [run_python(script, OPDOCK_CACHE_DIR=str(tmp_path)) for _ in "12"] == ["True", "False"]


def test_code_from_another_processor_is_not_taken(tmp_path):
    count = compiled_in_new_process(tmp_path)
    elsewhere = """
    from opdock_cpu._jit import llvm
    from opdock_cpu._jit import code_cache
    import attrs
    machine = attrs.evolve(llvm.host(), cpu="generic", features="", lanes=4)
    code_cache.processor, llvm.host = lambda: "another", lambda: machine
    """
    assert int(run_python(elsewhere + COUNTING, OPDOCK_CACHE_DIR=str(tmp_path))) == count
    assert compiled_in_new_process(tmp_path) == 0


@pytest.mark.parametrize("linked", [False, True])
def test_code_lives_as_long_as_a_program_uses_it(linked, monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        code_cache, "flatten", (lambda code: None) if linked else code_cache.flatten
    )
    graph, x = opdock.trace(lambda x: F.Mul(x, 1.25), x=("float32", [1])), np.float32([4])
    pool.check()
    owners, load = [], code_cache.load.__wrapped__

    def watched(*given):
        owners.append(weakref.ref((function := load(*given)).owner))
        return function

    monkeypatch.setattr(code_cache, "load", watched)
    for _ in range(2):
        session = opdock.Session(graph, engine="JIT")
        session.run(None, {"x": x})
        gc.collect()
        assert session.run(None, {"x": x}) == [5]
        del session
        gc.collect()
        assert [owner() for owner in owners] == [None]
        owners.clear()


def test_a_composite_operator_is_one_kernel_when_called_eagerly():
    script = """
        import ctypes
        from opdock_cpu._jit import pool
        steps, run = [], pool.run

        def counting(table, *rest):
            steps.append(ctypes.c_int64.from_address(table).value)
            return run(table, *rest)

        @opdock.registry.op("acme.Swish")
        def swish(x, *, beta: float = 1.0):
            return F.Mul(x, F.Sigmoid(F.Mul(x, beta)))

        pool.run, x = counting, np.linspace(-5, 5, 10_000, dtype=np.float32)
        np.testing.assert_allclose(F["acme.Swish"](x, beta=2.0), x / (1 + np.exp(-2 * x)), 1e-5)
        print(steps)
    """
    assert run_python(script) == "[1]"


def test_a_model_of_supported_operators_is_one_native_call(launches):
    session = opdock.Session(attention_graph())
    session.run(None, attention_feeds(20))
    assert (engines(session), len(launches)) == ({"JIT"}, 1)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "sign"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", "fmla"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f", "zmm"),
    ],
)
def test_the_kernels_compile_for_other_processors(triple, cpu, features, sign, monkeypatch):
    pool.check()  # The code that runs tables must be real.
    machine, sources = Machine(triple, cpu, features, native_lanes(features)), {}
    target = llvm.target_machine(machine)

    def record(_, generate, *parameters):
        return sources.setdefault(generate(*parameters), Function(0))

    monkeypatch.setattr(code_cache, "host", lambda: machine)
    monkeypatch.setattr(code_cache, "load", record)
    monkeypatch.setattr(pool, "run", lambda *arguments: 0)
    opdock.Session(attention_graph(), engine="JIT").run(None, attention_feeds(20))
    nbits = normal(2, 32), np.zeros((70, 1, 16), np.uint8), normal(70)
    F["com.microsoft.MatMulNBits"](*nbits, K=32, N=70, block_size=32, engine="JIT")
    for generate in (work_stealing.run_steps, work_stealing.help_team):
        record(machine, generate, machine.architecture)
    for source in sources:
        assert target.emit_object(llvm.optimised(target, source)).startswith(b"\x7fELF")
    fused = next(source for source in sources if "fmuladd" in source)
    assert sign in target.emit_assembly(llvm.optimised(target, fused))


@pytest.mark.skipif(code_cache.host().architecture != "x86_64", reason="runs x86 code")
def test_a_processor_with_only_sse2_gets_the_same_answers(monkeypatch):
    def formula(x):
        return F.Round(x), F.Floor(x), F.Erf(x), F.Softmax(F.MatMul(F.Tanh(x), normal(21, 9)))

    x = normal(5, 21)
    expected, graph = formula(x), opdock.trace(formula, x=x)
    old = attrs.evolve(code_cache.host(), cpu="x86-64", features="", lanes=4)
    monkeypatch.setattr(code_cache, "host", lambda: old)
    assert_close(opdock.Session(graph, engine="JIT").run(None, {"x": x}), expected)


def test_without_llvm_a_model_runs_on_numpy_with_one_warning(tmp_path):
    script = """
        import warnings
        sys.modules["llvmlite.binding"] = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            session = opdock.Session(opdock.trace(lambda x: F.Abs(F.Neg(x)), x=("float32", [1])))
        print(len(caught), {step.engine for step in session.placement()})
        print(session.run(None, {"x": np.float32([2])})[0], caught[0].message)
    """
    printed = run_python(script, OPDOCK_CACHE_DIR=str(tmp_path))
    assert printed.startswith("1 {'NUMPY'}\n[2.] Engine JIT cannot work here")


def test_an_array_whose_data_pointer_is_elsewhere_stops_the_engine(monkeypatch):
    pool.check()
    monkeypatch.setattr(pool, "data_address", id)
    with pytest.raises(RuntimeError, match="data pointer"):
        pool.check()
