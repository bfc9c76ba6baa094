"""ONNX Runtime's own operators, checked against ONNX Runtime."""

import numpy as np
import pytest

import opdock
from contrib import MS, check
from one_node import assert_same, codes, normal, onnx_runtime, run
from opdock import OpdockError

f32, i32 = np.float32, np.int32


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", (normal(2, 3) * 3,), {}),
        ("BiasGelu", (normal(2, 3, 4), normal(4)), {}),
        ("FastGelu", (normal(2, 3, 4),), {}),
        ("FastGelu", (normal(2, 3, 4), normal(4)), {}),
        ("QuickGelu", (normal(2, 3),), {}),
        ("QuickGelu", (normal(2, 3),), {"alpha": 1.0}),
        ("FusedMatMul", (normal(2, 3, 4), normal(2, 5, 4)), {"transB": 1, "alpha": 0.25}),
        ("FusedMatMul", (normal(3, 4), normal(4)), {"transB": 1}),
        (
            "FusedMatMul",
            (normal(3, 2, 6, 4), normal(4, 2, 6, 5)),
            {"transBatchA": 1, "transBatchB": 1},
        ),
        ("FusedMatMul", (normal(4, 2, 3), normal(2, 4, 5)), {"transBatchA": 1, "transA": 1}),
        ("FusedGemm", (normal(3, 4), normal(5, 4), normal(5)), {"transB": 1, "activation": "Relu"}),
        (
            "FusedGemm",
            (normal(3, 4), normal(4, 5)),
            {"activation": "LeakyRelu", "activation_alpha": 0.3},
        ),
    ],
)
def test_activations_and_matmuls(op, inputs, attributes):
    check(op, *inputs, **attributes)


