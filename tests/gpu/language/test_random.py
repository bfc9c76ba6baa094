"""Random kernels of the language. On the stand-ins, each array lies against a guard page."""

import pytest

from gpu.language.guarded_arrays import on_card
from jit.comparing import seeds
from random_kernels.checking import check_kernel

#: Each needs a build of its own.
SEEDS = [pytest.param(seed, marks=[pytest.mark.toolchains] * (seed > 1)) for seed in seeds(24)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_agree_with_python(gpu, seed):
    def runs(kernel):
        def run(*arguments):
            with gpu.calling():
                kernel(*arguments)

        for backwards in (False, True):
            if gpu.machine:
                gpu.stand_ins["kernels"].backwards = backwards
            yield f"{backwards=}", run, lambda x, at=backwards: on_card(gpu, x, at), gpu.to_numpy

    check_kernel(2 * seed + (gpu.device_type == "hip"), runs)
