"""The reader does without most of the `onnx` package, and gives what that would."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opdock


def with_node(node):
    output = helper.make_empty_tensor_value_info("y")
    return helper.make_model(helper.make_graph([node], "g", [], [output])).SerializeToString()


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 1)])
@pytest.mark.parametrize("dtype", "?bBhiqQefd")
def test_a_tensor_is_what_onnx_reads(dtype, shape, raw):
    limits = np.finfo if dtype in "efd" else np.iinfo
    ends = [True, False, True] if dtype == "?" else [limits(dtype).min, limits(dtype).max, 1]
    array = np.resize(np.array(ends, dtype), shape)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("", code, shape, array.tobytes() if raw else array.ravel(), raw)
    graph = opdock.load(with_node(helper.make_node("Constant", [], ["y"], value=tensor)))
    np.testing.assert_array_equal(graph.constants["y"], numpy_helper.to_array(tensor), strict=True)


def test_long_lists_keep_their_items_and_are_still_converted():
    lists = {"a": [*range(2000)], "b": [0.5] * 2000, "c": ["é", ""] * 1000}
    node = helper.make_node("Op", [], ["y"], domain="acme", **lists)
    model = onnx.load_from_string(with_node(node))
    model.opset_import.append(helper.make_opsetid("acme", 1))
    (read,) = opdock.load(model).nodes
    assert read.attributes == lists

    @(registry := opdock.Registry()).declare("acme.Op")
    def op(*, a: list[float], b: list[float], c: list[str]): ...

    bound = registry.schema("acme.Op").bind_attributes(read.attributes)
    assert bound == lists and {*map(type, bound["a"])} == {float}
    assert bound["b"] is not read.attributes["b"]


def test_onnx_may_be_imported_after_a_model_was_read():
    script = """
from opdock_graph._onnx.messages import model_class
ours = model_class()
import onnx
assert ours is onnx.ModelProto and type(ours().graph) is onnx.GraphProto
"""
    subprocess.run([sys.executable, "-c", script], check=True)
