"""Handles, streams, the cache of plans, and what happens when the library fails."""

import concurrent.futures
import contextlib
import gc

import attrs
import numpy as np
import pytest

import opdock
from gpu.dnn.checks import assert_close, check, normal, on_cpu
from opdock_gpu._dnn import runtime
from opdock_gpu.dnn import Convolution
from opdock_rocm._miopen import LIBRARY as MIOPEN

IMAGE, FILTERS, ONES = normal(1, 2, 6, 6), normal(3, 2, 3, 3), np.ones(2, np.float32)


@pytest.fixture
def gpu(stand_in_gpu):
    return stand_in_gpu


@pytest.fixture
def library(gpu):
    return gpu.stand_ins["dnn"]


def run_each_kind(gpu):
    check(gpu, "Conv", IMAGE, FILTERS)
    check(gpu, "Relu", IMAGE)
    check(gpu, "TanhGradient", IMAGE, IMAGE)
    check(gpu, "AveragePool", IMAGE, kernel_shape=[2, 2])
    check(gpu, "Softmax", IMAGE)
    check(gpu, "BatchNormalization", IMAGE, *[ONES] * 4)


def with_new_registry(gpu):
    return attrs.evolve(gpu, registry=opdock.Registry(plugins=True))


def test_a_repeated_call_plans_nothing_and_leaks_nothing(gpu, library, monkeypatch):
    monkeypatch.setattr("opdock_cuda._cudnn.convolution._MAX_PACKS", 1)
    run_each_kind(gpu)
    calls, live = library.calls, library.live
    run_each_kind(gpu)
    repeated = library.calls - calls
    assert library.live == live
    assert not [name for name in repeated if "Tensor" in name or "Get" in name]
    assert library.calls[f"{library.prefix}Create"] == 1


def test_the_plan_that_was_used_longest_ago_is_freed_first(gpu, library, monkeypatch):
    monkeypatch.setattr(runtime, "MAX_PLANS", 3)
    for size in range(2, 20):
        check(gpu, "Relu", normal(1))
        check(gpu, "Relu", normal(size))
    assert library.live == 1 + 3 * 2, "a handle, and two descriptors a plan"
    assert library.calls[f"{library.prefix}CreateActivationDescriptor"] == 19


@pytest.mark.parametrize("stand_in_gpu", ["hip"], indirect=True)
@pytest.mark.parametrize(("free", "workspace"), [(1999, 0), (4 << 30, 1000), (16 << 30, 8 << 30)])
def test_miopens_workspace_is_at_most_half_of_the_free_memory(gpu, monkeypatch, free, workspace):
    """The stand-in offers solutions that need 8 GiB, 1,000 bytes and nothing, fastest first."""
    monkeypatch.setattr(gpu.cupy.cuda.runtime, "memGetInfo", lambda: (free, 80 << 30))
    shapes, ones = (IMAGE.shape, FILTERS.shape, (1, 3, 4, 4)), (1, 1)
    problem = Convolution("float32", *shapes, 1, (0, 0), (0, 0), ones, ones)
    api = MIOPEN.load()
    with gpu.registry.target(gpu.option).activated(), contextlib.ExitStack() as owner:
        plan = MIOPEN.planners[Convolution](api, api.create("", owner), problem, owner)
    assert plan.workspace == workspace


def test_everything_is_freed_with_the_registry(gpu, library):
    other = with_new_registry(gpu)
    run_each_kind(other)
    assert library.live > 10
    del other
    gc.collect()
    assert library.live == 0


def test_work_is_queued_on_the_current_stream(gpu, library):
    for stream in (gpu.cupy.cuda.Stream(), gpu.cupy.cuda.Stream()):
        with stream:
            check(gpu, "Conv", IMAGE, FILTERS)
            assert library.stream == stream.ptr != 0
    check(gpu, "Conv", IMAGE, FILTERS)
    assert library.stream == 0


def test_each_card_has_its_own_handle_and_plans(gpu, library):
    for card in (0, 1, 0, 1):
        y = gpu.functional.Conv(gpu.to_device(IMAGE, card), gpu.to_device(FILTERS, card))
        assert y.device.id == card
        assert_close(gpu.to_numpy(y), on_cpu("Conv", IMAGE, FILTERS), "float32")
    assert library.calls[f"{library.prefix}Create"] == 2


def test_threads_can_share_a_card_while_plans_are_being_dropped(gpu, library, monkeypatch):
    monkeypatch.setattr(runtime, "MAX_PLANS", 2)

    def work(seed):
        with gpu.cupy.cuda.Stream():
            for size in range(3, 15):
                check(gpu, "Conv", normal(1, 2, size, 3, seed=seed), FILTERS)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert library.calls[f"{library.prefix}Create"] == 1


def test_a_failure_of_any_function_is_raised_and_leaks_nothing(gpu, library, monkeypatch):
    run_each_kind(gpu)
    # These are in the order of their first calls, so each round gets further than the last.
    names = list(library.calls)
    assert len(names) > 15
    baseline, status = library.live, {"cudnn": 4000, "miopen": 7}[library.prefix]
    monkeypatch.setattr(runtime, "MAX_PLANS", 1)
    other = with_new_registry(gpu)
    for name in names:
        library.fail_once(name, status)
        with pytest.raises(opdock.KernelError, match=f"(?i){name} returned {status}: .*status"):
            run_each_kind(other)
    run_each_kind(other)
    del other
    gc.collect()
    assert library.live == baseline


def test_a_convolution_that_the_card_has_no_engine_for_names_a_way_round(gpu, library):
    with library.setting("has_engines", 0):
        with pytest.raises(NotImplementedError, match=r"registry\.prefer_engine"):
            check(gpu, "Conv", IMAGE, FILTERS)
        assert library.live == 1
        gpu.registry.prefer_engine(gpu.device_type, "CUPY", op="Conv")
        y = gpu.functional.Conv(IMAGE, FILTERS, device_option=gpu.option)
    assert_close(gpu.to_numpy(y), on_cpu("Conv", IMAGE, FILTERS), "float32")


def test_a_library_that_cannot_start_says_how_to_switch_it_off(gpu, library):
    library.fail_once(f"{library.prefix}Create", 1)
    remedy = f"OPDOCK_DISABLE_ENGINES={library.prefix.upper()}"
    with pytest.raises(opdock.KernelError, match=remedy):
        check(gpu, "Conv", IMAGE, FILTERS)
