"""The CuPy device: where arrays live, which stream work joins, and what is exchanged."""

import numpy as np
import pytest

import opdock
from kernel_checks import f32, i64
from opdock import CUDA, HIP, Allocator, ArgumentError, DeviceUnavailableError, OpdockError


class Foreign:
    """Another library's tensor, which offers only DLPack."""

    def __init__(self, array):
        self._array = array
        self.streams = []

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **keywords):
        self.streams.append(stream)
        return self._array.__dlpack__(stream=stream, **keywords)


class Counting(Allocator):
    def __init__(self, inner):
        self.inner, self.sizes = inner, []

    def allocate(self, nbytes, index):
        self.sizes.append(nbytes)
        return self.inner.allocate(nbytes, index)

    def free(self, handle, index):
        self.inner.free(handle, index)


def synchronize(gpu):
    gpu.registry.target(gpu.option).driver.synchronize(0)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_arrays_of_any_layout_make_the_round_trip(gpu, dtype):
    large = np.arange(300 * 400).reshape(300, 400).astype("int16").astype(dtype)
    for x in (large, large.T, large[::-2, 3:9], large[:0], large[1, 1, ...]):
        on_card = gpu.to_device(x)
        assert isinstance(on_card, gpu.cupy.ndarray)
        np.testing.assert_array_equal(gpu.to_numpy(on_card), x, strict=True)
    np.testing.assert_array_equal(gpu.to_numpy(gpu.to_device(large).T[::-1]), large.T[::-1])


def test_a_call_runs_where_its_inputs_are(gpu):
    y = gpu.functional.Mul(gpu.to_device(f32([1, 2])), 3, engine="CUPY")
    assert gpu.registry.target(gpu.option).locate(y) == gpu.option
    assert gpu.to_numpy(y).tolist() == [3, 6]


def test_the_other_vendor_never_claims_an_array(gpu):
    x = gpu.to_device(f32([1]))
    claims = {d.name: d.device.locate(x) for d in gpu.registry.list_devices()}
    assert claims[gpu.device_type] == 0
    assert claims[HIP if gpu.device_type == CUDA else CUDA] is None


def test_a_second_card_is_used_by_id_and_the_current_one_is_kept(stand_in_gpu):
    gpu = stand_in_gpu
    first, second = gpu.to_device(f32([1, 2])), gpu.to_device(f32([10, 20]), 1)
    with pytest.raises(ArgumentError, match=rf"A is on \w+:0 and B is on {gpu.device_type}:1"):
        gpu.functional.Add(first, second)
    y = gpu.functional.Add(first, second, device_option=f"{gpu.device_type}:1", engine="CUPY")
    assert gpu.machine.device_of(y.data.ptr) == y.device.id == 1
    assert gpu.to_numpy(y).tolist() == [11, 22]
    assert gpu.cupy.cuda.runtime.getDevice() == 0


def test_a_failed_call_leaves_cupy_as_it_was(stand_in_gpu):
    gpu = stand_in_gpu
    with pytest.raises(ValueError, match="broadcast"):
        gpu.functional.Add(
            f32([1, 2]), f32([1, 2, 3]), device_option=f"{gpu.device_type}:1", engine="CUPY"
        )
    assert (gpu.machine.thread.device, gpu.machine.thread.allocator) == (0, None)


def test_a_kernel_runs_on_the_callers_stream(gpu):
    seen = []

    @gpu.registry.kernel("Neg", gpu.device_type, engine="SPY")
    def negative(x):
        seen.append(gpu.cupy.cuda.get_current_stream().ptr)
        return -x

    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        y = gpu.functional.Neg(f32([1]), device_option=gpu.option)
    assert seen == [stream.ptr]
    assert gpu.to_numpy(y).tolist() == [-1]


def test_a_call_does_not_wait_for_the_card(stand_in_gpu):
    gpu = stand_in_gpu
    x = gpu.to_device(f32([1, 2]))
    gpu.functional.Gather(gpu.functional.Mul(x, 2, engine="CUPY"), [0], engine="CUPY")
    assert {entry[0] for entry in gpu.machine.log} == {"malloc"}


