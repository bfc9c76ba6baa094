"""Graphs and inputs of kinds that random ones seldom are."""

import numpy as np
import pytest

import opdock
from jit.cases import MOST, i64
from jit.comparing import assert_close, engines, seeds, session_of
from one_node import normal
from opdock import Functional as F
from opdock import Graph, Node, Value


def check(function, *inputs, shape=None, seed=1, scale=1):
    """Hold one session, run on each input in turn, to the same graph on NUMPY."""
    graph = opdock.trace(function, x=("float32", shape or [None] * inputs[0].ndim))
    session, plain = session_of(graph, seed), opdock.Session(graph, engine="NUMPY")
    for x in inputs:
        assert_close(session.run(None, {"x": x}), plain.run(None, {"x": x}), scale)
    assert engines(session) == {"JIT"}


def repeated(step, count):
    def chain(x):
        for _ in range(count):
            x = step(x)
        return x

    return chain


def test_five_thousand_elementwise_nodes_hit_no_recursion_limit():
    nodes = [Node(["Neg", "Abs"][i % 2], [f"v{i}"], [f"v{i + 1}"]) for i in range(5000)]
    graph, x = Graph(nodes, [Value("v0", np.dtype("f4"), (5,))], [Value("v5000")]), normal(5)
    assert_close(opdock.Session(graph, engine="JIT").run(None, {"v0": x}), [abs(x)])


def test_a_chain_of_reductions_hits_no_recursion_limit():
    check(repeated(lambda x: F.ReduceMax(x, [0]), 1100), normal(3), shape=[3])


@pytest.mark.parametrize("op", ["Max", "Mean"])
def test_an_operator_takes_over_a_thousand_inputs(op):
    check(lambda x: F[op](*[x] * 1100, F.Neg(x)), normal(5), shape=[5])


@pytest.mark.parametrize(
    "step",
    [
        lambda x: F.Slice(x, [1], [MOST], [1]),
        lambda x: F.Sub(F.Slice(x, [1], [MOST], [1]), F.Neg(F.Slice(x, [0], [-1], [1]))),
        lambda x: F.Pad(F.Split(x, num_outputs=2, axis=1)[1], [0, 1, 0, 50]),
    ],
    ids=["slice", "difference", "split"],
)
def test_sizes_that_use_the_last_layers_twice_do_not_explode(step):
    check(repeated(step, 50), abs(normal(2, 90)), abs(normal(3, 60)))


def test_a_part_of_a_split_can_be_left_unnamed():
    node = Node("Split", ["x"], ["a", "", "c"], {"num_outputs": 3})
    graph = Graph([node], [Value("x", np.dtype("f4"), (None,))], [Value("a"), Value("c")])
    x = normal(8)
    assert_close(opdock.Session(graph, engine="JIT").run(None, {"x": x}), [x[:3], x[6:]])


def test_a_split_can_list_many_sizes():
    check(lambda x: F.Split(x, i64([2] * 70), num_outputs=70), normal(140))


def test_an_empty_batch_is_flattened_like_any_other():
    check(lambda x: F.Relu(F.Reshape(x, [0, -1])), normal(2, 3, 4), normal(0, 3, 4))


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (2, 3), (7, 4)])
def test_an_infinity_reaches_only_what_a_transposed_convolution_spreads_it_over(taps, stride):
    x = normal(1, 2, 4, 5)
    x[0, 1, 2, 2] = np.inf
    w = normal(2, 3, taps, taps)
    check(lambda x: F.ConvTranspose(x, w, normal(3), strides=[stride] * 2), x)


def test_the_average_of_a_window_that_lies_wholly_in_the_padding_is_zero():
    y = F.AveragePool(normal(1, 1, 1), kernel_shape=[2], dilations=[2], pads=[1, 1], engine="JIT")
    assert y.tolist() == [[[0]]]


@pytest.mark.parametrize("seed", seeds(3))
def test_wide_convolutions_agree_at_sizes_that_change_the_method(seed):
    generator = np.random.default_rng(seed)
    (outputs, inputs), pads = generator.integers(48, 70, 2), generator.integers(0, 3, 4).tolist()
    w, bias = normal(outputs, inputs, 3, 3) / 24, normal(outputs)
    sizes = generator.permutation([(3, 4), (9, 8), (10, 30), (14, 14), (17, 23), (16, 15)])
    images = [normal(1 + height % 2, inputs, height, width) for height, width in sizes]
    check(lambda x: F.Relu(F.Conv(x, w, bias, pads=pads)), *images, seed=seed, scale=2)


