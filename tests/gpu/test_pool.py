"""The pool of device memory."""

import concurrent.futures

import pytest

from opdock import OutOfMemoryError
from opdock_core import as_dtype
from opdock_gpu import _pool

MIB = 1 << 20


def empty(gpu, nbytes, device_id=0):
    return gpu.registry.target(f"{gpu.device_type}:{device_id}").empty(nbytes, as_dtype("uint8"))


def calls(gpu, name):
    return [entry[1:] for entry in gpu.machine.log if entry[0] == name]


def test_a_freed_block_serves_the_next_request_of_about_its_size(gpu):
    address = empty(gpu, 1_000_000).data.ptr
    assert address % 256 == 0
    again = empty(gpu, 1_000_100)
    assert again.data.ptr == address
    assert empty(gpu, 1_000_000).data.ptr != address


def test_a_view_keeps_its_block(gpu):
    view = empty(gpu, 1000)[:10]
    assert empty(gpu, 1000).data.ptr != view.data.ptr


def test_a_block_is_reused_only_on_the_stream_that_freed_it(gpu):
    one, other = gpu.cupy.cuda.Stream(), gpu.cupy.cuda.Stream()
    with one:
        address = empty(gpu, 1000).data.ptr
    with other:
        assert empty(gpu, 1000).data.ptr != address
    assert empty(gpu, 1000).data.ptr != address
    with one:
        assert empty(gpu, 1000).data.ptr == address


def test_a_block_that_changed_streams_waits_for_the_one_that_used_it(stand_in_gpu):
    gpu = stand_in_gpu
    one, other = gpu.cupy.cuda.Stream(), gpu.cupy.cuda.Stream()
    with one:
        x = empty(gpu, 1000)
    address = x.data.ptr
    with other:
        del x
        assert [empty(gpu, 1000).data.ptr for _ in range(2)] == [address, address]
    assert calls(gpu, "wait") == [(other.ptr, one.ptr)]


def test_the_default_streams_of_two_threads_share_no_block(gpu):
    def address():
        with gpu.cupy.cuda.Stream.ptds:
            return empty(gpu, 1000).data.ptr

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        assert address() == address() != thread.submit(address).result()


def test_a_new_stream_for_each_request_strands_only_so_many_blocks(stand_in_gpu, monkeypatch):
    monkeypatch.setattr(_pool, "MAX_BUCKETS", 4)
    gpu = stand_in_gpu
    for _ in range(20):
        with gpu.cupy.cuda.Stream():
            empty(gpu, 1024)
        empty(gpu, MIB)
    # The block that is in steady use is never the oldest, so it is kept.
    assert sum(size >= MIB for _, size in calls(gpu, "malloc")) == 1
    assert len(calls(gpu, "malloc")) - len(calls(gpu, "free")) == 4 + 1


def test_a_block_stays_on_its_card(stand_in_gpu):
    empty(stand_in_gpu, 1000)
    assert stand_in_gpu.machine.device_of(empty(stand_in_gpu, 1000, 1).data.ptr) == 1


def test_a_full_card_is_emptied_of_every_cached_block_and_asked_again(stand_in_gpu):
    gpu = stand_in_gpu
    gpu.machine.bytes_per_card = 10 * MIB
    empty(gpu, 3 * MIB)
    with gpu.cupy.cuda.Stream():
        empty(gpu, 4 * MIB)
    assert not calls(gpu, "free")
    assert empty(gpu, 8 * MIB).nbytes == 8 * MIB
    assert len(calls(gpu, "free")) == 2
    assert calls(gpu, "free CuPy's pool") == [(0,)]


def test_running_out_says_how_much_and_leaves_the_card_usable(gpu):
    with pytest.raises(OutOfMemoryError, match="cannot supply 1,125,899,906,842,624 bytes") as info:
        empty(gpu, 1 << 50)
    assert "bytes free, and the pool has reserved" in str(info.value.__cause__)
    assert empty(gpu, 8).nbytes == 8


def test_running_out_inside_a_kernel_is_the_same_error(stand_in_gpu):
    stand_in_gpu.machine.bytes_per_card = MIB
    with pytest.raises(OutOfMemoryError, match="ConstantOfShape"):
        stand_in_gpu.functional.ConstantOfShape(
            [MIB], device_option=stand_in_gpu.option, engine="CUPY"
        )


def test_threads_are_never_given_the_same_block(gpu):
    def churn(number):
        for _ in range(100):
            x = empty(gpu, 64)
            x.fill(number)
            assert gpu.to_numpy(x).tolist() == [number] * 64

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
