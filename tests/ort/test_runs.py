"""What a run takes, and how it is stopped, sent to another thread or profiled."""

import collections
import contextlib
import gc
import json
import queue
import threading
import weakref

import numpy as np
import pytest

import opdock
from opdock import ort
from ort.side_by_side import RUNTIMES, TWO_WAYS, X, assert_alike, errors_of, options_of, written

ENDLESS = written("""g (float x) => (float y) <bool going = {1}, float one = {1}> {
    y = Loop("", going, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
        d = Identity(c)  w = Add(v, one) }> }""")


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("float[?,?]", [[1, 2]]),
        ("float[?,?]", [np.float64([1, 2])]),
        ("float[?]", ["1.5"]),
        ("float[?]", []),
        ("int64[?]", [1.7, -2.7]),
        ("bool[?]", [2, 0]),
        ("string[?]", [1, 2.5]),
        ("string[?]", np.array(["a", None, float("nan")], object)),
        ("string[?]", np.array(["a", "bc"])),
        ("int64", [16000]),
        ("int64", np.int64([[1, 2], [3, 4]])),
        ("int64", np.array(7)),
        ("float[?,?]", X.T),
        ("seq(float[?])", [X[0], X[1]]),
        ("optional(float[2])", None),
    ],
)
def test_an_input_may_take_the_forms_that_onnx_runtime_lets_pass(declared, given):
    model = written(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    assert_alike(lambda rt: rt.InferenceSession(model, options_of(rt)).run(None, {"x": given}))


def test_the_maps_of_a_classifier_hold_pythons_own_numbers():
    model = written("""g (float[n,2] x) => (seq(map(int64, float)) y)
        { y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 5]>(x) }""")
    assert_alike(lambda runtime: json.dumps(runtime.InferenceSession(model).run(None, {"x": X})))


def test_a_scalar_that_is_fed_with_axes_is_planned_once_for_each_rank():
    model = written("g (float x) => (float y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    session = ort.InferenceSession(model)
    for x in (np.float32([3]), np.float32([[3], [4]]), np.float32([[3], [4], [5]]), X[0, 0]):
        assert session.run(None, {"x": x})[0].tolist() == (x * np.float32([1, 2])).tolist()
    assert len(session._runner._reshaped) == 2


@pytest.mark.parametrize(
    "names",
    [lambda: ("z", "z"), lambda: {"z"}, {"z": 1}.keys, lambda: (n for n in "zy"), lambda: [b"z"]],
)
def test_the_outputs_may_be_named_in_any_collection(names):
    feeds = collections.UserDict(x=X, unknown=None)
    assert_alike(lambda runtime: runtime.InferenceSession(TWO_WAYS).run(names(), feeds))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_terminated_options_stop_every_run_until_they_are_reset(runtime):
    session, options = runtime.InferenceSession(TWO_WAYS, options_of(runtime)), runtime.RunOptions()
    options.terminate = True
    with pytest.raises(errors_of(runtime).Fail, match="terminate flag"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert session.run(["z"], {"x": X}, options)[0].tolist() == (-X).tolist()


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("profiled", [False, True])
def test_another_thread_can_terminate_an_endless_loop(runtime, profiled, tmp_path):
    made_with = options_of(runtime, enable_profiling=profiled, profile_file_prefix=f"{tmp_path}/p")
    session, options = runtime.InferenceSession(ENDLESS, made_with), runtime.RunOptions()
    options.log_severity_level = 4
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors_of(runtime).Fail, match="terminate flag"):
        session.run(None, {"x": np.zeros((), np.float32)}, options)
    session.end_profiling()


def test_no_step_runs_after_the_one_during_which_a_run_is_terminated(registry):
    options, calls = ort.RunOptions(), []

    @registry.op("acme.Stop")
    def stop(x):
        return x

    @registry.kernel("acme.Stop", opdock.CPU, engine="TEST")
    def kernel(x):
        calls.append(x)
        options.terminate = True
        return x + 1

    model = written("g (float[n,2] x) => (float[n,2] z) { y = acme.Stop(x)  z = acme.Stop(y) }")
    with pytest.raises(errors_of(ort).Fail):
        ort.InferenceSession(model).run(None, {"x": X}, options)
    assert len(calls) == 1


def test_run_async_calls_back_on_another_thread_with_results_or_an_error():
    def program(runtime):
        session = runtime.InferenceSession(TWO_WAYS, options_of(runtime, intra_op_num_threads=2))
        calls, seen, here = queue.Queue(), [], threading.get_ident()

        def callback(results, data, problem):
            calls.put([results, data, bool(problem), threading.get_ident() == here])

        for feed in (X, X[0]):
            session.run_async(["z"], {"x": feed}, callback, "mine")
            seen.append(calls.get(timeout=60))
        with pytest.raises(ValueError, match="'x'"):
            session.run_async(None, {}, callback, None)
        return seen

    assert assert_alike(program)[1] == [[], "mine", True, False]


def test_a_profile_has_the_events_of_every_run(tmp_path):
    model = written("g (float[n,2] x) => (float[n,2] y) { [only] y = Softmax(x) }")

    def program(runtime):
        prefix = str(tmp_path / runtime.__name__)
        options = options_of(runtime, enable_profiling=True, profile_file_prefix=prefix)
        session = runtime.InferenceSession(model, options)
        for _ in range(3):
            session.run(None, {"x": X})
        path = session.end_profiling()
        with open(path) as file:
            events = json.load(file)
        nodes = [event for event in events if event["cat"] == "Node"]
        runs = [event for event in events if event["name"] == "model_run"]
        for node, run in zip(nodes, runs, strict=True):
            assert run["ts"] <= node["ts"] <= node["ts"] + node["dur"] <= run["ts"] + run["dur"] + 2
        return [
            [path.startswith(prefix), session.end_profiling()],
            session.get_profiling_start_time_ns() > 0,
            [(e["name"], sorted(e)) for e in events if e["name"] != "SequentialExecutor::Execute"],
            [(node["args"]["op_name"], node["args"]["provider"]) for node in nodes],
            runtime.InferenceSession(model).end_profiling(),
        ]

    assert_alike(program)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_profile_that_is_not_ended_is_written_when_its_session_goes(runtime, tmp_path):
    options = options_of(runtime, enable_profiling=True, profile_file_prefix=f"{tmp_path}/p")
    runtime.InferenceSession(TWO_WAYS, options).run(None, {"x": X})
    gc.collect()
    (path,) = tmp_path.iterdir()
    assert "model_run" in [event["name"] for event in json.loads(path.read_text())]


def test_a_seed_makes_a_series_of_runs_repeatable(monkeypatch):
    monkeypatch.setattr("opdock_array._seeds._source", None)
    model = written("g (float[n,2] x) => (float[n,2] y) { y = RandomNormalLike(x) }")

    def program(runtime):
        def draws(seed):
            runtime.set_seed(seed)
            session = runtime.InferenceSession(model)
            return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

        first, again, other = draws(1), draws(1), draws(2)
        return first == again, first == other, first[0] == first[1]

    assert assert_alike(program) == (True, False, False)


def test_a_session_is_freed_when_it_is_dropped_even_after_errors():
    session, options = ort.InferenceSession(TWO_WAYS), ort.RunOptions(terminate=True)
    planned = weakref.ref(session._session)
    gc.disable()
    try:
        for arguments in (({},), ({"x": X}, options)):
            with contextlib.suppress(opdock.OpdockError):
                session.run(None, *arguments)
        del session
        assert planned() is None
    finally:
        gc.enable()
