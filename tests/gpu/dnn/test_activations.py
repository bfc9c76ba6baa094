"""One test for both vendors: each says engine="CUDNN", and must reach its own library."""

import attrs
import numpy as np
import pytest

from gpu.dnn.checks import ENGINES, PREFIXES, assert_close, explain, normal, on_library
from opdock_cuda._cudnn import layers as cudnn
from opdock_rocm._miopen import layers as miopen

FORMULAS = {
    "Relu": (lambda x: np.maximum(x, 0), {}),
    "Elu": (lambda x: np.where(x < 0, 0.75 * np.expm1(x), x), {"alpha": 0.75}),
    "Tanh": (np.tanh, {}),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), {}),
}
SHAPES = [(), (7,), (3, 5), (2, 3, 4), (2, 1, 3, 5), (1, 2, 1, 2, 1, 2, 1, 2, 3)]


def check_activation(gpu, op, dtype="float32", shape=(3, 5), in_place=False):
    formula, attributes = FORMULAS[op]
    x, dy = normal(*shape, dtype=dtype), normal(*shape, dtype=dtype, seed=1)
    wide, step = x.astype(np.float64), 1e-5
    slope = (formula(wide + step) - formula(wide - step)) / (2 * step)

    def call(name, *inputs):
        out = inputs[-1] if in_place else None
        result = gpu.functional[name](*inputs, engine="CUDNN", out=out, **attributes)
        assert (result is inputs[-1]) == in_place
        return result

    y = call(op, gpu.to_device(x))
    dx = call(f"{op}Gradient", y, gpu.to_device(dy))
    assert_close(gpu.to_numpy(y), np.asarray(formula(wide)), dtype)
    assert_close(gpu.to_numpy(dx), np.asarray(slope * dy), dtype)


@pytest.mark.parametrize("op", FORMULAS)
def test_an_activation_follows_its_formula_and_its_gradient_finite_differences(gpu, op):
    cases = [(d, s, p) for d in ("float32", "float16") for s in SHAPES for p in (False, True)]
    for case in cases:
        check_activation(gpu, op, *case)
    assert explain(gpu, op, normal(3), engine="CUDNN").engine == ENGINES[gpu.device_type]
    if library := gpu.stand_ins.get("dnn"):
        for direction in ("Forward", "Backward"):
            assert library.calls[f"{PREFIXES[gpu.device_type]}Activation{direction}"] == len(cases)


def test_relu_keeps_nan_and_makes_zero_of_minus_infinity_on_every_engine(gpu):
    x = np.array([np.nan, -np.inf, np.inf, -2, 0, 3], np.float32)
    kernels = [k for k in gpu.registry.kernels("Relu") if k.device_type == gpu.device_type]
    assert {"CUPY", ENGINES[gpu.device_type]} <= {kernel.engine for kernel in kernels}
    for kernel in kernels:
        y = gpu.to_numpy(gpu.functional.Relu(gpu.to_device(x), engine=kernel.engine))
        np.testing.assert_array_equal(y, [np.nan, 0, np.inf, 0, 0, 3], err_msg=kernel.engine)
        assert not np.signbit(y[3])


def test_each_alpha_gets_a_descriptor_of_its_own(gpu):
    for alpha in (1.0, 0.25, -2.0, 1.0):
        y = on_library(gpu, "Elu", np.array([-1], np.float32), alpha=alpha)
        assert_close(y, np.array([alpha * np.expm1(-1)]), "float32")


def test_strided_inputs_and_outputs_are_served(gpu):
    x = normal(4, 6)
    on_card = gpu.to_device(x)
    gpu.functional.Tanh(on_card[:, ::2], engine="CUDNN", out=on_card[:, 1::2])
    assert_close(gpu.to_numpy(on_card)[:, 1::2], np.tanh(x[:, ::2].astype(float)), "float32")


@pytest.mark.parametrize(
    ("stand_in_gpu", "table", "op", "wrong_row"),
    [
        ("cuda", cudnn.ACTIVATIONS, "Relu", cudnn.ACTIVATIONS["Sigmoid"]),
        ("hip", miopen.ACTIVATIONS, "Relu", miopen.Function(1, 1)),
        ("hip", miopen.ACTIVATIONS, "Tanh", miopen.Function(2, 2, alpha=0.0, beta=0.0)),
        ("hip", miopen.ACTIVATIONS, "Elu", attrs.evolve(miopen.ACTIVATIONS["Elu"], backward=3)),
    ],
    ids=["swapped enum", "cuDNN's enum on MIOpen", "tanh coefficients of 0", "wrong gradient"],
    indirect=["stand_in_gpu"],
)
def test_a_planted_fault_is_noticed(stand_in_gpu, monkeypatch, table, op, wrong_row):
    monkeypatch.setitem(table, op, wrong_row)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_activation(stand_in_gpu, op)