@pytest.mark.parametrize(
    "activation",
    [
        {},
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [0.0, 6.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
)
@pytest.mark.parametrize("residual", [None, normal(2, 6, 3, 3)])
def test_fused_conv_adds_its_residual_before_the_activation(activation, residual):
    inputs = normal(2, 4, 5, 5), normal(6, 2, 3, 3), normal(6), residual
    check("FusedConv", *inputs, group=2, pads=[1] * 4, strides=[2, 2], **activation)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization_is_in_the_default_domain(axis):
    x = normal(2, 3, 4)
    scale = normal(*x.shape[axis:])
    check(".SimplifiedLayerNormalization", x, scale, axis=axis, epsilon=0.1, num_outputs=2)


@pytest.mark.parametrize("skip", [normal(2, 3, 8, seed=1), normal(3, 8)])
@pytest.mark.parametrize("bias", [None, normal(8, seed=2)])
@pytest.mark.parametrize("num_outputs", [1, 4])
def test_skip_normalizations(skip, bias, num_outputs):
    inputs, keywords = (normal(2, 3, 8), skip, normal(8)), {"num_outputs": num_outputs}
    check("SkipLayerNormalization", *inputs, normal(8, seed=1), bias, **keywords)
    check("SkipSimplifiedLayerNormalization", *inputs, bias, epsilon=0.1, **keywords)


def test_half_precision_stays_half_precision():
    x, gamma = normal(1, 3, 8).astype(np.float16), normal(8).astype(np.float16)
    check("SkipLayerNormalization", x, x, gamma, gamma, tolerance=5e-3)
    check("QuickGelu", x, tolerance=5e-3)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize(
    ("mask", "positions"), [(None, None), (i32([[1, 1, 0], [1, 2, 0]]), i32([[4, 0, 2]]))]
)
def test_embed_layer_normalization(segments, mask, positions):
    ids, words, places = i32([[1, 6, 2], [0, 0, 3]]), normal(7, 8), normal(5, 8)
    kinds, table = (ids % 2, normal(2, 8)) if segments else (None, None)
    inputs = ids, kinds, words, places, table, normal(8), normal(8, seed=1), mask, positions
    check("EmbedLayerNormalization", *inputs, num_outputs=3)


MASKS = {
    "none": None,
    "lengths": i32([3, 2]),
    "ends and starts": i32([3, 3, 0, 1]),
    "tokens": i32([[1, 0, 1], [1, 1, 0]]),
    "pairs": (codes(i32, 2, 3, 3) > 0).astype(i32) | np.eye(3, dtype=i32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_reads_each_kind_of_mask(mask):
    check("Attention", normal(2, 3, 8), normal(8, 24) / 3, normal(24), MASKS[mask], num_heads=2)
    qkv = (normal(2, 3, 8, seed=seed) for seed in range(3))
    if mask != "ends and starts":
        check("MultiHeadAttention", *qkv, normal(24), MASKS[mask], num_heads=2)


def test_a_row_of_nothing_but_padding_still_attends():
    inputs = normal(2, 3, 8), normal(8, 24) / 3, normal(24), i32([[0, 0, 0], [1, 1, 0]])
    check("Attention", *inputs, num_heads=2, mask_filter_value=-100.0)


def test_attention_with_narrow_values_a_scale_and_a_bias():
    inputs = normal(2, 3, 8), normal(8, 20) / 3, normal(20), MASKS["tokens"], None
    check(
        "Attention", *inputs, normal(1, 2, 3, 3), num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3
    )


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("past", [0, 2])
def test_causal_attention_continues_from_its_cache(tokens, past):
    mask, cache = np.ones((2, past + tokens), i32), normal(2, 2, 2, past, 4)
    mask[1, 1:2] = 0
    keywords = {"num_heads": 2, "unidirectional": 1}
    inputs = normal(2, tokens, 8), normal(8, 24) / 3, normal(24), mask, cache if past else None
    check("Attention", *inputs, num_outputs=2, **keywords)
    qkv = (normal(2, tokens, 8, seed=seed) for seed in range(3))
    check("MultiHeadAttention", *qkv, None, mask, None, *cache, num_outputs=3, **keywords)


@pytest.mark.parametrize("tokens", [1, 2])
@pytest.mark.parametrize("causal", [0, 1])
def test_a_cache_of_fixed_size_is_used_as_far_as_its_stated_length(tokens, causal):
    qkv, cache = normal(3, 2, tokens, 8), normal(2, 2, 2, 6, 4)
    cache[:, :, :, 3:] = 0
    inputs = *qkv, normal(24), None, None, *cache, i32([3])
    check("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, num_outputs=3)


def test_cross_attention_takes_keys_flat_or_split_into_heads():
    query, bias = normal(2, 3, 8), normal(2, 1, 3, 5)
    inputs = query, normal(2, 5, 8), normal(2, 5, 12), normal(28), None, bias
    check("MultiHeadAttention", *inputs, num_heads=2, scale=0.3)
    key, value = normal(2, 2, 2, 5, 4)
    check("MultiHeadAttention", query, key, value, None, i32([5, 2]), num_heads=2)


@pytest.mark.parametrize("tokens", [1, 3, 6])
def test_the_last_query_of_causal_cross_attention_sees_every_key(tokens):
    query, keywords = normal(2, tokens, 8), {"num_heads": 2, "unidirectional": 1}
    check("MultiHeadAttention", query, *normal(2, 2, 5, 8), **keywords)
    check("MultiHeadAttention", query, *normal(2, 2, 2, 5, 4), None, i32([5, 4]), **keywords)


def test_packed_projections_mean_the_same_as_separate_ones():
    packed, op = normal(2, 3, 2, 3, 4), MS + "MultiHeadAttention"
    query, key, value = (packed[:, :, :, part].reshape(2, 3, 8) for part in range(3))
    (expected,) = onnx_runtime(op, query, key, value, num_heads=2)
    assert_same(run(op, packed, num_heads=2), expected, 1e-5)
    assert_same(run(op, query, packed[:, :, :, 1:], num_heads=2), expected, 1e-5)


def test_quantized_attention():
    inputs = codes(np.uint8, 2, 3, 8), codes(np.uint8, 8, 24), normal(24), f32(0.01)
    rest = np.abs(normal(24)) / 200, MASKS["tokens"], np.uint8(120), codes(np.uint8, 24)
    check("QAttention", *inputs, *rest, num_heads=2)


def angles(width):
    return np.cos(normal(12, width)), np.sin(normal(12, width))


@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[0, 5, 1], [11, 2, 2]])])
@pytest.mark.parametrize(
    ("shape", "width", "attributes"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {"interleaved": 1}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 3, 16), 4, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 2, 3, 8), 4, {"num_heads": 2, "rotary_embedding_dim": 6, "is_packed_batching": 1}),
    ],
)
def test_rotary_embedding(positions, shape, width, attributes):
    check("RotaryEmbedding", normal(*shape), positions, *angles(width), **attributes)


