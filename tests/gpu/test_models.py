"""Whole models on each vendor, against the CPU's portable kernels."""

from pathlib import Path

import numpy as np
import pytest

import opdock
from gpu.example import example
from one_node import normal
from opdock import Functional as F

WIDTH, HEADS, WORDS = 32, 4, 50
# A card adds in another order. This is a tenth of TF32's rounding error.
TOLERANCE = 5e-5


def weights(seed, *shape):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape) / shape[0]))


def dense(x, seed, width, units):
    return F.Add(F.MatMul(x, weights(seed, units, width).T), normal(units, seed=seed))


def normalized(x, seed):
    return F.LayerNormalization(x, 1 + normal(WIDTH, seed=seed) / 9, normal(WIDTH, seed=seed + 1))


def transformer(ids, mask):
    x = F.Gather(normal(WORDS, WIDTH), ids)
    bias = F.Unsqueeze(F.Where(mask, np.float32(0), np.float32(-1e4)), [1, 2])
    for seed in (10, 20):
        q, k, v = (
            F.Transpose(F.Reshape(dense(x, seed + i, WIDTH, WIDTH), [0, 0, HEADS, -1]), perm=perm)
            for i, perm in enumerate([[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]])
        )
        scores = F.Softmax(F.Add(F.Mul(F.MatMul(q, k), (WIDTH // HEADS) ** -0.5), bias))
        mixed = F.Reshape(F.Transpose(F.MatMul(scores, v), perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        x = normalized(F.Add(x, dense(mixed, seed + 3, WIDTH, WIDTH)), seed)
        hidden = F.Gelu(dense(x, seed + 4, WIDTH, 2 * WIDTH))
        x = normalized(F.Add(x, dense(hidden, seed + 5, 2 * WIDTH, WIDTH)), seed + 2)
    return F.ReduceMean(x, [1], keepdims=0)


def convolutional(image):
    x = F.Conv(image, weights(1, 8, 3, 3, 3), normal(8), pads=[0, 0, 1, 1], strides=[2, 2])
    statistics = normal(8, seed=1), normal(8, seed=2), normal(8, seed=3), 1 + normal(8) ** 2
    x = F.MaxPool(F.Relu(F.BatchNormalization(x, *statistics)), kernel_shape=[2, 2], strides=[2, 2])
    inner = F.Elu(F.Conv(x, weights(2, 8, 1, 3, 3), group=8, pads=[2] * 4, dilations=[2, 2]))
    x = F.Relu(F.Add(x, F.Conv(inner, weights(3, 8, 8, 1, 1))))
    return F.LogSoftmax(F.Gemm(F.Flatten(F.GlobalAveragePool(x)), weights(4, 5, 8), transB=1))


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(0, WORDS, (batch, length))
    return {"ids": ids, "mask": np.arange(length) < length - np.arange(batch)[:, None]}


def check(gpu, graph, runs, **options):
    """Return the engines that ran it."""
    on_card, on_host = gpu.session(graph, **options), opdock.Session(graph, engine="NUMPY")
    for feeds in runs:
        (actual,), (expected,) = on_card.run(None, feeds), on_host.run(None, feeds)
        np.testing.assert_allclose(actual, expected, TOLERANCE, TOLERANCE, strict=True)
    assert {step.device for step in on_card.placement()} == {gpu.option}
    return {step.engine for step in on_card.placement()}


@pytest.mark.parametrize(("engine", "expected"), [(None, {"JIT"}), ("CUPY", {"CUPY"})])
def test_a_transformer_matches_the_cpu_as_its_sizes_change(gpu, engine, expected):
    sizes = ["batch", "length"]
    graph = opdock.trace(transformer, ids=("int64", sizes), mask=("bool", sizes))
    assert check(gpu, graph, [sentences(2, 7), sentences(1, 12)], engine=engine) == expected


@pytest.mark.parametrize("engine", [None, "CUDNN,DEFAULT", "CUPY"])
def test_a_convolutional_network_matches_the_cpu_as_its_sizes_change(gpu, engine):
    graph = opdock.trace(convolutional, image=("float32", ["batch", 3, "height", "width"]))
    runs = [{"image": normal(2, 3, 16, 16)}, {"image": normal(1, 3, 13, 20)}]
    library = "CUDNN" if gpu.device_type == opdock.CUDA else "MIOPEN"
    assert (library in check(gpu, graph, runs, engine=engine)) == (engine != "CUPY")


def test_the_example_in_the_docs(gpu, monkeypatch, capsys):
    # The global registry must not remember this machine's probe, so it borrows the fixture's.
    snapshot = gpu.registry.target(gpu.option, opdock.CPU).snapshot
    monkeypatch.setattr(opdock.registry._store, "state", snapshot)
    monkeypatch.chdir(Path(__file__).parents[2])
    example(gpu.option)
    assert capsys.readouterr().out == "[0. 6.]\n[0 1 2 3 4 5 6 7 8 9]\n"
