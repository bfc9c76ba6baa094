import gc

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional
from small_models import assert_close, model, node, ramp


class Counting(opdock.Allocator):
    def __init__(self, inner):
        self.inner = inner
        self.live = {}

    def allocate(self, nbytes, index):
        handle = self.inner.allocate(nbytes, index)
        self.live[handle] = nbytes
        return handle

    def free(self, handle, index):
        del self.live[handle]
        self.inner.free(handle, index)


@pytest.fixture
def counting(registry):
    allocator = Counting(registry.get_allocator(CPU))
    registry.set_allocator(CPU, allocator)
    return allocator


def test_the_highest_priority_serves(registry, counting):
    registry.set_allocator(CPU, Counting(counting.inner), priority=99)
    x = opdock.empty((2, 3), "float32", "cpu")
    assert registry.get_allocator(CPU) is counting
    assert counting.live == {x.ctypes.data: 24}


def test_memory_is_freed_once_by_its_own_allocator_when_the_last_view_dies(registry, counting):
    view = opdock.empty(8)[2:]
    newer = Counting(counting.inner)
    registry.set_allocator(CPU, newer, priority=200)
    other = opdock.empty(4)
    assert len(counting.live) == 1
    del view
    assert (counting.live, newer.live) == ({}, {other.ctypes.data: 16})


def test_a_wrapper_is_made_on_first_use_and_follows_the_winner(registry):
    made = []
    registry.wrap_allocator(CPU, lambda inner: made.append(Counting(inner)) or made[-1])
    assert not made
    x = opdock.empty(4)
    registry.declare("acme.Unrelated")(lambda x: ...)
    assert made == [registry.get_allocator(CPU)]
    assert made[0].live == {x.ctypes.data: 16}
    newer = Counting(made[0].inner)
    registry.set_allocator(CPU, newer)
    assert registry.get_allocator(CPU).inner is newer


def test_statistics_follow_live_arrays():
    gc.collect()
    before = opdock.memory_stats("cpu")
    x = opdock.empty(before.peak + 1000, "uint8")
    assert opdock.memory_stats("cpu").in_use == before.in_use + x.size
    del x
    after = opdock.memory_stats("cpu")
    assert (after.in_use, after.peak) == (before.in_use, before.in_use + before.peak + 1000)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), [5]])
def test_empty_gives_a_writable_array_of_any_shape(shape):
    x = opdock.empty(shape, np.int16)
    assert (x.shape, x.dtype, x.flags.writeable) == (tuple(shape), np.int16, True)


@pytest.mark.parametrize("arguments", [((-1,),), ((2.5,),), ((2,), "flaot32")])
def test_empty_refuses_a_bad_shape_or_dtype(arguments):
    with pytest.raises(opdock.ArgumentError):
        opdock.empty(*arguments)


def test_when_memory_runs_out_the_cache_is_emptied_and_it_is_tried_once_more(registry):
    class Tight(Counting):
        room = 0

        def allocate(self, nbytes, index):
            if nbytes > self.room:
                raise MemoryError
            return super().allocate(nbytes, index)

        def empty_cache(self):
            self.room = 100

    registry.set_allocator(CPU, Tight(registry.get_allocator(CPU)))
    assert opdock.empty(100, "uint8").size == 100
    with pytest.raises(opdock.OutOfMemoryError, match=r"4,000 bytes, with [\d,]+ in use"):
        opdock.empty(1000)
    registry.kernel("Relu", CPU, engine="ACME")(lambda x, *, ctx: ctx.scratch(4000))
    with pytest.raises(opdock.OutOfMemoryError, match="Relu"):
        Functional.Relu(ramp(2))


def test_the_allocator_serves_outputs_and_scratch(registry, counting):
    @registry.kernel("Neg", CPU, engine="ACME")
    def negate(x, *, ctx):
        scratch, y = ctx.scratch(100), ctx.output(0, x.shape, x.dtype)
        assert (scratch.nbytes, ctx.device) == (100, opdock.DeviceOption(CPU, 0))
        assert sorted(counting.live.values()) == [16, 100]
        return np.negative(x, out=y)

    y = Functional.Neg(ramp(4))
    assert_close(y, -ramp(4))
    assert counting.live == {y.ctypes.data: 16}


def test_the_allocator_serves_copies_from_another_device(counting, zeta):
    y = opdock.to_numpy(opdock.to_device(ramp(4), "zeta"))
    assert counting.live == {y.ctypes.data: 16}


def test_the_allocator_holds_a_models_weights_for_as_long_as_its_session(counting):
    proto = model([node("MatMul", "x w", "y")], {"x": [1, 8]}, "y", {"w": ramp(8, 8)})
    session = opdock.Session(proto, engine="NUMPY")
    assert_close(session.run(None, {"x": ramp(1, 8)})[0], ramp(1, 8) @ ramp(8, 8))
    assert list(counting.live.values()) == [256]
    del session
    assert not counting.live


def test_a_switch_fills_new_memory_with_junk(run_python):
    program = "import opdock; print(opdock.empty(2), opdock.empty(1, 'int32'), opdock.empty(0))"
    assert run_python(program, OPDOCK_FILL_JUNK="1") == "[nan nan] [-1] []\n"
