"""`OrtValue` and `IOBinding`: beside ONNX Runtime on the CPU, and on the stand-ins for devices."""

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock
from opdock import ort
from opdock.ort import OrtValue
from opdock_simulator import _cupy as stand_in
from opdock_simulator import _kernels as host_gpu
from opdock_simulator._machine import Machine
from ort.side_by_side import CPU, RUNTIMES, TWO_WAYS, ZETA, X, assert_alike, options_of, written

RELU = np.maximum(X, 0).tolist()


def facts(value):
    names = "shape data_type element_type device_name tensor_size_in_bytes has_value is_tensor"
    more = "is_sparse_tensor is_tensor_sequence __dlpack_device__"
    return [getattr(value, name)() for name in f"{names} {more}".split()]


@pytest.mark.parametrize("array", [X, X.T, np.array(True), np.zeros((0, 3), np.int64)])
def test_a_value_describes_its_array_and_shares_it_if_it_is_contiguous(array):
    def program(runtime):
        value = runtime.OrtValue.ortvalue_from_numpy(array)
        shared = value.data_ptr() == array.ctypes.data, np.shares_memory(value.numpy(), array)
        return facts(value), value.numpy(), np.asarray(value), np.from_dlpack(value), shared

    assert_alike(program)


def test_a_value_can_be_made_in_each_of_onnx_runtimes_ways():
    def program(runtime):
        make = runtime.OrtValue
        memory = runtime.get_ep_devices()[0].memory_info(runtime.OrtDeviceMemoryType.DEFAULT)
        session = runtime.InferenceSession(TWO_WAYS)
        values = [
            make.ortvalue_from_shape_and_type([2, 3], np.float16),
            make.ortvalue_from_shape_and_type((2,), onnx.TensorProto.BFLOAT16, "cpu", -1),
            make.ortvalue_from_shape_and_type([], bool, memory_info=memory),
            session.create_ortvalue_from_shape_and_type([4], np.int8, "cpu"),
            make.ortvalue_from_numpy_with_onnx_type(np.uint16([1, 2]), onnx.TensorProto.BFLOAT16),
            make.from_dlpack(X),
            make.from_dlpack(X.__dlpack__()),
        ]
        return list(map(facts, values)), [v.data_ptr() == X.ctypes.data for v in values]

    assert_alike(program)


def test_a_value_is_updated_in_its_own_memory():
    def program(runtime):
        wrap, arrays = runtime.OrtValue.ortvalue_from_numpy, [np.zeros_like(X) for _ in range(3)]
        for array, source in zip(arrays, (X.T, X.reshape(4), wrap(X)), strict=True):
            wrap(array).update_inplace(source)
        with pytest.raises(RuntimeError):
            wrap(arrays[0]).update_inplace(X[:1])
        return arrays

    assert_alike(program)


def test_a_value_from_a_bare_capsule_can_be_written():
    def program(runtime):
        array = np.zeros_like(X)
        runtime.OrtValue.from_dlpack(array.__dlpack__()).update_inplace(X)
        return array

    assert assert_alike(program).tolist() == X.tolist()


def test_bfloat16_crosses_dlpack():
    bits = np.uint16([0x3F80, 0xC000])
    ours = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    theirs = onnxruntime.OrtValue.from_dlpack(ours)
    assert (theirs.data_type(), theirs.data_ptr()) == ("tensor(bfloat16)", bits.ctypes.data)


def test_values_go_into_a_run_and_come_out_of_one():
    listing = written("g (float[n,2] x) => (seq(float[n,2]) s) { s = SequenceConstruct(x, x) }")
    joining = written("g (seq(float[n,2]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }")

    def program(runtime):
        feeds = {"x": runtime.OrtValue.ortvalue_from_numpy(X)}
        session = runtime.InferenceSession(TWO_WAYS)
        (listed,) = runtime.InferenceSession(listing).run_with_ort_values(None, feeds)
        (joined,) = runtime.InferenceSession(joining).run_with_ort_values(["y"], {"s": listed})
        return [
            session.run(None, feeds),
            [(facts(v), v.numpy()) for v in (*session.run_with_ort_values([], feeds), joined)],
            (listed.data_type(), listed.is_tensor(), listed.is_tensor_sequence()),
        ]

    assert_alike(program)


def test_a_binding_reads_and_writes_the_callers_memory_at_each_run():
    def program(runtime):
        session, x, z = runtime.InferenceSession(TWO_WAYS), X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", -1, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        first, (bound, kept) = binding.copy_outputs_to_cpu(), binding.get_outputs()
        x *= -2
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return first, z, bound.data_ptr() == z.ctypes.data, kept.numpy()

    assert assert_alike(program)[1].tolist() == (2 * X).tolist()


def test_a_state_can_be_bound_as_both_input_and_output():
    def program(runtime):
        session, state = runtime.InferenceSession(TWO_WAYS), X.copy()
        binding, value = runtime.IOBinding(session), runtime.OrtValue.ortvalue_from_numpy(state)
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("z", value)
        for _ in range(3):
            session.run_with_iobinding(binding)
        return state

    assert assert_alike(program).tolist() == (-X).tolist()