@pytest.mark.parametrize("seed", seeds(3))
def test_wide_convolutions_of_one_axis_agree_at_sizes_that_change_the_method(seed):
    generator = np.random.default_rng(seed)
    (outputs, inputs), pads = generator.integers(128, 150, 2), generator.integers(0, 9, 2).tolist()
    taps, dilation = [3, 5, 7][seed % 3], int(generator.choice([1, 1, 2, 3, 12]))
    w = normal(outputs, inputs, taps) / 24
    lengths = generator.permutation([1, 7, 50, 257, 1030]) + (taps - 1) * dilation
    signals = [normal(1 + length % 2, inputs, length) for length in lengths]
    check(lambda x: F.Conv(x, w, pads=pads, dilations=[dilation]), *signals, seed=seed, scale=2)


def test_a_weight_that_is_packed_can_still_be_read_in_other_ways():
    w = normal(21, 19)
    nodes = [
        Node("MatMul", ["x", "w"], ["y"]),
        Node("Gemm", ["y", "w"], ["back"], {"transB": 1}),
        Node("ReduceSum", ["y"], ["total"]),
        Node("Mul", ["total", "w"], ["scaled"]),
    ]
    inputs, outputs = [Value("x", w.dtype, (None, 21))], [Value("back"), Value("scaled")]
    session = opdock.Session(Graph(nodes, inputs, outputs, {"w": w}), engine="JIT")
    for x in (normal(5, 21), normal(1, 21)):
        assert_close(session.run(None, {"x": x}), [x @ w @ w.T, (x @ w).sum() * w], 10)


@pytest.mark.parametrize(
    "x",
    [
        normal(6, 8).T[::-2],
        np.broadcast_to(normal(8), (3, 8)),
        np.frombuffer(b"0" + normal(9).tobytes(), np.float32, offset=1),
        normal(9).astype(">f4"),
    ],
    ids=["strided", "broadcast", "unaligned", "big-endian"],
)
def test_an_input_may_lie_in_memory_in_any_way(x):
    np.testing.assert_array_equal(F.Neg(x, engine="JIT"), -x)
    graph = opdock.trace(lambda x: F.Neg(x), x=("float32", x.shape))
    np.testing.assert_array_equal(opdock.Session(graph, engine="JIT").run(None, {"x": x})[0], -x)


def test_a_matmul_can_be_written_over_its_input():
    x = normal(50, 50)
    expected = x @ x
    F.MatMul(x, x, engine="JIT", out=x)
    assert_close([x], [expected])


def test_more_kinds_of_shape_than_a_region_keeps_programs_for():
    shapes = [[1 + (kind >> axis & 1) for axis in range(5)] for kind in range(20)]
    check(lambda x: F.Add(x, normal(2, 2, 2, 2, 2)), *(normal(*shape) for shape in shapes * 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("axes", [1, 2])
def test_convolutions_with_different_borders_share_an_input(axes, seed):
    def model(x):
        shared = F.LeakyRelu(x)
        results = [
            F.Conv(shared, normal(outputs, 9, *[3] * axes), pads=[before] * axes + [after] * axes)
            for outputs, before, after in [(5, 1, 1), (1, 3, 0), (1, 0, 0), (4, 0, 2)]
        ]
        pooled = F.MaxPool(shared, kernel_shape=[2] * axes, pads=[1] * 2 * axes)
        return *results, pooled, F.Flatten(shared), F.Softmax(shared)

    graph = opdock.trace(model, x=("float32", ["n", 9, *"hw"[:axes]]))
    session, plain = session_of(graph, seed, engine="JIT"), opdock.Session(graph, engine="NUMPY")
    for batch, size in [(1, 7), (2, 12), (1, 3)]:
        feeds = {"x": normal(batch, 9, *[size] * axes)}
        assert_close(session.run(None, feeds), plain.run(None, feeds))
