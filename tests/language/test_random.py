"""Random kernels agree with plain Python. `random_kernels.campaign` tries many more."""

import pytest

from jit.comparing import seeds
from random_kernels.cases import kernel_and_cases
from random_kernels.on_cpu import FORMS, check_on_cpu


@pytest.mark.parametrize("seed", seeds(5))
def test_random_kernels_agree_with_python(seed):
    check_on_cpu(seed, [FORMS[seed % len(FORMS)]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(8))
def test_random_kernels_agree_with_python_in_every_form(seed):
    check_on_cpu(1000 + seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 2], ids=["programs", "nests"])
def test_some_kernels_fault_and_most_do_not(first):
    faults = [kernel_and_cases(seed)[1][0].after is None for seed in range(first, 90, 3)]
    assert 0 < sum(faults) < len(faults) / 3
