"""Each kind of fault, planted in an allocator or a device, makes the check fail."""

import numpy as np
import pytest

import opdock
from kit.planted import only_failure, results
from opdock import CPU
from standins import zeta as zeta_device

pytestmark = pytest.mark.slow


class Heap(opdock.Allocator):
    def __init__(self):
        self.blocks = {}

    def allocate(self, nbytes, index):
        block = np.empty(nbytes + 128, np.uint8)
        address = -(-block.ctypes.data // 64) * 64
        self.blocks[address] = block
        return address

    def free(self, handle, index):
        del self.blocks[handle]


class Misaligned(Heap):
    def allocate(self, nbytes, index):
        return super().allocate(nbytes, index) + 16

    def free(self, handle, index):
        super().free(handle - 16, index)


class NeverFrees(Heap):
    def free(self, handle, index):
        pass


class RunsOut(Heap):
    left = 8 << 20

    def allocate(self, nbytes, index):
        self.left -= nbytes
        if self.left < 0:
            raise MemoryError
        return super().allocate(nbytes, index)


class KeepsReusedBlocksOnItsFreeList(Heap):
    def __init__(self):
        super().__init__()
        self.sizes, self.spare = {}, {}

    def allocate(self, nbytes, index):
        address = self.spare.get(nbytes) or super().allocate(nbytes, index)
        self.sizes[address] = nbytes
        return address

    def free(self, handle, index):
        self.spare[self.sizes[handle]] = handle


class Bytes(opdock.Allocator):
    def allocate(self, nbytes, index):
        return bytearray(nbytes)

    def free(self, handle, index):
        pass


class SharesBytes(Bytes):
    def __init__(self):
        self.by_size = {}

    def allocate(self, nbytes, index):
        return self.by_size.setdefault(nbytes, bytearray(nbytes))


class HoardsBytes(Bytes):
    def __init__(self):
        self.hoard = []

    def free(self, handle, index):
        self.hoard.append(handle)


class Array:
    def __init__(self, buffer, cells):
        self.buffer, self.cells, self.shape, self.dtype = buffer, cells, cells.shape, cells.dtype


class Sound(opdock.Device):
    name = "kit"

    def probe(self):
        return 1

    def locate(self, x):
        return 0 if isinstance(x, Array) else None

    def view(self, buffer, offset, shape, dtype):
        return Array(buffer, np.ndarray(shape, dtype, buffer.handle, offset))

    def copy(self, source, target):
        getattr(target, "cells", target)[...] = getattr(source, "cells", source)


class IgnoresOffsets(Sound):
    def view(self, buffer, offset, shape, dtype):
        return super().view(buffer, 0, shape, dtype)


class DropsItsBuffer(Sound):
    def view(self, buffer, offset, shape, dtype):
        return Array(None, super().view(buffer, offset, shape, dtype).cells)


class DeniesOverlap(Sound):
    def may_overlap(self, a, b):
        return False


class Unplugged(Sound):
    def probe(self):
        raise opdock.DeviceUnavailableError("Plug it in.")


def add_device(registry, device=Sound, allocator=Bytes, neg=np.negative):
    registry.add_device(device())
    registry.set_allocator("kit", allocator())

    @registry.kernel("Neg", "kit", engine="KIT", dtypes=["float32"])
    def kernel(x, *, ctx):
        y = ctx.output(0, x.shape, x.dtype)
        y.cells[...] = neg(x.cells)
        return y


def test_a_sound_allocator_passes(registry):
    registry.set_allocator(CPU, Heap())
    assert [(r.kind, r.status) for r in results(__name__)[0].results] == [("allocator", "passed")]


@pytest.mark.parametrize(
    ("allocator", "fault"),
    [
        (Misaligned, "misalignment"),
        (NeverFrees, "leak"),
        (RunsOut, "leak"),
        (KeepsReusedBlocksOnItsFreeList, "overlap"),
    ],
)
def test_a_fault_in_a_cpu_allocator_is_named(registry, allocator, fault):
    registry.set_allocator(CPU, allocator())
    assert only_failure(__name__).fault == fault


def test_a_wrapper_is_checked_as_an_allocator_is(registry):
    registry.wrap_allocator(CPU, lambda inner: Misaligned())
    assert only_failure(__name__).fault == "misalignment"


@pytest.mark.parametrize(
    ("parts", "kind", "fault"),
    [
        ({"allocator": SharesBytes}, "allocator", "overlap"),
        ({"allocator": HoardsBytes}, "allocator", "leak"),
        ({"device": IgnoresOffsets}, "device", "value"),
        ({"device": DropsItsBuffer}, "device", "error"),
        ({"device": DeniesOverlap}, "device", "aliased output"),
        ({"neg": np.abs}, "kernel", "value"),
        ({"neg": lambda x: np.negative(x, out=x)}, "kernel", "written input"),
    ],
)
def test_a_fault_in_a_device_is_named(registry, parts, kind, fault):
    add_device(registry, **parts)
    failure = only_failure(__name__)
    assert (failure.kind, failure.fault) == (kind, fault)


def test_absent_hardware_is_reported_and_is_no_pass(registry):
    add_device(registry, Unplugged)
    report, found = results(__name__, suite=True)
    assert (report.verdict, list(found)) == ("incomplete", ["device"])
    assert "the hardware is absent" in str(report)
    assert "Plug it in." in str(report)


def test_a_device_with_a_queue_and_a_compiler_passes(zeta):
    report, found = results(zeta_device.__name__, calls=8)
    assert report.verdict == "passed", str(report)
    assert set(found) == {"allocator", "device", "kernel"}


def test_the_suite_names_the_kernels_that_would_unlock_the_most(registry):
    add_device(registry)
    suite = results(__name__, suite=True, ops=["Neg", "Det", "Tile", "Trilu"])[1]["suite"]
    counts, _, wanted = suite.detail.splitlines()
    assert counts.startswith("2 cases passed, 0 failed")
    assert [each.split()[0] for each in wanted.split(", ")] == ["Trilu", "Det", "Tile"]


def test_a_wrong_kernel_fails_the_suite(registry):
    add_device(registry, neg=np.abs)
    suite = results(__name__, suite=True, ops=["Neg"])[1]["suite"]
    assert suite.status == "failed"
    assert "test_neg_example: y[1] is 2.0, not -2.0" in suite.detail