def test_the_native_classes_work_too():
    def program(runtime):
        native, session = runtime.capi._pybind_state, runtime.InferenceSession(TWO_WAYS)
        cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
        binding = native.SessionIOBinding(session._sess)
        binding.bind_input("x", cpu, np.float32, X.shape, X.ctypes.data)
        binding.bind_output("z", cpu)
        session._sess.run_with_iobinding(binding, None)
        feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
        feeds.push_back(native.OrtValue.ortvalue_from_numpy(X, cpu))
        session.run_with_ortvaluevector(runtime.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu])
        return binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy(), fetches[0].numpy()

    assert_alike(program)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "output",
    [
        None,
        ("q",),
        ("y", "cpu", 0, np.float32, [1, 2], 0),
        ("y", "cpu", 0, np.float32, [1, 2]),
        ("y", "cpu", 0, np.int32, [2, 2]),
    ],
)
def test_a_binding_that_does_not_fit_is_refused_and_writes_nothing(runtime, output):
    session, memory = runtime.InferenceSession(TWO_WAYS, options_of(runtime)), np.zeros(4, "f")
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="q"):
        binding.bind_cpu_input("q", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        if output:
            binding.bind_output(*output, *[memory.ctypes.data] * (len(output) == 5))
        session.run_with_iobinding(binding)
    assert not memory.any()
    with pytest.raises(ValueError, match="session"):
        runtime.InferenceSession(TWO_WAYS).run_with_iobinding(binding)


def test_an_output_that_is_bound_only_to_a_device_may_change_its_shape():
    session = ort.InferenceSession(TWO_WAYS)
    binding = session.io_binding()
    binding.bind_output("y")
    with pytest.raises(RuntimeError, match="run_with_iobinding"):
        binding.copy_outputs_to_cpu()
    for rows in (2, 1):
        binding.bind_cpu_input("x", X[:rows])
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == RELU[:rows]


def test_devices_are_described_in_onnx_runtimes_numbers():
    def program(runtime):
        named = [("cpu", 0), ("cuda", 1, 0x10DE), ("gpu", 2, runtime.OrtDeviceVendorId.AMD)]
        devices = [runtime.OrtDevice.make(*each) for each in named]
        return [
            (d.device_type(), d.device_id(), d.device_vendor_id(), d.device_mem_type())
            for d in devices
        ]

    assert_alike(program)


def test_bound_values_stay_on_their_device_from_run_to_run(zeta):
    session = ort.InferenceSession(TWO_WAYS, providers=[(ZETA, {"device_id": 1})])
    binding, value = session.io_binding(), OrtValue.ortvalue_from_numpy(X, "zeta", 1)
    for _ in range(3):
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("z", "zeta", 1)
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert (value.device_name(), value.shape()) == ("zeta", [2, 2])
    assert (zeta.uploads, zeta.downloads) == (1, 0)
    assert value.numpy().tolist() == (-X).tolist()


def test_a_device_with_no_addresses_binds_only_the_pointers_of_its_values(zeta):
    value = OrtValue.ortvalue_from_numpy(X, "zeta")
    binding = ort.InferenceSession(TWO_WAYS).io_binding()
    for shape, pointer in [([2, 2], X.ctypes.data), ([4, 2], value.data_ptr())]:
        with pytest.raises(opdock.ArgumentError, match="no addresses"):
            binding.bind_input("x", "zeta", 0, np.float32, shape, pointer)


@pytest.fixture(params=["zeta", "cuda", "hip", pytest.param("cuda-card", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The name of a device in the shared registry, and its provider."""
    if request.param == "zeta":
        request.getfixturevalue("zeta")
        yield "zeta", ZETA
    elif request.param == "cuda-card":
        if "CUDAExecutionProvider" not in ort.get_available_providers():
            pytest.skip("There is no NVIDIA card.")
        yield "cuda", "CUDAExecutionProvider"
    else:
        machine = Machine({"cuda": "sm_90", "hip": "gfx942"}[request.param])
        with stand_in.playing(machine), host_gpu.playing(machine):
            # A device is probed once, so these need a registry that has not looked yet.
            fresh = opdock.Registry(plugins=True)
            fresh.list_plugins()
            opdock.registry.list_plugins()
            monkeypatch.setattr(opdock.registry._store, "state", fresh._store.state)
            # Programs call an AMD card "cuda" too.
            yield "cuda", ort.get_available_providers()[0]


def test_memory_on_a_device_is_bound_by_its_pointer(device):
    name, provider = device
    session = ort.InferenceSession(TWO_WAYS, providers=[provider])
    x = OrtValue.ortvalue_from_numpy(X, name)
    y = OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, name)
    binding, pointer, before = (
        session.io_binding(),
        y.data_ptr(),
        opdock.memory_stats(y.device_name()),
    )
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", name, 0, np.float32, y.shape(), pointer)
    binding.bind_output("z", "cpu")
    assert opdock.memory_stats(y.device_name()).in_use <= before.in_use
    for feed in (X, -X):
        x.update_inplace(feed)
        session.run_with_iobinding(binding)
        assert (y.numpy().tolist(), y.data_ptr()) == (np.maximum(feed, 0).tolist(), pointer)
        assert binding.copy_outputs_to_cpu()[1].tolist() == (-feed).tolist()
    assert [v.device_name() for v in binding.get_outputs()] == [y.device_name(), "cpu"]


def test_values_cross_between_a_device_and_the_cpu(device):
    name, _ = device
    session = ort.InferenceSession(TWO_WAYS, providers=[CPU])
    x, copied = OrtValue.ortvalue_from_numpy(X, name), OrtValue.ortvalue_from_numpy(0 * X, name)
    binding, host = session.io_binding(), np.zeros_like(X)
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", name)
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    ort.copy_tensors([y, copied], [copied, OrtValue.ortvalue_from_numpy(host)])
    assert (y.device_name(), host.tolist()) == (x.device_name(), RELU)
    assert session.run(["y"], {"x": x})[0].tolist() == RELU
    if name == "cuda":
        assert OrtValue.from_dlpack(x).data_ptr() == x.data_ptr()
