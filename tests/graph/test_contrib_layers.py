"""What ONNX Runtime's optimisers and exporters write. Where it runs one only on GPUs, a formula."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import erf, expit

from contrib import MS, check
from one_node import assert_same, codes, normal, onnx_runtime, run

f32, i32, i64 = np.float32, np.int32, np.int64
X = normal(2, 3, 8)
WINDOW = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("CDist", (normal(3, 4), normal(5, 4)), {}),
        (
            "CDist",
            (normal(3, 4).astype(float), normal(5, 4).astype(float)),
            {"metric": "euclidean"},
        ),
        (
            "CausalConvWithState",
            (X, normal(3, 1, 4), normal(3), normal(2, 3, 3)),
            {"num_outputs": 2, "activation": "silu"},
        ),
        ("ExpandDims", (X, i32(-2)), {}),
        ("GatedAdd", (X, X[::-1], normal(2, 3, 1)), {}),
        ("GatedRMSNorm", (X, normal(4), X[::-1]), {}),
        ("GatedRMSNorm", (X, normal(8), X[::-1]), {"activation": "sigmoid", "epsilon": 0.1}),
        ("GatherND", (X, i32([[1, 2], [0, -1]])), {}),
        ("GridSample", (normal(1, 2, 4, 4), normal(1, 3, 3, 2)), {"mode": "bicubic"}),
        ("GridSample", (normal(1, 2, 4, 4), normal(1, 3, 3, 2)), {"padding_mode": "border"}),
        ("Inverse", (normal(2, 3, 3),), {}),
        (
            "LinearAttention",
            (X, X / 3, -X, None, -np.abs(normal(2, 3, 2)), expit(normal(2, 3, 2))),
            {"num_outputs": 2, "q_num_heads": 2, "kv_num_heads": 2},
        ),
        ("LinearAttentionGate", (X, *normal(2, 8), -X), {"num_outputs": 2}),
        ("NhwcMaxPool", (codes(np.int8, 2, 5, 6, 3),), WINDOW),
        ("Pad", (X[0], i64([[0, 1, 2, -1]]), f32([7])), {}),
        ("Range", (i32([1]), i32([5])), {}),
        ("Range", (f32(5), f32(1), f32(-1.5)), {}),
        ("ScaledSiLU", (X,), {"alpha": 0.3}),
        ("ScaledSiLU", (X, f32(0.7)), {"alpha": 0.3}),
        ("TransposeMatMul", (X, -X), {"transA": 1, "alpha": 0.5}),
        ("Trilu", (X, i64(1)), {"upper": 0}),
        ("Unique", (f32([2, 1, 1, 3, 4, 3]),), {"num_outputs": 3}),
    ],
)
def test_operators_that_onnx_runtime_has_on_the_cpu(op, inputs, attributes):
    check(op, *inputs, **attributes)


@pytest.mark.parametrize(
    "activation",
    [
        *("Celu", "Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh"),
        *("Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
    ],
)
def test_every_activation_of_fused_gemm(activation):
    parameters = {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 0.9}
    check("FusedGemm", normal(3, 4), normal(4, 5), activation=activation, **parameters)


def test_distances_far_from_zero_keep_their_digits():
    a, b = normal(3, 4) + 3000, normal(5, 4) + 3000
    check("CDist", a, b, metric="euclidean", expected=[f32(cdist(a, b))])


def test_a_row_that_is_not_finite_spoils_only_its_own_distances():
    b = f32([[3, 4], [np.nan, 0]])
    assert_same(run(MS + "CDist", f32([[0, 0]]), b), f32([[25, np.nan]]))


@pytest.mark.parametrize("transposed", [0, 1])
def test_solve(transposed):
    a, x = normal(3, 3), normal(3, 2)
    check("Solve", a, (a.T if transposed else a) @ x, transposed=transposed, expected=[x])


@pytest.mark.parametrize("op", [".MemcpyFromHost", ".MemcpyToHost"])
def test_copies_between_devices_change_nothing(op):
    check(op, X, expected=[X])


def test_a_gate_may_be_projected_first():
    gate, w = normal(2, 3, 4), normal(4, 1)
    check("GatedAdd", X, -X, gate, w, expected=[X - X * expit(gate @ w)])


def test_the_sums_and_activations_of_diffusion_models():
    bias, w = normal(8), normal(8, 4)
    check("BiasAdd", X, bias, X[::-1], expected=[X + bias + X[::-1]])
    left, right = np.split(X + bias, 2, axis=-1)
    check("BiasSplitGelu", X, bias, expected=[left * right * (1 + erf(right / 2**0.5)) / 2])
    check("GemmFastGelu", X, w, bias[:4], expected=onnx_runtime(MS + "FastGelu", X @ w, bias[:4]))


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("activation", [0, 1])
def test_group_norm(channels_last, activation):
    x, skip, (gamma, beta, bias) = normal(2, 6, 3, 4), normal(2, 6), normal(3, 6)
    total = x + (skip + bias)[..., None, None]
    rows = total.reshape(2, 3, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.1)
    y = rows.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    y = y * expit(y) if activation else y
    x, total, y = map(last, (x, total, y)) if channels_last else (x, total, y)
    how = {"activation": activation, "channels_last": channels_last, "groups": 3, "epsilon": 0.1}
    check("GroupNorm", total, gamma, beta, expected=[y], **how)
    check("SkipGroupNorm", x, gamma, beta, skip, bias, expected=[y, total], num_outputs=2, **how)


def test_convolutions_with_the_channels_last():
    x, w, b, z = normal(2, 4, 5, 6), normal(6, 2, 3, 2), normal(6), normal(2, 6, 3, 6)
    (y,) = onnx_runtime("Conv", x, w, b, group=2, **WINDOW)
    check("NhwcConv", last(x), last(w), b, group=2, expected=[last(y)], **WINDOW)
    inputs, expected = (last(x), w, b, last(z)), [last(np.maximum(y + z, 0))]
    check("NhwcFusedConv", *inputs, group=2, activation="Relu", expected=expected, **WINDOW)
