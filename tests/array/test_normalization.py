import numpy as np
import pytest

from peers.layers import assert_close, assert_keeps_precision, assert_matches_peer, normal, run


def layers(shape):
    rng = np.random.default_rng(0)
    x, row = normal(rng, *shape), normal(rng, shape[-1])
    scale, bias, mean = normal(rng, 3, shape[1])
    return {
        "BatchNormalization": ((x, scale, bias, mean, 1 + mean**2), {"epsilon": 0.1}),
        "LayerNormalization": ((x, row, -row), {"epsilon": 0.1}),
        "RMSNormalization": ((x, row), {"epsilon": 0.1}),
        "InstanceNormalization": ((x, scale, bias), {"epsilon": 0.1}),
        "GroupNormalization": ((x, scale, bias), {"num_groups": 2}),
        "LpNormalization": ((x,), {"axis": -3, "p": 1}),
        "LRN": ((x,), {"size": 3, "alpha": 0.7, "beta": 0.6, "bias": 2.0}),
        "MeanVarianceNormalization": ((x,), {}),
    }


LAYERS = layers((2, 6, 3, 5))


@pytest.mark.parametrize("op", LAYERS)
def test_layers_match_the_peer(op):
    inputs, attributes = LAYERS[op]
    assert_matches_peer(op, *inputs, opset=23, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("op", LAYERS)
def test_values_whose_squares_overflow_float16_are_normalised(op, dtype):
    (x, *rest), attributes = LAYERS[op]
    assert_keeps_precision(op, x * 1000, *rest, dtype=dtype, opset=23, **attributes)


@pytest.mark.parametrize("shape", [(0, 6, 3, 5), (2, 6, 3, 0), (2, 0, 3, 5)])
@pytest.mark.parametrize("op", LAYERS)
def test_empty_inputs_give_empty_outputs(op, shape):
    inputs, attributes = layers(shape)[op]
    assert run(op, *inputs, **attributes).shape == shape


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4), (2, 3, 2, 2, 2)])
def test_training_updates_the_running_statistics_as_the_peer_does(shape):
    inputs, _ = layers(shape)["BatchNormalization"]
    assert_matches_peer("BatchNormalization", *inputs, training_mode=1, momentum=0.7, num_outputs=3)


def test_batch_normalization_takes_a_vector_as_one_channel():
    parameters = np.float32([[2], [1], [3], [4]])
    y = run("BatchNormalization", np.float32([3, 5, 7]), *parameters, epsilon=0.0)
    assert_close(y, [1, 3, 5])


def test_statistics_keep_their_own_dtype():
    (x, scale, bias, mean, variance), _ = LAYERS["BatchNormalization"]
    inputs = (x.astype("float16"), scale, bias, mean.astype("float64"), variance.astype("float64"))
    outputs = run("BatchNormalization", *inputs, training_mode=1, num_outputs=3)
    assert [y.dtype.name for y in outputs] == ["float16", "float64", "float64"]


def test_variance_survives_a_large_mean():
    x = np.float32([[10001, 9999, 10001, 9999]])
    y, mean, inverse = run("LayerNormalization", x, np.float32([1]), epsilon=0.0, num_outputs=3)
    assert_close(y, [[1, -1, 1, -1]])
    assert_close(mean, [[10000]])
    assert_close(inverse, [[1]])


def test_layer_scale_may_vary_along_axes_that_are_not_normalised():
    x, scale = np.float32([[0, 2], [0, 4]]), np.float32([[1], [3]])
    assert_close(run("LayerNormalization", x, scale, epsilon=0.0), [[-1, 1], [-3, 3]])


def test_rms_normalization_has_the_dtype_of_its_scale():
    y = run("RMSNormalization", np.float16([[300, -300]]), np.float32([1, 2]))
    assert y.dtype == np.float32
    assert_close(y, [[1, -2]])


def test_a_zero_vector_normalises_to_zero():
    assert_close(run("LpNormalization", np.float32([[0, 0], [3, -4]])), [[0, 0], [0.6, -0.8]])


@pytest.mark.parametrize(("size", "sums"), [(2, [5, 13, 9]), (4, [14, 14, 13]), (9, [14, 14, 14])])
def test_lrn_regions_of_even_size_reach_further_up(size, sums):
    x = np.float32([[1, 2, 3]])
    assert_close(run("LRN", x, size=size, alpha=float(size), beta=1.0, bias=0.0), x / sums)


def test_no_axes_means_all_axes():
    x = np.float32([[0, 0], [2, 2]])
    assert_close(run("MeanVarianceNormalization", x, axes=[]), x - 1)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("GroupNormalization", {"num_groups": 4}, "must divide"),
        ("LayerNormalization", {"axis": 4}, "out of range"),
        ("LpNormalization", {"p": 3}, "use 1 or 2"),
        ("BatchNormalization", {"num_outputs": 3}, "training_mode=1"),
    ],
)
def test_bad_attributes_are_named(op, change, message):
    inputs, attributes = LAYERS[op]
    with pytest.raises(ValueError, match=message):
        run(op, *inputs, **attributes | change)
