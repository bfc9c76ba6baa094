"""Run one program on opdock.ort and on ONNX Runtime, and compare what it sees."""

import numpy as np
import onnx.parser
import onnxruntime

import opdock.ort

CPU, ZETA = "CPUExecutionProvider", "ZETAExecutionProvider"
RUNTIMES = opdock.ort, onnxruntime


def parsed(text, opset=21):
    imports = f'"": {opset}, "ai.onnx.ml": 3, "acme": 1, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def written(text, opset=21):
    return parsed(text, opset).SerializeToString()


TWO_WAYS = written("g (float[n,2] x) => (float[n,2] y, float[n,2] z) {y = Relu(x) z = Neg(x)}")
X = np.float32([[1, -2], [-3, 4]])


def plain(value):
    """Return it in a form that `==` compares wholly."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def assert_alike(program):
    """Return what the program gave on opdock, which must be what it gives on ONNX Runtime."""
    ours, theirs = map(program, RUNTIMES)
    assert plain(ours) == plain(theirs)
    return ours


def options_of(runtime, **fields):
    options = runtime.SessionOptions()
    for name, value in {"log_severity_level": 4, **fields}.items():
        setattr(options, name, value)
    return options


def errors_of(runtime):
    return runtime.capi.onnxruntime_pybind11_state
