"""The random calls and graphs that the CPU's JIT is held to. Each needs builds of its own."""

import pytest

from gpu.kernels.checking import check, host_of, run
from jit import typed
from jit.cases import samples
from jit.comparing import seeds
from jit.random_graphs import RandomGraph
from opdock_gpu._kernels.program import capabilities_of
from opdock_graph import fuser

pytestmark = pytest.mark.toolchains
OPS = fuser.ops_for(capabilities_of("cuda"))


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", OPS)
def test_each_operator_agrees_with_numpy(gpu, op, seed):
    calls, attributes = samples(op, 2 * seed + (gpu.device_type == "hip"), 3)
    for inputs in calls:
        check(gpu, op, *inputs, **attributes)


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", [op for op in OPS if any(typed.retyped_calls(op, 0))])
def test_each_operator_agrees_with_numpy_in_other_dtypes(gpu, op, seed):
    """Each vendor takes every other dtype, which gives it one of the two halves."""
    for inputs, attributes in list(typed.retyped_calls(op, seed))[gpu.device_type == "hip" :: 2]:
        typed.check_retyped(op, inputs, attributes, run(gpu, op, *inputs, **attributes))


@pytest.mark.parametrize("seed", seeds(12))
def test_random_graphs_agree_with_numpy(gpu, seed):
    made = RandomGraph(2 * seed + (gpu.device_type == "hip"), 3)
    if gpu.machine:
        host_of(gpu).backwards = bool(seed % 2)
    made.check(gpu.session(made.graph))
