"""The real MiniLM, against ONNX Runtime."""

import collections
import os
import sys

import numpy as np
import pytest

import opdock

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytestmark = pytest.mark.downloads

LAYERS = 6
VOCABULARY = 30522


@pytest.fixture(scope="module")
def path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def peer(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def tokens(batch, length):
    """The last sentence is padded, so that the mask matters."""
    ids = np.random.default_rng(length).integers(1000, VOCABULARY, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length * 2 // 3 :] = 0
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def assert_agree(session, peer, feeds):
    (found,), (expected,) = session.run(None, feeds), peer.run(None, feeds)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("engine", [None, "NUMPY"])
def test_one_session_is_right_at_two_lengths(path, peer, engine):
    session = opdock.Session(path, engine=engine)
    assert_agree(session, peer, tokens(1, 128))
    assert_agree(session, peer, tokens(3, 17))


def test_inputs_and_outputs_are_spelled_as_onnx_runtime_spells_them(path, peer):
    def spelled(session):
        return [(a.name, a.shape, a.type) for a in (*session.get_inputs(), *session.get_outputs())]

    assert spelled(opdock.Session(path)) == spelled(peer)


def test_a_third_partys_softmax_is_called_and_the_answer_stays_right(path, peer):
    registry = opdock.Registry(plugins=True)
    shapes = []

    @registry.kernel("Softmax", opdock.CPU, engine="ACME", dtypes=["float32"])
    def softmax(x, *, axis):
        shapes.append(x.shape)
        y = np.exp(x - x.max(axis, keepdims=True))
        return y / y.sum(axis, keepdims=True)

    session = opdock.Session(path, registry=registry)
    assert_agree(session, peer, tokens(2, 24))
    assert [shape[-1] for shape in shapes] == [24] * LAYERS
    assert [s.engine for s in session.placement() if "Softmax" in s.ops] == ["ACME"] * LAYERS


PLUGIN = """
import math
import numpy as np
from opdock import CPU, Functional, hookimpl

calls = []

@hookimpl
def opdock_register_ops(registry):
    @registry.op("acme.LinearGelu", match=True)
    def body(x, w, b):
        return Functional.Gelu(x @ w + b)

@hookimpl
def opdock_register_kernels(registry):
    @registry.kernel("acme.LinearGelu", [CPU], engine="ACME")
    def linear_gelu(x, w, b):
        calls.append("acme.LinearGelu")
        y = x @ w + b
        return y * (1 + np.vectorize(math.erf, otypes="f")(y / 2**0.5)) / 2

    @registry.kernel("LayerNormalization", [CPU], engine="ACME")
    def layer_norm(x, scale, b, *, axis, epsilon):
        calls.append("LayerNormalization")
        centred = x - x.mean(axis, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axis, keepdims=True) + epsilon) * scale + b
"""


def test_an_installed_plugin_takes_every_place_that_spells_its_operators(
    path, peer, tmp_path, monkeypatch
):
    (info := tmp_path / "acme_fused-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-fused\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opdock]\nacme = acme_fused\n")
    (tmp_path / "acme_fused.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    session = opdock.Session(path, registry=opdock.Registry(plugins=True))
    assert_agree(session, peer, tokens(2, 9))
    calls = collections.Counter(sys.modules.pop("acme_fused").calls)
    assert calls == {"acme.LinearGelu": LAYERS, "LayerNormalization": 2 * LAYERS + 1}


def test_a_kernel_for_attention_takes_each_layer_s(path, peer):
    registry = opdock.Registry(plugins=True)

    @registry.kernel("Attention", opdock.CPU, engine="ACME")
    def attention(q, k, v, mask, *, scale):
        scores = q @ k.mT * scale + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    session = opdock.Session(path, registry=registry)
    assert_agree(session, peer, tokens(2, 9))
    assert [s.ops for s in session.placement() if s.engine == "ACME"] == [("Attention",)] * LAYERS


def test_cut_after_its_third_layer_and_chained_it_equals_the_whole(path, peer, tmp_path):
    import onnx
    import onnxruntime

    cut, graph = "/encoder/layer.2/output/LayerNorm/Add_1_output_0", opdock.load(path)
    parts = {"head.onnx": graph.prune(outputs=[cut]), "tail.onnx": graph.prune(inputs=[cut])}
    for name, part in parts.items():
        part.save(tmp_path / name)
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert sum(node.op == "Softmax" for node in part.nodes) == LAYERS // 2
    assert sum((tmp_path / name).stat().st_size for name in parts) < 1.01 * os.path.getsize(path)
    assert [value.name for value in parts["tail.onnx"].inputs] == [cut, "attention_mask"]
    feeds, whole = tokens(3, 17), opdock.Session(path)
    for make, reference in ((opdock.Session, whole), (onnxruntime.InferenceSession, peer)):
        head, tail = (make(tmp_path / name) for name in parts)
        (middle,) = head.run(None, feeds)
        (found,) = tail.run(None, {cut: middle, "attention_mask": feeds["attention_mask"]})
        (expected,) = reference.run(None, feeds)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
        np.testing.assert_allclose(whole.run([cut], feeds)[0], middle, rtol=1e-4, atol=1e-4)
