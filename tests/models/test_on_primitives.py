"""MiniLM and ResNet-50 on a device that has only the primitives, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

from one_node import assert_same, normal, session_of
from standins.primitive_device import assert_only_primitives_ran, primitive_session

pytestmark = pytest.mark.downloads


def read_safetensors(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.ndarray(entry["shape"], "<f4", data, start + entry["data_offsets"][0])
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def resnet50():
    """The published weights, with their batch normalisation unfolded and every size open."""
    weights = read_safetensors(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
    nodes = []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, name, stride=1):
        kernel = f"{name}.convolution.weight"
        x = add("Conv", x, kernel, strides=[stride] * 2, pads=[weights[kernel].shape[2] // 2] * 4)
        parts = "weight", "bias", "running_mean", "running_var"
        return add("BatchNormalization", x, *(f"{name}.normalization.{part}" for part in parts))

    x = add("Relu", layer("image", "resnet.embedder.embedder", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate([3, 4, 6, 3]):
        for block in range(depth):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage and not block else 1
            y = add("Relu", layer(x, f"{name}.layer.0"))
            y = layer(add("Relu", layer(y, f"{name}.layer.1", stride)), f"{name}.layer.2")
            x = add("Relu", add("Add", y, x if block else layer(x, f"{name}.shortcut", stride)))
    x = add("Flatten", add("GlobalAveragePool", x))
    x = add("Gemm", x, "classifier.1.weight", "classifier.1.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_empty_tensor_value_info(x)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def assert_runs_on_primitives(model, *runs):
    session, peer = primitive_session(model), session_of(model)
    for feeds in runs:
        assert_same(session.run(None, feeds)[0], peer.run(None, feeds)[0], 1e-4)
    assert_only_primitives_ran(session)


def test_one_plan_of_resnet50_is_right_at_two_sizes():
    images = normal(1, 3, 224, 224), normal(2, 3, 65, 90)
    assert_runs_on_primitives(resnet50(), *({"image": image} for image in images))


def test_one_plan_of_minilm_is_right_at_two_lengths():
    def tokens(*shape):
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        mask = np.ones_like(ids)
        mask[-1, -3:] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert_runs_on_primitives(model, tokens(1, 64), tokens(3, 17))
