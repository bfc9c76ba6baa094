"""ONNX Runtime, as something to time a model against."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opdock import CUDA, HIP, DeviceOption

_PROVIDERS = {CUDA: "CUDAExecutionProvider", HIP: "ROCMExecutionProvider"}
_FATAL_ONLY = 4


class Peer(NamedTuple):
    version: str
    #: Loads the model, and returns the provider that took it and a function that runs it once.
    load: Callable[[], tuple[str, Callable[[], object]]]


def find_peer(path: str, device: DeviceOption, threads: int, feeds: Mapping[str, Any]) -> Peer:
    """Raise ImportError if ONNX Runtime is not installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if onnxruntime.__name__ != "onnxruntime":
        raise ImportError("In this process, `import onnxruntime` gives opdock.ort.")

    def load() -> tuple[str, Callable[[], object]]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
        providers: list[Any] = ["CPUExecutionProvider"]
        if (name := _PROVIDERS.get(device.device_type)) in onnxruntime.get_available_providers():
            providers.insert(0, (name, {"device_id": device.device_id}))
        session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=0)
        return session.get_providers()[0], functools.partial(session.run, None, dict(feeds))

    return Peer(onnxruntime.__version__, load)