def grouped(lengths, tokens, capacity, *extras, packed=False):
    """Inputs with 4 query heads and 2 others, all of size 32, and a cache of `capacity`."""
    batch = len(lengths)
    qkv = normal(batch, tokens, 256)
    parts = (qkv, None, None) if packed else np.split(qkv, [128, 192], axis=2)
    cache = (None, None) if capacity is None else normal(2, batch, 2, capacity, 32)
    for row, length in enumerate(lengths if capacity else ()):
        cache[:, row, :, max(length - tokens, 0) :] = 0
    return *parts, *cache, i32(lengths) - 1, i32(max(lengths)), *extras


GROUPS = {"num_heads": 4, "kv_num_heads": 2, "num_outputs": 3}


@pytest.mark.parametrize(
    ("lengths", "tokens", "capacity"),
    [([3, 3], 3, None), ([3], 3, 0), ([5, 3], 1, 4), ([7], 3, 4), ([5, 3], 1, 9)],
    ids=["prompt", "empty cache", "ragged step", "second prompt", "preallocated cache"],
)
@pytest.mark.parametrize("packed", [False, True])
def test_grouped_attention_fills_its_cache(lengths, tokens, capacity, packed):
    inputs = grouped(lengths, tokens, capacity, *angles(16), packed=packed)
    check("GroupQueryAttention", *inputs, do_rotary=1, **GROUPS)


@pytest.mark.parametrize(
    ("extras", "attributes"),
    [
        ((), {"local_window_size": 2}),
        ((), {"softcap": 1.5, "scale": 0.4}),
        ((), {"smooth_softmax": 1}),
        (angles(8), {"do_rotary": 1, "rotary_interleaved": 1}),
        ((*angles(16), np.int64([[9, 3, 4]])), {"do_rotary": 1}),
        ((None, None, None, normal(1, 4, 3, 7)), {}),
        ((None, None, None, None, normal(4)), {"softcap": 1.5}),
        ((None, None, None, normal(1, 4, 3, 7), normal(4)), {"local_window_size": 2}),
        ((), {"causal": 0}),
    ],
    ids=[
        "window",
        "softcap",
        "smooth",
        "partial rotation",
        "positions",
        "bias",
        "sink",
        "sink, bias and window",
        "both ways",
    ],
)
def test_grouped_attention_options(extras, attributes):
    check("GroupQueryAttention", *grouped([7], 3, 4, *extras), **attributes, **GROUPS)


def test_a_first_prompt_counts_on_from_its_first_position_id():
    inputs = grouped([3, 3], 3, None, *angles(16), np.int64([[4, 2, 7], [1, 2, 3]]))
    check("GroupQueryAttention", *inputs, do_rotary=1, **GROUPS)


def test_a_layer_with_no_keys_of_its_own_attends_to_the_cache():
    query, key, value, _, _, *lengths = grouped([4], 1, 4)
    inputs = query, key[:, :0], value[:, :0], *normal(2, 1, 2, 4, 32), *lengths, *angles(16)
    check("GroupQueryAttention", *inputs, do_rotary=1, **GROUPS)


def test_the_short_rows_of_a_prompt_start_at_position_zero():
    inputs, op = grouped([4, 2], 4, None, *angles(16)), MS + "GroupQueryAttention"
    y, expected = (f(op, *inputs, do_rotary=1, **GROUPS)[0] for f in (run, onnx_runtime))
    assert_same(y[:, :2], expected[:, :2], 2e-5)


