import gc
import weakref

import numpy as np
import pytest

import opdock
from one_node import normal
from opdock import Functional as F
from opdock import Graph, Node, Value
from opdock_cpu._allocator import CachingAllocator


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


@pytest.mark.parametrize(
    ("op", "w", "shape"),
    [
        ("Conv", np.ones((128, 128, 3), np.float32), (None, 128, None)),
        ("Conv", np.ones((48, 48, 3, 3), np.float32), (None, 48, 14, 14)),
        ("MatMulInteger", np.ones((14, 9), np.int8), (None, None, 14)),
        ("MatMulInteger", np.full((14, 9), 200, np.uint8), (None, None, 14)),
    ],
)
def test_a_transformed_weight_is_let_go_and_later_programs_do_without(op, w, shape, tmp_path):
    value = Value("x", w.dtype, shape)
    graph = Graph([Node(op, ["x", "w"], ["y"])], [value], [Value("y")], {"w": w})
    graph.save(tmp_path / "model.onnx")
    session = opdock.Session(graph := opdock.load(tmp_path / "model.onnx"), engine="JIT")
    original = weakref.ref(graph.constants["w"])
    del graph
    for batch, size in [(2, 60), (1, 3), (0, 7), (3, 3)]:
        x = np.ones([batch, *(size if n is None else n for n in shape[1:])], w.dtype)
        (y,) = session.run(None, {"x": x})
        np.testing.assert_allclose(y, opdock.Functional[op](x, w, engine="NUMPY"), 1e-5)
        assert original() is None


@pytest.mark.parametrize("external", [False, True])
def test_a_huge_weight_is_used_where_it_was_read_unless_an_allocator_watches(tmp_path, external):
    table, ids = normal(4096, 512), np.int64([4095, 0, 7])
    graph = opdock.trace(lambda ids: F.Neg(F.Gather(table, ids)), ids=ids)
    graph.save(path := tmp_path / "table.onnx", external_data=external)

    def bytes_held(registry):
        gc.collect()
        before, session = opdock.memory_stats().in_use, opdock.Session(path, registry=registry)
        np.testing.assert_array_equal(session.run(None, {"ids": ids})[0], -table[ids])
        return opdock.memory_stats().in_use - before

    watched = opdock.Registry(plugins=True)
    watched.set_allocator("cpu", type("Watcher", (CachingAllocator,), {})())
    assert bytes_held(None) < table.nbytes <= bytes_held(watched)
