"""An iteration's work does not grow with its sequences, and changes none that is still read."""

import itertools
import random
import sys

import numpy as np
import pytest

import opdock
from onnx_suite import assert_all_same, assert_runs_like_onnx_runtime, floats, parse
from opdock_graph._runtime import rope
from standins.strict_device import STRICT, strict_registry


def looping(body):
    """A model whose `body` makes the sequence `t` of `s`, and may read `whole`, `x` and `i`."""
    return parse(f"""g (float[k] row, int64 n) => (seq(float) y, seq(float) whole)
      <int64 zero = {{0}}, int64 two = {{2}}, int64 last = {{-1}}> {{
      whole = SplitToSequence<keepdims = 0>(row)
      y = Loop(n, , whole) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {{
        d = Identity(c)  x = Cast<to = 1>(i)  {body} }}> }}""")


BODIES = {
    "append": "t = SequenceInsert(s, x)",
    "prepend": "t = SequenceInsert(s, x, zero)",
    "middle": "m = SequenceLength(s)  h = Div(m, two)  t = SequenceInsert(s, x, h)",
    "replace": """a = SequenceAt(s, i)  e = SequenceErase(s, i)  f = Neg(a)
        t = SequenceInsert(e, f, i)""",
    "queue": "a = SequenceAt(s, zero)  e = SequenceErase(s, zero)  t = SequenceInsert(e, a)",
    "empty": "t = SequenceErase(s)",
    "captured": "a = SequenceAt(whole, i)  u = Identity(s)  t = SequenceInsert(u, a)",
    "optional": "o = Optional(s)  u = OptionalGetElement(o)  t = SequenceInsert(u, x)",
    "forked": """u = SequenceInsert(s, x)  a = SequenceAt(s, last)  v = SequenceInsert(s, a)
        f = SequenceAt(u, last)  t = SequenceInsert(v, f)""",
    "branch": """odd = Mod(i, two)  p = Cast<to = 9>(odd)
        t = If(p) <then_branch = yes () => (seq(float) u) { u = SequenceInsert(s, x) },
                   else_branch = no () => (seq(float) v) { v = Identity(s) }>""",
    "nested": """t = Loop(two, c, s) <body = inner (int64 j, bool p, seq(float) u)
        => (bool q, seq(float) v) { q = Identity(p)  v = SequenceInsert(u, x) }>""",
}
MAPPING = parse("""g (float[k] row, int64 n) => (seq(float) y) {
  whole = SplitToSequence<keepdims = 0>(row)
  y = SequenceMap(whole) <body = b (float x) => (float z) {
    i = Cast<to = 7>(x)  a = SequenceAt(whole, i)  z = Add(a, x) }> }""")
MODELS = {name: looping(body) for name, body in BODIES.items()} | {"map": MAPPING}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def feeds(count):
    return {"row": np.arange(count, dtype=np.float32), "n": np.array(count)}


@every_model
def test_sequences_come_out_as_in_onnx_runtime(model, monkeypatch):
    monkeypatch.setattr(rope, "_MAX_ENTRIES", 4)
    assert_runs_like_onnx_runtime(model, feeds(40), feeds(1))


def lines_run(session, count):
    """Lines of Python, which count each iteration of a comprehension too."""
    counter, before = itertools.count(), sys.gettrace()

    def trace(*_):
        next(counter)
        return trace

    try:
        sys.settrace(trace)
        session.run(None, feeds(count), on_device=True)
    finally:
        sys.settrace(before)
    return next(counter)


@every_model
def test_four_times_the_iterations_take_about_four_times_the_work(model):
    session = opdock.Session(model, engine="NUMPY,GRAPH")
    session.run(None, feeds(2))
    assert lines_run(session, 400) < 5 * lines_run(session, 100)


@pytest.mark.parametrize("name", ["append", "captured"])
def test_the_same_holds_on_another_device(name):
    session = opdock.Session(MODELS[name], STRICT, registry=strict_registry())
    assert_all_same(session.run(None, feeds(40)), opdock.Session(MODELS[name]).run(None, feeds(40)))
    assert lines_run(session, 800) < 5 * lines_run(session, 200)


def test_the_items_of_a_long_result_on_a_device_are_not_compared_in_pairs(monkeypatch):
    session, pairs = opdock.Session(MODELS["append"], STRICT, registry=strict_registry()), []
    driver = type(strict_registry().target(STRICT).driver)
    monkeypatch.setattr(driver, "may_overlap", lambda _, *pair: pairs.append(pair))
    y, _ = session.run(None, feeds(100), on_device=True)
    assert (len(y), pairs) == (200, [])


def test_a_fed_sequence_is_left_alone_and_the_results_share_no_memory():
    model = parse("""g (seq(float[1]) s, float[1] x) => (seq(float[1]) y) <int64 n = {3}> {
      y = Loop(n, , s) <body = b (int64 i, bool c, seq(float[1]) u) => (bool d, seq(float[1]) v) {
        d = Identity(c)  v = SequenceInsert(u, x) }> }""")
    given, x = [floats(1)], floats(2)
    (y,) = opdock.Session(model).run(None, {"s": given, "x": x})
    assert (type(y), len(given), np.ravel(y).tolist()) == (list, 1, [1, 2, 2, 2])
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([*y, *given, x], 2))


def test_operators_that_read_all_items_and_a_strangers_kernel_get_lists(registry):
    seen = []

    @registry.kernel("SequenceErase", "cpu", engine="ACME")
    def erase(sequence):
        seen.append(type(sequence))
        return sequence[:-1]

    model = looping("""u = SequenceErase(s)  w = ConcatFromSequence<axis = 0, new_axis = 1>(s)
        a = ReduceSum<keepdims = 0>(w)  v = SequenceInsert(u, a, zero)
        t = SequenceMap(v) <body = m (float p) => (float q) { q = Neg(p) }>""")
    assert_runs_like_onnx_runtime(model, feeds(3))
    assert seen == [list] * 3


def test_a_position_out_of_range_names_its_node():
    with pytest.raises(IndexError, match=r"SequenceErase.*'t'.*-1 is out of range.* of 0 tensors"):
        opdock.Session(MODELS["empty"]).run(None, {**feeds(2), "n": np.array(3)})


def test_a_rope_acts_as_a_list_and_its_copies_stay_as_they_were(monkeypatch):
    monkeypatch.setattr(rope, "_MAX_ENTRIES", 4)
    rng, plain = random.Random(0), list(range(50))
    ours, kept = rope.Rope(plain.copy()), []
    for step in range(1500):
        kept.append((ours.copy(), plain.copy()))
        if plain and rng.random() < (0.8 if step // 300 % 2 else 0.3):
            index = rng.randrange(len(plain))
            assert ours[index] == plain[index]
            del ours[index], plain[index]
        else:
            index = rng.randint(0, len(plain))
            ours.insert(index, step)
            plain.insert(index, step)
    assert all((len(copy), list(copy)) == (len(items), items) for copy, items in kept)
