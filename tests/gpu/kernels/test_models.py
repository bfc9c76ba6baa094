import numpy as np

import opdock
from gpu.kernels.checking import host_of, normal, on_cpu, traced
from jit.comparing import assert_close
from opdock import Functional as F

WIDTH, HEADS = 32, 4


def transformer_block(x):
    def dense(x, seed):
        weights = normal(WIDTH, WIDTH, seed=seed) / np.float32(WIDTH**0.5)
        return F.Add(F.MatMul(x, weights), normal(WIDTH, seed=seed))

    def heads(seed, perm):
        return F.Transpose(F.Reshape(dense(x, seed), [0, 0, HEADS, WIDTH // HEADS]), perm=perm)

    q, k, v = heads(1, [0, 2, 1, 3]), heads(2, [0, 2, 3, 1]), heads(3, [0, 2, 1, 3])
    mixed = F.MatMul(F.Softmax(F.Mul(F.MatMul(q, k), (WIDTH // HEADS) ** -0.5)), v)
    mixed = F.Reshape(F.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    x = F.LayerNormalization(F.Add(x, dense(mixed, 4)), normal(WIDTH), normal(WIDTH, seed=5))
    return F.Add(x, dense(F.Gelu(dense(x, 6)), 7))


def convolutional(x):
    x = F.Conv(x, normal(8, 3, 3, 3) / 5, pads=[1, 1, 1, 1])
    x = F.BatchNormalization(x, *(np.abs(normal(8, seed=seed)) for seed in range(4)))
    x = F.MaxPool(F.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = F.GlobalAveragePool(F.HardSwish(F.Conv(x, normal(4, 8, 1, 1) / 3)))
    return F.LogSoftmax(F.Flatten(x))


def unfused(session):
    return {op for step in session.placement() if step.engine != "JIT" for op in step.ops}


def test_all_of_a_transformer_is_fused_at_any_length(gpu):
    graph = traced(transformer_block, x=normal(2, 5, WIDTH))
    session = gpu.session(graph)
    for length in (5, 12):
        feeds = {"x": normal(2, length, WIDTH)}
        assert_close(session.run(None, feeds), on_cpu(graph, feeds))
    assert not unfused(session)


def test_all_of_a_convolutional_network_but_its_convolutions_is_fused(gpu):
    feeds = {"x": normal(2, 3, 10, 8)}
    graph = traced(convolutional, **feeds)
    session = gpu.session(graph)
    assert_close(session.run(None, feeds), on_cpu(graph, feeds))
    assert unfused(session) == {"Conv"}


def test_a_composite_operator_from_a_third_party_is_one_launch(stand_in_gpu):
    ours = stand_in_gpu.functional

    @stand_in_gpu.registry.op("acme.ScaledSwish")
    def scaled_swish(x, scale, *, beta: float = 1.0):
        return F.Mul(F.Mul(x, F.Sigmoid(F.Mul(x, beta))), scale)

    x, scale = normal(6, 8), normal(8)
    y = ours["acme.ScaledSwish"](x, scale, beta=1.5, device_option=stand_in_gpu.option)
    assert_close([stand_in_gpu.to_numpy(y)], [x / (1 + np.exp(-1.5 * x)) * scale])
    assert len(host_of(stand_in_gpu).launches) == 1


def test_a_size_that_is_worked_out_on_the_host_can_be_an_operand(gpu):
    def averaged(x):
        shape = F.Shape(x)
        return F.Div(F.Reshape(F.Neg(x), shape), F.Cast(shape, to=1))

    x = normal(5, 2)
    (found,) = gpu.session(traced(averaged, x=x)).run(None, {"x": x})
    assert_close([found], [-x / np.array([5, 2], np.float32)])


def test_an_input_can_be_both_a_host_input_and_an_operand(gpu):
    def averaged(x, shape):
        return F.Div(F.Reshape(F.Neg(x), shape), F.Cast(shape, to=1))

    graph = opdock.trace(averaged, x=("float32", ["n"]), shape=("int64", [2]))
    x, shape = normal(10), np.array([5, 2])
    (found,) = gpu.session(graph, engine="JIT").run(None, {"x": x, "shape": shape})
    assert_close([found], [-x.reshape(5, 2) / shape.astype(np.float32)])
