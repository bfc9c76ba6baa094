"""Reading files: the odd things that exporters write, and damage."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import opdock
from one_node import assert_same
from onnx_suite import assert_all_same, floats, parse, run
from opdock_graph import ModelError

X = floats(1, -2)


def weighted():
    model = parse("g (float[n] x) => (float[n] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(10, 20), "w"))
    return model


def test_paths_bytes_and_protos_read_alike(tmp_path):
    onnx.save(weighted(), path := tmp_path / "model.onnx")
    for source in (path, str(path), path.read_bytes(), weighted()):
        assert_same(run(source, x=X)[0], floats(11, 18))


def test_weights_in_another_file_are_found_beside_the_model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_same(run(path, x=X)[0], floats(11, 18))
    with pytest.raises(ModelError, match="Pass the model's path"):
        opdock.load(path.read_bytes())
    (tmp_path / "w.bin").unlink()
    with pytest.raises(ModelError, match="weight files"):
        opdock.load(path)


def test_a_weight_that_is_also_listed_as_an_input_need_not_be_fed():
    model = weighted()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [2]))
    assert [value.name for value in opdock.Session(model).get_inputs()] == ["x"]
    assert_same(run(model, x=X)[0], floats(11, 18))


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_weight_is_made_dense(indices):
    model = parse("g () => (float[2, 2] w) {}")
    parts = numpy_helper.from_array(floats(5, 6), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert_same(run(model)[0], floats([0, 5], [6, 0]))
    model.graph.input.append(model.graph.output[0])
    assert_same(run(model, w=np.eye(2, dtype="f"))[0], floats([1, 0], [0, 1]))


def test_every_spelling_of_a_constant_is_read():
    model = parse("""g () => (a, b, c, d) {
        a = Constant <value_float = 1.5> ()
        b = Constant <value_ints = [1, 2]> ()
        c = Constant <value_strings = ["é"]> ()
        d = Constant <value = int8[1] {3}> ()
    }""")
    expected = [np.float32(1.5), np.array([1, 2]), np.array(["é"], object), np.int8([3])]
    assert_all_same(run(model), expected)


def test_nodes_out_of_order_are_sorted():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(z)  z = Abs(x) }")
    assert_same(run(model, x=X)[0], floats(-1, -2))


def test_the_default_domain_may_be_named_and_listed_twice():
    model = parse("g (float[2] x) => (float[2] y) { y = ai.onnx.Gelu(x) }", 9, **{"ai.onnx": 20})
    assert [(node.op, node.opset) for node in opdock.load(model).nodes] == [("Gelu", 20)]


def test_a_size_of_minus_one_is_unknown():
    model = weighted()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert opdock.load(model).inputs[0].shape == (None,)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y = Neg(z)  z = Neg(y)", "cycle"),
        ("y = Neg(lost)", "reads 'lost'"),
        ("z = Neg(x)", "returns 'y'"),
        ("y = Neg(x)  y = Abs(x)", "already has a value"),
        ("y = Neg(x)  y = Constant <value_int = 1> ()", "already has a value"),
    ],
)
def test_a_broken_graph_is_explained(nodes, problem):
    with pytest.raises(ModelError, match=problem):
        opdock.load(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "holds no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (weighted().SerializeToString()[:40], "cut short"),
        (None, "Check the path"),
    ],
)
def test_a_file_that_is_no_model_is_explained(tmp_path, content, problem):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=problem):
        opdock.load(tmp_path / "model.onnx")


def test_a_weight_with_too_few_bytes_is_damage():
    model = weighted()
    model.graph.initializer[0].raw_data = b"\0\0\0\0"
    with pytest.raises(ModelError, match="damaged"):
        opdock.load(model)


def test_a_model_without_an_opset_is_refused():
    model = weighted()
    del model.opset_import[:]
    with pytest.raises(ModelError, match="states no opset"):
        opdock.load(model)


def test_layer_normalization_is_read_where_onnx_runtime_writes_it_before_opset_17(tmp_path):
    model = parse(
        """g (float[n, 2] x) => (float[n, 2] y)
            <float two = {2}, float tiny = {1e-5}, float[2] gain = {2, 3}, float[2] bias = {1, 0}> {
            mean = ReduceMean <axes = [-1]> (x)  centred = Sub(x, mean)  square = Pow(centred, two)
            variance = ReduceMean <axes = [-1]> (square)  safe = Add(variance, tiny)
            deviation = Sqrt(safe)  unit = Div(centred, deviation)  scaled = Mul(unit, gain)
            y = Add(scaled, bias)
        }""",
        opset=12,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    feeds = {"x": floats([1, -2], [3, 7])}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    graph = opdock.load(path)
    assert ([node.op for node in graph.nodes], graph.header.opsets[""]) == (
        ["LayerNormalization"],
        12,
    )
    assert_same(run(graph, **feeds)[0], expected)
    graph.prune().save(path)
    assert_same(onnxruntime.InferenceSession(path).run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    ("declared", "dtype", "value"),
    [("double", "float64", 0.1), ("float", "float32", 3), ("int64", "int64", np.int8(3))],
)
@pytest.mark.parametrize("is_empty", [False, True])
def test_a_maps_values_take_the_declared_type(declared, dtype, value, is_empty):
    model = parse(
        f"""g (map(string, {declared}[]) x) => ({declared}[1, 2] y) {{
            y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (x)
        }}""",
        **{"ai.onnx.ml": 3},
    )
    (y,) = run(model, x={} if is_empty else {"b": value})
    np.testing.assert_array_equal(y, np.array([[0, 0 if is_empty else value]], dtype), strict=True)
    with pytest.raises(opdock.ArgumentError, match="has 'text' for the key 'a'"):
        run(model, x={"a": "text"})
