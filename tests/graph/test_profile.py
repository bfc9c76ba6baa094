"""A clock that moves only when a kernel moves it makes the times exact."""

import json
import threading

import numpy as np
import pytest

import opdock
from opdock_graph._session import timing
from small_models import model, node, ramp


class Clock:
    now = 0.0

    def taking(self, seconds, function):
        def slow(*arguments):
            self.now += seconds
            return function(*arguments)

        return slow


@pytest.fixture
def clock(monkeypatch, registry):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    registry.kernel("Sin", "cpu", engine="SLOW")(clock.taking(3, np.sin))
    registry.kernel("Cos", "cpu", engine="SLOW")(clock.taking(5, np.cos))
    return clock


def times(profile):
    return [(time.step.ops, time.calls, time.seconds) for time in profile.steps]


def looping():
    inputs = {"i": ("int64", []), "c": ("bool", []), "v": [2]}
    body = model([node("Sin", "v", "w")], inputs, "c w").graph
    nodes = [node("Loop", "n - x", "a", body=body), node("Cos", "a", "y")]
    return opdock.Session(model(nodes, {"x": [2], "n": ("int64", [])}, "y"))


def test_each_step_of_the_placement_gets_its_own_time_and_calls(clock):
    session = looping()
    profile = session.profile({"x": ramp(2), "n": np.array(4)})
    assert [time.step for time in profile.steps] == session.placement()
    assert times(profile) == [(("Loop",), 1, 0), (("Sin",), 4, 12), (("Cos",), 1, 5)]
    assert (profile.seconds, profile.overhead) == (17, 0)
    assert times(session.profile({"x": ramp(2), "n": np.array(0)}))[1] == (("Sin",), 0, 0)


def test_the_table_has_the_slowest_step_first(clock):
    lines = str(looping().profile({"x": ramp(2), "n": np.array(5)})).splitlines()
    assert lines[1].split() == ["15000.000", "75.0%", "5", "cpu:0", "SLOW", "Sin", "'w'"]
    assert lines[-1].split() == ["20000.000", "100.0%", "total"]


def test_the_trace_nests_a_subgraphs_steps_in_microseconds(clock, tmp_path):
    profile = looping().profile({"x": ramp(2), "n": np.array(2)})
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["ph"] for event in events} == {"X"}
    assert [(e["name"], e["ts"], e["dur"]) for e in events if e["dur"]] == [
        *(("run", 0, 11e6), ("Loop", 0, 6e6)),
        *(("Sin", 0, 3e6), ("Sin", 3e6, 3e6), ("Cos", 6e6, 5e6)),
    ]
    with pytest.raises(opdock.ArgumentError, match="Cannot save"):
        profile.save_trace(tmp_path)


def test_queued_work_and_copies_are_charged_where_they_belong(clock, zeta, registry):
    device = registry.target("zeta").driver
    device.copy = clock.taking(100, device.copy)

    @registry.kernel("Abs", "zeta", engine="QUEUED")
    def queued(x, *, ctx):
        y = ctx.output(0, x.shape, x.dtype)
        zeta.launch(clock.taking(7, np.abs), y, x)
        return y

    nodes = [node("Abs", "x", "a"), node("Cos", "a", "b"), node("Relu", "b", "y")]
    session = opdock.Session(model(nodes, {"x": [2]}, "y"), "zeta", fallback=True)
    profile = session.profile({"x": ramp(2)})
    assert times(profile) == [(("Abs",), 1, 7), (("Cos",), 1, 5), (("Relu",), 1, 0)]
    assert (profile.copies, profile.seconds) == (400, 412)


def test_the_parts_add_up_on_a_real_clock():
    nodes = [node("Shape", "x", "s"), node("ConstantOfShape", "s", "z"), node("Add", "x z", "y")]
    session = opdock.Session(model(nodes, {"x": ["n"]}, "y s"), engine="NUMPY")
    profile = session.profile({"x": ramp(3)})
    parts = [profile.copies, profile.shapes, profile.overhead, *(t.seconds for t in profile.steps)]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(profile.seconds)


def test_a_run_that_overrides_a_weight_is_profiled_on_its_own_plan(clock):
    session = opdock.Session(model([node("Cos", "w", "y")], {"w": [2]}, "y", {"w": ramp(2)}))
    assert times(session.profile({"w": ramp(2)})) == [(("Cos",), 1, 5)]


def test_the_warm_up_run_can_be_left_out(clock):
    session = opdock.Session(model([node("Cos", "x", "y")], {"x": [2]}, "y"))
    session.profile({"x": ramp(2)}, warm_up=False)
    assert clock.now == 5
    session.profile({"x": ramp(2)})
    assert clock.now == 15


def test_ordinary_runs_read_no_clock_even_after_a_profile_that_failed(clock, monkeypatch):
    session = looping()
    with pytest.raises(opdock.ArgumentError):
        session.profile({}, warm_up=False)
    monkeypatch.setattr(timing, "perf_counter", pytest.fail)
    assert session.run(None, {"x": ramp(2), "n": np.array(1)})[0].shape == (2,)


def test_a_run_on_another_thread_stays_out_of_the_profile(registry):
    @registry.kernel("Cos", "cpu", engine="MEDDLER")
    def cos(x):
        if len(x) == 2:
            other = threading.Thread(target=session.run, args=(None, {"x": ramp(3)}))
            other.start()
            other.join()
        return np.cos(x)

    session = opdock.Session(model([node("Cos", "x", "y")], {"x": ["n"]}, "y"))
    assert [time.calls for time in session.profile({"x": ramp(2)}).steps] == [1]
