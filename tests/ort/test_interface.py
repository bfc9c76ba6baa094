import enum
import importlib
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock
from opdock import ort
from opdock.ort._install import TOOLS
from opdock.ort.capi.onnxruntime_pybind11_state import InvalidArgument
from small_models import assert_close, model, node, ramp

CPU, ZETA = "CPUExecutionProvider", "ZETAExecutionProvider"
X = ramp(2, 3)
RELU = model([node("Relu", "x", "y")], {"x": ["n", 3]}, "y").SerializeToString()
COS = model([node("Relu", "x", "r"), node("Cos", "r", "y")], {"x": ["n", 3]}, "y")
COS = COS.SerializeToString()


@pytest.fixture(autouse=True)
def _no_stray_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_program_sees_what_it_sees_of_onnx_runtime(tmp_path, as_bytes):
    proto = model([node("Relu", "x", "y"), node("Neg", "x", "z")], {"x": ["n", 3]}, "y z")
    for output in proto.graph.output:
        output.type.CopyFrom(proto.graph.input[0].type)
    proto.ir_version = 10
    proto.metadata_props.add(key="voice", value="alto")
    onnx.save(proto, path := tmp_path / "model.onnx")

    def program(runtime):
        options, each_run = runtime.SessionOptions(), runtime.RunOptions()
        fields = [name for name in vars(ort.SessionOptions()) if not name.startswith("_")]
        defaults = {name: getattr(options, name) for name in fields}
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
        options.inter_op_num_threads, options.enable_cpu_mem_arena = 1, False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        each_run.add_run_config_entry("disable_synchronize_execution_providers", "0")
        runtime.set_default_logger_severity(2)
        source = path.read_bytes() if as_bytes else path
        session = runtime.InferenceSession(source, options, [CPU], [{}])
        runs = [session.run(names, {"x": X}, each_run) for names in (None, [], ["z"])]
        return [
            {name: getattr(value, "value", value) for name, value in defaults.items()},
            [[y.tolist() for y in outputs] for outputs in runs],
            session.run(["y"], {"x": [[1.0, -2.0, 3.0]]}, run_options=None)[0].tolist(),
            [(a.name, a.shape, a.type) for a in session.get_inputs() + session.get_outputs()],
            (session.get_providers(), session.get_provider_options()),
            (session.get_modelmeta().custom_metadata_map, session._model_path),
            {name: int(x) for name, x in runtime.GraphOptimizationLevel.__members__.items()},
            {name: int(x) for name, x in runtime.ExecutionMode.__members__.items()},
        ]

    assert program(ort) == program(onnxruntime)


@pytest.mark.parametrize(("asked", "given"), [(0, None), (-1, None), (3, 3)])
def test_the_thread_count_reaches_the_engines(zeta, asked, given):
    options = ort.SessionOptions()
    options.intra_op_num_threads = asked
    tanh = model([node("Tanh", "x", "y")], {"x": [3]}, "y").SerializeToString()
    ort.InferenceSession(tanh, options, [ZETA])
    assert [options.threads for _, options in zeta.compiled] == [given]


@pytest.mark.parametrize("feeds", [{"x": X.astype("float64")}, {"x": X.T}, {"x": X, "w": X}, {}])
def test_a_bad_input_is_an_invalid_argument(feeds):
    with pytest.raises(InvalidArgument):
        ort.InferenceSession(RELU).run(None, feeds)


def test_every_device_that_is_present_is_a_provider_and_the_cpu_is_last(zeta):
    assert ZETA in ort.get_available_providers()[:-1]
    assert (ort.get_available_providers()[-1], ort.get_device()) == (CPU, "GPU")


def test_a_machine_with_no_gpu_offers_only_the_cpu(run_python):
    program = "from opdock import ort; print(ort.get_available_providers(), ort.get_device())"
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    assert run_python(program, **hidden) == f"['{CPU}'] CPU\n"


@pytest.mark.parametrize(
    "how", [([(ZETA, {"device_id": 1})],), ([ZETA], [{"device_id": "1", "arena": "any"}])]
)
def test_the_device_id_is_honoured(zeta, how):
    session = ort.InferenceSession(RELU, None, *how)
    assert_close(session.run(None, {"x": X})[0], np.maximum(X, 0))
    assert session.get_provider_options() == {ZETA: {"device_id": "1"}}
    assert [str(step.device) for step in session._session.placement()] == ["zeta:1"]


def test_nodes_go_to_the_cpu_only_if_it_is_listed_and_then_with_one_warning(zeta):
    with pytest.raises(opdock.NoKernelError, match="Cos"):
        ort.InferenceSession(COS, providers=[ZETA])
    assert ort.InferenceSession(RELU, providers=[ZETA, CPU]).get_providers() == [ZETA, CPU]
    assert ort.InferenceSession(COS, providers=[CPU, ZETA]).get_providers() == [CPU]
    with pytest.warns(UserWarning, match="cannot run Cos, so the CPU does") as caught:
        session = ort.InferenceSession(COS, providers=[ZETA, CPU])
        results = [session.run(None, {"x": X})[0] for _ in range(2)]
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(results[1], np.cos(np.maximum(X, 0)))


