"""What a signal's handler raises arrives as itself, and leaves sessions and allocators usable."""

import dis
import functools
import gc
import itertools
import signal
import sys

import numpy as np
import pytest

import opdock
from onnx_suite import parse
from opdock import Functional

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")]

LOOP = parse("""g (float[b, 4] x, float[4, 4] w, int64 n) => (float[b, 4] y) {
  y = Loop(n, , x) <body = b (int64 i, bool c, float[b, 4] h) => (bool d, float[b, 4] k) {
    d = Identity(c)  m = MatMul(h, w)  t = Tanh(m)  k = Asinh(t) }> }""")
FEEDS = {"x": np.ones((1, 4), np.float32), "w": np.eye(4, dtype=np.float32), "n": np.array(2)}
EXPECTED = np.arcsinh(np.tanh(np.arcsinh(np.tanh(FEEDS["x"]))))


@pytest.fixture
def handle(monkeypatch):
    """Install a handler of SIGALRM. Nothing that is raised may be ignored in a finalizer."""
    ignored, before = [], signal.getsignal(signal.SIGALRM)
    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", lambda each: ignored.append(repr(each.object)))
    yield functools.partial(signal.signal, signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
    assert not ignored


def raising(kind):
    def handler(*_):
        raise kind("stop")

    return handler


def interrupted(work, point):
    """Signal at the nth place where Python would run a handler. Return what came of it."""
    places, fired = itertools.count(), []

    def watch(frame, event, _):
        # A generator that is being closed is not such a place.
        starts = event == "call" and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RESUME"
        if (starts or event == "c_return") and next(places) == point:
            fired.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGALRM)

    try:
        try:
            sys.setprofile(watch)
            work()
        finally:
            sys.setprofile(None)
    except BaseException as error:
        return fired, (type(error), str(error))
    return fired, None


def assert_arrives_everywhere(work, kind, step=1):
    for point in itertools.count(0, step):
        fired, raised = interrupted(work, point)
        if not fired:
            assert (raised, point > 0) == (None, True)
            return
        assert raised == (kind, "stop"), fired


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError, ValueError])
def test_a_signal_at_any_point_of_a_run_arrives(kind, handle):
    session = opdock.Session(LOOP, threads=1)
    session.run(None, FEEDS)
    before = opdock.memory_stats().in_use
    handle(raising(kind))
    assert_arrives_everywhere(lambda: session.run(None, FEEDS), kind)
    np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, 1e-5)
    gc.collect()
    assert opdock.memory_stats().in_use == before


def test_a_signal_at_any_point_of_an_eager_call_arrives(handle):
    def calls():
        Functional.Relu(Functional.Add(FEEDS["x"], FEEDS["x"]))
        return Functional.opset(11).ReduceSum(FEEDS["x"], axes=[1])

    calls()
    handle(raising(TimeoutError))
    assert_arrives_everywhere(calls, TimeoutError, 3)
    assert calls().tolist() == [[4]]


def test_a_signal_at_any_point_of_a_run_on_a_device_arrives(handle, zeta):
    model = parse("g (float[n] x) => (float[n] y) { a = Relu(x)  y = Tanh(a) }")
    session, feeds = opdock.Session(model, "zeta"), {"x": np.float32([-1, 1])}
    session.run(None, feeds)
    handle(raising(TimeoutError))
    assert_arrives_everywhere(lambda: session.run(None, feeds), TimeoutError)
    np.testing.assert_allclose(session.run(None, feeds)[0], np.tanh([0, 1]), 1e-6)


def test_a_signal_while_a_session_is_made_arrives(handle, tmp_path):
    w = np.ones(512, np.float32)
    opdock.trace(lambda x: Functional.Add(x, w), x=w).save(tmp_path / "m.onnx", external_data=True)

    def work():
        return opdock.Session(tmp_path / "m.onnx", engine="NUMPY").run(None, {"x": w})

    work()
    handle(raising(TimeoutError))
    assert_arrives_everywhere(work, TimeoutError, 7)
    np.testing.assert_array_equal(work()[0], 2 * w)


@pytest.mark.parametrize("hook", ["_import", "opdock_register_devices", "opdock_register_kernels"])
def test_a_signal_while_plugins_load_fails_none_of_them(hook, handle):
    def watch(frame, event, _):
        if event == "call" and frame.f_back.f_code.co_name == hook:
            if hook != "_import" or frame.f_code.co_name == "load":
                signal.raise_signal(signal.SIGALRM)

    registry = opdock.Registry(plugins=True)
    handle(raising(TimeoutError))
    try:
        with pytest.raises(TimeoutError, match=r"^stop$"):
            sys.setprofile(watch)
            registry.list_ops(device="cpu")
    finally:
        sys.setprofile(None)
    assert not any(plugin.error for plugin in registry.list_plugins())
    assert registry.functional.Neg(FEEDS["x"]).sum() == -4


def test_a_signal_while_many_arrays_are_freed_arrives_once(handle):
    def work():
        arrays = [opdock.empty(4) for _ in range(3)]
        del arrays

    before = opdock.memory_stats().in_use
    handle(signal.default_int_handler)
    for point in itertools.count():
        fired, raised = interrupted(work, point)
        if not fired:
            break
        assert raised == (KeyboardInterrupt, "")
    assert (raised, opdock.memory_stats().in_use) == (None, before)


def _forgets_its_arguments(number, frame):
    del number, frame
    raise TimeoutError("stop")


def _removes_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError("stop")


class _Callable:
    def __call__(self, *given):
        _forgets_its_arguments(*given)


@pytest.mark.parametrize(
    "handler",
    [_forgets_its_arguments, _removes_itself, _Callable(), functools.partial(_removes_itself)],
)
def test_no_kind_of_handler_is_blamed_on_a_kernel(handler, handle, registry):
    registry.kernel("Neg", "cpu", engine="ACME")(lambda x: signal.raise_signal(signal.SIGALRM))
    handle(handler)
    with pytest.raises(TimeoutError, match=r"^stop$"):
        Functional.Neg(FEEDS["x"])


def test_a_kernels_own_timeout_is_still_blamed_on_it(handle, registry):
    @registry.kernel("Neg", "cpu", engine="ACME")
    def negate(x):
        raise TimeoutError("no answer")

    handle(raising(TimeoutError))
    with pytest.raises(opdock.KernelError, match=r"ACME kernel.*no answer"):
        Functional.Neg(FEEDS["x"])


def test_a_caller_that_has_caught_a_signal_gets_opdocks_own_errors(handle):
    handle(raising(TimeoutError))
    try:
        signal.raise_signal(signal.SIGALRM)
    except TimeoutError:
        with pytest.raises(opdock.KernelError):
            Functional.Gather(FEEDS["x"], 5)


def test_a_timer_stops_an_endless_loop_each_time(handle):
    session = opdock.Session(LOOP, threads=1)
    session.run(None, FEEDS)
    handle(raising(TimeoutError))
    for delay in np.linspace(0.001, 0.003, 100):
        with pytest.raises(TimeoutError, match=r"^stop$"):
            signal.setitimer(signal.ITIMER_REAL, delay)
            session.run(None, {**FEEDS, "n": np.array(100_000)})


@pytest.mark.parametrize("kind", [TypeError, ValueError])
def test_a_handlers_error_is_not_taken_for_a_bad_argument(kind, handle):
    def work():
        opdock.empty((2,), "f")
        try:
            opdock.empty((2,), "no such dtype")
        except opdock.ArgumentError:
            return

    work()
    handle(raising(kind))
    assert_arrives_everywhere(work, kind, 3)
