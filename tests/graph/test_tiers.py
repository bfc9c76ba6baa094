"""A session answers first with unoptimised code, which the background optimises and stores."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import opdock
from one_node import normal
from opdock import Functional as F
from opdock_cpu._jit import baseline, code_cache, kernel_launch, llvm, pool
from opdock_cpu._jit.elf import Function
from opdock_graph._cache import background
from opdock_graph._session import start

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="there is only one tier"
)
W, FILTERS, DEPTHWISE = normal(300, 70), normal(20, 20, 3, 3), normal(20, 1, 3, 3)
CODES = (normal(40, 24) * 40).astype(np.int8)


def dense(x):
    return F.Softmax(F.Gelu(x @ W))


def convolutions(x):
    x = F.Relu(F.Conv(x, FILTERS, pads=[1] * 4))
    return F.GlobalAveragePool(F.HardSwish(F.Conv(x, DEPTHWISE, group=20))), F.Transpose(x)


def attention(x):
    rows = F.LayerNormalization(x, np.ones(40, np.float32))
    return F.Tanh(F.Softmax(rows @ F.Transpose(rows) * 0.123) @ rows)


def quantized(x):
    codes, scale, zero = F.DynamicQuantizeLinear(x)
    return F.Cast(F.MatMulInteger(codes, CODES, zero), to=1) * scale


def top(x):
    return F.TopK(F.Exp(x), np.int64([3]))


#: Each with the shape of its input, which has one size that varies.
MODELS = {
    dense: ["n", 300],
    convolutions: [1, 20, 9, "n"],
    attention: ["n", 40],
    quantized: ["n", 40],
    top: ["n", 500],
}


def feeds(model, n):
    return {"x": normal(*(n if size == "n" else size for size in MODELS[model]))}


def session_of(model):
    return opdock.Session(opdock.trace(model, x=("float32", MODELS[model])))


@pytest.fixture(autouse=True)
def _empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OPDOCK_TIERED")
    monkeypatch.setattr(code_cache, "_LOADED", {})
    monkeypatch.setattr(baseline, "_TIERED", {})
    yield
    background.finish()


@pytest.fixture
def gate(monkeypatch):
    """No code is optimised until this is set."""
    event, object_code = threading.Event(), llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *given: event.wait(30) and object_code(*given))
    monkeypatch.setattr(start, "_PATIENCE_SECONDS", 1e9)
    yield event
    event.set()


def addresses():
    return {name: function._slot.value for name, function in baseline._TIERED.items()}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_both_tiers_give_the_same_bits(model, gate):
    # Between them, these sizes call every microkernel.
    session, inputs = session_of(model), [feeds(model, n) for n in (25, *range(3, 18), 100)]
    first = [session.run(None, each) for each in inputs]
    before = addresses()
    assert before and not any(map(code_cache.has, before))
    gate.set()
    background.finish()
    assert addresses() == {name: code_cache._LOADED[name].address for name in before}
    for each, answers in zip(inputs, first, strict=True):
        for y, expected in zip(session.run(None, each), answers, strict=True):
            assert y.tobytes() == expected.tobytes()


def test_tables_call_optimised_code_directly(gate, monkeypatch):
    tables, run = [], pool.run
    monkeypatch.setattr(pool, "run", lambda *given: tables.append(given[0]) or run(*given))
    session = session_of(dense)
    session.run(None, feeds(dense, 9))
    gate.set()
    background.finish()
    session.run(None, feeds(dense, 30))
    first_kernels = {ctypes.c_int64.from_address(table + 8).value for table in tables}
    assert len(tables) == 2 and first_kernels <= {*addresses().values()}


def test_a_microkernel_gets_first_code_only_when_a_shape_calls_it(gate):
    session = session_of(dense)
    session.run(None, feeds(dense, 24))
    lacking = [*addresses().values()].count(0)
    session.run(None, feeds(dense, 3))
    assert [*addresses().values()].count(0) == lacking - 1 > 0


def test_a_session_that_is_kept_busy_helps_to_optimise_itself(monkeypatch):
    monkeypatch.setattr(start, "_PATIENCE_SECONDS", 0)
    session = session_of(convolutions)
    for _ in range(3):
        session.run(None, feeds(convolutions, 9))
    assert addresses() and all(map(code_cache.has, addresses()))


def test_a_long_launch_on_one_thread_is_several_calls_of_its_code(monkeypatch):
    @opdock.jit
    def double(x, y):
        for (i,) in opdock.parallel(len(x)):
            y[i] = 2 * x[i]

    tasks, add, kept = [], kernel_launch.Stages.add, []

    def through_python(stages, slot, function):
        kind = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
        call = kind(function.address)
        kept.extend([function, kind(lambda *given: tasks.append(given[2]) or call(*given))])
        add(stages, slot, Function(ctypes.cast(kept[-1], ctypes.c_void_p).value))

    monkeypatch.setattr(kernel_launch.Stages, "add", through_python)
    monkeypatch.setattr(kernel_launch, "_threads", lambda: 1)
    double(x := np.arange(1e6), y := np.zeros(len(x)))
    np.testing.assert_array_equal(y, 2 * x)
    assert [task for task in tasks if task >= 0] == [*range(16)]


@pytest.mark.parametrize("tiered", "01")
def test_llvmlite_is_never_called_where_a_signal_could_leave_its_lock_held(tiered, monkeypatch):
    threads, note = set(), lambda: threads.add(threading.current_thread())
    monkeypatch.setenv("OPDOCK_TIERED", tiered)
    code_cache.load.cache_clear()
    llvm.llvm.ffi.register_lock_callback(note, note)
    try:
        session_of(dense).run(None, feeds(dense, 9))
        background.finish()
    finally:
        llvm.llvm.ffi.unregister_lock_callback(note, note)
    assert threads and threading.main_thread() not in threads


def test_the_switch_leaves_nothing_for_later(monkeypatch):
    monkeypatch.setenv("OPDOCK_TIERED", "0")
    session_of(dense).run(None, feeds(dense, 9))
    assert not addresses() and not background.is_busy()


def test_a_failure_to_optimise_is_a_warning_and_the_session_goes_on(monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(llvm, "object_code", fail)
    given = feeds(dense, 9)
    with pytest.warns(UserWarning, match="(?s)no room.*OPDOCK_TIERED=0"):
        (first,) = (session := session_of(dense)).run(None, given)
        background.finish()
    np.testing.assert_array_equal(session.run(None, given)[0], first)


def test_without_threads_a_run_does_all_the_work_itself(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    opdock.Session(opdock.trace(dense, x=("float32", [9, 300])), threads=1).run(
        None, feeds(dense, 9)
    )
    assert addresses() and all(map(code_cache.has, addresses()))


def test_a_cache_folder_that_was_removed_is_not_made_again(tmp_path, gate):
    session_of(dense).run(None, feeds(dense, 9))
    shutil.rmtree(tmp_path / "cache")
    gate.set()
    for worker in background._workers.copy():
        worker.join()
    assert not (tmp_path / "cache").exists()


def in_new_process(folder, script):
    """Run a script that has `answer()`. Return what it prints."""
    if not (path := folder / "dense.onnx").exists():
        opdock.trace(dense, x=("float32", MODELS[dense])).save(path)
    begin = f"""
    import os, sys, numpy as np, opdock
    def answer():
        x = np.linspace(-1, 1, 2700, dtype=np.float32).reshape(9, 300)
        return opdock.Session({str(path)!r}).run(None, {{"x": x}})[0].tobytes().hex()
    """
    text = textwrap.dedent(begin) + textwrap.dedent(script)
    environment = {**os.environ, "OPDOCK_STORE_PLANS": "1"}
    done = subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().split()


WARM = "print(answer(), 'llvmlite' in sys.modules)"


@pytest.mark.parametrize(
    "script",
    [
        "print(answer())",
        "import atexit; atexit.register(lambda: print(answer()))",
        """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=lambda: print(answer()))
        child.start(), child.join()
        """,
    ],
    ids=["plain", "at exit", "in a worker"],
)
def test_a_process_that_ends_after_one_answer_leaves_a_plan(tmp_path, script):
    (first,) = in_new_process(tmp_path, script)
    assert in_new_process(tmp_path, WARM) == [first, "False"]


def test_a_forked_child_has_optimised_code(tmp_path):
    script = """
        import warnings
        from opdock_cpu._jit import baseline
        warnings.simplefilter("ignore", DeprecationWarning)
        graph = opdock.trace(lambda x: x * x, x=("float32", [9]))
        (session := opdock.Session(graph)).run(None, {"x": np.ones(9, np.float32)})
        if not (child := os.fork()):
            print(*{bool(x._final) for x in baseline._TIERED.values()}, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert in_new_process(tmp_path, script) == ["True"]


def test_a_first_start_imports_no_more_than_the_model_needs(tmp_path):
    unwanted = "onnx", "ml_dtypes", "fractions", "opdock_array._ops.signal"
    script = f"answer(); print(*sys.modules.keys() & {unwanted})"
    assert in_new_process(tmp_path, script) == []
