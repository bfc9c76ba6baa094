"""What users stored with a release still opens. The release wrote `format_1`: never edit it."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdock

STORED = Path(__file__).with_name("format_1")
X, Y = np.float32([[1, 2], [-3, 1]]), [[2, 5], [0, 6]]


@pytest.fixture(scope="module")
def objects():
    return pickle.loads((STORED / "objects.pickle").read_bytes())


def test_a_pickled_session_runs_with_its_options(objects):
    session = objects["session"]
    assert session.run(None, {"x": X})[0].tolist() == Y
    assert [step.engine for step in session.placement()] == ["JIT"]
    assert (session._target.threads, session._target.engine_options) == (1, {"JIT": {"lanes": 4}})


def test_a_pickled_inference_session_runs_and_keeps_its_metadata(objects):
    session = objects["ort"]
    assert session.run(None, {"x": X})[0].tolist() == Y
    assert session.get_modelmeta().custom_metadata_map == {"kind": "stored"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_pickled_results_and_errors_keep_their_names_and_classes(objects):
    assert objects["results"].Indices.tolist() == [[1], [1]]
    of_kernel, of_dispatch = objects["errors"]
    assert isinstance(of_kernel, opdock.KernelError)
    assert isinstance(of_kernel, IndexError)
    assert isinstance(of_dispatch, opdock.NoKernelError)
    assert "with engine NOPE" in str(of_dispatch)


def test_a_folder_of_results_resumes(tmp_path):
    results = shutil.copytree(STORED / "results", tmp_path / "results")
    (results / "second.npz").unlink()
    assert opdock.run_each(STORED / "model.onnx", STORED / "inputs", results).skipped == 1
    assert np.load(results / "first.npz")["y"].tolist() == Y
    assert np.load(results / "second.npz")["y"].tolist() == [[0, 0], [6, 0]]
