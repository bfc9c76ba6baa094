import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernel_checks import assert_same, f32, run
from opdock import Functional

COUNT = 20000


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_draws_have_the_moments_and_dtype_asked_for(dtype):
    like = np.empty(COUNT, dtype)
    normal = run("RandomNormalLike", like, mean=3.0, scale=2.0, seed=1.0)
    uniform = run("RandomUniformLike", like, low=-1.0, high=3.0, seed=1.0)
    assert normal.dtype == uniform.dtype == dtype
    normal, uniform = normal.astype(float), uniform.astype(float)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.06)
    assert (uniform.mean(), uniform.var()) == pytest.approx((1, 16 / 12), abs=0.04)
    assert -1 <= uniform.min() <= uniform.max() < 3


@pytest.mark.parametrize("op", ["RandomNormal", "RandomUniform"])
def test_only_the_same_seed_repeats(op):
    seeds = [None, None, 0.0, 0.25, 0.5, -0.5, 0.0]
    draws = {Functional[op](shape=[8], seed=seed, engine="NUMPY").tobytes() for seed in seeds}
    assert len(draws) == len(seeds) - 1
    for shape in ([], [0, 2]):
        assert run(op, shape=shape, seed=1.0).shape == tuple(shape)


def test_bernoulli_follows_its_probabilities():
    y = run("Bernoulli", np.tile(f32([0, 0.2, 1]), (COUNT, 1)), dtype=9, seed=0.0)
    assert y.dtype == bool
    assert y.mean(axis=0).tolist() == [0, pytest.approx(0.2, abs=0.01), 1]


def test_multinomial_reads_log_probabilities_row_by_row():
    logits = f32([[1000, -np.inf, 1000 + np.log(3)], [-np.inf, 0, -np.inf]])
    y = run("Multinomial", logits, sample_size=COUNT, seed=0.0)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    assert (np.bincount(y[0]) / COUNT).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert (y[1] == 1).all()


def test_dropout_changes_nothing_outside_training():
    y, mask = run("Dropout", f32([1, np.nan]), f32(0.9), num_outputs=2)
    assert_same(y, f32([1, np.nan]))
    assert_same(mask, np.array([True, True]))


def test_dropout_scales_what_it_keeps():
    x = np.ones(COUNT, np.float16)
    y, mask = run("Dropout", x, f32(0.75), np.array(True), seed=-1, num_outputs=2)
    assert_same(y, x * mask * 4)
    assert mask.mean() == pytest.approx(0.25, abs=0.01)
    assert run("Dropout", f32(1), None, np.array(True), seed=0).shape == ()
    with pytest.raises(ValueError, match="less than 1"):
        run("Dropout", x, f32(1), np.array(True))


def test_a_uniform_range_may_be_wider_than_the_largest_float():
    y = Functional.RandomUniform(shape=[4000], low=-3e38, high=3e38, seed=1.0)
    quartiles = np.quantile(y.astype(np.float64) / 3e38, [0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, [-0.5, 0, 0.5], atol=0.06)
