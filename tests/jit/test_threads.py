import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from jit.comparing import assert_close
from jit.processes import run_python
from one_node import normal
from opdock import Functional as F
from opdock_cpu._jit import pool
from opdock_cpu._jit.codegen.work_stealing import CANCELLED

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
MATMUL = """
        x = np.ones((300, 300), np.float32)
        session = opdock.Session(opdock.trace(lambda x: F.MatMul(x, x), x=x), threads=2)

        def work():
            assert (session.run(None, {"x": x})[0] == 300).all()

        def fork_and(function):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                function()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


def matmul_session():
    graph = opdock.trace(lambda x: F.Relu(F.MatMul(x, normal(200, 90))), x=("float32", [None, 200]))
    return opdock.Session(graph, threads=2, engine="JIT")


def test_one_session_serves_eight_threads_from_its_first_run():
    session, barrier = matmul_session(), threading.Barrier(8)

    def work(member):
        barrier.wait()
        for iteration in range(25):
            x = normal(
                [1, 700, 64, 0, 300][(member + iteration) % 5] * (1 + member % 2), 200, seed=member
            )
            assert_close(session.run(None, {"x": x}), [np.maximum(x @ normal(200, 90), 0)], 10)

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(work, range(8)))


def test_more_sessions_and_runs_make_no_more_threads():
    feeds = {"x": normal(500, 200)}
    matmul_session().run(None, feeds)
    before = threading.active_count()
    for session in [matmul_session() for _ in range(5)] * 10:
        session.run(None, feeds)
    assert threading.active_count() <= before


@pytest.mark.parametrize("threads", [1, 2])
def test_the_cancel_flag_stops_a_run_between_tasks(threads):
    cancel, done = ctypes.c_int64(0), []

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    def kernel(arguments, bases, task):
        done.append(task)
        cancel.value = len(done) >= limit
        return 0

    step = [ctypes.cast(kernel, ctypes.c_void_p).value, 1000, 0]
    table, limit = np.array([2, *step, *step], np.int64), 10
    assert pool.run(table.ctypes.data, threads, None, cancel) == CANCELLED
    assert limit <= len(done) <= limit + threads
    cancel.value, done, limit = 0, [], 9999
    assert pool.run(table.ctypes.data, threads, None, cancel) == 0
    assert sorted(done) == sorted([*range(1000)] * 2)


@needs_fork
def test_a_signal_interrupts_a_long_run_and_the_session_goes_on():
    script = """
        import time
        from opdock_cpu._jit import pool

        # Hours of work in little memory.
        def total(x, shape):
            return F.ReduceSum(F.Exp(F.Expand(x, shape)), [1])

        x, running, run = np.zeros(1 << 20, np.float32), [], pool.run
        session = opdock.Session(opdock.trace(total, x=x, shape=("int64", [2])), threads=2)

        def announced(*arguments):
            running.append(1)
            threading.Timer(0.05, os.kill, [os.getpid(), number]).start()
            try:
                return run(*arguments)
            finally:
                running.pop()

        def time_out(*arguments):
            raise RuntimeError("Time is up.")

        signal.signal(signal.SIGALRM, time_out)
        for number in (signal.SIGINT, signal.SIGALRM):
            pool.run = announced
            try:
                session.run(None, {"x": x, "shape": [1 << 24, 1 << 20]})
            except (KeyboardInterrupt, RuntimeError) as error:
                print(isinstance(error, KeyboardInterrupt), running)
        pool.run = run
        print(session.run(None, {"x": x, "shape": [2, 1 << 20]})[0].sum().item())
    """
    printed = run_python(script, OPDOCK_MAX_BYTES="100T")
    assert printed.splitlines() == ["True []", "False []", "2097152.0"]


@needs_fork
def test_a_child_can_run_after_a_fork_between_runs_or_during_one():
    script = """
        work()
        fork_and(work)
        stop = threading.Event()

        def keep_working():
            while not stop.is_set():
                work()

        (thread := threading.Thread(target=keep_working)).start()
        for _ in range(10):
            fork_and(work)
        stop.set()
        thread.join()
    """
    run_python(MATMUL + script)


@needs_fork
def test_a_fork_while_another_thread_compiles_hangs_neither_process(tmp_path):
    script = """
        def compile_some():
            for alpha in range(8):
                F.LeakyRelu(x, alpha=float(alpha), engine="JIT")

        work()
        (thread := threading.Thread(target=compile_some)).start()
        while thread.is_alive():
            fork_and(lambda: F.Neg(x, engine="JIT"))
    """
    run_python(MATMUL + script, OPDOCK_CACHE_DIR=str(tmp_path))


def test_the_interpreter_exits_while_a_daemon_thread_is_running_a_model():
    script = """
        def forever():
            while True:
                work()
                started.set()

        started = threading.Event()
        threading.Thread(target=forever, daemon=True).start()
        started.wait()
    """
    run_python(MATMUL + script)


def test_a_run_needs_no_thread_that_the_system_refuses(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(pool, "_POOL", pool._Pool())
    monkeypatch.setattr("opdock_cpu._jit.table._LONG_RUN", 0)
    x = normal(500, 200)
    monkeypatch.setattr("opdock_cpu._jit.program.usable_cores", lambda: 2)
    with pytest.warns(UserWarning, match="runs on 1 of 2 threads"):
        results = matmul_session().run(None, {"x": x})
    assert_close(results, [np.maximum(x @ normal(200, 90), 0)], 10)
