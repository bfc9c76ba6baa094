"""Long use holds memory and threads flat. Each test has a process of its own to measure."""

import sys

import pytest

from jit.processes import run_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

_WATCH = """
        def state():
            pages = int(open("/proc/self/statm").read().split()[1])
            counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
            return np.array([pages * os.sysconf("SC_PAGESIZE") >> 20, *counts])

        def watch(step, count):
            for i in range(count):
                step(i)
                if i == count // 4:
                    warm = state()
            print(*state() - warm, opdock.memory_stats().in_use >> 20)
"""


def assert_flat(script):
    megabytes, threads, files, in_use = map(int, run_python(_WATCH + script, patience=600).split())
    assert megabytes <= 8
    assert (threads, files, in_use) == (0, 0, 0)


def test_a_hundred_thousand_runs_with_changing_shapes():
    assert_flat("""
        w, data = np.ones((4, 4), np.float32), np.ones(1 << 16, np.float32)
        graph = opdock.trace(lambda x: F.Sin(F.Softmax(F.MatMul(x, w))), x=("float32", [*"ab", 4]))
        session = opdock.Session(graph, threads=2)
        shapes = [(a, b, 4) for a in range(1, 3000) for b in range(1, 3000 // a)]

        def step(i):
            a, b, c = shape = shapes[i * 7919 % len(shapes)]
            assert session.run(None, {"x": data[: a * b * c].reshape(shape)})[0].shape == shape

        watch(step, 100_000)
    """)


def test_a_hundred_thousand_eager_calls_each_with_a_new_shape():
    assert_flat("""
        opdock.registry.op("acme.Bend")(lambda x: F.Tanh(F.Mul(x, 0.5)))
        one = np.ones((), np.float32)

        def step(i):
            x = np.broadcast_to(one, divmod(i * 7919 % 100_000, 400))
            y = F["acme.Bend"](x) if i % 50 == 0 else F.Add(x, x) if i % 2 else F.Identity(x)
            assert y.shape == x.shape

        watch(step, 100_000)
    """)


@pytest.mark.parametrize("external_data", [False, True])
def test_two_hundred_loads_and_drops_without_the_garbage_collector(tmp_path, external_data):
    assert_flat(f"""
        import gc

        path, w = {str(tmp_path / "model.onnx")!r}, np.ones((1000, 1000), np.float32)
        graph = opdock.trace(
            lambda x: F.Add(F.Sin(F.MatMul(x, w)), F.Gather(w, [0])), x=("float32", ["n", 1000])
        )
        graph.save(path, external_data={external_data})
        gc.disable()

        def step(i):
            opdock.Session(path, threads=2).run(None, {{"x": w[:8]}})

        watch(step, 200)
    """)
