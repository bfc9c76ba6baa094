import numpy as np
import pytest

from gpu.kernels.checking import check, check_fused, host_of, normal, on_cpu, run, traced
from jit.comparing import assert_close
from opdock import ArgumentError
from opdock import Functional as F
from opdock_gpu._kernels import launch_config


def gated(x, bias):
    y = F.Add(x, bias)
    return F.Where(F.Greater(y, 0.5), F.Mul(F.Sigmoid(y), x), F.Tanh(y))


def test_every_length_of_tail_and_block_is_right(gpu):
    for length in (1, 2, 3, 4, 5, 7, 1023, 1024, 1025, 4099, 70_001):
        check(gpu, "Sub", normal(length), normal(length, seed=1))


@pytest.mark.parametrize(
    ("shape", "other"),
    [((3, 5, 8), (8,)), ((3, 5, 8), (5, 1)), ((70, 3), (3,)), ((3, 1, 6), (1, 7, 1)), ((), ())],
    ids=str,
)
def test_a_chain_broadcasts(gpu, shape, other):
    check_fused(gpu, gated, x=normal(*shape), bias=normal(*other, seed=1))


def test_a_chain_is_one_launch_and_new_sizes_compile_nothing(stand_in_gpu):
    host, inputs = host_of(stand_in_gpu), {"x": normal(3, 5, 8), "bias": normal(8)}
    graph = traced(gated, **inputs)
    session = stand_in_gpu.session(graph)
    session.run(None, inputs)
    host.sources.clear()
    larger = {"x": normal(2, 70, 64), "bias": normal(64)}
    assert_close(session.run(None, larger), on_cpu(graph, larger))
    assert (len(host.launches), host.sources) == (2, [])


def test_arrays_that_start_anywhere_are_right(gpu):
    x, y = normal(103), normal(103, seed=1)
    on_x, on_y = gpu.to_device(x), gpu.to_device(y)
    for a, b in [(0, 0), (1, 0), (0, 2), (2, 2), (3, 1)]:
        (found,) = run(gpu, "Sub", on_x[a : a + 99], on_y[b : b + 99])
        np.testing.assert_array_equal(found, x[a : a + 99] - y[b : b + 99])


def test_nothing_is_compiled_or_launched_for_no_elements(stand_in_gpu):
    for op, inputs in [("Add", [normal(0, 4), normal(4)]), ("Softmax", [normal(3, 0)])]:
        assert run(stand_in_gpu, op, *inputs)[0].shape == inputs[0].shape
    assert host_of(stand_in_gpu).launches == host_of(stand_in_gpu).sources == []


def test_strided_copies_move_every_element(gpu):
    def shuffled(x):
        turned = F.Transpose(x, perm=[2, 0, 1])
        backwards = F.Slice(turned, [-1], [-(2**62)], [2], [-2])
        return F.Pad(F.Concat(backwards, turned, axis=2), [0, 1, 2, 1, 0, 0])

    check_fused(gpu, shuffled, x=normal(5, 9, 12))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_are_right_at_their_borders(gpu, op):
    check(gpu, op, normal(2, 8, 9, 7), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 0])


def test_64_bit_indices_and_a_grid_that_loops_are_right(gpu, monkeypatch):
    monkeypatch.setattr(launch_config, "_MAX_FOR_32_BITS", 0)
    monkeypatch.setattr(launch_config, "MAX_THREADS", 512)
    check_fused(
        gpu, lambda x, b: (gated(x, b), F.Softmax(x)), x=normal(3, 700, 12), b=normal(700, 1)
    )


@pytest.mark.parametrize(
    ("stand_in_gpu", "blocks", "threads"),
    [("cuda", 64, 128), ("hip-gfx90a", 64, 256), ("hip-gfx942", 16, 256)],
    indirect=["stand_in_gpu"],
)
def test_the_launch_follows_the_table_for_the_architecture(stand_in_gpu, blocks, threads):
    check(stand_in_gpu, "Sub", normal(1 << 16), normal(1 << 16, seed=1))
    (launch,) = host_of(stand_in_gpu).launches
    assert (launch.grid, launch.block) == ((blocks,), (threads,))


def test_a_user_can_override_the_table(stand_in_gpu):
    check_fused(stand_in_gpu, lambda x: F.Neg(x), {"threads": 512, "items": 1}, x=normal(5000))
    launch = host_of(stand_in_gpu).launches[0]
    assert (launch.grid, launch.block) == ((10,), (512,))


@pytest.mark.parametrize("options", [{"threads": 100}, {"items": 0}, {"items": True}, {"lanes": 8}])
def test_a_bad_option_is_refused_with_the_good_ones(gpu, options):
    with pytest.raises(ArgumentError, match=r"threads, one of \(64, .* items, one of"):
        check_fused(gpu, lambda x: F.Neg(x), options, x=normal(5))


def test_a_pool_with_no_border_reads_its_input_where_it_lies(stand_in_gpu):
    check(stand_in_gpu, "MaxPool", normal(2, 8, 10, 8), kernel_shape=[2, 2], strides=[2, 2])
    assert len(host_of(stand_in_gpu).launches) == 1