def test_a_large_upload_has_finished_with_the_callers_memory(stand_in_gpu):
    with stand_in_gpu.cupy.cuda.Stream() as stream:
        stand_in_gpu.to_device(np.zeros(1 << 20, np.uint8))
    assert stand_in_gpu.machine.log[-1] == ("synchronize stream", stream.ptr)


def test_a_sessions_weights_are_ready_for_a_run_on_any_stream(stand_in_gpu):
    graph = opdock.trace(lambda x: opdock.Functional.Add(x, f32([1, 2])), x=("float32", [2]))
    stand_in_gpu.session(graph, engine="CUPY")
    assert stand_in_gpu.machine.log[-1] == ("synchronize", 0)


def test_a_dlpack_producer_is_read_in_place_and_told_the_stream(gpu):
    x = gpu.to_device(f32([1, 2]))
    seen, foreign = [], Foreign(x)

    @gpu.registry.kernel("Neg", gpu.device_type, engine="SPY")
    def negative(x):
        seen.append(x.data.ptr)
        return -x

    with gpu.cupy.cuda.Stream() as stream:
        y = gpu.functional.Neg(foreign)
    assert (foreign.streams, seen) == ([stream.ptr], [x.data.ptr])
    assert gpu.to_numpy(y).tolist() == [-1, -2]


def test_a_session_takes_a_dlpack_producer_and_can_leave_results_on_the_card(gpu):
    graph = opdock.trace(lambda x: opdock.Functional.Identity(x), x=("float32", [2]))
    x = gpu.to_device(f32([1, 2]))
    (y,) = gpu.session(graph, engine="CUPY").run(None, {"x": Foreign(x)}, on_device=True)
    assert y.data.ptr != x.data.ptr
    assert gpu.to_numpy(y).tolist() == [1, 2]


def test_a_producer_on_an_unavailable_device_gets_the_reason(gpu):
    class Elsewhere:
        def __dlpack_device__(self):
            return (10 if gpu.device_type == CUDA else 2), 0

    with pytest.raises(DeviceUnavailableError, match=r"This Elsewhere is on .* is built for"):
        gpu.functional.Neg(Elsewhere())


def test_out_may_overlap_an_input_in_reverse(gpu):
    x = gpu.to_device(f32([1, 2, 3, 4]))
    gpu.functional.Neg(x[:3], out=x[:0:-1], engine="CUPY")
    assert gpu.to_numpy(x).tolist() == [1, -3, -2, -1]


def test_overlap_is_judged_by_addresses(gpu):
    overlap = gpu.registry.target(gpu.option).driver.may_overlap
    x = gpu.to_device(np.zeros(8, np.float32))
    assert overlap(x[:5], x[4:])
    assert overlap(x[7:3:-1], x[:5])
    assert not overlap(x[7:3:-1], x[:4])
    assert not overlap(x, x[2:2])


def test_all_that_cupy_allocates_in_a_call_comes_from_the_registry(gpu):
    gpu.registry.wrap_allocator(gpu.device_type, Counting)
    counting = gpu.registry.get_allocator(gpu.device_type)

    @gpu.registry.kernel("Neg", gpu.device_type, engine="SPY")
    def negative(x):
        return gpu.cupy.zeros(1000, "float32")[: x.size] - x

    x = gpu.to_device(f32([1, 2, 3]))
    before = opdock.memory_stats(gpu.option).in_use
    y = gpu.functional.Neg(x)
    assert counting.sizes == [12, 4000, 12]
    assert opdock.memory_stats(gpu.option).in_use == before + y.nbytes
    gpu.cupy.zeros(5)
    assert len(counting.sizes) == 3


@pytest.mark.parametrize("wait", [lambda gpu, y: gpu.to_numpy(y), lambda gpu, y: synchronize(gpu)])
def test_a_bad_index_is_raised_once_at_the_next_wait(gpu, wait):
    y = gpu.functional.Gather(f32([1, 2]), i64([2]), device_option=gpu.option, engine="CUPY")
    with pytest.raises(IndexError, match="an earlier Gather had an index out of range") as raised:
        wait(gpu, y)
    assert isinstance(raised.value, OpdockError)
    wait(gpu, y)
