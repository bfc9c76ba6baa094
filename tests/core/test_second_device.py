import contextlib
import gc

import numpy as np
import pytest

import opdock
from opdock import ArgumentError, DeviceOption, Functional, to_device, to_numpy
from small_models import assert_close, ramp, sigmoid
from standins.zeta import ZETA, Hardware, Pool, Zeta, ZetaArray, install

pytestmark = pytest.mark.usefixtures("zeta")
X = ramp(2, 3)


def test_inputs_are_copied_to_the_named_device_and_the_result_stays_there(zeta):
    for _ in range(2):
        z = Functional.Add(X, X, device_option=DeviceOption(ZETA, 1))
        assert (type(z), z.index, zeta.downloads) == (ZetaArray, 1, 0)
    assert_close(to_numpy(z), 2 * X)


def test_a_call_runs_where_its_inputs_are_and_python_data_follows():
    x = to_device(X, "zeta:1")
    z = Functional.Add(Functional.Mul(x, 2), B=[1, 2, 3])
    assert z.index == 1
    assert_close(to_numpy(z), 2 * X + np.float32([1, 2, 3]))


@pytest.mark.parametrize("other", ["cpu:0", "zeta:1"])
def test_inputs_on_two_devices_need_a_device_option(other):
    a, b = to_device(X, ZETA), to_device(X, other)
    with pytest.raises(ArgumentError, match=f"A is on zeta:0 and B is on {other}"):
        Functional.Add(a, b)
    assert_close(to_numpy(Functional.Add(a, b, device_option=other)), 2 * X)


def test_work_waits_in_the_queue_until_it_is_synchronized(zeta):
    Functional.Relu(X, device_option=ZETA)
    assert zeta.queues[0]
    opdock.synchronize("zeta:0")
    assert not zeta.queues[0]
    assert not zeta.blocks


def test_queued_work_survives_its_inputs():
    x = ramp(2, 3)
    z = Functional.Relu(Functional.Neg(x, device_option=ZETA))
    x[...] = 0
    assert_close(to_numpy(z), np.maximum(-X, 0))


def test_a_shape_stays_on_the_host_or_is_fetched_to_it():
    for shape in (np.array([3, -1]), to_device(np.array([3, 2]), "zeta:1")):
        assert_close(to_numpy(Functional.Reshape(to_device(X, ZETA), shape)), X.reshape(3, 2))


def test_a_view_is_copied_on_the_device_before_the_caller_gets_it(zeta):
    x = to_device(X, ZETA)
    flat = Functional.Reshape(x, [6])
    Functional.Neg(x, out=x)
    assert (zeta.uploads, zeta.downloads) == (1, 0)
    assert_close(to_numpy(flat), X.reshape(6))
    assert_close(to_numpy(x), -X)


def test_out_chooses_the_device_and_must_be_on_it():
    out = opdock.empty((2, 3), "float32", "zeta:1")
    assert Functional.Add(X, X, device_option="zeta:1", out=out) is out
    assert_close(to_numpy(out), 2 * X)
    with pytest.raises(ArgumentError, match="out= must be an array on zeta:0"):
        Functional.Add(X, X, device_option=ZETA, out=out)


@pytest.mark.parametrize("x", [X.T, X[:0], np.float32(3), np.array([True]), X.astype(">f4")])
def test_any_host_array_makes_the_round_trip(x):
    there = to_device(to_device(x, "zeta:1"), "zeta:0")
    assert to_device(there, ZETA) is there
    np.testing.assert_array_equal(to_numpy(there), x)


def test_nothing_falls_back_silently():
    with pytest.raises(opdock.NoKernelError, match=r"Erf.* cannot run on zeta:0"):
        Functional.Erf(X, device_option=ZETA)
    with pytest.raises(opdock.NoKernelError, match="takes only matrices"):
        Functional.MatMul(X[0], X[0], device_option=ZETA)
    with pytest.raises(opdock.DeviceUnavailableError, match="from 0 to 1"):
        Functional.Relu(X, device_option="zeta:2")


def test_a_kernel_must_return_an_array_on_its_device(registry):
    registry.kernel("Abs", ZETA, engine="ZETA")(lambda x: X)
    with pytest.raises(opdock.KernelError, match="not an array on zeta:0"):
        Functional.Abs(X, device_option=ZETA)


def test_a_body_is_fused_by_the_devices_compiler(registry, zeta):
    @registry.op("acme.Gate")
    def gate(x, *, beta: float = 1.0):
        return Functional.Mul(x, Functional.Sigmoid(Functional.Sub(x, beta)))

    for _ in range(2):
        y = Functional["acme.Gate"](X, beta=2.0, device_option="zeta:1")
        assert_close(to_numpy(y), X * sigmoid(X - 2))
    assert [[node.op for node in region.nodes] for region, _ in zeta.compiled] == [
        ["Sub", "Sigmoid"]
    ]


