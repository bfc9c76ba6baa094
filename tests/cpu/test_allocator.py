from concurrent.futures import ThreadPoolExecutor

import pytest

import opdock
from opdock_cpu import _allocator
from opdock_cpu._allocator import CachingAllocator


@pytest.mark.parametrize("size", [0, 1, 63, 65, 4097, 3 << 20])
def test_memory_is_aligned_and_all_of_it_can_be_written(size):
    x = opdock.empty(size, "uint8")
    x[...] = 1
    assert x.ctypes.data % 64 == 0
    assert x.sum() == size


def test_a_freed_block_serves_the_next_request_of_about_its_size():
    allocator = CachingAllocator()
    first = allocator.allocate(10_000, 0)
    allocator.free(first, 0)
    assert allocator.allocate(9_990, 0) == first
    assert allocator.allocate(9_990, 0) != first


def test_the_cache_is_bounded_and_can_be_emptied(monkeypatch):
    monkeypatch.setattr(_allocator, "_MAX_CACHED_BYTES", 4096)
    allocator = CachingAllocator()
    live, *others = (allocator.allocate(1024, 0) for _ in range(10))
    for handle in others:
        allocator.free(handle, 0)
    assert len(allocator._blocks) == 1 + 4
    allocator.empty_cache()
    assert list(allocator._blocks) == [live]


@pytest.mark.parametrize("size", [1 << 60, 1 << 70])
def test_an_impossible_request_is_a_memory_error(size):
    with pytest.raises(opdock.OutOfMemoryError):
        opdock.empty(size, "uint8")


def test_threads_never_get_the_same_block():
    def work(number):
        arrays = [opdock.empty(100, "int32") for _ in range(20)]
        for x in arrays:
            x[...] = number
        return all((x == number).all() for x in arrays)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(100)))