def test_a_node_that_falls_back_only_for_some_shapes_warns_when_it_does(zeta):
    square = model([node("MatMul", "x x", "y")], {"x": None}, "y").SerializeToString()
    session = ort.InferenceSession(square, providers=[ZETA, CPU])
    session.run(None, {"x": ramp(2, 2)})
    with pytest.warns(UserWarning, match="MatMul"):
        session.run(None, {"x": ramp(2, 2, 2)})


@pytest.mark.parametrize(
    ("provider", "device"),
    [("CUDA", "cuda"), ("ROCM", "hip"), ("CoreML", "coreml"), ("ZETA", "zeta:99")],
)
def test_an_absent_device_is_an_error_unless_the_cpu_is_listed(zeta, provider, device):
    absent = (f"{provider}ExecutionProvider", {"device_id": 99})
    with pytest.raises(opdock.DeviceUnavailableError, match=f"(?s){device}.*list {CPU} last"):
        ort.InferenceSession(RELU, providers=[absent])
    with pytest.warns(UserWarning, match=f"(?s)runs on cpu:0.*{device}") as caught:
        session = ort.InferenceSession(RELU, providers=[absent, CPU])
        session.run(None, {"x": X})
    assert (len(caught), session.get_providers()) == (1, [CPU])


@pytest.mark.parametrize(
    "how",
    [(3,), ([3],), ([(CPU, 1)],), ([ZETA], [{}, {}]), ([(ZETA, {"device_id": "first"})],)],
)
def test_providers_that_are_badly_written_are_refused(zeta, how):
    with pytest.raises(opdock.ArgumentError, match=r"provider|device id"):
        ort.InferenceSession(RELU, None, *how)


@pytest.mark.parametrize(
    "how", [(CPU,), ({CPU},), ((CPU, CPU),), ([[CPU, {}]],), ([CPU], {"a": 1}), ([CPU], [None])]
)
def test_providers_may_be_written_as_onnx_runtime_lets_pass(how):
    assert ort.InferenceSession(RELU, None, *how).get_providers() == [CPU]


@pytest.mark.parametrize(
    "how", [((ZETA, {"device_id": 1}),), (ZETA, {"device_id": 1}), ({CPU, ZETA}, {"device_id": 1})]
)
def test_a_provider_that_is_written_loosely_is_still_the_one_used(zeta, how):
    session = ort.InferenceSession(RELU, None, *how)
    assert next(iter(session.get_provider_options().items())) == (ZETA, {"device_id": "1"})


def public_names(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


@pytest.mark.parametrize(
    "name", ["", *(n for n in ort.__all__ if isinstance(getattr(onnxruntime, n, None), type))]
)
def test_each_name_of_onnx_runtimes_is_here_or_is_refused_with_a_remedy(name):
    ours, theirs = (getattr(runtime, name, runtime) for runtime in (ort, onnxruntime))
    if isinstance(ours, enum.EnumType):
        assert ours.__members__ == {key: int(x) for key, x in theirs.__members__.items()}
        return
    session, pool = ort.InferenceSession(RELU), ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    examples = {
        "InferenceSession": session,
        "SessionOptions": ort.SessionOptions(),
        "RunOptions": ort.RunOptions(),
        "SessionIOBinding": ort.SessionIOBinding(session),
        "OrtMemoryInfo": ort.OrtMemoryInfo("Cpu", pool, 0, ort.OrtMemType.DEFAULT),
        "OrtArenaCfg": ort.OrtArenaCfg(0, -1, -1, -1),
    }
    # The real module's own imports, and its subpackages.
    incidental = {"contextlib", "import_capi_exception", "onnxruntime_validation", *TOOLS}
    for member in public_names(theirs) - incidental:
        try:
            getattr(examples.get(name, ours), member)
        except opdock.OpdockError as error:
            assert isinstance(error, AttributeError)
            assert f"does not offer {member}. " in str(error)
            assert name == "SparseTensor" or "The page" not in str(error)


@pytest.mark.parametrize("runtime", [ort, onnxruntime])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_backend_module_runs_a_model(runtime):
    backend = importlib.import_module(f"{runtime.__name__}.backend")
    proto = onnx.load_from_string(RELU)
    proto.ir_version = 10
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    del proto.opset_import[1:]
    assert backend.supports_device("CPU")
    for outputs in (backend.prepare(proto, "CPU").run(X), backend.run(proto, [X], "CPU")):
        assert_close(outputs[0], np.maximum(X, 0))
