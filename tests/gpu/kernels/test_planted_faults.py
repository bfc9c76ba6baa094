"""The stand-in must notice the mistakes that a card would punish."""

import pytest

from gpu.kernels.checking import check, host_of, normal
from opdock import KernelError
from opdock_gpu._kernels import launch_config
from opdock_gpu._kernels.codegen import library
from opdock_simulator import _machine as machine


def plant(monkeypatch, right, wrong):
    assert library._TEAMS.count(right) == 1
    monkeypatch.setattr(library, "_TEAMS", library._TEAMS.replace(right, wrong))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("rest", ["\n    const T* ours", "\n  }"], ids=["first", "second"])
def test_a_missing_barrier_gives_a_wrong_result(stand_in_gpu, monkeypatch, rest, backwards):
    plant(monkeypatch, f"__syncthreads();{rest}", rest)
    host_of(stand_in_gpu).backwards = backwards
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(stand_in_gpu, "LayerNormalization", normal(3, 2500), normal(2500))


@pytest.mark.parametrize("stand_in_gpu", ["hip"], indirect=True)
def test_assuming_warps_of_64_fails_on_a_card_with_32(stand_in_gpu, monkeypatch):
    check(stand_in_gpu, "Softmax", normal(3, 2500))
    monkeypatch.setitem(machine.CARDS["gfx942"], "warpSize", 32)
    with pytest.raises(KernelError, match="a shuffle reached outside its warp"):
        check(stand_in_gpu, "Softmax", normal(3, 2500))


def test_a_wide_load_that_is_not_aligned_is_a_fault(stand_in_gpu, monkeypatch):
    monkeypatch.setattr(launch_config, "_aligned_width", lambda nest, bases: 16)
    x = stand_in_gpu.to_device(normal(65))
    with pytest.raises(KernelError, match="misaligned address"):
        stand_in_gpu.functional.Sub(x[1:], x[:-1], engine="JIT")
