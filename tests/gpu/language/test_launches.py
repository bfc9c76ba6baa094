"""What is particular to a GPU: the grid, faults that come late, cards, and the printed code."""

import math
import threading
from unittest import mock

import numpy as np
import pytest

import opdock
from gpu.language.guarded_arrays import on_card
from opdock import ArgumentError, KernelError, as_dtype, jit, parallel
from opdock_gpu._language import executable


@jit
def take(table, ids, y):
    for (i,) in parallel(ids.shape[0]):
        y[i] = table[ids[i]]


@jit
def number(y):
    for i, j, k in parallel(y.shape):
        y[i, j, k] = i * 10000 + j * 100 + k


@jit
def tally(ids, weight, small, large, single, double):
    for (i,) in parallel(ids.shape[0]):
        small[ids[i]] -= 1
        large[ids[i]] -= 1 << 40
        single[ids[i]] += weight
        np.add.at(double, ids[i], weight)


@jit
def chase(links, ids, y):
    for (i,) in parallel(ids.shape[0]):
        y[i] = links[ids[i]]
    for (i,) in parallel(ids.shape[0]):
        while y[i] != 0:
            y[i] = links[y[i]]


@jit
def größe(log2, M_PI_2, float, fault):
    for total, id in parallel(1, 1):
        for rest in range(float):
            fault[total, id] += math.log2(log2) + M_PI_2 + rest


def run(gpu, kernel, *arguments):
    placed = [gpu.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
    with gpu.calling():
        kernel(*placed)
    return placed


@pytest.mark.parametrize("bad", [3, -1, 1 << 62, -(1 << 63)])
def test_a_bad_index_touches_nothing_and_is_raised_once_at_the_next_wait(gpu, bad):
    table = on_card(gpu, np.float32([5, 6, 7]), at_start=bad < 0)
    *_, y = run(gpu, take, table, np.int64([1, bad]), np.zeros(2, np.float32))
    line = take.py_func.__code__.co_firstlineno + 3
    with pytest.raises(
        IndexError, match=rf"array table .*test_launches.py\", line {line},"
    ) as error:
        gpu.to_numpy(y)
    assert isinstance(error.value, KernelError)
    *_, y = run(gpu, take, table, np.int64([1, 2]), y)
    assert gpu.to_numpy(y).tolist() == [6, 7]


def test_a_good_launch_does_not_hide_an_earlier_fault_and_nor_does_another_thread(gpu):
    table, y = np.float32([5, 6, 7]), np.zeros(1, np.float32)
    for index in (9, 0):
        run(gpu, take, table, np.int64([index]), y)
    wait = gpu.registry.target(gpu.option).driver.synchronize
    other = threading.Thread(target=wait, args=(0,))
    other.start()
    other.join()
    with pytest.raises(IndexError, match="array table"):
        wait(0)


def test_a_fault_is_read_behind_its_launch_whichever_stream_is_waited_for(stand_in_gpu):
    gpu, arrays = stand_in_gpu, (np.zeros(1), np.int64([9]), np.zeros(1))
    with gpu.cupy.cuda.Stream() as stream:
        *_, y = run(gpu, take, *arrays)
    get = gpu.cupy.ndarray.get
    with (
        mock.patch.object(gpu.cupy.ndarray, "get", autospec=True, side_effect=get) as spy,
        pytest.raises(IndexError, match="array table"),
    ):
        gpu.to_numpy(y)
    assert spy.call_args.args[1] is stream


def test_no_stage_runs_after_one_that_has_failed(gpu):
    """The second would follow the link from 1 to itself for ever."""
    *_, y = run(gpu, chase, np.int64([0, 1]), np.int64([2]), np.int64([1]))
    with pytest.raises(IndexError, match="array links"):
        gpu.to_numpy(y)


@pytest.mark.parametrize("most", [1 << 31, 256])
def test_each_program_runs_even_if_there_are_fewer_threads(gpu, monkeypatch, most):
    monkeypatch.setattr(executable, "MAX_THREADS", most)
    (y,) = run(gpu, number, np.zeros((3, 7, 41), np.int32))
    i, j, k = np.indices(y.shape)
    np.testing.assert_array_equal(gpu.to_numpy(y), i * 10000 + j * 100 + k)


def test_blocks_come_from_the_launch_table_and_new_sizes_compile_nothing(stand_in_gpu):
    host = stand_in_gpu.stand_ins["kernels"]
    for shape in [(1, 1, 1), (3, 0, 2), (3, 7, 41)]:
        run(stand_in_gpu, number, np.zeros(shape, np.int32))
    assert [(x.name, x.grid, x.block) for x in host.launches] == [
        ("number_stage0", (1,), (128,)),
        ("number_stage0", (7,), (128,)),
    ]
    assert stand_in_gpu.machine.log.count(("load", 0)) == 1


def test_it_runs_on_the_card_that_holds_its_arrays(stand_in_gpu):
    gpu, given = stand_in_gpu, (np.float32([5, 6, 7]), np.int64([2]), np.zeros(1, np.float32))
    for card in (1, 0):
        *_, y = run(gpu, take, *(gpu.to_device(x, card) for x in given))
        assert (y.device.id, gpu.to_numpy(y).tolist()) == (card, [7])
    with pytest.raises(ArgumentError, match=r"table is on \w+:1 and ids is on \w+:0"):
        run(gpu, take, gpu.to_device(given[0], 1), *given[1:])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_atomic_sums_and_a_half_as_an_argument(gpu, dtype):
    ids = np.arange(1000) ** 2 % 7
    sums = [np.zeros(7, each) for each in ("int32", "int64", "float32", "float64")]
    _, _, *found = run(gpu, tally, ids, as_dtype(dtype).type(0.5), *sums)
    for y, each in zip(found, [-1, -(1 << 40), 0.5, 0.5], strict=True):
        np.testing.assert_array_equal(gpu.to_numpy(y), np.bincount(ids, minlength=7) * each)


def test_names_in_python_mean_nothing_in_cpp(gpu):
    *_, y = run(gpu, größe, 8.0, 0.5, 2, np.zeros((1, 1)))
    assert gpu.to_numpy(y).item() == 8


def test_the_code_is_printed_without_being_compiled(stand_in_gpu):
    gpu = stand_in_gpu
    with gpu.calling():
        code = number.generated_code(gpu.to_device(np.zeros((1, 2, 3), np.int32)))
    assert 'extern "C" __global__ void __launch_bounds__(128) number_stage0(' in code
    assert ("load", 0) not in gpu.machine.log


def test_a_grid_that_cannot_be_counted_is_refused(gpu):
    @opdock.jit
    def endless(y, n):
        for _ in parallel(n, n):
            y[0] += 1

    with pytest.raises(ArgumentError, match="parallel iterations, which would never end"):
        run(gpu, endless, np.zeros(1), 1 << 40)
