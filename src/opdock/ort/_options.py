"""ONNX Runtime's options. All can be set, and only `intra_op_num_threads` has an effect."""

import enum
from typing import NoReturn

import attrs

from opdock.ort._refusal import not_offered


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@attrs.define(kw_only=True, slots=False, eq=False)
class SessionOptions:
    #: The most threads that an engine may use; 0 leaves that to the engine.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Ignore it."""

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(name)


@attrs.define(kw_only=True, slots=False, eq=False)
class RunOptions:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Ignore it."""

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(name)
