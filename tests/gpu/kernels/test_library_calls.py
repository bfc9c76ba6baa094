"""Matmuls and attention inside a region."""

import ml_dtypes
import numpy as np
import pytest

import opdock
from gpu.kernels.checking import both_orders, check, each_warp, host_of, normal, on_cpu, traced
from jit.comparing import assert_close
from opdock import Functional as F


def steady_work(gpu, session, feeds):
    """Return the kernels and the matmuls of a second run."""
    session.run(None, feeds)
    host_of(gpu).launches.clear(), gpu.machine.log.clear()
    session.run(None, feeds)
    matmuls = [entry[1] for entry in gpu.machine.log if entry[0] == "gemm"]
    return [launch.name for launch in host_of(gpu).launches], matmuls


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 7), (7, 3)],
        [(7,), (2, 7, 3)],
        [(2, 3, 5, 7), (7,)],
        [(2, 1, 5, 7), (3, 7, 4)],
        [(1, 1), (1, 6)],
        [(4, 0), (0, 3)],
        [(0, 2, 3), (3, 4)],
    ],
    ids=str,
)
def test_a_matmul_follows_numpy(gpu, shapes, dtype):
    a, b = (normal(*shape, dtype=dtype) for shape in shapes)
    y = gpu.to_numpy(gpu.functional.MatMul(a, b, device_option=gpu.option, engine="JIT"))
    expected, eps = a.astype(float) @ b.astype(float), float(ml_dtypes.finfo(dtype).eps)
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(float), expected, rtol=eps, atol=8 * eps, strict=True)


def test_halves_are_summed_in_float32(gpu):
    """In float16, a sum of ones stops growing at 2,048."""
    ones = np.ones((2, 4096), np.float16)
    y = gpu.functional.MatMul(ones, ones.T, device_option=gpu.option)
    np.testing.assert_array_equal(gpu.to_numpy(y), np.full((2, 2), 4096))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_transposed_and_sliced_operands_reach_blas_as_they_lie(stand_in_gpu, dtype):
    w = normal(6, 8, dtype=dtype)

    def product(x):
        return F.MatMul(F.Transpose(F.Slice(x, [2], [7], [1])), F.Transpose(w))

    feeds = {"x": normal(8, 9, dtype=dtype)}
    session = stand_in_gpu.session(opdock.trace(product, **feeds))
    assert steady_work(stand_in_gpu, session, feeds) == ([], [dtype])
    assert_close(session.run(None, feeds), [(np.float32(feeds["x"].T[2:7]) @ w.T).astype(dtype)])


def test_bias_and_activation_are_one_launch_after_the_matmul(stand_in_gpu):
    feeds = {"x": normal(3, 8)}
    graph = traced(lambda x: F.Gelu(F.Gemm(x, normal(5, 8), normal(5), transB=1)), **feeds)
    kernels, matmuls = steady_work(stand_in_gpu, session := stand_in_gpu.session(graph), feeds)
    assert (len(kernels), matmuls) == (1, ["float32"])
    assert_close(session.run(None, feeds), on_cpu(graph, feeds))


def test_integer_sums_beyond_float32_are_exact(gpu):
    a, b = np.full((2, 1001), 255, np.uint8), np.full((1001, 3), -127, np.int8)
    graph = opdock.trace(lambda a: F.MatMulInteger(a, b, np.uint8(2), np.int8(126)), a=a)
    (y,) = gpu.session(graph).run(None, {"a": a})
    np.testing.assert_array_equal(y, np.full((2, 3), -253 * 253 * 1001, np.int32), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "zeros", [None, np.arange(10, dtype=np.uint8) * 23], ids=["plain", "zeros"]
)
def test_block_quantized_weights_are_not_decoded_on_each_run(stand_in_gpu, dtype, zeros):
    codes = np.random.default_rng(0).integers(0, 256, (5, 3, 8), np.uint8)
    scales, sizes = (normal(15) / 16).astype(dtype), {"K": 40, "N": 5, "block_size": 16}
    feeds = {"x": normal(2, 40, dtype=dtype)}
    graph = opdock.trace(
        lambda x: F["com.microsoft.MatMulNBits"](x, codes, scales, zeros, **sizes), **feeds
    )
    session = stand_in_gpu.session(graph)
    assert steady_work(stand_in_gpu, session, feeds) == ([], [dtype])
    # A decoded weight is rounded to the dtype, and 40 products of about 1 are added.
    bound = np.finfo(dtype).eps * 40**0.5
    np.testing.assert_allclose(session.run(None, feeds), on_cpu(graph, feeds), bound, bound)


ATTENTIONS = {
    "plain": ({}, None),
    "causal": ({"is_causal": 1}, None),
    "capped": ({"softcap": 1.5, "scale": 0.7}, None),
    "added mask": ({}, normal(2, 1, 19, 37)),
    "a row of all hidden": ({}, np.arange(37) < 2 * np.arange(19)[:, None]),
    "short mask": ({"is_causal": 1}, normal(19, 30)),
}


@each_warp
@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention_agrees_with_numpy(gpu, kind):
    attributes, mask = ATTENTIONS[kind]
    q, k, v = normal(2, 4, 19, 12), normal(2, 2, 37, 12), normal(2, 2, 37, 5, seed=1)
    for _ in both_orders(gpu):
        check(gpu, "Attention", q, k, v, mask, **attributes)


def test_one_session_takes_any_sizes_even_0(gpu):
    def function(q, k):
        return F.Attention(q, k, k), F.MatMul(F.Transpose(k, perm=[0, 1, 3, 2]), k)

    graph = opdock.trace(function, q=("float32", ["n", 2, "a", 4]), k=("float32", ["n", 2, "b", 4]))
    session = gpu.session(graph)
    for n, a, b in (2, 3, 5), (0, 3, 5), (2, 0, 5), (2, 3, 0), (1, 1, 1), (3, 40, 70):
        feeds = {"q": normal(n, 2, a, 4), "k": normal(n, 2, b, 4)}
        assert_close(session.run(None, feeds), on_cpu(graph, feeds))


def test_attention_takes_wide_heads_of_halves_and_a_past(gpu):
    x, past = normal(1, 2, 3, 160, dtype="float16"), normal(1, 2, 30, 160, dtype="float16")
    check(gpu, "Attention", x, x, x, None, past, past, is_causal=1)


def test_attention_as_exporters_spell_it_is_one_launch(stand_in_gpu):
    def attention(q, k, v, mask):
        scores = F.Div(F.MatMul(q, F.Transpose(k, perm=[0, 1, 3, 2])), np.float32(8**0.5))
        mixed = F.Transpose(F.MatMul(F.Softmax(F.Add(scores, mask)), v), perm=[0, 2, 1, 3])
        return F.MatMul(F.Reshape(mixed, [2, 7, 24]), normal(24, 4))

    feeds = {name: normal(2, 3, 7, 8, seed=ord(name)) for name in "qkv"}
    feeds["mask"] = normal(2, 1, 1, 7)
    session = stand_in_gpu.session(graph := opdock.trace(attention, **feeds))
    assert steady_work(stand_in_gpu, session, feeds) == (["attention"], ["float32"])
    assert_close(session.run(None, feeds), on_cpu(graph, feeds))
