import gc
import weakref

import numpy as np

import opdock
from opdock import Graph, Node, Value


def test_a_session_lets_go_of_weights_that_it_has_packed_or_copied(tmp_path):
    w, bias = np.ones((100, 70), np.float32), np.ones(70, np.float32)
    nodes = [Node("MatMul", ["x", "w"], ["p"]), Node("Add", ["p", "bias"], ["y"])]
    inputs = [Value("x", w.dtype, ("n", 100))]
    Graph(nodes, inputs, [Value("y")], {"w": w, "bias": bias}).save(tmp_path / "model.onnx")
    session = opdock.Session(graph := opdock.load(tmp_path / "model.onnx"))
    originals = list(map(weakref.ref, graph.constants.values()))
    del graph
    (y,) = session.run(None, {"x": np.ones((2, 100), np.float32)})
    gc.collect()
    assert [original() is None for original in originals] == [True, True]
    np.testing.assert_array_equal(y, np.full((2, 70), 101))


def test_a_weight_that_was_packed_can_still_be_read_as_it_was():
    w = np.arange(21 * 19, dtype=np.float32).reshape(19, 21).T
    nodes = [Node("MatMul", ["x", "w"], ["p"]), Node("Mul", ["p", "w"], ["y"])]
    inputs = [Value("x", w.dtype, (21, 21))]
    session = opdock.Session(Graph(nodes, inputs, [Value("y")], {"w": w}), engine="JIT")
    np.testing.assert_array_equal(session.run(None, {"x": np.eye(21, dtype=np.float32)})[0], w * w)
