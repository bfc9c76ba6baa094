"""A run that repeats is replayed: the same answers, with one wait and none of the planning."""

import concurrent.futures

import numpy as np
import pytest

import opdock
from gpu.test_models import TOLERANCE, WORDS, sentences, transformer
from one_node import normal
from opdock import Functional as F
from opdock_gpu._replay.tape import Tape

SIZES = ["batch", "length"]


@pytest.fixture
def plays(monkeypatch):
    played, play = [], Tape.play

    def noting(tape, addresses):
        played.append(tape)
        return play(tape, addresses)

    monkeypatch.setattr(Tape, "play", noting)
    return played


def encoder():
    return opdock.trace(transformer, ids=("int64", SIZES), mask=("bool", SIZES))


def other_sentences(seed, length=5):
    ids = np.random.default_rng(seed).integers(0, WORDS, (2, length))
    return sentences(2, length) | {"ids": ids}


def assert_like_the_cpu(found, graph, feeds):
    expected = opdock.Session(graph, engine="NUMPY").run(None, feeds)
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, TOLERANCE, TOLERANCE, strict=True)


def test_each_set_of_shapes_is_replayed_on_new_values(gpu, plays):
    session = gpu.session(graph := encoder())
    runs = [other_sentences(seed, length) for seed in range(4) for length in (5, 3)]
    results = [session.run(None, feeds) for feeds in runs]
    assert len(plays) == 4 and len(set(plays)) == 2
    for found, feeds in zip(results, runs, strict=True):
        assert_like_the_cpu(found, graph, feeds)


def test_cudnn_calls_are_replayed_and_results_left_on_the_card_stay_whole(gpu, plays):
    def network(image):
        x = F.Relu(F.Conv(image, normal(4, 3, 3, 3) / 5, normal(4), pads=[1] * 4))
        x = F.MaxPool(F.Relu(F.Add(F.Conv(x, normal(4, 4, 1, 1)), x)), kernel_shape=[2, 2])
        return F.Gemm(F.Flatten(F.GlobalAveragePool(x)), normal(4, 5), normal(5))

    session = gpu.session(graph := opdock.trace(network, image=("float32", [1, 3, 12, 12])))
    runs = [{"image": normal(1, 3, 12, 12, seed=seed)} for seed in range(4)]
    results = [session.run(None, feeds, on_device=True) for feeds in runs]
    assert len(plays) == 2
    for found, feeds in zip(results, runs, strict=True):
        assert_like_the_cpu([*map(gpu.to_numpy, found)], graph, feeds)


def test_a_run_waits_once_and_only_for_its_own_stream(stand_in_gpu):
    session, log = stand_in_gpu.session(encoder()), stand_in_gpu.machine.log
    with stand_in_gpu.cupy.cuda.Stream() as stream:
        for seed in range(4):
            log.clear()
            session.run(None, other_sentences(seed))
    waits = [entry for entry in log if entry[0].startswith("synchronize")]
    assert waits == [("synchronize stream", stream.ptr)]


def test_a_replay_reports_a_bad_index_and_the_next_run_is_clean(gpu, plays):
    session, feeds = gpu.session(graph := encoder()), other_sentences(0)
    for _ in range(2):
        session.run(None, feeds)
    with pytest.raises(IndexError, match="Gather had an index out of range"):
        session.run(None, feeds | {"ids": feeds["ids"] + WORDS})
    assert_like_the_cpu(session.run(None, feeds), graph, feeds)
    assert len(plays) == 2


def test_inputs_that_were_one_array_when_recorded_may_be_two(gpu, plays):
    kind = ("float32", [8])
    session = gpu.session(opdock.trace(lambda a, b: F.Tanh(F.Sub(a, b)), a=kind, b=kind))
    x, y = normal(2, 8)
    a, b = map(gpu.to_device, (x, y))
    for _ in range(2):
        session.run(None, {"a": a, "b": a})
    np.testing.assert_allclose(session.run(None, {"a": a, "b": b})[0], np.tanh(x - y), 1e-6)
    assert plays


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (
            lambda x: F.Neg(F.Cast(F.NonZero(F.Relu(x)), to=1)),
            lambda x: -np.float32(np.nonzero(x > 0)),
        ),
        (lambda x: F.CumSum(F.Neg(x), np.int64(0)), lambda x: np.cumsum(-x)),
        (lambda x: F.Identity(x), lambda x: x),
    ],
    ids=["sizes from values", "CuPy's own kernels", "an input as the output"],
)
def test_what_cannot_be_recorded_is_run_afresh(gpu, function, formula):
    session = gpu.session(opdock.trace(function, x=("float32", [9])))
    for seed in range(4):
        x = normal(9, seed=seed)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], formula(x), atol=1e-6)


def test_a_third_partys_kernel_is_called_on_every_run(gpu):
    calls = []

    @gpu.registry.kernel("Neg", gpu.device_type, engine="ACME")
    def negative(x):
        calls.append(x.shape)
        return x

    session = gpu.session(opdock.trace(lambda x: F.Tanh(F.Neg(F.Exp(x))), x=("float32", [4])))
    for _ in range(4):
        session.run(None, {"x": normal(4)})
    assert len(calls) == 4


def test_threads_replay_one_session_each_on_its_own_stream(gpu):
    session = gpu.session(graph := encoder())

    def work(seed):
        with gpu.cupy.cuda.Stream():
            return session.run(None, other_sentences(seed))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for seed, found in enumerate(pool.map(work, range(7))):
            assert_like_the_cpu(found, graph, other_sentences(seed))


def test_outputs_on_the_card_are_not_compared_with_every_weight(gpu, monkeypatch):
    def products(**inputs):
        return [F.MatMul(x, normal(4, 4, seed=i)) for i, x in enumerate(inputs.values())]

    names = [f"x{i}" for i in range(12)]
    session = gpu.session(opdock.trace(products, **dict.fromkeys(names, ("float32", [4, 4]))))
    monkeypatch.setattr(type(gpu.registry.target(gpu.option).driver), "may_overlap", None)
    results = session.run(
        None, dict.fromkeys(names, gpu.to_device(np.eye(4, dtype="f"))), on_device=True
    )
    for i, y in enumerate(results):
        np.testing.assert_array_equal(gpu.to_numpy(y), normal(4, 4, seed=i))


def test_an_eager_call_is_replayed_but_not_on_a_view_with_gaps(gpu, plays):
    x = normal(6, 16)
    on_card = gpu.to_device(x)
    sums = [gpu.functional.Add(on_card[i], on_card[i + 1]) for i in range(5)]
    np.testing.assert_array_equal([*map(gpu.to_numpy, sums)], x[:-1] + x[1:])
    count = len(plays)
    flipped = gpu.functional.Add(on_card[0, ::-1], on_card[1])
    np.testing.assert_array_equal(gpu.to_numpy(flipped), x[0, ::-1] + x[1])
    assert len(plays) == count > 0


def test_a_new_thread_whose_first_call_is_a_librarys_has_a_context(stand_in_gpu):
    x, w = map(stand_in_gpu.to_device, (np.ones((1, 1, 3, 3), "f"), np.ones((1, 1, 3, 3), "f")))
    for _ in range(4):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            y = pool.submit(stand_in_gpu.functional.Conv, x, w).result()
        assert stand_in_gpu.to_numpy(y).item() == 9