def test_a_body_that_cannot_run_names_what_it_lacks(registry):
    registry.op("acme.Odd")(lambda x: Functional.Erf(Functional.Cos(x)))
    with pytest.raises(opdock.NoKernelError, match=r"(?s)acme\.Odd.*Cos.*Erf") as caught:
        Functional["acme.Odd"](X, device_option=ZETA)
    assert str(caught.value) == str(registry.explain("acme.Odd", X, device_option=ZETA))


def test_a_constant_that_a_body_returns_is_not_shared_between_calls(registry):
    registry.op("acme.Seven")(lambda x: Functional.Reshape(np.float32([7]), [1, 1]))
    first = Functional["acme.Seven"](X, device_option=ZETA)
    Functional.Neg(first, out=first)
    assert to_numpy(Functional["acme.Seven"](X, device_option=ZETA)).tolist() == [[7]]


def test_an_old_opset_is_adapted_onto_the_devices_kernels():
    y = Functional.opset(7).Add(X, X, device_option=ZETA)
    y = Functional.opset(1).Reshape(y, shape=[3, 2])
    assert_close(to_numpy(y), 2 * X.reshape(3, 2))


def test_each_device_has_its_own_statistics_and_all_memory_comes_back(registry):
    gc.collect()
    before = [opdock.memory_stats(f"zeta:{index}").in_use for index in (0, 1)]
    z = Functional.Tanh(Functional.Add(X, X, device_option="zeta:1"))
    after = [opdock.memory_stats(f"zeta:{index}").in_use for index in (0, 1)]
    assert after == [before[0], before[1] + X.nbytes]
    del z
    assert not registry.get_allocator(ZETA).live


def test_the_device_is_listed_with_its_kernels(registry):
    assert {device.name: device.count for device in registry.list_devices()}[ZETA] == 2
    five = ["Add", "MatMul", "Mul", "Relu", "Reshape"]
    assert registry.list_ops(device=ZETA, engine="ZETA") == five
    assert registry.explain("Tanh", X, device_option=ZETA).engine == "ZETAC"


def test_a_registry_needs_no_cpu_device():
    bare = opdock.Registry()
    install(bare)
    bare.op("acme.Flat")(lambda x: Functional.Reshape(Functional.Mul(Functional.Neg(x), 2), [-1]))
    y = bare.functional["acme.Flat"](X, device_option=ZETA)
    assert_close(bare.target(ZETA).place(y, host=True), -2 * X.reshape(6))


def test_a_copy_to_the_host_may_itself_be_queued(registry):
    hardware = Hardware()

    class Lazy(Zeta):
        name = "lazy"

        def locate(self, x):
            return 0 if getattr(x, "buffer", None) and x.buffer.allocator is pool else None

        def copy(self, source, target):
            if not isinstance(target, np.ndarray):
                return super().copy(source, target)
            place = source.buffer.handle, 0, source.shape, source.dtype
            return hardware.queues[0].append(lambda: np.copyto(target, hardware.read(*place)))

    own, pool = opdock.Registry(plugins=True), Pool(hardware)
    own.add_device(Lazy(hardware))
    own.set_allocator("lazy", pool)
    own.kernel("Identity", "lazy", engine="E")(lambda x: x)
    there = own.functional.Identity(X, device_option="lazy")
    assert_close(own.functional.Neg(there, device_option="cpu"), -X)


def test_a_kernel_runs_with_its_device_active_and_its_arrays_may_subclass_numpys(registry):
    active = []

    class Tagged(np.ndarray):
        pass

    class Thin(opdock.Device):
        name = "thin"

        def probe(self):
            return 1

        def locate(self, x):
            return 0 if isinstance(x, Tagged) else None

        def view(self, buffer, offset, shape, dtype):
            array = Tagged(shape, dtype, buffer.handle, offset)
            array.owner = buffer
            return array

        def copy(self, source, target):
            np.copyto(target, source)

        @contextlib.contextmanager
        def activate(self, index):
            active.append(index)
            yield
            active.pop()

    class Plain(opdock.Allocator):
        def allocate(self, nbytes, index):
            return bytearray(nbytes)

        def free(self, handle, index):
            pass

    registry.add_device(Thin())
    registry.set_allocator("thin", Plain())
    registry.kernel("Neg", "thin", engine="THIN")(lambda x: -x if active == [0] else None)
    y = Functional.Neg(X, device_option="thin")
    assert (type(y), type(to_numpy(y)), active) == (Tagged, np.ndarray, [])
    assert_close(to_numpy(y), -X)