@pytest.mark.parametrize(("bits", "depth"), [(4, 64), (4, 40), (8, 40), (2, 80)])
@pytest.mark.parametrize("packed_zeros", [False, True])
def test_matmul_n_bits(bits, depth, packed_zeros):
    blocks = -(-depth // 16)
    weights = codes(np.uint8, 5, blocks, 2 * bits), normal(5, blocks) / 2**bits
    zeros = codes(np.uint8, 5, -(-blocks * bits // 8)) if packed_zeros else None
    inputs = normal(2, 3, depth), *weights, zeros, None, normal(5)
    check("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16)


@pytest.mark.parametrize("groups", [None, (np.arange(48) % 3).astype(i32)])
def test_matmul_n_bits_with_flat_real_zero_points_and_reordered_rows(groups):
    inputs = normal(2, 48), codes(np.uint8, 5, 3, 8), normal(15) / 16, normal(15, seed=1) + 8
    check("MatMulNBits", *inputs, groups, K=48, N=5, block_size=16)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("packed_zeros", [False, True])
def test_gather_block_quantized(bits, packed_zeros):
    zeros = codes(np.uint8, 6, bits // 2) if packed_zeros else None
    inputs = codes(np.uint8, 6, 8 * bits), np.int64([[5, 0, -2]]), normal(6, 4), zeros
    check("GatherBlockQuantized", *inputs, bits=bits, block_size=16)


def quantized(*shape, scale=0.02, dtype=np.uint8):
    return codes(dtype, *shape), f32(scale), dtype(100)


def test_matmuls_of_integers_that_give_real_numbers():
    (a, a_scale, a_zero), b = quantized(2, 3, 40), codes(np.uint8, 40, 5)
    scales, zeros = np.abs(normal(5)) / 100, codes(np.uint8, 5)
    check("MatMulIntegerToFloat", a, b, a_scale, scales, a_zero, zeros, normal(5))
    check("DynamicQuantizeMatMul", normal(2, 3, 40), b, scales, zeros, normal(5))
    check("QGemm", a[0], a_scale, a_zero, b.T, scales, zeros, i32(range(5)), transB=1, alpha=0.5)


OUTPUT = f32(0.0371), np.uint8(90)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", (*quantized(2, 9), *quantized(9, scale=0.013), *OUTPUT), {}),
        (
            "QLinearMul",
            (*quantized(2, 9, dtype=np.int8), *quantized(9, dtype=np.int8), OUTPUT[0]),
            {},
        ),
        ("QLinearSigmoid", (*quantized(9), *OUTPUT), {}),
        ("QLinearLeakyRelu", (*quantized(9), *OUTPUT), {"alpha": 0.3}),
        ("QLinearConcat", (*OUTPUT, *quantized(2, 3), *quantized(2, 4, scale=0.01)), {"axis": 1}),
        ("QLinearGlobalAveragePool", (*quantized(2, 3, 4, 5), *OUTPUT), {}),
        ("QLinearGlobalAveragePool", (*quantized(2, 3, 4, 5), *OUTPUT), {"channels_last": 1}),
        ("QGemm", (*quantized(4, 2), *quantized(4, 3), None, *OUTPUT), {"transA": 1}),
        ("QuantizeLinear", (normal(2, 3), f32(0.001), np.int16(5)), {}),
        ("DequantizeLinear", quantized(2, 3, dtype=np.uint16), {}),
    ],
)
def test_operators_of_statically_quantised_models(op, inputs, attributes):
    check(op, *inputs, **attributes)


def test_what_is_not_supported_is_refused_by_name():
    with pytest.raises(OpdockError, match="do_rotary is not supported"):
        run(MS + "Attention", normal(1, 2, 8), normal(8, 24), num_heads=2, do_rotary=1)
    with pytest.raises(OpdockError, match="activation is 'Erf'"):
        run(MS + "FusedGemm", normal(2, 2), normal(2, 2), activation="Erf")


def test_without_jit_large_4_bit_weights_are_unpacked_once_when_the_session_is_made():
    depth, columns = 2048, 640
    weights = {
        "b": np.full((columns, depth // 32, 16), 0x99, np.uint8),
        "scales": np.full(columns * depth // 32, 0.5, f32),
    }
    attributes = {"K": depth, "N": columns, "block_size": 32}
    node = opdock.Node(MS + "MatMulNBits", ["x", *weights], ["y"], attributes)
    x = opdock.Value("x", np.dtype(f32), (1, depth))
    session = opdock.Session(
        opdock.Graph([node], [x], [opdock.Value("y")], weights), engine="NUMPY"
    )
    assert [step.ops for step in session.placement()] == [("MatMul",)]
    (y,) = session.run(None, {"x": np.ones((1, depth), f32)})
    np.testing.assert_array_equal(y, np.full((1, columns), depth * (9 - 8) * 0.5))
