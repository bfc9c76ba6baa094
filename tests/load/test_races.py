import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from jit.processes import run_python
from one_node import normal
from opdock import CPU
from opdock import Functional as F
from small_models import model, node


@pytest.fixture(autouse=True)
def _switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*jobs):
    barrier = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))


def test_eight_threads_get_the_serial_bits_from_both_engines_and_from_further_plans():
    nodes = [
        node("MatMul", "x w", "a"),
        node("Sin", "a", "b"),
        node("Transpose", "b", "t"),
        node("MatMul", "b t", "c"),
        node("Softmax", "c", "d"),
        node("MatMul", "d b", "y"),
    ]
    proto = model(nodes, {"x": ["n", 24]}, "y", {"w": normal(24, 40)})
    asked = [None, ["a"], None, ["d", "b"], None]
    calls = [(asked[i % 5], {"x": normal(1 + i * 7 % 150, 24, seed=i)}) for i in range(40)]
    serial, shared = opdock.Session(proto, threads=1), opdock.Session(proto, threads=2)

    def bits(session, first):
        results = {i % 40: session.run(*calls[i % 40]) for i in range(first, first + 40)}
        return [b"".join(x.tobytes() for x in results[i]) for i in range(40)]

    found = together(*(lambda first=5 * i: bits(shared, first) for i in range(8)))
    assert found == [bits(serial, 0)] * 8


def test_registering_races_with_calls_and_nothing_is_lost(registry):
    x = np.float32([1, -2])

    def register(member):
        for n in range(10):
            registry.op(f"race{member}.Times{n}")(times(n))
            assert F[f"race{member}.Times{n}"](x).tolist() == [n, -2 * n]
            registry.kernel("Add", CPU, engine=f"E{member}_{n}", priority=200 + 10 * member + n)(
                lambda a, b: a + b
            )

    def times(n):
        return lambda x: F.Mul(x, float(n))

    def call():
        for iteration in range(300):
            assert F.Add(x, x).tolist() == [2, -4]
            assert F.Add(x[:1], x).tolist() == [2, -1]
            if iteration % 60 == 0:
                session = opdock.Session(opdock.trace(lambda x: F.Abs(F.Add(x, x)), x=x))
                assert session.run(None, {"x": x})[0].tolist() == [2, 4]

    together(*(lambda member=i: register(member) for i in range(4)), *[call] * 4)
    assert sum(name.startswith("race") for name in registry.list_ops()) == 40
    assert registry.explain("Add", x, x).engine == "E3_9"


def test_a_repeated_call_sees_a_kernel_that_was_registered_since(registry):
    x = np.float32([1, 2])
    assert [F.Add(x, x).tolist() for _ in range(4)] == [[2, 4]] * 4
    registry.kernel("Add", CPU, engine="ODD")(lambda a, b: a - b)
    assert F.Add(x, x).tolist() == [0, 0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_a_further_plan_is_made_makes_its_own():
    script = """
        from opdock_graph._session.plan_variants import PlanCache
        from small_models import model, node

        nodes = [node("Neg", "x", "a"), node("Abs", "a", "y")]
        session = opdock.Session(model(nodes, {"x": [1]}, "y"))
        inside, forked, make = threading.Event(), threading.Event(), PlanCache._make

        def slowly(*arguments):
            PlanCache._make = make
            inside.set()
            forked.wait()
            return make(*arguments)

        PlanCache._make = slowly
        threading.Thread(target=session.run, args=(["a"], {"x": [3]})).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(-session.run(["a"], {"x": [3]})[0][0]))
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script) == "3"
