"""Large weights are cut out of a file before protobuf parses it."""

import os
import threading

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opdock

WEIGHTS = {
    "small": np.arange(3, dtype=np.int8),
    "large": np.arange(50_001, dtype=np.float64),
    "odd": np.arange(70_001).astype(np.uint8),
    "last": np.arange(40_000, dtype=np.float32).reshape(200, 200),
}


def model():
    tensors = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    tensors.insert(2, helper.make_tensor("listed", TensorProto.FLOAT, [20_000], [1.5] * 20_000))
    packed = TensorProto(name="packed", dims=[140_000], data_type=TensorProto.UINT4)
    packed.raw_data, packed.doc_string = b"\x21" * 70_000, "comes after the data"
    tensors.insert(1, packed)
    outputs = [helper.make_empty_tensor_value_info(tensor.name) for tensor in tensors]
    proto = helper.make_model(helper.make_graph([], "weights", [], outputs, tensors))
    helper.set_model_props(proto, {"after": "the graph"})
    return proto


def assert_whole(graph):
    assert list(graph.constants) == ["small", "packed", "large", "listed", "odd", "last"]
    assert graph.metadata == {"after": "the graph"}
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(graph.constants[name], array, strict=True)
        assert graph.constants[name].flags.aligned
        assert not graph.constants[name].flags.writeable
    assert graph.constants["packed"].astype(int).tolist() == [1, 2] * 70_000
    assert graph.constants["listed"].tolist() == [1.5] * 20_000


def test_a_graph_outlives_its_file(tmp_path):
    onnx.save(model(), path := tmp_path / "model.onnx")
    graph = opdock.load(path)
    path.write_bytes(b"")
    assert_whole(graph)


def test_bytes_give_the_same_graph():
    assert_whole(opdock.load(model().SerializeToString()))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_model_can_come_through_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[model().SerializeToString()]).start()
    assert_whole(opdock.load(path))


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9, 0.9999])
def test_a_model_that_is_cut_short_is_refused(kept):
    data = model().SerializeToString()
    with pytest.raises(opdock.ModelError, match="cut short"):
        opdock.load(data[: int(len(data) * kept)])


def test_a_weight_whose_shape_lies_is_refused():
    proto = model()
    proto.graph.initializer[-1].dims[0] = 201
    with pytest.raises(opdock.ModelError, match="damaged"):
        opdock.load(proto.SerializeToString())
