import numpy as np
import pytest

from one_node import assert_same, run, run_everywhere
from opdock import OpdockError

DOMAIN = "ai.onnx.preview.training."
f32 = np.float32


def test_adams_first_step_has_the_length_of_the_rate_and_keeps_the_tensors_dtype():
    x, gradient, zero = f32([1, 1]), f32([300, -20]), f32([0, 0])
    inputs = np.float64(0.25), np.int64(1), x, gradient, zero, zero
    moved, _, _ = run_everywhere(DOMAIN + "Adam", *inputs, num_outputs=3)
    assert_same(moved, f32([0.75, 1.25]), 1e-5)


def test_adagrad_decays_its_rate_and_groups_outputs_by_role():
    tensors = f32(1), f32([2]), f32(3), f32([4]), f32(16), f32([9])
    results = run_everywhere(
        DOMAIN + "Adagrad", f32(1), np.int64(2), *tensors, decay_factor=0.5, num_outputs=4
    )
    expected = f32(1 - 0.5 * 3 / 5), f32([2 - 0.5 * 4 / 5]), f32(25), f32([25])
    for pair in zip(results, expected, strict=True):
        assert_same(*pair, 1e-6)


@pytest.mark.parametrize(
    ("count", "mode", "expected"),
    [(0, "standard", [-6, 6]), (1, "standard", [-3, 3]), (1, "nesterov", [-5.5, 3])],
)
def test_momentum_ignores_beta_on_the_first_step(count, mode, expected):
    inputs = f32(1), np.int64(count), f32(0), f32(4), f32(4)
    attributes = {"alpha": 0.5, "beta": 0.25, "norm_coefficient": 0.0, "mode": mode}
    results = run_everywhere(DOMAIN + "Momentum", *inputs, num_outputs=2, **attributes)
    assert list(results) == expected


def test_a_missing_state_tensor_is_named():
    with pytest.raises(OpdockError, match="give 4 for each"):
        run(DOMAIN + "Adam", f32(1), np.int64(0), f32(0), f32(0), f32(0))
