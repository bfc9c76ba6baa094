import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from opdock import Functional as F
from small_models import assert_close, model, node, ramp

DIGITS = Path(__file__).parents[2] / "examples/digits"
X, W = ramp(2, 40), ramp(40, 30)


def matmul():
    return model(
        [node("MatMul", "x w", "p"), node("Relu", "p", "y")], {"x": ["n", 40]}, "y", {"w": W}
    )


def saved(folder, **keywords):
    opdock.load(matmul()).save(folder / "model.onnx", **keywords)
    return folder / "model.onnx"


@pytest.mark.parametrize(
    "source",
    [
        saved,
        lambda folder: saved(folder, external_data=True),
        lambda folder: matmul(),
        lambda folder: matmul().SerializeToString(),
        lambda folder: opdock.trace(lambda x: F.Relu(F.MatMul(x, W)), x=("float32", ["n", 40])),
    ],
)
def test_a_pickle_holds_the_whole_model_whatever_it_came_from(source, tmp_path):
    session = opdock.Session(source(tmp_path))
    data = pickle.dumps(session)
    for file in tmp_path.iterdir():
        file.unlink()
    again = copy.deepcopy(pickle.loads(data))
    assert again.get_inputs() == session.get_inputs()
    assert_close(again.run(None, {"x": X})[0], session.run(None, {"x": X})[0])


def test_a_pickle_keeps_the_options_and_the_inner_values(zeta):
    session = opdock.Session(matmul(), "zeta", engine="NUMPY,DEFAULT", fallback=True, threads=1)
    again = pickle.loads(pickle.dumps(session))
    assert again.placement() == session.placement()
    np.testing.assert_allclose(again.run(["p"], {"x": X})[0], X @ W, atol=1e-4)
    narrow = opdock.Session(matmul(), threads=1, engine_options={"jit": {"lanes": 4}})
    target = pickle.loads(pickle.dumps(narrow))._target
    assert (target.threads, target.engine_options) == (1, {"JIT": {"lanes": 4}})


def test_a_traced_composite_needs_no_registering_where_it_is_loaded(registry):
    before = registry._store.state
    registry.op("acme.Twice")(lambda x: F.Add(x, x))
    data = pickle.dumps(opdock.Session(opdock.trace(lambda x: F["acme.Twice"](x), x=X)))
    registry._store.state = before
    assert_close(pickle.loads(data).run(None, {"x": X})[0], 2 * X)


def test_a_pickle_of_the_first_release_loads():
    """It names the class and its arguments, so neither may move."""
    data = matmul().SerializeToString()
    stored = (
        b"cfunctools\npartial\n(copdock_graph._session\nSession\ntR(copdock_graph._session\n"
        b"Session\n(t(Vdevice_option\nVcpu:0\nVthreads\nNVengine\nVDEFAULT\nVfallback\nI00\n"
        b"Vengine_options\n(ddNtb(B" + len(data).to_bytes(4, "little") + data + b"tR."
    )
    (y,) = pickle.loads(stored).run(None, {"x": X})
    np.testing.assert_allclose(y, np.maximum(X @ W, 0), atol=1e-4)


def test_what_cannot_be_pickled_says_why(tmp_path, monkeypatch):
    with pytest.raises(opdock.ArgumentError, match="registry of its own"):
        pickle.dumps(opdock.Session(matmul(), registry=opdock.Registry(plugins=True)))
    session = opdock.Session(path := saved(tmp_path))
    onnx.save(model([node("Neg", "x", "y")], {"x": ["n", 40]}, "y"), path)
    with pytest.raises(opdock.ModelError, match="has changed or gone"):
        pickle.dumps(session)
    monkeypatch.setattr("opdock_graph._export.save._MAX_INLINE_BYTES", 100)
    with pytest.raises(opdock.ArgumentError, match="over 2 GB"):
        pickle.dumps(opdock.Session(matmul()))


def test_a_model_too_large_for_one_file_travels_as_its_path(tmp_path, monkeypatch):
    session = opdock.Session(saved(tmp_path, external_data=True))
    monkeypatch.setattr("opdock_graph._export.save._MAX_INLINE_BYTES", 100)
    data = pickle.dumps(session)
    assert len(data) < W.nbytes
    assert_close(pickle.loads(data).run(None, {"x": X})[0], session.run(None, {"x": X})[0])


@pytest.mark.parametrize("make", [opdock.Session, opdock.ort.InferenceSession])
def test_a_spawned_process_gives_the_same_answers_and_errors(make):
    session, feeds = make(DIGITS / "digits.onnx"), {"image": np.load(DIGITS / "held_out.npy")}
    (expected,) = session.run(None, feeds)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(session.run, None, feeds).result()[0], expected)
        with pytest.raises(opdock.ArgumentError, match="Missing input 'image'"):
            pool.submit(session.run, None, {}).result()
