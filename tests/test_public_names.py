import importlib.util
from pathlib import Path

import opdock
import opdock.testing
import opdock_core
import opdock_graph

CORE = {
    *("CPU", "CUDA", "HIP", "OPDOCK_API", "Functional", "registry", "hookimpl"),
    *("Allocator", "Buffer", "Call", "Context", "Device", "DeviceOption", "Kernel"),
    *("Registry", "Schema", "Spec", "as_dtype", "dtype_code", "dtype_from_code"),
    *("empty", "memory_stats", "synchronize", "to_device", "to_numpy"),
    *("AmbiguousKernelError", "ArgumentError", "DeviceUnavailableError", "KernelError"),
    *("NoKernelError", "OpdockError", "OutOfMemoryError", "RegistrationError"),
    "UnknownOperatorError",
}
GRAPH = {
    *("CompileOptions", "Graph", "ModelError", "Node", "Session", "Value"),
    *("add_compiler", "load", "trace", "PRIMITIVES"),
}
LIBRARIES = {
    "opdock_array": ("raise_deferred_errors register_kernels"),
    "opdock_core.planning": (
        "Body BodyPlan Decision Interceptor Operation Placeholder Target adapter_for as_array "
        "attributes_key check_bytes decide did_you_mean kernel_error newest_opset run_quietly "
        "run_stepwise spec_of stats_of usable_cores"
    ),
    "opdock_simulator": ("simulated"),
    "opdock_gpu": ("Vendor register_array_kernels register_device"),
    "opdock_gpu.dnn": (
        "Activation Api BatchNorm Convolution FusedConvolution Library Plan Pooling Softmax "
        "register"
    ),
    "opdock_gpu.kernels": ("LaunchSettings Toolchain launch_settings launcher register"),
    "opdock_graph.compiling": (
        "Access Address DECODER_OPS Dim Formula FusedRegion Lookup Loop OPS PRODUCT_OPS "
        "Product QUANTIZED_OPS Relay Term cached_binary declines maximum minimum"
    ),
}
# All but `install` are ONNX Runtime's.
ORT = """
    AdapterFormat ExecutionMode ExecutionOrder GraphOptimizationLevel IOBinding InferenceSession
    LoraAdapter ModelMetadata NodeArg OrtAllocatorType OrtArenaCfg OrtDevice OrtDeviceMemoryType
    OrtDeviceVendorId OrtEpAssignedNode OrtEpAssignedSubgraph OrtEpDevice
    OrtExecutionProviderDevicePolicy OrtHardwareDevice OrtHardwareDeviceType OrtMemType
    OrtMemoryInfo OrtMemoryInfoDeviceType OrtSparseFormat OrtValue RunOptions SessionIOBinding
    SessionOptions SparseTensor capi copy_tensors create_and_register_allocator
    create_and_register_allocator_v2 disable_telemetry_events enable_telemetry_events
    get_all_providers get_available_providers get_build_info get_device get_ep_devices
    get_version_string has_collective_ops install preload_dlls print_debug_info
    set_default_logger_callback set_default_logger_severity set_default_logger_verbosity
    set_global_thread_pool_sizes set_seed
"""


def test_the_public_names_are_these():
    assert set(opdock_core.__all__) == CORE
    assert set(opdock_graph.__all__) == GRAPH
    assert set(opdock.__all__) == CORE | GRAPH | {"backend", "jit", "ort", "parallel", "run_each"}
    assert sorted(opdock.ort.__all__) == ORT.split()


def test_the_libraries_have_these_names():
    for module, names in LIBRARIES.items():
        assert sorted(importlib.import_module(module).__all__) == names.split()


def test_the_kit_has_these_names_and_is_imported_only_on_request(run_python):
    assert set(opdock.testing.__all__) == {"Report", "assert_conforms", "check"}
    assert run_python("import sys, opdock; print('opdock.testing' in sys.modules)") == "False\n"


def test_the_front_door_offers_the_same_objects():
    for module in (opdock_core, opdock_graph):
        assert all(getattr(opdock, name) is getattr(module, name) for name in module.__all__)


def test_the_registry_has_these_methods():
    assert {name for name in dir(opdock.registry) if not name.startswith("_")} == {
        *("op", "declare", "body", "kernel", "add_device", "set_body_runner"),
        *("set_allocator", "get_allocator", "wrap_allocator", "alias_engine", "prefer_engine"),
        *("list_ops", "list_devices", "list_plugins", "schema", "kernels", "explain"),
        *("functional", "target", "pattern", "gradient", "scope"),
    }


def test_a_graph_has_these_fields_and_methods():
    def public(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    assert public(opdock.Graph) == {
        *("nodes", "inputs", "outputs", "constants", "overridable", "value_info"),
        *("name", "doc_string", "metadata", "header", "captures", "functions", "prune", "save"),
        "to_onnx",
    }
    assert public(opdock.Graph([], [], []).header) == {
        *("producer_name", "producer_version", "domain", "model_version", "doc_string"),
        *("ir_version", "opsets"),
    }


def test_every_error_is_ours_and_a_fitting_built_in():
    for name in (name for name in CORE | GRAPH if name.endswith("Error") and name != "OpdockError"):
        error = getattr(opdock, name)
        assert issubclass(error, opdock.OpdockError)
        assert any(base.__module__ == "builtins" for base in error.__bases__)


def test_the_generated_table_and_stub_are_not_stale():
    path = Path(__file__).parent.parent / "scripts/generate_schemas.py"
    spec = importlib.util.spec_from_file_location("generate_schemas", path)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    stale = [
        file.name
        for file, text in ((script.TABLE, script.table_text()), (script.STUB, script.stub_text()))
        if file.read_text() != text
    ]
    assert not stale, "Run scripts/generate_schemas.py"
