"""A convolution with its bias, residual and Relu: fused by cuDNN, or else by one more kernel."""

import itertools

import numpy as np
import pytest

import opdock
from gpu.dnn.checks import ENGINES, assert_close, normal, on_cpu
from opdock import Functional as F

X, W, BIAS = normal(2, 4, 5, 6), normal(4, 4, 3, 3), normal(4)


def block(gpu, dtype="float32", bias=True, residual=True, relu=True):
    """Run it, check the answer, and return the session."""
    x, w, b = (each.astype(dtype) for each in (X, W, BIAS))

    def function(x):
        y = F.Conv(x, w, b if bias else None, pads=[1] * 4)
        y = F.Add(y, x) if residual else y
        return F.Relu(y) if relu else y

    session = gpu.session(opdock.trace(function, x=(dtype, ["n", 4, "h", "w"])))
    expected = on_cpu("Conv", x, w, b * bias, pads=[1] * 4) + x * residual
    assert_close(
        session.run(None, {"x": x})[0], np.maximum(expected, 0) if relu else expected, dtype
    )
    return session


@pytest.mark.parametrize("parts", list(itertools.product([False, True], repeat=3)), ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_choice_of_parts_matches_the_cpu(gpu, dtype, parts):
    block(gpu, dtype, *parts)


def test_it_is_one_step_and_with_cudnn_one_call(stand_in_gpu):
    (step,) = block(stand_in_gpu).placement()
    assert step.engine == ENGINES[stand_in_gpu.device_type]
    launches = [launch.name for launch in stand_in_gpu.stand_ins["kernels"].launches]
    assert launches == ["epilogue"] * (stand_in_gpu.device_type == "hip")


@pytest.mark.parametrize("stand_in_gpu", ["cuda"], indirect=True)
def test_where_cudnn_has_no_fused_engine_the_plain_one_serves(stand_in_gpu):
    with stand_in_gpu.stand_ins["dnn"].setting("fuses", 0):
        block(stand_in_gpu)
    assert [launch.name for launch in stand_in_gpu.stand_ins["kernels"].launches] == ["epilogue"]


def test_a_residual_that_broadcasts_is_still_added(gpu):
    row = normal(6)
    graph = opdock.trace(lambda x, z: F.Relu(F.Add(F.Conv(x, W, pads=[1] * 4), z)), x=X, z=row)
    (y,) = gpu.session(graph).run(None, {"x": X, "z": row})
    assert_close(y, np.maximum(on_cpu("Conv", X, W, pads=[1] * 4) + row, 0), "float32")


def test_a_fused_relu_keeps_nan(gpu):
    graph = opdock.trace(lambda x: F.Relu(F.Conv(x, W, BIAS)), x=X)
    assert np.isnan(gpu.session(graph).run(None, {"x": X * np.nan})[0]).all()
