"""Random kernels agree with plain Python. `random_kernels.campaign` tries many more."""

import pytest

from jit.comparing import seeds
from random_kernels.checking import cases_of
from random_kernels.on_cpu import FORMS, check_on_cpu
from random_kernels.programs import RandomKernel


@pytest.mark.parametrize("seed", seeds(5))
def test_random_kernels_agree_with_python(seed):
    check_on_cpu(seed, [FORMS[seed % len(FORMS)]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(8))
def test_random_kernels_agree_with_python_in_every_form(seed):
    check_on_cpu(1000 + seed)


@pytest.mark.slow
def test_some_calls_fault_and_most_do_not():
    faults = [case.after is None for seed in range(40) for case in cases_of(RandomKernel(seed))]
    assert 0 < sum(faults) < len(faults) / 4
