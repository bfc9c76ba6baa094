"""The operators that are written in the kernel language, on the GPUs."""

import numpy as np
import pytest

from kernel_checks import i64
from native_cases import BAD_INDICES, CASES, assert_agrees, is_first, noise


def _params():
    for at, case in enumerate(CASES):
        is_quick = is_first(at) and case[0] in ("GridSample", "ScatterND")
        marks = [] if is_quick else [pytest.mark.slow]
        yield pytest.param("cuda" if at % 2 else "hip", case, id=f"{case[0]}-{at}", marks=marks)
        for card in ("cuda-card", "hip-card"):
            yield pytest.param(card, case, id=f"{case[0]}-{at}-{card}", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("gpu", "case"), [*_params()], indirect=["gpu"])
def test_a_call_agrees_with_numpy(gpu, case):
    assert_agrees(*case, gpu.functional, gpu.to_numpy, device_option=gpu.option)


@pytest.mark.slow
@pytest.mark.parametrize(("op", "inputs", "attributes"), BAD_INDICES)
def test_a_bad_index_is_raised_at_the_next_wait(gpu, op, inputs, attributes):
    with pytest.raises(IndexError, match="index is out of range"):
        y = gpu.functional[op](*inputs, engine="JIT", device_option=gpu.option, **attributes)
        gpu.to_numpy(y)


def test_a_kernel_of_few_threads_runs_only_when_named(gpu):
    x = np.tile(noise(8), 1 << 13)
    explanation = str(gpu.registry.explain("TopK", x, i64([1]), device_option=gpu.option))
    assert "runs on engine CUPY" in explanation and "few of a GPU's threads" in explanation
