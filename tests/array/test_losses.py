import numpy as np
import pytest

from peers.layers import (
    assert_close,
    assert_keeps_precision,
    assert_matches_peer,
    normal,
    pick,
    run,
)

LOSSES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", LOSSES)
def test_losses_match_the_peer(op, seed):
    rng = np.random.default_rng(seed)
    extra = pick(rng, (), (3,), (2, 3))
    x, target = normal(rng, 6, 4, *extra), rng.integers(4, size=(6, *extra))
    attributes = {"reduction": ("none", "sum", "mean")[seed % 3]}
    if seed % 2:
        target[0] = attributes["ignore_index"] = pick(rng, -100, 1, 9)
    weights = pick(rng, [], [1 + normal(rng, 4) ** 2])
    assert_matches_peer(op, x, target.astype(pick(rng, "int32", "int64")), *weights, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("op", LOSSES)
def test_a_mean_over_many_samples_keeps_its_precision(op, dtype):
    rng = np.random.default_rng(0)
    x, target = normal(rng, 3000, 3) - 30, rng.integers(3, size=3000)
    assert_keeps_precision(op, x, target, dtype=dtype)


@pytest.mark.parametrize("op", LOSSES)
def test_an_ignored_sample_may_be_impossible(op):
    x = np.float32([[-np.inf, 0], [0, -np.inf]])
    assert_close(run(op, x, np.int64([-1, 0]), ignore_index=-1), 0.0)


def test_large_and_tied_scores_give_exact_log_probabilities():
    x = np.float32([[1000, 0], [500, 500]])
    _, log_prob = run("SoftmaxCrossEntropyLoss", x, np.int64([1, 0]), num_outputs=2)
    assert_close(log_prob, [[0, -1000], np.log([0.5, 0.5])])


@pytest.mark.parametrize("op", LOSSES)
def test_no_samples_sum_to_zero_and_have_no_mean(op):
    x, target = np.ones((0, 3), np.float32), np.int64([])
    assert_close(run(op, x, target, reduction="sum"), 0.0)
    assert_close(run(op, x, target), np.nan)


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize("op", LOSSES)
def test_a_label_that_is_no_class_is_an_error(op, label):
    with pytest.raises(IndexError, match="out of range"):
        run(op, np.ones((1, 3), np.float32), np.int64([label]))
